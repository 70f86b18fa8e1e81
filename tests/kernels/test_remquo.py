import ctypes
import math

import pytest
import torch

import workbench as wb
from tests.support import FLOATS, assert_same, random_bits
from workbench import catalog, ops
from workbench.catalog import division
from workbench.checking.variations.inputs import crossed, special_values


def from_the_c_library(x, y):
    real, name = (ctypes.c_float, "remquof") if x.dtype == torch.float32 else (ctypes.c_double, "remquo")
    function, quotient = getattr(ctypes.CDLL("libm.so.6"), name), ctypes.c_int()
    function.restype, function.argtypes = real, [real, real, ctypes.POINTER(ctypes.c_int)]
    rows = [(function(*pair, quotient), quotient.value) for pair in zip(x.tolist(), y.tolist(), strict=True)]
    remainders, quotients = zip(*rows, strict=True)
    return x.new_tensor(remainders), torch.tensor(quotients, dtype=torch.int32)


@pytest.mark.parametrize("dtype", FLOATS)
def test_against_exact_fractions(dtype, device):
    verdict = wb.check(
        ops.remquo, catalog.OPERATORS["remquo"], dtype, device=device, skip=("sizes", "layouts")
    )
    assert verdict.status == "passed", verdict.detail


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_against_the_c_library(dtype, device):
    y = torch.randn(9000, dtype=dtype)
    near_ties = (torch.randint(-(1 << 21), 1 << 21, (9000,)) + 0.5) * y
    groups = [random_bits(dtype, 2, 9000), crossed(special_values(dtype), 2), division.hard_pairs(dtype)]
    x, y = (torch.cat(parts) for parts in zip(*groups, (near_ties, y), strict=True))
    remainder, quotient = (each.cpu() for each in ops.remquo(x.to(device), y.to(device)))
    wanted, low_bits = from_the_c_library(x, y)
    assert_same(remainder, wanted)
    assert torch.equal(quotient[~wanted.isnan()] % 8, low_bits[~wanted.isnan()] % 8)


def test_the_quotient_keeps_31_bits_across_the_widest_gap(device):
    x = torch.tensor(
        [2.0**31 + 5, -(2.0**40 + 2.0**30), 2.0**1023, math.inf], dtype=torch.float64, device=device
    )
    y = x.new_tensor([1, 1, 3 * 2.0**-1074, 1])
    assert ops.remquo(x, y)[1].tolist() == [5, -(1 << 30), ((1 << 2097) + 1) // 3 % (1 << 31), 0]


def test_numbers_out_and_gradients(device):
    x = torch.tensor([1500.0, -600.0, 512.0], device=device)
    cells = torch.empty(3, dtype=torch.int32, device=device)
    assert [each.tolist() for each in ops.remquo(x, 1024, out=(x, cells))] == [[476, 424, 512], [1, -1, 0]]
    a, b = (
        torch.tensor([each], dtype=torch.float64, device=device, requires_grad=True) for each in (2.0**40, 1)
    )
    assert [each.item() for each in torch.autograd.grad(ops.remquo(a, b)[0], (a, b))] == [1, -(2**40)]


@pytest.mark.parametrize(
    ("dtype", "x", "y"), [(torch.float16, 60000, 40000), (torch.float32, 3e38, 2e38 - 1e37)]
)
def test_the_gradient_near_the_largest_float(dtype, x, y):
    divisor = torch.tensor([y], dtype=dtype, requires_grad=True)
    assert torch.autograd.grad(ops.remquo(x, divisor)[0], divisor)[0].item() == -2
