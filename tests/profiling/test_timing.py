import json
import random
from collections import Counter
from dataclasses import asdict
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import workbench as wb
from tests.profiling.scripted import BRIEF, ScriptedClock, timed_by
from workbench.backend import trace
from workbench.backend.interpreter import interpreting
from workbench.calls.call import Call
from workbench.profiling import events, floor, statistics, timing
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step

NO_TRAFFIC = floor.Traffic((), ())


def rounds(generator, centre, drift):
    return (centre * drift[:, None] * generator.lognormal(0, 0.02, (len(drift), 60))).tolist()


@pytest.mark.parametrize(("speedup", "verdict"), [(1.05, "faster"), (0.95, "slower"), (1.0, "same")])
def test_the_interval_holds_the_true_ratio(speedup, verdict):
    generator, drift = np.random.default_rng(0), np.ones(12)
    found = statistics.compare(
        rounds(generator, 50 * speedup, drift), rounds(generator, 50, drift), 0.01, 0.99
    )
    assert found.low < speedup < found.high
    assert found.verdict == verdict


def test_noise_between_rounds_is_not_called_a_difference():
    generator = np.random.default_rng(1)
    pairs = ([rounds(generator, 50, generator.lognormal(0, 0.02, 12)) for _ in range(2)] for _ in range(200))
    verdicts = Counter(statistics.compare(*pair, 0.01, 0.99).verdict for pair in pairs)
    assert verdicts["faster"] + verdicts["slower"] <= 2


def test_an_interval_across_the_tolerance_is_unclear():
    assert [statistics.verdict(low, low + 0.01, 0.01) for low in (0.97, 0.985, 0.995, 1.005, 1.02)] == [
        "slower", "unclear", "same", "unclear", "faster",
    ]  # fmt: skip


def measure(contenders, timer, clock):
    steps = {name: lambda _, each=each: Step(each) for name, each in contenders.items()}
    return timing.measure(steps, Call(), NO_TRAFFIC, timer, clock, ["candidate"])


def test_the_hosts_lead_before_a_call_counts_toward_the_time():
    steps, timer = {"candidate": lambda _: Step(lambda: 20)}, wb.Timer(rounds=5, rep_ms=1.2)
    plain, led = (
        timing.measure(steps, call, NO_TRAFFIC, timer, ScriptedClock()).samples["candidate"][0]
        for call in (Call(), Call().changed(incoming=()))
    )
    # A call is 20 us after 100 of clearing, and its lead is 80, or 160 with gradients.
    assert (len(plain), len(led)) == (2 * 6, 2 * 4)


def test_rounds_interleave_in_rotating_order():
    order = []
    contenders = {
        name: lambda name=name: order.append(name[0]) or 12.345678 for name in ("candidate", "baseline")
    }
    clock = ScriptedClock(floor_run=lambda: order.append("f") or 12)
    measured = measure(contenders, wb.Timer(rounds=5, warmup_ms=0.2, rep_ms=0.39), clock)
    # A batch is one call to warm up and two to time. Eleven calls come first, for sizes and memory.
    assert "".join(order[11:101:3]) == "cbffbc" + "bfccfb" + "fcbbcf" + "cbffbc" + "bfccfb"
    assert measured.samples["baseline"] == [[12.35] * 4] * 5
    assert order.count("c") >= timing.ENOUGH_CALLS - 20


@pytest.mark.parametrize(("method", "missing"), [("graph", "graph"), ("kernel", "kernel_times_us")])
def test_where_a_timer_cannot_run_the_record_names_the_one_that_did(method, missing, monkeypatch):
    monkeypatch.setattr(ScriptedClock, missing, lambda *_, **__: torch.cuda.absent)
    with pytest.warns(UserWarning, match="do_bench is used"):
        measured = measure({"candidate": lambda: 2}, wb.Timer(method), ScriptedClock())
    assert (measured.timer.method, measured.samples["candidate"][0][0]) == ("do_bench", 2)


@pytest.mark.parametrize(("method", "times"), [("graph", [2, 5]), ("kernel", [1, 4])])
def test_each_timer_gives_the_time_of_one_call(method, times):
    measured = measure({"candidate": lambda: 2}, wb.Timer(method), ScriptedClock())
    assert (measured.timer.method, [*measured.times_us.values()]) == (method, times)


@pytest.mark.parametrize(("time", "verdict"), [(10, "same"), (10.3, "slower"), (9.7, "faster")])
def test_drift_falls_on_all_contenders_alike(time, verdict):
    """The clock slows by a tenth over the measurement, which is three times the difference."""
    measured = measure(
        {"candidate": lambda: time, "baseline": lambda: 10}, wb.Timer(), ScriptedClock(drift=0.1 / 72)
    )
    found = measured.compare("baseline")
    assert measured.samples["baseline"][-1][-1] > 1.09 * measured.samples["baseline"][0][0]
    assert (found.ratio, found.verdict) == (pytest.approx(10 / time, rel=2e-3), verdict)


