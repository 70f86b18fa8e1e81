"""What is timed is what was checked."""

import pytest
import torch

import workbench as wb
from benchmarks import misleading
from tests.profiling.scripted import BRIEF, ScriptedClock, timed_by
from workbench.calls.call import Call
from workbench.checking.judging.envelope import Envelope
from workbench.checking.reference.asking import expect
from workbench.checking.running.outcome import Outcome
from workbench.profiling import timing
from workbench.profiling.buffers import Buffers

pytestmark = pytest.mark.slow


def last_row(function, device, folder, reference=misleading.reference, clock=None, timer=None):
    case = wb.Case("float32", 64 if device == "cpu" else 1 << 22)
    timer = timer or (BRIEF if device == "cpu" else wb.Timer(rounds=5))
    study = wb.Study(
        "s", reference, [case], device=device, logs=folder, timer=timer, skip=("sizes", "layouts")
    )
    return timed_by(clock or ScriptedClock(), study).iterate("x", function).iloc[-1]


@pytest.fixture
def few_calls(monkeypatch):
    monkeypatch.setattr(timing, "ENOUGH_CALLS", 1)


@pytest.mark.parametrize("name", ["stops after 300 calls", "errs in every fortieth call"])
def test_a_fault_of_later_calls_is_wrong(name, device, tmp_path):
    row = last_row(misleading.LAUNCHERS[name](), device.type, tmp_path)
    assert (row.status, "ratio" in row) == ("wrong", False)
    assert "it passed once, but not in all of" in row.reason


@pytest.mark.parametrize("reference", [misleading.reference, lambda x: 2 * x.cumsum(0)])
def test_one_buffer_for_every_result_is_wrong(reference, tmp_path):
    buffers = {}
    study = wb.Study("s", reference, [wb.Case("int64", 64)], device="cpu", logs=tmp_path)
    rows = study.try_out(lambda x: buffers.setdefault(x.shape, torch.empty_like(x)).copy_(reference(x)))
    assert rows.status[0] == "wrong" and "returned the same memory" in rows.reason[0]


def test_a_case_may_name_its_own_timer(few_calls, tmp_path):
    (tmp_path / "cases.csv").write_text("op,dtype,shape,timer\nneg,int32,64,\nneg,int32,32,Kernel\n")
    cases = wb.read_cases(tmp_path / "cases.csv")
    study = wb.Study(
        "neg", torch.neg, cases, device="cpu", logs=tmp_path, timer=BRIEF, skip=("sizes", "layouts")
    )
    timed_by(ScriptedClock(), study).iterate("x", lambda x: 0 - x)
    assert study.results().dropna(subset="time_us").timer.tolist() == ["do_bench", "kernel"]
    with pytest.raises(ValueError, match="a case's timer is one of do_bench, kernel, graph, not 'fast'"):
        wb.Case("int32", 8, timer="fast")


def test_a_remembered_result_is_charged_in_full(few_calls, tmp_path):
    clock, seen = ScriptedClock(), {}

    def remembering(x):
        if x.is_meta or x.data_ptr() not in seen:
            clock.spend(40)
            seen[x.data_ptr()] = x, 2 * x
        return seen[x.data_ptr()][1]

    row = last_row(remembering, "cpu", tmp_path, clock=clock)
    assert (row.status, row.time_us) == ("passed", 40)


def test_an_in_place_kernel_and_its_reference_always_get_the_checked_inputs(few_calls, tmp_path):
    firsts = []

    def in_place(x):
        firsts.extend(x[:1].tolist() if x.shape == (64,) and x.dtype == torch.float32 and x.is_cpu else [])
        return x.add_(1)

    row = last_row(in_place, "cpu", tmp_path, reference=in_place)
    assert row.status == "passed" and len(set(firsts[-40:])) == 1


@pytest.mark.parametrize(("ours", "torchs", "flagged"), [(1, 20, True), (3, 20, False), (1, 1.1, False)])
def test_a_time_well_under_the_floor_is_no_win(ours, torchs, flagged, few_calls, tmp_path):
    clock = ScriptedClock()
    candidate, reference = (lambda x, time=each: clock.spend(time) or 2 * x for each in (ours, torchs))
    row = last_row(candidate, "cpu", tmp_path, reference, clock)
    assert (row.verdict == "under the floor", "ratio" not in row) == (flagged, flagged)
    assert flagged == ("Case(bytes=" in row.get("reason", ""))


@pytest.mark.parametrize("odd", [-1e-3, 1e-3, float("nan"), -float("inf")])
def test_the_envelope_keeps_one_odd_element_among_many_calls(odd):
    x = torch.randn(8, 40)
    x[3] = 0
    envelope = Envelope(expect(wb.Operator("sum", lambda x: x.sum(1)), Call(x)))
    for turn in range(5):
        result = x.sum(1)
        result[3] = odd if turn == 2 else (-1) ** turn * 1e-9
        envelope.add(Outcome(Call(x), result))
    assert "element 3" in envelope.verdict().detail


def test_buffers_keep_layout_and_aliasing_at_addresses_that_never_repeat():
    x = torch.arange(24.0).view(4, 6)
    buffers, addresses = Buffers(Call(x.t(), row=x[1])), set()
    for _ in range(50):
        call, restore = buffers.next()
        restore()
        assert torch.equal(call.args[0], x.t()) and call.args[0].stride() == (1, 6)
        call.kwargs["row"].zero_()
        assert call.args[0][:, 1].sum() == 0
        addresses.add(call.args[0].data_ptr())
    assert len(addresses) == 50 and len({each % 512 for each in addresses}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["do_bench", "kernel", "graph"])
@pytest.mark.parametrize(
    ("waits", "joins", "words"),
    [(True, True, None), (True, False, "side stream"), (False, False, "side stream")],
)
def test_a_side_stream_must_be_joined(waits, joins, words, method, tmp_path):
    row = last_row(
        misleading.on_a_side_stream(waits, joins), "cuda", tmp_path, timer=wb.Timer(method, rounds=5)
    )
    assert (row.status, "ratio" in row) == (("wrong", False) if words else ("passed", True))
    assert not words or words in row.reason
