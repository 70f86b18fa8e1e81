"""Timing for tuning: do_bench's method, for a few calls at a time."""

import torch

from workbench.calls.call import Call, Function
from workbench.profiling.buffers import Buffers
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step


class Sampler:
    def __init__(self, call: Call, device: torch.device) -> None:
        self._buffers, self._clock = Buffers(call), Clock(device)

    def times_us(self, function: Function, count: int) -> list[float]:
        with self._clock.current():
            copies = (self._buffers.next() for _ in range(count + 1))
            [times] = self._clock.event_times_us([[Step(x.bind(function), restore) for x, restore in copies]])
        return times[1:]  # The first call warms up.
