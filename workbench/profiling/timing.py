"""Timing several contenders against each other, in interleaved rounds."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench.calls.call import Call
from workbench.errors import BadInput
from workbench.profiling import statistics
from workbench.profiling.buffers import Buffers
from workbench.profiling.clock import Clock
from workbench.profiling.events import CLEARING_US, Step
from workbench.profiling.floor import Traffic
from workbench.records.format import TIMERS

Contender = Callable[[Call], Step]
Steps = Callable[[int], list[Step]]
Samples = dict[str, list[list[float]]]
Reader = Callable[[Iterable[Sequence[Step]]], Iterable[list[float]]]

ENOUGH_CALLS = 400
_MOST_EXTRA_US = 1e6
_LEAD_US = 30
# A call that keeps the host busy for longer than this loops or waits for the GPU, and no lead helps it.
_MOST_HOST_US = 3000
_MOST_COPIES = 100
_GRAPH_BYTES = 1 << 30


@dataclass(frozen=True)
class Timer:
    """How to time. In a round, each contender twice warms up for `warmup_ms` and is timed for `rep_ms`.

    method: "do_bench" times single calls between events, with a cold L2 cache, which adds a few
        microseconds. "kernel" takes the span of a call's kernels from CUPTI instead, and "graph" times a
        CUDA graph of calls, each on buffers of its own.
    tolerance: ratios this close to 1 are the same.
    confidence: that of the ratio's interval.
    """

    method: str = "do_bench"
    warmup_ms: float = 1
    rep_ms: float = 5
    rounds: int = 12
    tolerance: float = 0.01
    confidence: float = 0.99

    def __post_init__(self) -> None:
        if self.method not in TIMERS:
            raise BadInput(f"the timer's method is 'do_bench', 'kernel' or 'graph', not {self.method!r}")
        if not isinstance(self.rounds, int) or self.rounds < 5:
            raise BadInput(f"an interval needs at least 5 rounds, not {self.rounds!r}")
        if not (
            self.warmup_ms >= 0 and self.rep_ms > 0 and 0 <= self.tolerance < 1 and 0 < self.confidence < 1
        ):
            raise BadInput(f"times must be positive, and tolerance and confidence between 0 and 1: {self}")


@dataclass(frozen=True)
class Measurement:
    """The dicts are by contender, and `samples` has the microseconds of each call in each round.

    timer: the one that was used, which differs from the request where that could not run.
    """

    timer: Timer
    traffic: Traffic
    samples: Samples
    host_us: dict[str, float]
    peak_bytes: dict[str, int]
    clocks: dict[str, Any] | None

    @property
    def times_us(self) -> dict[str, float]:
        return {name: statistics.typical(rounds) for name, rounds in self.samples.items()}

    def with_baseline(self, contender: str) -> "Measurement":
        """Give that contender's figures to the baseline too."""
        return replace(
            self,
            samples=self.samples | {"baseline": self.samples[contender]},
            host_us=self.host_us | {"baseline": self.host_us[contender]},
            peak_bytes=self.peak_bytes | {"baseline": self.peak_bytes[contender]},
        )

    def compare(self, contender: str) -> statistics.Comparison:
        """Set that contender's time over the candidate's."""
        rounds = self.samples[contender], self.samples["candidate"]
        return statistics.compare(*rounds, self.timer.tolerance, self.timer.confidence)


class ContenderError(Exception):
    """The `cause` is what a contender raised, or a sentence on how its work escapes the timer."""

    def __init__(self, name: str, cause: Exception | str) -> None:
        super().__init__(f"{name}: {cause}")
        self.name, self.cause = name, cause


