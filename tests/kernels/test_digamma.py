"""What is particular to digamma. Its contract and its derivatives are in test_functions."""

import math

import pytest
import torch
import triton.language as tl

import workbench as wb
from tests.support import FLOATS, assert_same, random_bits
from workbench import catalog, ops
from workbench.catalog.digamma import term_spacing
from workbench.catalog.functions import digamma_roots
from workbench.checking.judging import ulp
from workbench.checking.judging.exact import bits
from workbench.checking.reference import oracles
from workbench.kernels import digamma

OPERATOR = catalog.OPERATORS["digamma"]
DIGAMMA = digamma.digamma.math


def exactly(x):
    return oracles.from_oracle(OPERATOR.oracle, [x], [x])[0]


@wb.elementwise(tables={"table": digamma.table}, launch=digamma.LAUNCH)
def times_digamma(grad, x, table, dtype: tl.constexpr):
    return grad * DIGAMMA(x, table, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values_are_torchs(dtype, device):
    info = torch.finfo(dtype)
    edges = [0.0, math.inf, math.nan, info.tiny * info.eps]
    poles = [-1, -2, -255, -1 / info.eps, -2 / info.eps, -info.max]
    x = torch.tensor([*edges, *(-each for each in edges), *poles], dtype=dtype, device=device)
    assert_same(ops.digamma(x).cpu(), torch.digamma(x.cpu()))
    assert_same(ops.digamma(x[:2]), x.new_tensor([-math.inf, math.inf]))  # with no negative neighbour


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64])
def test_integers_become_float(dtype, device):
    n = torch.arange(-3, 100, device=device).to(dtype)
    torch.testing.assert_close(ops.digamma(n), torch.digamma(n), equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_the_floats_beside_the_positive_root_keep_their_digits(dtype, device):
    nearest = bits(torch.tensor([digamma.ROOT.value.nearest], dtype=dtype))
    x = (nearest + torch.arange(-200, 200, dtype=nearest.dtype)).view(dtype).to(device)
    assert ulp.distance(ops.digamma(x), exactly(x)).max() <= 3


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_a_result_does_not_depend_on_its_neighbours(dtype, device):
    """A block takes another branch if it holds a negative element."""
    x = torch.cat(
        [random_bits(dtype, 2048, device=device).abs(), torch.rand(2048, device=device).to(dtype) * 9]
    )
    assert_same(ops.digamma(torch.stack([x, -x], 1))[:, 0], ops.digamma(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_fused_into_another_kernel_it_gives_the_operators_result(dtype, device):
    x = torch.cat([random_bits(dtype, 2048, device=device), torch.randn(2048, device=device).to(dtype) * 5])
    grad = torch.randn_like(x)
    assert_same(times_digamma(grad, x), grad * ops.digamma(x))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "most"), [(torch.bfloat16, 13), (torch.float32, 130)])
def test_the_fused_kernel_stays_short_and_compiles_for_amd(dtype, most):
    x = torch.empty(1 << 20, dtype=dtype, device="meta")
    [figures] = wb.inspect(times_digamma, x, x).table().to_dict().values()
    assert figures["instructions an element"] <= most and figures["spilled bytes"] == 0
    assert "load_dwordx4" in times_digamma.compile_for("gfx942", x, x).asm["amdgcn"]


def test_the_hard_inputs_hold_the_negative_roots():
    roots = digamma_roots(-torch.tensor([1.0, 2, 8, 10**6], dtype=torch.float64))
    assert roots.floor().tolist() == [-1, -2, -8, -(10**6)]
    assert (exactly(roots * (1 + 1e-15)) < 0).all() and (exactly(roots * (1 - 1e-15)) > 0).all()


def test_the_spacing_is_that_of_the_largest_term():
    # At -1.5 the first term is 0.70 and the second 0. At -1.01 they are 0.43 and 99.97.
    x = torch.tensor([-1.5, -1.01, -2, 1.5])
    assert term_spacing(x, exactly(x)).tolist() == [2.0**-24, 2.0**-17, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("low", "high", "error", "status"),
    [(-1.58, -1.57, 1e-7, "passed"), (-1.58, -1.57, 5e-7, "wrong"), (1.46, 1.47, 1e-7, "wrong")],
)
def test_the_contract_excuses_only_small_errors_on_negative_inputs(low, high, error, status, device):
    """Beside the root at -1.573 both terms are 0.74, and 4 of their ULP are 2.4e-7."""

    def shifted(x):
        result = ops.digamma(x)
        return torch.where((x > low) & (x < high), result + error, result)

    assert wb.check(shifted, OPERATOR, "float32", device=device, skip=("sizes", "layouts")).status == status
