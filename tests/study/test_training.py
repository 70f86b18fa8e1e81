"""Studies with a backward pass, rivals and named sizes."""

import pytest
import torch

import workbench as wb
from tests.checking import kernels
from tests.profiling.scripted import BRIEF, ScriptedClock, timed_by
from workbench.profiling import timing
from workbench.records import journal
from workbench.reporting.document import report


def build(device, rows, width):
    return wb.Call(torch.randn(rows, width, device=device), weight=torch.randn(width, device=device))


def reference(x, weight):
    return torch.nn.functional.normalize(x, dim=-1, eps=1e-30) * weight


def study_of(folder, sizes=(6, 40), device="cpu", reference=reference, timer=BRIEF, **options):
    case = wb.Case(build=build, sizes=dict(zip(("rows", "width"), sizes, strict=True)), flops=1000)
    return wb.Study(
        "s", reference, [case], device=device, logs=folder, timer=timer, **{"budget": 4} | options
    )


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "ENOUGH_CALLS", 1)
    return ScriptedClock()


def costing(clock, forward, backward):
    def function(x, weight):
        clock.spend(forward)
        result = reference(x, weight)
        if result.requires_grad:
            result.register_hook(lambda _: clock.spend(backward))
        return result

    return function


def test_each_pass_is_timed_and_gated_apart(clock, tmp_path, capsys):
    study = study_of(tmp_path, reference=costing(clock, 30, 30), backward=True, gate=1)
    rows = timed_by(clock, study).iterate("x", costing(clock, 10, 50))
    assert rows[["pass", "time_us", "ratio"]].values.tolist() == [
        ["forward", 10, 3], ["backward", 50, 0.6], ["forward and backward", 60, 1],
    ]  # fmt: skip
    assert "(backward), rows=6 width=40: 0.600x is below the gate" in capsys.readouterr().err
    logged = study.results()
    assert logged.peak_mb.tolist() == [0.01, 0.05, 0.06] and logged.sizes[0] == {"rows": 6, "width": 40}
    assert logged.tensor_share[0] == pytest.approx(1e-4) and sum(logged.variations[0].values()) == 4
    # The forward pass reads x and the weight, and the backward pass reads the incoming gradient too.
    assert [each["read"] for each in logged.bytes] == [1120, 2080, 3200]


def test_a_gradient_that_goes_wrong_in_later_calls_loses_every_ratio(tmp_path):
    calls = []

    def tiring(x, weight):
        calls.append(0)
        return kernels.normalise(x, weight, 1.5 if len(calls) % 100 == 0 else 1)

    rows = timed_by(ScriptedClock(), study_of(tmp_path, backward=True)).iterate("x", tiring)
    assert rows.status.tolist() == ["wrong"] * 3 and "ratio" not in rows
    assert "the gradient of weight" in rows.reason[0]


def test_the_ratio_is_over_the_best_correct_rival(clock, tmp_path):
    rivals = {
        "slow": costing(clock, 40, 0),
        "quick": costing(clock, 20, 0),
        "cheat": lambda x, weight: clock.spend(6) or x * weight,
    }
    study = timed_by(clock, study_of(tmp_path, rivals=rivals))
    [row] = study.iterate("x", costing(clock, 10, 0)).itertuples()
    assert (row.status, row.best_rival, row.over_rival) == ("passed", "quick", 2)
    logged = study.results().rivals[0]
    assert {name: (x["status"], x["time_us"]) for name, x in logged.items()} == {
        "slow": ("passed", 40), "quick": ("passed", 20), "cheat": ("wrong", None),
    }  # fmt: skip


def test_a_new_rival_is_timed_though_the_candidate_is_unchanged(clock, tmp_path, capsys):
    for rivals, reused in (({}, False), ({"r": kernels.swiglu}, False), ({"r": kernels.swiglu}, True)):
        options = {"device": "cpu", "logs": tmp_path, "timer": BRIEF, "rivals": rivals, "budget": 0}
        study = wb.Study("s", lambda a, b: a * a.sigmoid() * b, [wb.Case("float32", (2, 16))], **options)
        rows = timed_by(clock, study).iterate("x", kernels.swiglu)
        assert ("come from the logs" in capsys.readouterr().out, "over_rival" in rows) == (
            reused,
            bool(rivals),
        )


def test_the_logs_rebuild_a_failing_call(tmp_path):
    def dense(x, weight):
        return reference(x.as_strided(x.shape, (x.shape[1], 1)), weight)

    assert study_of(tmp_path, budget=20).iterate("x", dense).status[0] == "wrong"
    call = study_of(tmp_path).failing_call("x")
    assert call.args[0].stride() == (1, 2)
    assert not torch.allclose(call.bind(dense)(), call.bind(reference)())


