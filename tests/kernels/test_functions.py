"""The logarithms, the exponentials, lgamma and digamma."""

import math

import pytest
import torch
import triton.language as tl

import workbench as wb
from generators import fixups as generator
from tests.support import FLOATS, assert_same, python
from workbench import catalog, ops
from workbench.checking.judging import ulp
from workbench.checking.judging.exact import bits
from workbench.checking.reference import oracles
from workbench.kernels import exponentials, fixups, logarithms
from workbench.kernels.lgamma import formulas

pytestmark = pytest.mark.slow

NAMES = [*generator.NAMES, "lgamma", "digamma"]
table_free = wb.elementwise(formulas.log_gamma, launch=wb.Launch(128, 1))


def assert_passes(kernel, name, dtype, device, **options):
    verdict = wb.check(
        kernel, catalog.OPERATORS[name], dtype, device=device, skip=("sizes", "layouts"), **options
    )
    assert verdict.status == "passed", verdict.detail
    return verdict.figures["candidate"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", NAMES)
def test_the_contract(name, dtype, device):
    figures = assert_passes(getattr(ops, name), name, dtype, device)
    wider = {"lgamma": 3, "digamma": 4, "log2": dtype.itemsize // 4}.get(name, 1)
    assert figures["worst_ulp"] <= (0 if dtype.itemsize == 2 else wider)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*NAMES, "table-free lgamma"])
def test_every_float32(name):
    kernel = getattr(ops, name, table_free)
    assert assert_passes(kernel, name.split()[-1], "float32", "cuda", exhaustive=True)["inputs"] == 1 << 32


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_lgamma_without_a_table(dtype, device):
    assert_passes(table_free, "lgamma", dtype, device)


def test_lgamma_without_a_table_or_float64():
    script = (
        "from tests.kernels.test_functions import *; assert_passes(table_free, 'lgamma', 'float32', None)"
    )
    finished = python("-c", script, WORKBENCH_PROFILE="portable-fp32")
    assert finished.returncode == 0, finished.stderr[-2000:]


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_every_segment_of_lgammas_table(dtype, device):
    edges = -torch.arange(33 * 32, dtype=dtype) / 32
    x = torch.cat([edges, torch.nextafter(edges, edges + 1), edges - torch.rand_like(edges) / 32]).to(device)
    [wanted] = oracles.from_oracle(catalog.OPERATORS["lgamma"].oracle, [x], [x])
    assert ulp.distance(ops.lgamma(x), wanted).max() <= 2


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_every_octave_of_lgammas_table_and_those_beyond(dtype, device):
    edges = torch.outer(2.0 ** torch.arange(-124, 121, dtype=dtype), torch.arange(9, 17, 2) / 8).flatten()
    x = torch.cat([edges, torch.nextafter(edges, edges / 2), edges * (1 - torch.rand_like(edges) / 5)])
    [wanted] = oracles.from_oracle(catalog.OPERATORS["lgamma"].oracle, [x := x.to(device)], [x])
    assert ulp.distance(ops.lgamma(x), wanted).max() <= 2


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_an_lgamma_does_not_depend_on_its_neighbours(dtype, device):
    """Blocks and warps take different branches, by what else they hold."""
    groups = [torch.rand(4096, dtype=dtype, device=device) * 0.4 + low for low in (0, 1, 5, -3, -50)]
    mixed = ops.lgamma(torch.stack(groups, 1))
    assert_same(mixed, torch.stack([ops.lgamma(each) for each in groups], 1))


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_exact_results_are_exact(dtype, device):
    def tensor(values):
        return torch.tensor([float(each) for each in values], dtype=dtype, device=device)

    tens, twos = range(11 if dtype == torch.float32 else 23), range(-149, 128)
    for power, logarithm, base, exponents in (
        (ops.exp10, ops.log10, 10, tens),
        (ops.exp2, ops.log2, 2, twos),
    ):
        assert_same(power(tensor(exponents)), tensor(base**n for n in exponents))
        assert_same(logarithm(tensor(base**n for n in exponents)), tensor(exponents))
    assert_same(ops.lgamma(tensor([1, 2])), tensor([0, 0]))


@pytest.mark.parametrize("name", generator.NAMES)
def test_the_fixups_are_exactly_the_inputs_that_need_one(name, device):
    """So removing any of them leaves a wrong result, and none is there without a reason."""
    swept, chip = fixups.shipped(name).value, generator.architecture(device)
    for where in {"portable", chip} & dict(swept.lists).keys():
        kernel, operator = generator.unfixed(name, where != "portable"), catalog.OPERATORS[name]
        found = [wb.find_fixups(kernel, operator, dtype, device=device) for dtype in generator.DTYPES]
        assert found == [each for there, each in swept.lists if there == where]


@pytest.mark.parametrize(("kernel", "instruction"), [(logarithms.log, "lg2"), (exponentials.exp10, "ex2")])
def test_only_a_swept_chip_gets_the_approximate_instruction(kernel, instruction):
    x = torch.empty(4096, dtype=torch.float16, device="meta")
    used = [f"{instruction}.approx" in kernel.compile_for(each, x).asm["ptx"] for each in ("sm_90", "sm_80")]
    assert used == [True, False]


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_found_fixups_mend_a_users_kernel(dtype, device):
    def planted(x):
        return torch.where((x == 3) | (bits(x) == -0x8000), 0.0, x * 2)

    found = wb.find_fixups(planted, lambda x: x * 2, dtype, device=device)
    three, six = bits(torch.tensor([3, 6], dtype=dtype)).tolist()
    assert found.pairs == ((three, six), (0x8000, 0x8000))
    assert eval(repr(found), {"Fixups": wb.Fixups}) == found
    MENDED = tl.constexpr(found)

    @wb.elementwise
    def mended(x):
        return fixups.fix_up(x, x * 0 + 1, MENDED)

    x = torch.tensor([3, -0.0, 0.0, 1], dtype=dtype, device=device)
    assert_same(mended(x), x.new_tensor([6, -0.0, 1, 1]))


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [(torch.exp, "float32", "float16 or bfloat16"), (torch.exp2, "float16", "use a table")],
)
def test_what_fixups_cannot_mend_is_refused(function, dtype, message):
    with pytest.raises(ValueError, match=message):
        wb.find_fixups(function, torch.exp, dtype, device="cpu")


@pytest.mark.parametrize("name", NAMES)
def test_first_and_second_derivatives(name, device):
    values = [0.3, 1.7, 4.2, -2.3 if name.startswith(("exp", "lg", "di")) else 9.0]
    ours, theirs = (
        torch.tensor(values, dtype=torch.float64, device=device, requires_grad=True) for _ in "ab"
    )
    derivatives = []
    for function, x in ((getattr(ops, name), ours), (catalog.OPERATORS[name].reference, theirs)):
        [first] = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        derivatives.append([first, *torch.autograd.grad(first.sum(), x)])
    torch.testing.assert_close(*derivatives, rtol=1e-13, atol=0)


@pytest.mark.parametrize("name", NAMES)
def test_integers_strides_and_out(name, device):
    function, n = getattr(ops, name), torch.arange(1, 25, device=device).view(4, 6)
    wanted, out = function(n.float()), torch.empty(6, 4, dtype=torch.float64, device=device)
    assert_same(function(n), wanted)
    assert_same(function(n.t()[::2], out=out[::2]), wanted.t()[::2].double())
    assert function(n[0, 0].half()).item() == pytest.approx(wanted[0, 0].item(), rel=1e-3)
    assert math.isnan(function(torch.tensor(math.nan, device=device)))
