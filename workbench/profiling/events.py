"""Timing single calls between CUDA events, as `do_bench` does."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from workbench.backend import trace
from workbench.backend.trace import Run

CLEARING_US = 100  # Clearing the L2 cache takes about this long.
_CLEARED_BYTES = 1 << 28
_MOST_LEAD_PARTS = 4
# All timings share one stream of draws, or every short batch would get the same lopsided few.
_DRAWS = random.Random(0)


class Step(NamedTuple):
    """Only `run` is timed. `after` gets what it returned.

    once: whether each run uses up what `before` made, as a backward pass does.
    """

    run: Run
    before: Run = lambda: None
    after: Callable[[Any], object] = lambda returned: None
    once: bool = False

    def __call__(self) -> None:
        self.before()
        self.after(self.run())


def cache_filler(device: torch.device) -> torch.Tensor:
    """Zeroing this buffer clears the L2 cache."""
    return torch.empty(_CLEARED_BYTES // 4, dtype=torch.int32, device=device)


def times_us(
    batches: Iterable[Sequence[Step]], device: torch.device, lead_us: float
) -> Iterator[list[float]]:
    """Clear the L2 cache, and then record an event on each side of the call.

    The GPU first idles for `lead_us`, in which the host can queue the call's launches.
    """
    cache = cache_filler(device)
    for batch in batches:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in batch]
        for step, (start, end) in zip(batch, events, strict=True):
            step.before()
            # A call reads up to 0.8 µs longer or not, by the number of launches before it. If every step
            # made as many, one contender could be on the slow side for a whole round.
            parts = _DRAWS.randint(1, _MOST_LEAD_PARTS)
            for _ in range(parts):
                trace.mark(lead_us / parts)
            cache.zero_()
            start.record()
            returned = step.run()
            end.record()
            step.after(returned)
            del returned
        torch.cuda.synchronize()
        yield [1000 * start.elapsed_time(end) for start, end in events]
