import json

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import workbench as wb
from workbench import catalog, ops
from workbench.records import journal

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
    return tl.maximum(a, b) + (libdevice.abs(a) - tl.abs(a))


@triton.jit
def plain(a, b, out, count):
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.maximum(tl.load(a + i, i < count), tl.load(b + i, i < count)), i < count)


def launch_plain(a, b, skip=0):
    out = torch.empty_like(a)
    plain[(1,)](a, b, out, a.numel() - skip)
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
    assert rows.status.tolist() == ["passed", "wrong", "failed", "failed", "passed", "passed"]
    assert "wanted" in rows.reason[1]
    assert "int64" in rows.reason[2]
    assert rows.ratio.notna().tolist() == [False] * 4 + [device.type == "cuda"] * 2


def test_what_the_interpreter_lacks_is_not_run(make, device):
    statuses = set(make(device).iterate("x", needs_libdevice).status)
    assert statuses == {"not run" if device.type == "cpu" else "passed"}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a, b: larger(a, b).long(), "dtype is torch.int64"),
        (lambda a, b: larger(a, b)[1:], "shape is"),
        (lambda a, b: None, "returned NoneType"),
        (lambda a, b: larger(a, b, out=a), "input 0 was changed"),
    ],
)
def test_faults_of_launching_are_caught(function, reason, make):
    [found] = make(cases=CASES[:1]).iterate("x", function).reason
    assert reason in found


def test_ignoring_out_is_wrong(make):
    assert make().iterate("x", lambda a, b, out=None: larger(a, b)).status.tolist() == ["passed", "wrong"]


def test_a_plain_triton_kernel(make, device):
    study = make(device, CASES[:1])
    assert study.iterate("whole", launch_plain).status.tolist() == ["passed"]
    if device.type == "cuda":  # where the allocator hands back the memory that was poisoned
        assert study.iterate("short", lambda a, b: launch_plain(a, b, 1)).status.tolist() == ["wrong"]


def test_the_oracle_overrules_torch_and_hard_inputs_catch_what_samples_miss(make, device):
    study = make(device, [wb.Case("int8", 9000, values="uniform:1:99")], catalog.OPERATORS["gcd"])
    assert study.iterate("torch", torch.gcd).status.tolist() == ["wrong", "passed"]
    assert study.results().ratio.isna().all()
    assert set(study.iterate("ours", ops.gcd, cases=[wb.Case("int8", 90_000)]).status) == {"passed"}


def test_rerunning_some_cases_keeps_the_others_and_marks_them_stale(make):
    make().iterate("x", larger)
    assert make(cases=CASES[:1]).iterate("x", launch_plain).case.tolist() == ["a"]
    assert make().results()[["case", "stale"]].values.tolist() == [["a", False], ["b", True]]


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
    assert make(cases=cases).iterate("x", larger).case.tolist() == ["Maximum"]


def test_interpreter_time_is_never_stored(make, tmp_path):
    make().iterate("x", larger)
    [result, _] = json.loads((tmp_path / "s/x/cpu.interpreter.json").read_text())["results"]
    assert set(result) == {"case", "status", "operator", "origin", "source_hash", "environment"}


def test_the_gate_fails_only_ratios_below_it(make):
    results = [
        {"operator": "op", "case": {"name": str(r)}, "status": "passed", "ratio": r} for r in (0.89, 0.9)
    ]
    assert make(gate=0.9)._problems(results) == ["op, 0.89: 0.890x is below the gate of 0.9x"]


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["do_bench", "graph"])
def test_a_timed_record_stands_on_its_own(method, make, tmp_path, monkeypatch):
    monkeypatch.setenv(journal.VARIABLE, str(tmp_path / "journal"))
    make("cuda", timer=wb.Timer(method, 1, 1, 5), gate=1e9).iterate("x", larger)
    [path] = tmp_path.glob("s/x/*.json")
    result = json.loads(path.read_text())["results"][0]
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
        (lambda make: make().iterate("x", 3), "must be callable"),
        (lambda make: make().iterate("x", {"minimum": larger}), "no operator 'minimum'"),
        (lambda make: make().plot(upto="x"), "no iteration 'x'"),
    ],
)
def test_bad_use_is_named(call, message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        call(make)
