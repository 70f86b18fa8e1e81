import json

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import workbench as wb
from tests.profiling.scripted import ScriptedClock, timed_by
from tests.support import FLOATS
from workbench import catalog, ops
from workbench.kernels.lgamma.tabled import lgamma
from workbench.records import journal
from workbench.records.schema import Result
from workbench.reporting.document import report

pytestmark = pytest.mark.slow

CASES = [
    wb.Case("int32", 1000, values="uniform:-50:50", name="a"),
    wb.Case("int32", (8, 40), "mixed", out=True, name="b"),
]
QUICK = wb.Timer(warmup_ms=1, rep_ms=1, rounds=5)


@wb.elementwise
def larger(a, b):
    return tl.maximum(a, b)


@wb.elementwise
def wrong_for_large(a, b):
    return tl.where(a > 1000, a, tl.maximum(a, b))


@wb.elementwise
def does_not_compile(a, b):
    if tl.max(a) > 0:  # the interpreter accepts branches of two types; the compiler does not
        a = a.to(tl.int64)
    return tl.maximum(a, b)


@wb.elementwise
def needs_libdevice(a, b):
    return tl.maximum(a, b) + (libdevice.j0(a.to(tl.float32)) > 2).to(a.dtype)


@triton.jit
def plain(a, b, out, count):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.maximum(tl.load(a + i, i < count), tl.load(b + i, i < count)), i < count)


def launch_plain(a, b, skip=0):
    assert a.is_contiguous() and b.is_contiguous()
    out = torch.empty_like(a)
    plain[(triton.cdiv(a.numel(), 1024),)](a, b, out, a.numel() - skip)
    return out


@pytest.fixture
def make(tmp_path):
    def study(device="cpu", cases=CASES, reference=torch.maximum, timer=QUICK, **options):
        return wb.Study("s", reference, cases, device=device, logs=tmp_path, timer=timer, **options)

    return study


def test_wrong_and_failing_iterations_are_logged_and_the_study_goes_on(make, device):
    study = make(device)
    for function in (wrong_for_large, does_not_compile, larger):
        study.iterate(function.__name__, function)
    rows = study.results()
    assert rows.status.tolist()[:3] == [
        "wrong",
        "passed",
        "wrong",
    ]  # the checker's inputs, then the two cases
    assert rows.status.tolist()[4:] == ["failed"] * 2 + ["passed"] * 3
    assert "wanted" in rows.reason[2]
    assert "int64" in rows.reason[4]
    assert rows.ratio.notna().tolist() == [False] * 7 + [device.type == "cuda"] * 2


def test_what_the_interpreter_lacks_is_not_run(make, device):
    statuses = set(make(device).iterate("x", needs_libdevice).status)
    assert statuses == {"not run" if device.type == "cpu" else "passed"}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a, b: larger(a, b).long(), "dtype is torch.int64"),
        (lambda a, b: larger(a, b)[1:], "shape is"),
        (lambda a, b: "done", "returned str"),
        (lambda a, b: larger(a, b, out=a), "was changed; if that may be, declare overwrites=0"),
    ],
)
def test_faults_of_launching_are_caught(function, reason, make):
    assert [reason in each for each in make(cases=CASES[:1]).iterate("x", function).reason] == [True, True]


def test_ignoring_out_is_wrong(make):
    assert make().iterate("x", lambda a, b, out=None: larger(a, b)).status.tolist() == [
        "passed",
        "passed",
        "wrong",
    ]


def test_a_plain_triton_kernel(make, device):
    study = make(device, CASES[:1])
    assert study.iterate("whole", launch_plain).status.tolist() == ["passed"] * 2
    assert "left unwritten" in study.iterate("short", lambda a, b: launch_plain(a, b, 1)).reason[0]


def test_a_kernel_for_the_cases_shapes_alone_can_say_so(make):
    def flat_only(a, b):
        return larger(a, b).flatten()

    assert make(cases=CASES[:1]).iterate("x", flat_only).status.tolist() == ["wrong", "passed"]
    assert set(make(cases=CASES[:1], skip=("sizes", "layouts")).iterate("x", flat_only).status) == {"passed"}


