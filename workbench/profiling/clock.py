"""Everything that a measurement asks of the GPU. Tests put a scripted clock in its place."""

import gc
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch

from workbench.backend import environment, trace
from workbench.backend.trace import Run
from workbench.profiling import ceilings, events, floor
from workbench.profiling.events import Step

# The host must have queued a whole probe before the GPU starts on it.
_PROBE_US, _PROBES = 3000, 3
_HELD_US = 100_000
_LONG_US = 4000


@dataclass(frozen=True)
class Clock:
    device: torch.device

    def current(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self.device)

    def event_times_us(self, batches: Iterable[Sequence[Step]], lead_us: float = 0) -> Iterator[list[float]]:
        return events.times_us(batches, self.device, lead_us)

    def kernel_times_us(self, batches: Iterable[Sequence[Step]], lead_us: float) -> list[list[float]]:
        """Time each call from its first kernel's start to its last one's end, with a cold L2 cache."""
        return [[_span_us(call[1:-1]) for call in batch] for batch in self._traced(batches, lead_us)]

    def escapes(self, steps: Callable[[int], Sequence[Step]], always: bool) -> str | None:
        """Say how a call's GPU work gets outside the span that its caller's stream sees, if it does."""
        [step] = steps(1)
        step.before()
        if not (sides := trace.other_streams(step.run)) and not always:
            return None
        overtakes = _overtakes(steps(1)[0], sides)
        for opening, *work, closing in self._traced([steps(_PROBES)], _PROBE_US)[0]:
            aside = [each for each in work if each.stream != opening.stream]
            if any(overtakes or each.end > closing.start for each in aside):
                return "it leaves work on a side stream; end with current_stream().wait_stream(side)"
            if any(each.start < opening.end for each in aside):
                return "its side stream does not wait for the inputs; start it with wait_stream()"
        return None

    def graph(self, steps: Sequence[Step]) -> Step:
        """Make one step of many, each part of which replays a CUDA graph."""
        returned: list[Any] = []
        # torch's own capture stream belongs to the first GPU that was used, and autograd runs a backward
        # pass on the stream of its forward pass.
        captured = partial(_captured, torch.cuda.Stream(self.device))
        before = captured(lambda: [step.before() for step in steps])
        run = captured(lambda: returned.extend(step.run() for step in steps))
        after = captured(lambda: [step.after(x) for step, x in zip(steps, returned, strict=True)])
        return Step(run, before, lambda _: after())

    def host_us(self, step: Step, gpu_us: float) -> float:
        """Time the CPU's share of a call, in batches too short to fill the launch queue."""
        is_single = step.once or gpu_us > _LONG_US
        count, run = 1 if is_single else int(min(200, max(5, 2000 / gpu_us))), step.run
        batches = []
        for _ in range(7):
            step.before()
            torch.cuda.synchronize()
            run()  # The first launch after a wait costs more than the rest.
            if step.once:
                step.before()
            start = time.perf_counter()
            for _ in range(count):
                run()
            batches.append((time.perf_counter() - start) / count * 1e6)
        torch.cuda.synchronize()
        return statistics.median(batches)

    def peak_bytes(self, step: Step) -> int:
        """Return the most memory that a call takes from torch, beyond what was in use before it."""
        step.before()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        step.run()
        return torch.cuda.max_memory_allocated() - held

    def tensor_flops(self, dtype: torch.dtype) -> float | None:
        return ceilings.tensor_flops(self.device, dtype)

    def floor(self, traffic: floor.Traffic) -> Run:
        return floor.mover(traffic, self.device)

    def state(self) -> dict[str, Any] | None:
        return environment.clocks(self.device)

    def _traced(self, batches: Iterable[Sequence[Step]], lead_us: float) -> list[list[list[trace.Activity]]]:
        """Return each call's GPU work between two markers. The first marker gives the host its lead."""
        cache, sizes = events.cache_filler(self.device), []
        with trace.gpu_activities() as activities:
            for batch in batches:
                sizes.append(len(batch))
                for step in batch:
                    step.before()
                    cache.zero_()
                    trace.mark(lead_us)
                    returned = step.run()
                    trace.mark()
                    step.after(returned)
                    del returned
        markers = [place for place, each in enumerate(activities) if each.is_marker]
        if len(markers) != 2 * sum(sizes):
            raise RuntimeError(f"CUPTI saw {len(markers)} of {2 * sum(sizes)} markers")
        calls = (
            activities[first : last + 1] for first, last in zip(markers[::2], markers[1::2], strict=True)
        )
        return [[*islice(calls, size)] for size in sizes]


def _overtakes(step: Step, sides: set[int]) -> bool:
    """Hold up the side streams, and see whether the caller's stream goes on without one that the call uses.

    Unjoined work that is not held up may end before the host returns, and then looks joined.
    """
    step.before()
    torch.cuda.synchronize()
    released = {each: torch.cuda.Event(enable_timing=True) for each in sides}
    for side, event in released.items():
        with torch.cuda.stream(torch.cuda.ExternalStream(side)):
            trace.mark(_HELD_US)
            event.record()
    used, end = trace.other_streams(step.run) if sides else sides, torch.cuda.Event(enable_timing=True)
    end.record()
    torch.cuda.synchronize()
    return any(end.elapsed_time(released[each]) > 0 for each in used & sides)


def _captured(stream: torch.cuda.Stream, work: Run) -> Run:
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # A collection during the capture could unload a Triton module.
    try:
        with warnings.catch_warnings(action="ignore"), torch.cuda.graph(graph, stream=stream):
            work()
    finally:
        if collecting:
            gc.enable()
    # The graph holds only addresses, so the closure keeps the buffers alive.
    return lambda _kept=work: graph.replay()  # type: ignore[misc]


def _span_us(work: Sequence[trace.Activity]) -> float:
    """A call that launches nothing takes one tick, which keeps its ratio finite."""
    return (
        max(max((each.end for each in work), default=1) - min((each.start for each in work), default=0), 1)
        / 1000
    )
