"""Iterations that are not elementwise, or not ours."""

import pytest
import torch
import triton
import triton.language as tl

import workbench as wb
from workbench.calls.call import Call
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.reference.reference_calls import operations
from workbench.profiling import floor
from workbench.provenance.source import source_of

pytestmark = pytest.mark.slow


def status(reference, function, build, device, folder):
    case = wb.Case(name="c", build=build)
    study = wb.Study(
        "s",
        reference,
        [case],
        device=device,
        logs=folder,
        timer=wb.Timer(rounds=5),
        skip=("sizes", "layouts"),
    )
    return study.try_out(function).status.iloc[-1]


def in_halves(a, b):
    wide = torch.promote_types(a.dtype, torch.float32)
    parts = [x.to(wide) @ y.to(wide) for x, y in zip(a.chunk(2, 1), b.chunk(2), strict=True)]
    return (parts[1] + parts[0]).to(a.dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_product_may_sum_in_another_order_but_not_drop_a_term(dtype, device, tmp_path):
    def build(device):
        return [torch.randn(shape, device=device).to(dtype) for shape in ((48, 256), (256, 40))]

    assert status(torch.matmul, in_halves, build, device, tmp_path) == "passed"
    assert status(torch.matmul, lambda a, b: a[:, 1:] @ b[1:], build, device, tmp_path) == "wrong"


@pytest.mark.parametrize(
    ("dtype", "narrower"), [(torch.float32, torch.float16), (torch.float64, torch.float32)]
)
def test_a_product_at_less_precision_is_wrong(dtype, narrower, device, tmp_path):
    def build(device):
        return torch.randn(2, 64, 64, device=device, dtype=dtype).unbind()

    assert status(torch.matmul, lambda a, b: a.to(narrower).to(dtype) @ b, build, device, tmp_path) == "wrong"


@pytest.mark.parametrize("seed", range(8))
def test_a_single_sum_does_not_depend_on_torchs_luck(seed, tmp_path):
    def build(_):
        return torch.randn(64, 64, generator=torch.Generator().manual_seed(seed))

    assert status(torch.sum, lambda x: x.sum(1).flip(0).sum(), build, "cpu", tmp_path) == "passed"


def test_small_probabilities_count_as_much_as_large_ones(device, tmp_path):
    def softmax(x):
        return x.softmax(-1)

    def build(device):
        return 4 * torch.randn(8, 512, device=device)

    assert status(softmax, lambda x: softmax(x.double()).float(), build, device, tmp_path) == "passed"
    assert status(softmax, lambda x: (y := softmax(x)) * (y > 1e-9), build, device, tmp_path) == "wrong"


def test_each_of_several_outputs_has_its_own_tolerance(tmp_path):
    def moments(x, error=0.0):
        return 1e6 * x.sum(1), x.mean(1) + error

    assert (
        status(moments, lambda x: moments(x.flip(1)), lambda _: torch.randn(16, 300), "cpu", tmp_path)
        == "passed"
    )
    assert (
        status(moments, lambda x: moments(x, 1e-4), lambda _: torch.randn(16, 300), "cpu", tmp_path)
        == "wrong"
    )


def test_stated_bytes_set_the_floors_traffic():
    assert floor.traffic_of([torch.ones(1000)], [torch.ones(10)], total=100) == ((60,), (40,))


@pytest.mark.gpu
def test_stated_work_and_a_second_baseline_reach_the_logs(tmp_path):
    cases = [wb.Case("float32", (size, 256), bytes=size * 1028, flops=size * 256) for size in range(64, 74)]
    study = wb.Study("s", lambda x: x.sum(1), cases, logs=tmp_path, timer=wb.Timer(rounds=5), compiled=True)
    rows = study.iterate("compiled", torch.compile(lambda x: x.sum(1)))
    assert rows.over_compiled.notna().all()
    assert (rows.gb_per_s / rows.tflops).tolist() == pytest.approx([1028 / 256 * 1000] * len(cases))


def test_a_case_that_cannot_fit_is_refused_before_it_is_allocated(device):
    case = wb.Case("float32", (1 << 22, 1 << 22))
    verdict = Checker(device).check(
        Candidate(wb.Operator("neg", torch.neg), torch.neg, source_of(torch.neg), []), case
    )
    assert verdict.status == "not run" and "needs 262,144 GiB or more" in verdict.detail


@wb.elementwise
def maximum(a, b):
    return tl.maximum(a, b)


@pytest.mark.parametrize(
    ("function", "flagged"),
    [
        (torch.maximum, True),
        (lambda a, b: a.contiguous().maximum(b).clone(), True),
        (lambda a, b: torch.ops.aten.maximum.default(a, b), True),
        (torch.compile(lambda a, b: torch.maximum(a, b), backend="eager"), True),
        (lambda a, b: torch.where(a > b, a, b), False),
        (maximum, False),
    ],
)
def test_an_iteration_that_calls_its_reference_is_flagged(function, flagged, device, tmp_path):
    study = wb.Study(
        "s", torch.maximum, [wb.Case("int32", 64)], device=device, logs=tmp_path, timer=wb.Timer(rounds=5)
    )
    assert set(study.iterate("x", function).status) == {"passed"}
    assert study.results().calls_torch.any() == flagged


def test_our_own_operators_are_not_taken_for_torchs():
    assert operations(wb.ops.lcm, Call(torch.tensor([4]), torch.tensor([6]))) == set()


TWO = 2.0


@triton.jit
def product(a, b, c, DOUBLED: tl.constexpr):
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    result = tl.dot(tl.load(a + i), tl.load(b + i))
    if DOUBLED:
        result = result * TWO / 2
    tl.store(c + i, result)


@pytest.mark.parametrize(("doubled", "wanted"), [(False, "passed"), (True, "failed")])
def test_a_bfloat16_dot_passes_unless_a_gpu_could_not_compile_it(doubled, wanted, device, tmp_path):
    def launch(a, b):
        product[(1,)](a, b, c := torch.empty_like(a), doubled)
        return c

    def build(device):
        return [torch.randn(32, 32, device=device).bfloat16() for _ in range(2)]

    assert status(torch.matmul, launch, build, device, tmp_path) == wanted


def test_the_table_says_where_a_case_was_shrunk_and_an_interruption_keeps_checked_cases(tmp_path):
    def interrupted(x):
        if len(x) == 77:
            raise KeyboardInterrupt
        return 0 - x

    study = wb.Study("s", torch.neg, [wb.Case("int32", 1 << 20)], device="cpu", logs=tmp_path)
    assert study.try_out(interrupted)["checked at"].iloc[-1] == "16384"
    with pytest.raises(KeyboardInterrupt):
        study.iterate("x", interrupted, cases=[wb.Case("int32", size) for size in (50, 77)])
    assert study.results().status.tolist() == ["passed", "passed", "missing"]


def test_beside_a_large_pinned_size_the_others_shrink_to_a_few(tmp_path):
    seen = set()

    def build(device, rows, width):
        return (torch.randn(rows, width, device=device),)

    def negate(x):
        if not x.is_meta:
            seen.add(tuple(x.shape))
        return 0 - x

    case = wb.Case(name="wide", build=build, sizes={"rows": 300, "width": 50257})
    study = wb.Study("s", torch.neg, [case], device="cpu", logs=tmp_path, pin="width", budget=0)
    assert study.iterate("x", negate).status.iloc[-1] == "passed"
    assert (5, 50257) in seen and (300, 50257) not in seen


@pytest.mark.parametrize("method", ["iterate", "tune"])
def test_a_reference_that_needs_a_dim_is_bad_input(method, tmp_path):
    study = wb.Study("s", torch.logsumexp, [wb.Case("float32", (8, 8))], device="cpu", logs=tmp_path)
    with pytest.raises(ValueError, match="logsumexp does not take this case's arguments"):
        getattr(study, method)("x", maximum)
