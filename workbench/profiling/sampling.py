"""Timing for tuning: do_bench's method, for a few calls at a time, with the inputs put back before each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

_FLUSH_BYTES = 1 << 28


class Sampler:
    def __init__(self, inputs: Sequence[Any], keywords: Mapping[str, Any], device: torch.device) -> None:
        self._inputs, self._keywords, self._device = inputs, keywords, device
        storages = {each.data_ptr(): each for each in _storages(inputs)}
        self._originals = [(each, each.clone()) for each in storages.values()]

    def times_us(self, function: Callable[..., Any], count: int) -> list[float]:
        with torch.cuda.device(self._device):
            flush = torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device=self._device)
            events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count + 1)]
            for _ in events:  # a head start, so that the GPU never waits for a slow host
                flush.zero_()
            for start, end in events:
                # An in-place kernel would otherwise run on its own results, which may be far easier.
                for storage, original in self._originals:
                    storage.copy_(original, non_blocking=True)
                flush.zero_()
                start.record()
                function(*self._inputs, **self._keywords)
                end.record()
            torch.cuda.synchronize()
        return [1000 * start.elapsed_time(end) for start, end in events[1:]]  # the first warms up


def _storages(value: Any) -> list[torch.UntypedStorage]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [storage for each in items for storage in _storages(each)]
    return [value.untyped_storage()] if isinstance(value, torch.Tensor) else []