def test_a_case_that_fails_as_it_stands_is_its_own_failing_call(tmp_path):
    study = study_of(tmp_path, budget=0)
    study.iterate("x", lambda x, weight: 1 / 0)
    assert study.failing_call("x", "rows=6 width=40").args[0].shape == (6, 40)


def test_named_sizes_shrink_together_and_keep_a_ragged_edge(tmp_path):
    rows = study_of(tmp_path, (8192, 4100)).iterate("x", reference)
    assert rows["checked at"][0] == "rows=272 width=260"


def test_a_square_case_stays_square(tmp_path):
    study = wb.Study(
        "s", lambda a, b: a @ b, [wb.Case("float32", (4100, 4100))], device="cpu", logs=tmp_path, budget=0
    )
    assert study.iterate("x", torch.mm)[["checked at", "status"]].values.tolist() == [["260x260", "passed"]]


def test_a_build_that_raises_is_named(tmp_path):
    case = wb.Case(build=build, sizes={"rows": 2, "columns": 3})
    with pytest.raises(ValueError, match=r"case 'rows=2 columns=3': build raised TypeError: .*'columns'"):
        wb.Study("s", reference, [case], device="cpu", logs=tmp_path).iterate("x", reference)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["do_bench", "kernel", "graph"])
def test_every_timer_times_a_backward_pass(method, tmp_path):
    options = {"backward": True, "rivals": {"torch": reference}, "timer": wb.Timer(method, rounds=5)}
    study = study_of(tmp_path, (2048, 2048), "cuda", **options)
    study.iterate("x", kernels.normalise)
    rows = study.results()
    assert rows.timer.tolist() == [method] * 3 and rows.over_rival.notna().all(), rows.reason.tolist()
    # The forward pass needs at least its result, and the backward pass the gradient of x.
    assert (rows.peak_mb >= 4 * 2048**2 / 1e6).all()


@pytest.mark.gpu
@pytest.mark.xdist_group("ncu")
def test_each_pass_has_its_own_profile(tmp_path):
    study = study_of(
        tmp_path, (512, 512), "cuda", lambda x, weight: x * weight, wb.Timer(rounds=5), backward=True
    )
    study.iterate("x", lambda x, weight: weight * x)
    assert study.results().time_us.notna().all(), study.results().reason.tolist()
    study.profile()
    forward, backward, whole = (len(each["candidate"]) for each in study.results().profile)
    assert (forward, whole) == (1, 1 + backward) and backward >= 3


def test_a_rival_may_be_timed_in_place_of_a_slow_reference(clock, tmp_path):
    def prepare(x, weight):
        clock.spend(500)
        return wb.Call(x, doubled=2 * weight)

    def halving(x, doubled):
        return costing(clock, 30, 20)(x, doubled / 2)

    options = {"rivals": {"flash": (prepare, halving)}, "baseline": "flash", "backward": True}
    study = timed_by(clock, study_of(tmp_path, reference=costing(clock, 9000, 0), **options))
    assert study.iterate("x", costing(clock, 10, 15)).ratio.tolist() == [3, pytest.approx(4 / 3, 1e-3), 2]
    assert study.results().against.tolist() == ["flash"] * 3
    text = report.export(tmp_path, "s").read_text()
    assert "| Over flash |" in text and "Over torch" not in text and "9000" not in text
    assert study.plot().axes[0].get_xlabel() == "flash's time / ours"


def test_the_reference_is_timed_where_the_baseline_has_not_passed(clock, tmp_path):
    options = {"rivals": {"cheat": lambda x, weight: x * weight}, "baseline": "cheat"}
    study = timed_by(clock, study_of(tmp_path, reference=costing(clock, 40, 0), **options))
    assert study.iterate("x", costing(clock, 10, 0)).ratio.tolist() == [4]
    assert study.results().against.tolist() == ["torch"]
    with pytest.raises(ValueError, match="'flash' is not among the rivals, which are: cheat"):
        study_of(tmp_path, **options | {"baseline": "flash"})


def test_a_study_plots_any_metric(clock, tmp_path):
    study = study_of(tmp_path)
    study.iterate("x", lambda x, weight: x)
    assert not study.plot(metric="peak_mb").axes
    timed_by(clock, study).iterate("x", costing(clock, 10, 0))
    axes = study.plot(metric="peak_mb").axes[0]
    assert (axes.get_ylabel(), list(axes.lines[0].get_ydata())) == ("peak memory, MB", [0.01])
    with pytest.raises(ValueError, match="no metric 'memory'"):
        study.plot(metric="memory")


@pytest.mark.parametrize(("factor", "fails"), [(2, False), (1, True)])
def test_a_mistake_fails_a_run_only_if_it_is_not_found_wrong(factor, fails, tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(journal, "note", lambda **event: notes.append(event))
    study_of(tmp_path).iterate("x", lambda x, weight: factor * reference(x, weight), mistake=True)
    assert [bool(each["problems"]) for each in notes if "problems" in each] == [fails]
