from functools import partial

import pytest
import torch

import workbench as wb
from tests.support import FLOATS, INTEGERS, assert_same, random_bits
from workbench import aten, catalog, ops
from workbench.backend.device import platform_of
from workbench.catalog import division
from workbench.checking.judging import ulp
from workbench.checking.variations.inputs import crossed, special_values

UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
FORMS = {
    "tensors": lambda x, **options: ops.div(x, x.flip(0), **options),
    "by a number": lambda x, **options: ops.div(x, 3.0, **options),
    "of a number": lambda x, **options: ops.div(3.0, x, **options),
    "in place": lambda x, **options: ops.div(y := x.clone(), x.flip(0), out=y, **options),
    "in place by a number": lambda x, **options: ops.div(y := x.clone(), 3.0, out=y, **options),
    "with a gradient": lambda x, **options: ops.div(x.clone().requires_grad_(), 3.0, **options).detach(),
    "reciprocal": ops.reciprocal,
    "reciprocal in place": lambda x, **options: ops.reciprocal(y := x.clone(), out=y, **options),
}


def pairs(dtype):
    """Random bits, special values, and quotients of a size that integers can show."""
    groups = [random_bits(dtype, 2, 20000), crossed(special_values(dtype), 2)]
    if dtype.is_floating_point:
        groups += [division.hard_pairs(dtype), (torch.randn(2, 20000) * torch.tensor([[300], [1]])).to(dtype)]
    else:
        groups += [(random_bits(dtype, 5000), torch.randint(-9, 99, (5000,)).to(dtype))]
    return [torch.cat(parts) for parts in zip(*groups, strict=True)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["div", "reciprocal"])
def test_high_precision_is_ieee(name, dtype, device):
    verdict = wb.check(
        getattr(ops, name), catalog.OPERATORS[name], dtype, device=device, skip=("sizes", "layouts")
    )
    assert verdict.status == "passed", verdict.detail


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "dtype"), [("div", "float16"), ("div", "bfloat16"), ("reciprocal", "float32")]
)
def test_all_inputs(name, dtype):
    verdict = wb.check(
        getattr(ops, name), catalog.OPERATORS[name], dtype, exhaustive=True, skip=("sizes", "layouts")
    )
    assert verdict.detail.startswith("4294967296 inputs, 0 ULP allowed; worst error 0 ULP, 0 not"), (
        verdict.detail
    )


@pytest.mark.parametrize("number", [3.0, 0.1, -7, 131072.0, 1e-40, -0.0])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_number_is_divided_by_and_not_inverted(dtype, number, device):
    x = random_bits(dtype, 20000)
    wide = x.to(torch.promote_types(dtype, torch.float32))
    numbers = torch.full_like(wide, number)
    assert_same(ops.div(x.to(device), number).cpu(), (wide / numbers).to(dtype))
    assert_same(ops.div(number, x.to(device)).cpu(), (numbers / wide).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS[2:])
@pytest.mark.parametrize("form", FORMS)
def test_fast_differs_from_high_wherever_there_is_a_faster_form(form, dtype, device):
    x = torch.rand(4096, dtype=dtype, device=device) + 0.5
    high, fast = FORMS[form](x), FORMS[form](x, precision="fast")
    assert_same(FORMS[form](x, precision="high"), high)
    assert (ulp.distance(fast, high).max() > 0) == platform_of(device).profile.startswith("nvidia")


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_fast_differs_in_bfloat16_outside_its_range(form):
    x = torch.arange(1 << 16, device="cuda").short().view(torch.bfloat16)
    if "by a number" in form or form == "with a gradient":
        differs = ops.div(x, 3e38, precision="fast") != ops.div(x, 3e38)
    else:
        differs = FORMS[form](x.roll(300), precision="fast") != FORMS[form](x.roll(300))
    assert (differs & ~x.isnan()).any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["div", "reciprocal"])
def test_the_bound_of_fast_within_its_range(name, dtype, device):
    operator, kernel = catalog.load(f"fast_{name}")
    verdict = wb.check(kernel, operator, dtype, device=device, skip=("sizes", "layouts"))
    assert verdict.status == "passed", verdict.detail


