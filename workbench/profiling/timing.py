"""Timing several calls against each other, in interleaved rounds of `do_bench`."""

import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from triton.testing import do_bench

from workbench.errors import BadInput

Call = Callable[[], Any]
Contender = Callable[[int], Call]
"""Given a number, a call on that copy of the buffers."""

_MOST_COPIES = 100
_GRAPH_BYTES = 1 << 30


@dataclass(frozen=True)
class Timer:
    """How to time. A round calls `do_bench(warmup=warmup_ms, rep=rep_ms)` twice for every contender.

    method: "do_bench" times single calls with a cold L2 cache. That adds a few microseconds, so for
        small cases "graph" times a CUDA graph of calls, each on buffers of its own.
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
        if self.method not in ("do_bench", "graph"):
            raise BadInput(f"the timer's method is 'do_bench' or 'graph', not {self.method!r}")
        if not isinstance(self.rounds, int) or self.rounds < 5:
            raise BadInput(f"an interval needs at least 5 rounds, not {self.rounds!r}")
        if not (
            self.warmup_ms >= 0 and self.rep_ms > 0 and 0 <= self.tolerance < 1 and 0 < self.confidence < 1
        ):
            raise BadInput(f"times must be positive, and tolerance and confidence between 0 and 1: {self}")


@dataclass(frozen=True)
class Timing:
    timer: Timer
    """As it was used, which differs from the request where CUDA graphs failed."""
    samples: dict[str, list[list[float]]]
    """Microseconds per call, for each contender and round."""


def measure(contenders: Mapping[str, Contender], timer: Timer, case_bytes: int) -> Timing:
    """Time the contenders on the current device."""
    copies, calls = 1, {}
    if timer.method == "graph":
        try:
            copies = max(2, min(_MOST_COPIES, _GRAPH_BYTES // max(case_bytes, 1)))
            calls = {name: _as_graph([make(i) for i in range(copies)]) for name, make in contenders.items()}
        except (AttributeError, RuntimeError) as error:
            warnings.warn(f"no CUDA graph could be made, so do_bench is used: {error}", stacklevel=2)
            copies, timer = 1, replace(timer, method="do_bench")
    calls = calls or {name: make(0) for name, make in contenders.items()}

    names = list(calls)
    samples: dict[str, list[list[float]]] = {name: [] for name in names}
    for turn in range(timer.rounds):
        first = turn % len(names)
        order = names[first:] + names[:first]
        for rounds in samples.values():
            rounds.append([])
        # There and back: drift falls on all alike, and so does a bias of do_bench's. On the H100 its
        # odd and even calls differ by up to 0.9 us, and this gives every contender one of each.
        for name in order + order[::-1]:
            times = do_bench(calls[name], warmup=timer.warmup_ms, rep=timer.rep_ms, return_mode="all")
            # Four digits are finer than the events' 32 ns tick, or than a tenth of the tolerance.
            samples[name][-1] += [float(f"{ms * 1000 / copies:.4g}") for ms in times]
    return Timing(timer, samples)


def _as_graph(calls: list[Call]) -> Call:
    calls[0]()  # compile and load outside the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [call() for call in calls]

    def replay() -> object:
        graph.replay()
        return calls, results  # the graph holds only addresses; these keep the buffers alive and apart

    return replay


def host_cost(call: Call, gpu_us: float) -> float:
    """Microseconds that the CPU spends in a call, in batches too short to fill the launch queue."""
    count = int(min(200, max(5, 2000 / gpu_us)))
    batches = []
    for _ in range(7):
        torch.cuda.synchronize()
        call()  # the first launch after a wait costs more than the rest
        start = time.perf_counter()
        for _ in range(count):
            call()
        batches.append((time.perf_counter() - start) / count * 1e6)
    torch.cuda.synchronize()
    return statistics.median(batches)
