"""Planted faults are each caught, and sound kernels pass."""

import math
from functools import partial
from itertools import count

import gmpy2
import pytest
import torch
import triton
import triton.language as tl
from click.testing import CliRunner

import workbench as wb
from workbench import catalog, ops
from workbench.checking.judging.ulp import round_once
from workbench.checking.variations import sweep
from workbench.cli import main

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


def judge(function, name, dtype=torch.float32, ulps=None, device=CPU):
    operator = catalog.OPERATORS.get(name) or catalog.against(f"torch.{name}")
    return wb.check(function, operator, dtype, device=device, ulps=ulps)


@pytest.mark.parametrize("name", ["lcm", "copysign", "nextafter", "log2", "lgamma"])
def test_shipped_operators_pass_in_every_layout(name, device):
    dtype = sweep.default_dtypes(catalog.OPERATORS[name], device)[2]
    assert judge(getattr(ops, name), name, dtype, device=device).status == "passed"


@wb.elementwise
def minus(x):
    return 0 - x


@wb.elementwise
def copysign_by_comparison(a, b):
    return tl.where(b < 0, tl.abs(a) * -1.0, tl.abs(a))


@pytest.mark.parametrize(
    ("function", "name", "dtype", "message"),
    [
        (lambda a, b: a.clone(), "nextafter", torch.float32, "0.0 (0x00000000), -0.0 (0x80000000)"),
        (
            minus,
            "neg",
            torch.float16,
            "1 of 65536 inputs exceed 0 ULP. The smallest is 0.0 (0x0000): got 0.0",
        ),
        (copysign_by_comparison, "copysign", torch.bfloat16, "wanted -0.0 (0x8000)"),
        (lambda x: x * torch.tensor(57.29577951308232).item(), "rad2deg", torch.float64, "exceed 0 ULP"),
        (lambda x: torch.where(x < -87.4, 0, x.exp()), "exp", torch.float32, "flushed to zero"),
        (lambda x: ops.exp(x.float()).half(), "exp", torch.float16, "2 of 65536 inputs exceed 0 ULP"),
        (lambda x: ops.exp2(x * 1.4426950408889634), "exp", torch.bfloat16, "exceed 0 ULP"),
        (lambda x: ops.exp2(x * 1.4426950408889634), "exp", torch.float32, "exceed 1 ULP"),
        (lambda x: ops.log(x.clamp(min=1e-38)), "log", torch.float32, "wanted -inf"),
        (lambda x: ops.log(x.abs()), "log", torch.float64, "a NaN on one side only"),
        (lambda x: torch.where(x > 1e36, ops.lgamma(x), x.lgamma()), "lgamma", torch.float32, "exceed 3 ULP"),
        (lambda x: x.float().sin().double(), "sin", torch.float64, "flushed to zero"),
        (lambda a, b: (a * a + b * b).sqrt(), "hypot", torch.float32, "got 0.0"),
        (lambda x: (1 + x).log(), "log1p", torch.float32, "The smallest is -0.0"),
        (lambda a, b: torch.where(a > b, a, b), "maximum", torch.float32, "exceed 0 ULP"),
        (lambda a, b: ops.lcm(a.float().long(), b).int(), "lcm", torch.int32, "exceed 0 ULP"),
        (lambda x: torch.where(x > 0, 1, -1).int(), "sign", torch.int32, "The smallest is 0 (0x00000000)"),
        (lambda a, b: torch.where(b == 0, 0, a + b), "add", torch.int16, ", 0 (0x0000): got 0"),
        (torch.gcd, "gcd", torch.int8, "-128 (0x80)"),
    ],
)
def test_faults_of_arithmetic(function, name, dtype, message):
    verdict = judge(function, name, dtype)
    assert verdict.status == "wrong"
    assert message in verdict.detail


def test_bool_inputs_are_swept_whole():
    assert (
        "4 inputs, 0 ULP allowed; worst error 0"
        in judge(lambda a, b: a & b, "logical_and", torch.bool).detail
    )
    assert "2 of 4 inputs" in judge(lambda a, b: a | b, "logical_and", torch.bool).detail


