from collections import Counter

import numpy as np
import pytest
import torch

import workbench as wb
from workbench.backend.interpreter import interpreting
from workbench.profiling import floor, statistics, timing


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


@pytest.fixture
def fake_bench(monkeypatch):
    monkeypatch.setattr(timing, "do_bench", lambda call, warmup, rep, return_mode: [call()] * int(rep))


def test_rounds_interleave_in_rotating_order(fake_bench):
    order = []
    contenders = {name: lambda _, name=name: lambda: order.append(name) or 0.012345678 for name in "abc"}
    measured = timing.measure(contenders, wb.Timer(rounds=5, rep_ms=2), 0)
    assert "".join(order) == "abccba" + "bcaacb" + "cabbac" + "abccba" + "bcaacb"
    assert measured.samples["b"] == [[12.35] * 4] * 5


def test_without_cuda_graphs_the_record_names_the_timer_that_ran(fake_bench, monkeypatch):
    monkeypatch.delattr(torch.cuda, "CUDAGraph")
    with pytest.warns(UserWarning, match="do_bench is used"):
        measured = timing.measure({"a": lambda _: lambda: 0.002}, wb.Timer("graph"), 100)
    assert (measured.timer.method, measured.samples["a"][0][0]) == ("do_bench", 2)


@pytest.mark.parametrize("settings", [{"method": "clock"}, {"rounds": 2}, {"rep_ms": 0}, {"confidence": 99}])
def test_bad_timer_settings_are_refused(settings):
    with pytest.raises(ValueError, match=str(*settings.values())):
        wb.Timer(**settings)


def test_traffic_counts_each_distinct_element_once():
    inputs = [torch.empty(8, 40)[:, :9], torch.empty(9).double().expand(8, 9), 2.0]
    assert floor.traffic_of(inputs, [torch.empty(8, 9).half()]) == ((8 * 9 * 4, 9 * 8), (8 * 9 * 2,))


def test_the_floors_kernel_reads_every_input_word_and_writes_every_output_word():
    buffers = tuple(torch.zeros(size, dtype=torch.int32) for size in (96, 32, 112))
    with interpreting():
        floor._move[(2,)](buffers, (96, 32, 96), 2, 64, "")
        before = buffers[2].clone()
        buffers[0].fill_(1), buffers[1].fill_(2)
        floor._move[(2,)](buffers, (96, 32, 96), 2, 64, "")
    assert (buffers[2] ^ before).tolist() == [3] * 32 + [1] * 64 + [0] * 16