def measure(
    contenders: Mapping[str, Contender],
    call: Call,
    traffic: Traffic,
    timer: Timer,
    clock: Clock,
    watched: Collection[str] = (),
) -> Measurement:
    """Time the contenders on one Call, beside the floor. The results of the `watched` are judged."""
    with clock.current():
        shifting = Buffers(call)
        steps = {name: partial(steps_of, name, each, shifting) for name, each in contenders.items()}
        steps["floor"] = partial(_repeated, Step(clock.floor(traffic)))
        rough = _rough_us(steps, clock)
        # Naming the contender at fault would add to the host's cost.
        bare = {name: _restored(each, shifting) for name, each in contenders.items()}
        host_us = {name: _blaming(name, clock.host_us)(each, rough[name]) for name, each in bare.items()}
        peak_bytes = {name: clock.peak_bytes(steps[name](1)[0]) for name in contenders}
        for name in watched:
            _require_joined(name, steps[name], clock, always=timer.method == "kernel")

        def by_graph() -> Samples:
            copies = max(2, min(_MOST_COPIES, _GRAPH_BYTES // max(sum(traffic.read + traffic.written), 1)))
            apart = Buffers(call, copies)
            every = {name: steps_of(name, each, apart, copies) for name, each in contenders.items()}
            every["floor"] = [Step(clock.floor(traffic)) for _ in range(copies)]
            graphs = {name: partial(_repeated, clock.graph(each)) for name, each in every.items()}
            return _rounds(graphs, _rough_us(graphs, clock), timer, clock.event_times_us, copies)

        lead_us = _LEAD_US + 2 * max(
            [host_us["candidate"], *(x for x in host_us.values() if x < _MOST_HOST_US)]
        )

        def by_events() -> Samples:
            # A host that takes longer than the cache does to clear would have its wait timed. Autograd's
            # thread wakes more slowly after a wait than in the loop that `host_us` times.
            lead = lead_us if call.incoming is None else 2 * lead_us
            with_lead = {name: each + lead for name, each in rough.items()}
            return _rounds(steps, with_lead, timer, partial(clock.event_times_us, lead_us=lead))

        def by_kernel() -> Samples:
            return _rounds(steps, rough, timer, partial(clock.kernel_times_us, lead_us=lead_us))

        samples = None
        if timer.method != "do_bench":
            try:
                samples = by_graph() if timer.method == "graph" else by_kernel()
            except (AttributeError, RuntimeError, ContenderError) as error:
                warnings.warn(
                    f"the {timer.method} timer cannot run, so do_bench is used: {error}", stacklevel=2
                )
                timer = replace(timer, method="do_bench")
        samples, clocks = samples or by_events(), clock.state()
        if "candidate" in watched:
            done = 0 if timer.method == "graph" else sum(map(len, samples["candidate"]))
            _top_up(steps["candidate"], done, rough["candidate"])
    return Measurement(timer, traffic, samples, host_us, peak_bytes, clocks)


def repeat(contenders: Mapping[str, Contender], call: Call, clock: Clock) -> None:
    """Call the contenders as a measurement would, and keep no times."""
    with clock.current():
        shifting = Buffers(call)
        steps = {name: partial(steps_of, name, each, shifting) for name, each in contenders.items()}
        for name, rough_us in _rough_us(steps, clock).items():
            _require_joined(name, steps[name], clock)
            _top_up(steps[name], 0, rough_us)


def steps_of(name: str, contender: Contender, buffers: Buffers, count: int) -> list[Step]:
    steps = (_restored(contender, buffers) for _ in range(count))
    return [x._replace(run=_blaming(name, x.run), before=_blaming(name, x.before)) for x in steps]


def _restored(contender: Contender, buffers: Buffers) -> Step:
    call, restore = buffers.next()
    step = contender(call)
    return step._replace(before=lambda: (restore(), step.before()))


def _blaming(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def blamed(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise ContenderError(name, error) from error

    return blamed


def _repeated(step: Step, count: int) -> list[Step]:
    return [step] * count


def _rough_us(steps: Mapping[str, Steps], clock: Clock) -> dict[str, float]:
    """Estimate each contender's time. The first call may compile, so the quickest of a few counts."""
    times = clock.event_times_us(each(3) for each in steps.values())
    return {name: max(min(each), 1) for name, each in zip(steps, times, strict=True)}


def _require_joined(name: str, steps: Steps, clock: Clock, always: bool = False) -> None:
    try:
        escape = clock.escapes(steps, always)
    except (AttributeError, RuntimeError) as error:
        return warnings.warn(f"work on side streams cannot be seen here: {error}", stacklevel=2)
    if escape:
        raise ContenderError(name, escape)


def _top_up(steps: Steps, done: int, rough_us: float) -> None:
    """Call a contender some more times, since a rare fault needs many calls to show."""
    for step in steps(max(1, min(ENOUGH_CALLS - done, int(_MOST_EXTRA_US / rough_us)))):
        step()


def _rounds(
    steps: Mapping[str, Steps], rough_us: Mapping[str, float], timer: Timer, read: Reader, copies: int = 1
) -> Samples:
    def calls(name: str, milliseconds: float) -> int:
        return max(1, int(1000 * milliseconds / (rough_us[name] + CLEARING_US)))

    names, turns = list(steps), []
    for turn in range(timer.rounds):
        order = names[turn % len(names) :] + names[: turn % len(names)]
        # When a round goes there and back, drift falls on all contenders alike.
        turns += [(turn, name) for name in order + order[::-1]]
    batches = (steps[name](calls(name, timer.warmup_ms) + calls(name, timer.rep_ms)) for _, name in turns)
    samples: Samples = {name: [[] for _ in range(timer.rounds)] for name in names}
    for (turn, name), times in zip(turns, read(batches), strict=True):
        # Four digits are finer than the events' 32 ns tick, or than a tenth of the tolerance.
        samples[name][turn] += [
            float(f"{each / copies:.4g}") for each in times[calls(name, timer.warmup_ms) :]
        ]
    return samples
