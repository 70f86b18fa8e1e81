import pytest
import torch
import triton.language as tl

import workbench as wb
from tests.support import assert_same, random_bits
from workbench.kernels import primitives


@wb.elementwise
def reciprocal(x):
    return primitives.reciprocal(x)


@wb.elementwise
def rough(x, dtype: tl.constexpr):
    return primitives.rough_negative_reciprocal(x.to(dtype))


@wb.elementwise
def trailing_zeros(x):
    return primitives.trailing_zeros(x.to(tl.uint64 if x.dtype == tl.int64 else tl.uint32))


@wb.elementwise(outputs=[torch.int32])
def nearest(x):
    return primitives.nearest_integer(x, tl.int32)


@wb.elementwise(outputs=[torch.bfloat16])
def narrowed(x):
    return x


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 2**-22), (torch.float64, 2**-19)])
def test_reciprocal_is_within_its_bound(dtype, bound, device):
    x = torch.linspace(1, 2, 1 << 17, dtype=dtype, device=device) * -3
    assert (reciprocal(x).double() * x - 1).abs().max() < bound


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_rough_reciprocal_is_within_its_bound_and_finite_at_zero(dtype, device):
    x = torch.cat([torch.linspace(2**-8, 1, 20_000), torch.linspace(-1, -(2**-8), 20_000)]).to(device, dtype)
    assert 0.05 < (rough(x).double() * x + 1).abs().max() < 0.052
    assert rough(torch.zeros(2, dtype=dtype, device=device)).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_trailing_zeros(dtype, device):
    counts = torch.arange(8 * dtype.itemsize, dtype=dtype, device=device)
    assert torch.equal(trailing_zeros((random_bits(dtype, len(counts), device=device) | 1) << counts), counts)


def test_nearest_integer_rounds_and_saturates(device):
    got = nearest(torch.tensor([1.4, -1.6, 8388609, 1e30, -1e30], device=device)).tolist()
    assert got[:3] == [1, -2, 8388609]
    assert min(got[3], -got[4]) >= 2**31 - 128


def test_bfloat16_rounds_to_nearest_even_and_keeps_subnormals(device):
    ties = (torch.arange(1 << 16) << 16 | 0x8000).to(torch.int32).view(torch.float32)
    x = torch.cat([ties, random_bits(torch.float32, 1 << 16)])
    assert_same(narrowed(x.to(device)).cpu(), x.bfloat16())