@pytest.mark.parametrize("mode", ["trunc", "floor"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_rounded_floats_are_torchs(dtype, mode, device):
    a, b = (each.to(device) for each in pairs(dtype))
    if device.type == "cpu" and mode == "floor":
        # torch's CPU code rounds each 16-bit step, and has a cruder fmod unless strides keep it scalar.
        wide = [torch.stack([x, x], 1).to(torch.promote_types(dtype, torch.float32))[:, 0] for x in (a, b)]
        wanted = torch.div(*wide, rounding_mode=mode).to(dtype)
        if dtype.itemsize == 2:  # beyond this, torch's own GPU and CPU results part
            a, b, wanted = (x[~(wanted.abs() * torch.finfo(dtype).eps >= 2)] for x in (a, b, wanted))
    else:
        wanted = torch.div(a, b, rounding_mode=mode)
    assert_same(ops.div(a, b, mode), wanted)
    small = (
        (wanted.abs() < 1000) & (b.abs() > 1e-30) & (b.abs() < 1e30)
    )  # whole blocks of these take a short cut
    assert_same(ops.div(a[small], b[small], mode, "fast"), wanted[small])


@pytest.mark.parametrize("mode", ["trunc", "floor"])
@pytest.mark.parametrize("dtype", INTEGERS + UNSIGNED)
def test_rounded_integers_are_pythons(dtype, mode, device):
    a, b = crossed(torch.arange(256).to(dtype), 2) if dtype.itemsize == 1 else pairs(dtype)
    wanted = [*map(partial(division.rounded(mode), dtype), a.tolist(), b.tolist())]
    got = ops.div(a.to(device), b.to(device), mode)
    assert (got.dtype, got.tolist()) == (dtype, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["trunc", "floor"])
@pytest.mark.parametrize("dtype", [torch.int16, torch.uint16])
def test_all_pairs_of_16_bit_integers(dtype, mode):
    values = torch.arange(1 << 16, device="cuda").short().view(dtype)
    for rows in values.split(2048):
        wanted = torch.div(rows[:, None].int(), values[1:].int(), rounding_mode=mode).short()
        assert torch.equal(ops.div(rows[:, None], values, mode).view(torch.int16)[:, 1:], wanted)


@pytest.mark.parametrize("dtype", INTEGERS[1:])
def test_the_documented_results_of_undefined_integer_quotients(dtype, device):
    least = torch.iinfo(dtype).min
    a, b = torch.tensor([[7, -7, 0, least], [0, 0, 0, -1]], dtype=dtype, device=device)
    assert [ops.div(a, b, mode).tolist() for mode in ("trunc", "floor")] == [[0, 0, 0, least]] * 2


def test_promotion_is_torchs(device):
    n = torch.tensor([7, -7], device=device)
    for arguments, mode in (((n, 2), None), ((n, 2), "floor"), ((n, 2.0), "floor"), ((15, n), "trunc")):
        assert_same(ops.div(*arguments, mode), torch.div(*arguments, rounding_mode=mode))
    assert_same(ops.reciprocal(n), torch.reciprocal(n))


@pytest.mark.parametrize("precision", ["high", "fast"])
def test_gradients(precision, device):
    a, b = (
        torch.rand(shape, dtype=torch.float64, device=device).add(1).requires_grad_() for shape in ((2, 1), 2)
    )

    def every_form(a, b):
        divide = partial(ops.div, precision=precision)
        return (
            divide(a, b)
            + divide(a, 3.0)
            + divide(3.0, b)
            + ops.reciprocal(b, precision)
            + divide(a, b, "floor")
        )

    def in_torch(a, b):
        return a / b + a / 3.0 + 3.0 / b + 1 / b + torch.div(a, b, rounding_mode="floor")

    torch.testing.assert_close(*(torch.autograd.grad(f(a, b).sum(), (a, b)) for f in (every_form, in_torch)))


def test_the_override_routes_numbers_and_rounding_modes(device):
    x, modes = torch.tensor([21.0, -1.0], device=device), []

    def spy(a, b, rounding_mode=None, out=None):
        modes.append(rounding_mode)
        return ops.div(a, b, rounding_mode, out=out)

    with aten.routed({"div": spy}, device.type.upper()):
        results = [x / 7.0, torch.div(x, 2, rounding_mode="floor"), x.clone().div_(2, rounding_mode="trunc")]
    assert modes == [None, "floor", "trunc"]
    assert [each.tolist() for each in results] == [[3, pytest.approx(-1 / 7)], [10, -1], [10, 0]]
    assert {each.dtype for each in results} == {torch.float32}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.div(x, x, precision="Fast"), "precision must be 'high' or 'fast', not 'Fast'"),
        (lambda x: ops.div(x, x, "floor", None), "precision must be"),
        (lambda x: ops.reciprocal(x, "low"), "precision must be"),
        (lambda x: ops.div(x, x, "round"), "rounding_mode must be None, 'trunc' or 'floor'"),
        (lambda x: ops.div(x > 0, x > 0, "floor"), "does not support bool"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(torch.ones(2))