def test_the_default_tolerance_is_torchs_own_error():
    def three_ulps_up(x):
        exact = x.double().sqrt().float()
        return torch.where(
            exact.isfinite() & (x > 0), (exact.view(torch.int32) + 3).view(torch.float32), exact
        )

    assert judge(torch.sinh, "sinh").status == "passed"  # its vector and scalar paths differ
    # It cancels, and overflows a little early.
    assert wb.check(torch.lgamma, catalog.against("torch.lgamma"), "float32", device=CPU).status == "passed"
    assert [judge(three_ulps_up, "sqrt", ulps=n).status for n in (None, 2, 3)] == ["wrong", "wrong", "passed"]


def test_float64_is_judged_by_mpfr_and_not_by_torchs_bits():
    def exact_sinh(x):
        oracle = wb.mpfr_oracle(gmpy2.sinh)
        return x.new_tensor([oracle(x.dtype, each) for each in x.tolist()])

    figures = wb.check(exact_sinh, torch.sinh, "float64", device=CPU, skip=("sizes", "layouts")).figures
    assert figures["candidate"]["misrounded"] == 0 < figures["baseline"]["misrounded"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_reference_that_depends_on_the_format_is_not_widened(dtype):
    check = partial(wb.check, reference=torch.nextafter, dtype=dtype, device=CPU, skip=("sizes", "layouts"))
    assert (
        check(lambda a, b: torch.where(a.isfinite() & (a != 0) & (b == b), a, a.nextafter(b))).status
        == "wrong"
    )
    assert check(torch.nextafter).status == "passed"


def test_a_references_large_errors_excuse_only_results_of_that_size():
    def cancels_near_zero(x):
        return (x + 1) - 1

    check = partial(
        wb.check, reference=cancels_near_zero, dtype="float16", device=CPU, skip=("sizes", "layouts")
    )
    assert check(lambda x: torch.where(x.abs() < 2.0**-14, x * 0.5 + x * 0.25, x) + 0.0).status == "passed"
    assert "The smallest is -0.5 " in check(lambda x: torch.where(x == -0.5, x * 1.01, x) + 0.0).detail


def test_an_output_laid_out_before_the_inputs_were_copied():
    def launch(a, b):
        out = torch.empty_like(a)
        out.as_strided((a.numel(),), (1,)).copy_((a + b).flatten())
        return out

    assert "(33, 65) and input transposed" in judge(launch, "add").detail


def test_a_formula_is_rounded_once():
    operator = wb.Operator("sigmoid", torch.sigmoid, wb.mpfr_oracle(lambda x: 1 / (1 + gmpy2.exp(-x))))
    verdict = wb.check(lambda x: round_once(x.double().sigmoid(), x.dtype), operator, "float16", device=CPU)
    assert verdict.status == "passed", verdict.detail


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": lambda x: x > math.inf}, "holds none of the inputs"),
        ({"domain": lambda x: x}, "must return a bool tensor"),
        ({"dtypes": [torch.float16]}, "takes only torch.float16"),
        ({"dtypes": ["float32"]}, "must be torch dtypes"),
        ({"oracle": gmpy2.sin}, "pass mpfr_oracle"),
        ({"hard_inputs": lambda _: [torch.ones(1)] * 2}, "tensor for each input"),
    ],
)
def test_a_bad_operator_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wb.check(torch.sin, wb.Operator("sin", torch.sin, **options), "float32", device=CPU)


def test_only_the_domain_is_judged():
    operator = wb.Operator("log", torch.log, domain=lambda x: x > 0)
    verdict = wb.check(lambda x: ops.log(x.abs()), operator, "float16", device=CPU)
    assert (verdict.status, verdict.figures["candidate"]["inputs"]) == ("passed", 0x7C00)


def test_the_plot_shows_each_error_at_its_input():
    verdict = judge(lambda x: torch.where(x == 1, 1 + 2.0**-8, x.abs()), "abs", torch.float16)
    [axes] = verdict.plot().axes
    [ours] = [each.get_offsets() for each in axes.collections if each.get_label() == "ours"]
    [(place, error)] = ours[ours[:, 1] > 0]
    ticks = {label.get_text(): label.get_position()[0] for label in axes.get_xticklabels()}
    assert (place, error) == (pytest.approx(ticks["1"], abs=0.03), 4)