def test_a_measurement_reaches_the_record_and_the_gate(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(timing, "ENOUGH_CALLS", 1)

    def costing(time):
        return lambda x: clock.spend(time) or 0 - x

    clock = ScriptedClock()
    cases = [wb.Case("int32", 1000, name="c", flops=2000)]
    study = wb.Study(
        "s", costing(30), cases, device="cpu", logs=tmp_path, gate=2, timer=BRIEF, skip=("sizes", "layouts")
    )
    timed_by(clock, study).iterate("x", costing(20))
    [path] = tmp_path.glob("s/x/*.json")
    result = json.loads(path.read_text())["results"][1]
    wanted = {
        "timer": asdict(BRIEF),
        "bytes": {"read": 4000, "written": 4000},
        "time_us": {"candidate": 20, "baseline": 30, "floor": 5},
        "host_us": {"candidate": 25, "baseline": 25},
        "host_bound": True,
        "ratio": 1.5,
        "interval": [1.5, 1.5],
        "verdict": "faster",
        "clocks": None,
    }
    assert {name: result[name] for name in wanted} == wanted
    assert result["samples_us"]["candidate"] == [[20] * 2] * 5
    assert study.results()[["gb_per_s", "tflops"]].values.tolist()[1] == [0.4, 0.0001]
    assert "1.500x is below the gate of 2x" in capsys.readouterr().err


@pytest.mark.parametrize("settings", [{"method": "clock"}, {"rounds": 2}, {"rep_ms": 0}, {"confidence": 99}])
def test_bad_timer_settings_are_refused(settings):
    with pytest.raises(ValueError, match=str(*settings.values())):
        wb.Timer(**settings)


def test_traffic_counts_each_distinct_element_once():
    inputs = [torch.empty(8, 40)[:, :9], torch.empty(9).double().expand(8, 9), 2.0, torch.eye(3).to_sparse()]
    assert floor.traffic_of(inputs, [torch.empty(8, 9).half()]) == ((8 * 9 * 4, 9 * 8), (8 * 9 * 2,))


@pytest.mark.parametrize(
    ("views", "elements"),
    [
        (lambda x: [x, x], [60]),
        (lambda x: [x[::2], x[::2]], [30]),
        (lambda x: [x.view(6, 10).T, x.view(torch.int32), x[5:9]], [60]),
        (lambda x: [x[1:], x[:-1]], [59, 1]),
        (lambda x: [x.unfold(0, 5, 1)], [60]),
        (lambda x: [*x.view(20, 3).unbind(1)], [20, 20, 20]),
        (lambda x: [x[:10], x[50:]], [10, 10]),
        (lambda x: [x, x.clone()], [60, 60]),
    ],
)
def test_traffic_counts_shared_memory_once(views, elements):
    tensors, wanted = views(torch.empty(100)[20:80]), tuple(4 * each for each in elements)
    assert floor.traffic_of(tensors, tensors) == (wanted, wanted)


@pytest.mark.parametrize("returned", [lambda x: None, lambda x: x, lambda x: x.view(torch.int32)])
def test_an_in_place_kernel_writes_its_argument_once_whatever_it_returns(returned, tmp_path):
    def doubled(x):
        return returned(x.mul_(2))

    case = wb.Case(name="c", build=lambda device: torch.rand(100, device=device))
    study = wb.Study("s", doubled, [case], device="cpu", logs=tmp_path, timer=BRIEF, budget=0)
    timed_by(ScriptedClock(), study).iterate("x", doubled)
    [path] = tmp_path.glob("s/x/*.json")
    assert json.loads(path.read_text())["results"][-1]["bytes"] == {"read": 400, "written": 400}


def test_the_floors_kernel_reads_every_input_word_and_writes_every_output_word():
    buffers = tuple(torch.zeros(size, dtype=torch.int32) for size in (96, 32, 112))
    with interpreting():
        floor._move[(2,)](buffers, (96, 32, 96), 2, 64, "")
        before = buffers[2].clone()
        buffers[0].fill_(1), buffers[1].fill_(2)
        floor._move[(2,)](buffers, (96, 32, 96), 2, 64, "")
    assert (buffers[2] ^ before).tolist() == [3] * 32 + [1] * 64 + [0] * 16


def test_odd_and_even_numbers_of_launches_precede_the_timed_calls_of_short_batches_too(monkeypatch):
    marks, seen = [], []
    event = SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 0.025)
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(events, "cache_filler", lambda device: torch.empty(1))
    monkeypatch.setattr(events, "_DRAWS", random.Random(0))
    monkeypatch.setattr(trace, "mark", marks.append)
    step = Step(lambda: seen.append(len(marks)))
    for _ in range(200):
        assert [*Clock(torch.device("cpu")).event_times_us([[step]], 60)] == [[25]]
    assert [sum(marks[:count]) for count in seen] == [60 * calls for calls in range(1, 201)]
    assert 80 < sum((count - last) % 2 for last, count in pairwise(seen)) < 120


def test_the_floor_takes_the_settings_that_are_quickest_over_both_readings(monkeypatch):
    quickest, lucky = ((1024, 4), "evict_first"), ((512, 4), "")
    readings = {quickest: [9000] + [28.6] * 16 + [27.8] * 15, lucky: [28.0] * 17 + [28.8] * 15}

    def times_us(batches, device, lead_us):
        return (readings.get(batch[0].run(), [30] * 32) for batch in batches)

    monkeypatch.setattr(floor, "_mover", lambda traffic, device, *settings: lambda: settings)
    monkeypatch.setattr(events, "times_us", times_us)
    assert floor._best_settings.__wrapped__(NO_TRAFFIC, None) == quickest