def test_a_looser_contract_is_timed_and_shows_its_error(make, device, tmp_path):
    clock = ScriptedClock()

    def rounded_twice(x):
        clock.spend(20)
        return ops.exp(x.float()).half()

    study = make(
        device, [wb.Case("float16", 64, name="c")], catalog.OPERATORS["exp"], skip=("sizes", "layouts")
    )
    timed_by(clock, study)
    study.iterate("strict", rounded_twice)
    study.iterate("looser", rounded_twice, ulps=1)
    rows = study.results().query("case == 'c'")
    assert study.results().status.tolist() == ["wrong", "passed", "passed", "passed"]
    assert rows[["ulp", "looser"]].values.tolist() == [[1, False], [1, True]]
    assert rows.ratio.notna().tolist() == [False, True]
    text = report.export(tmp_path, "s").read_text().replace("**", "")  # A ratio under 1 is bold.
    assert f"| c | passed | {rows.ratio.iloc[1]:.2f}x (1 ULP) |" in text


def test_a_kernel_more_accurate_than_its_reference_passes(make, device):
    study = make(device, [wb.Case(each, 9000, values="uniform:-3:-2") for each in FLOATS[2:]], torch.lgamma)
    assert set(study.iterate("x", lgamma).status) == {"passed"}


def test_a_reference_that_is_not_elementwise_has_only_its_cases(make):
    study = make(cases=[wb.Case("float32", (4, 50), name="c")], reference=lambda x: x.softmax(-1))
    rows = study.iterate("x", lambda x: x.double().softmax(-1).float())
    assert rows[["case", "status"]].values.tolist() == [["c", "passed"]]


def test_a_sum_in_another_order_passes_and_a_short_one_does_not(make):
    study = make(cases=[wb.Case("float32", (64, 100))], reference=lambda x: x.sum(-1))
    assert study.iterate("reversed", lambda x: x.flip(-1).sum(-1)).status[0] == "passed"
    assert study.iterate("short", lambda x: x[:, 1:].sum(-1)).status[0] == "wrong"


def test_a_built_case_brings_its_dtype_to_the_checker(make):
    study = make(cases=[wb.Case(name="c", build=lambda _: torch.randn(2, 64).unbind())], reference=torch.mul)
    assert study.iterate("x", lambda a, b: (a * b).nan_to_num()).status.tolist() == ["wrong", "passed"]


def test_an_in_place_kernel_works_on_copies_that_share_memory_alike(make, device):
    state = torch.arange(24.0, device=device).view(4, 3, 2)
    before = state.clone()

    def reference(position, velocity):
        assert position.dtype == torch.float64 or velocity.data_ptr() - position.data_ptr() == 4
        position += velocity

    def also_stops(position, velocity):
        position += velocity
        velocity.zero_()

    cases = [wb.Case(name="c", build=lambda _: state.unbind(2))]
    study = make(device, cases, reference)
    attempts = (reference, also_stops, lambda position, velocity: None)
    assert [study.iterate(str(i), each).status[0] for i, each in enumerate(attempts)] == [
        "passed",
        "wrong",
        "wrong",
    ]
    assert torch.equal(state, before)


def test_an_input_may_be_a_number(make, device):
    cases = [wb.Case("float32", 9000, values=each) for each in ("normal/number:3", "number:3/normal")]
    assert [case.arguments(2, "cpu")[1 - i] for i, case in enumerate(cases)] == [3, 3]
    study = make(device, cases, catalog.OPERATORS["div"], skip=("sizes", "layouts"))
    assert set(study.iterate("x", ops.div).status) == {"passed"}


def test_the_oracle_overrules_torch_and_hard_inputs_catch_what_samples_miss(make, device):
    cases = [wb.Case("int8", 9000, values="uniform:1:99")]
    study = make(device, cases, catalog.OPERATORS["gcd"], budget=0)
    assert study.iterate("torch", torch.gcd).status.tolist() == ["wrong", "passed"]
    assert study.results().ratio.isna().all()
    assert set(study.iterate("ours", ops.gcd, cases=[wb.Case("int8", 90_000)]).status) == {"passed"}