@triton.jit
def absolute(source, target, size, MASKED: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(target + i, tl.abs(tl.load(source + i, i < size, 0)), (i < size) | (not MASKED))


def launcher(fault):
    runs = count()

    def launch(x):
        if fault == "overruns zeros":
            out = torch.zeros_like(x)
            absolute[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), False)
            return out
        assert fault != "refuses strides" or x.is_contiguous()
        assert fault != "one dimension" or x.dim() == 1
        source = x if fault == "ignores strides" else x.contiguous()
        out = source if fault == "in place" else torch.empty(x.shape, dtype=x.dtype, device=x.device)
        programs = x.numel() // 1024 if fault == "rounds the grid down" else triton.cdiv(x.numel(), 1024)
        absolute[(programs,)](source, out, x.numel(), fault != "no mask")
        if fault == "races":
            out.view(-1)[0] = next(runs)
        return {"widens": out.double(), "flattens": out.flatten()}.get(fault, out)

    return launch


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (None, "passed"),
        ("refuses strides", "passed"),
        ("ignores strides", "(33, 65) and input transposed"),
        ("no mask", "wrong: it wrote outside a tensor"),
        ("rounds the grid down", "left unwritten"),
        ("overruns zeros", "wrong: it wrote outside a tensor"),
        ("races", "differ between runs"),
        ("in place", "wrong: input 0 was changed"),
        ("widens", "dtype is torch.float64"),
        ("flattens", "wrong with the shape (3, 5, 7): the result's shape"),
    ],
)
def test_faults_of_launching(fault, message, device):
    if device.type == "cpu" and "outside" in message:  # The interpreter stops the write itself.
        message = "writes target at offset 32808, out of bounds"
    verdict = judge(launcher(fault), "abs", device=device)
    assert message in f"{verdict.status}: {verdict.detail}"


def whole_blocks(x):
    assert x.numel() >= 1024
    return x.abs()


@pytest.mark.parametrize("example", [{"dtype": "float32"}, {"example": (torch.ones(2048),), "budget": 0}])
@pytest.mark.parametrize(
    ("function", "options", "refused"),
    [
        (launcher("one dimension"), {}, "the shape (3, 5, 7)"),
        (launcher("one dimension"), {"skip": "layouts"}, None),
        (whole_blocks, {"skip": "layouts"}, "length at 1 "),
        (whole_blocks, {"skip": "sizes"}, None),
        (whole_blocks, {"pin": 2048}, None),
    ],
)
def test_a_refusal_is_listed_by_dtype_as_it_is_by_example(function, options, refused, example):
    verdict = wb.check(function, torch.abs, device=CPU, **example, **options)
    assert verdict and (refused in verdict.detail if refused else "refused" not in verdict.detail)


@pytest.mark.parametrize("example", [{"dtype": "float32"}, {"example": (torch.randn(2048),)}])
def test_an_ignored_storage_offset_is_wrong_by_dtype_as_it_is_by_example(example):
    def from_the_storages_start(x):
        return x.as_strided(x.shape, x.stride(), 0).abs()

    verdict = wb.check(from_the_storages_start, torch.abs, device=CPU, **example)
    assert verdict.status == "wrong" and "input offset" in verdict.detail


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("right --against torch.neg", 0, "float64: passed"),
        ("wrong --against torch.neg --dtype float16", 1, "float16: wrong: 1 of 65536"),
        ("right --op copysign --dtype float32", 1, "float32: failed: TypeError"),
        ("right --against torch.neg --exhaustive", 2, "needs a GPU"),
        ("right --against torch.neg --plot x.pdf", 2, "should end in .png"),
        ("right", 2, "either --op"),
        ("right --op neg", 2, "no operator 'neg'"),
        ("right --against torch.gen", 2, "no torch.gen"),
        ("right --against torch.sum", 2, "not an elementwise function"),
        ("right --op lcm --dtype float32", 2, "lcm takes only torch.uint8"),
        ("missing --op lcm", 2, "defines no 'missing'"),
    ],
)
def test_the_command(arguments, status, message, tmp_path):
    (tmp_path / "k.py").write_text("def right(x):\n    return x * -1\n\n\ndef wrong(x):\n    return 0 - x\n")
    name, *options = arguments.split()
    outcome = CliRunner().invoke(main, ["check", f"{tmp_path}/k.py:{name}", "--device", "cpu", *options])
    assert (outcome.exit_code, message in outcome.output) == (status, True), outcome.output