def test_rerunning_some_cases_keeps_the_others_and_marks_them_stale(make):
    make().iterate("x", larger)
    assert make(cases=CASES[:1]).iterate("x", launch_plain).case.tolist() == ["int32 hard inputs", "a"]
    assert make().results()[["case", "stale"]].values.tolist()[1:] == [["a", False], ["b", True]]


def test_an_earlier_name_stays_as_history(make):
    make().iterate("first", larger)
    make(cases=CASES[:1]).iterate("second", launch_plain)
    rows = make().results()
    assert rows.iteration.unique().tolist() == ["first", "second"]
    assert not rows.stale.any()
    assert "def larger" in rows.source[0]


def test_skipped_iterations_keep_their_place(make):
    for only in (["two"], ["one"]):
        study = make(only=only)
        ran = [name for name in ("one", "two") if len(study.iterate(name, larger))]
        assert ran == only
    assert study.results().iteration.unique().tolist() == ["one", "two"]


def test_a_case_for_another_operator_is_left_out(make):
    cases = [wb.Case("int8", 8, name=name, operator=name) for name in ("Maximum", "minimum")]
    assert make(cases=cases).iterate("x", larger).case.tolist() == ["int8 hard inputs", "Maximum"]


def test_the_assembly_is_logged_without_a_gpu(make):
    study = make()
    study.iterate("x", larger.configure(wb.Launch(warps=2)))
    study.iterate("torch", torch.maximum)
    assert set(study.assembly()[["iteration", "target", "kernel", "warps"]].itertuples(False, None)) == {
        ("x", "sm_90", "larger", 2)
    }


def test_interpreter_time_is_never_stored(make, tmp_path):
    make().iterate("x", larger)
    [_, result, _] = json.loads((tmp_path / "s/x/cpu.interpreter.json").read_text())["results"]
    assert set(result) == {
        "case",
        "status",
        "operator",
        "origin",
        "source_hash",
        "setup_hash",
        "files",
        "behaviour",
        "contract",
        "environment",
        "accuracy",
        "tolerance",
        "assembly",
    }


def test_the_gate_fails_only_ratios_below_it(make):
    results = [
        Result(operator="op", case={"name": str(r)}, origin="measured", status="passed", ratio=r)
        for r in (0.89, 0.9)
    ]
    assert make(gate=0.9)._log._problems(results) == ["op, 0.89: 0.890x is below the gate of 0.9x"]


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["do_bench", "kernel", "graph"])
def test_a_timed_record_stands_on_its_own(method, make, tmp_path, monkeypatch):
    monkeypatch.setenv(journal.VARIABLE, str(tmp_path / "journal"))
    make("cuda", timer=wb.Timer(method, 1, 1, 5), gate=1e9).iterate("x", larger)
    [path] = tmp_path.glob("s/x/*.json")
    result = json.loads(path.read_text())["results"][1]
    assert result["timer"]["method"] == method
    assert {name: len(rounds) for name, rounds in result["samples_us"].items()} == {
        "candidate": 5,
        "baseline": 5,
        "floor": 5,
    }
    assert result["ratio"] == pytest.approx(
        result["time_us"]["baseline"] / result["time_us"]["candidate"], rel=1e-3
    )
    assert result["bytes"] == {"read": 8000, "written": 4000}
    assert result["host_bound"] == (result["host_us"]["candidate"] > result["time_us"]["candidate"])
    assert len(journal.read(tmp_path / "journal")[-1]["problems"]) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda make: make(cases=[]), "no case for maximum"),
        (lambda make: make(cases=CASES * 2), "2 cases are named 'a'"),
        (lambda make: make(reference="torch.add"), "reference must be a function"),
        (lambda make: make().iterate("", larger), "needs a name"),
        (lambda make: make().iterate("x", larger, ulps=-1), "ulps is a number"),
        (lambda make: make().iterate("x", larger, ulps={"float16": 1}), "by torch dtype"),
        (lambda make: make().iterate("x", 3), "must be callable"),
        (lambda make: make().iterate("x", {"minimum": larger}), "no operator 'minimum'"),
        (lambda make: make().plot(upto="x"), "no iteration 'x'"),
    ],
)
def test_bad_use_is_named(call, message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        call(make)
