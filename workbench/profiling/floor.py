"""The memory floor: the best kernel that only moves a case's bytes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

import scipy
import torch
import triton
import triton.language as tl

from workbench.backend.interpreter.memory_shadow import span_of
from workbench.profiling import events

# Words per program and warps, each tried with and without a streaming hint on the loads.
_SHAPES = ((512, 4), (1024, 4), (2048, 4), (4096, 8))
_EVICTION_POLICIES = ("", "evict_first")
_CALLS, _LEAD_US = 32, 60


class Traffic(NamedTuple):
    """The bytes of each input, and of each output."""

    read: tuple[int, ...]
    written: tuple[int, ...]


def traffic_of(inputs: Iterable[object], outputs: Iterable[object], total: int | None = None) -> Traffic:
    """Of a stated `total`, the outputs are written and the rest is read."""
    if total is None:
        return Traffic(_distinct_bytes(inputs), _distinct_bytes(outputs))
    written = min(sum(_distinct_bytes(outputs)), total)
    return Traffic((total - written,) * (total > written), (max(written, 1),))


def _distinct_bytes(values: Iterable[object]) -> tuple[int, ...]:
    """Count what each tensor adds to those before it. Padding and the repeats of a broadcast add nothing.

    Views of one buffer together count no more than the stretch that they cover.
    """
    views: defaultdict[torch.UntypedStorage, set[tuple[int, int, int]]] = defaultdict(set)
    counted: defaultdict[torch.UntypedStorage, int] = defaultdict(int)
    added = []
    for x in values:
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel():
            buffer = x.untyped_storage()
            elements = prod(size for size, stride in zip(x.shape, x.stride(), strict=True) if stride)
            views[buffer].add((*span_of(x), elements * x.itemsize))
            starts, ends, sizes = zip(*views[buffer], strict=True)
            added.append(min(sum(sizes), max(ends) - min(starts)) - counted[buffer])
            counted[buffer] += added[-1]
    return tuple(filter(None, added))


@triton.jit
def _move(
    buffers: tl.tuple, words: tl.tuple, SOURCES: tl.constexpr, BLOCK: tl.constexpr, EVICTION: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    # The stored bits vary, as those of real results do.
    data = index.to(tl.int32) * 0x2545F491
    for i in tl.static_range(SOURCES):
        data ^= tl.load(buffers[i] + index, index < words[i], 0, eviction_policy=EVICTION)
    for i in tl.static_range(SOURCES, len(buffers)):
        tl.store(buffers[i] + index, data, index < words[i])


def mover(traffic: Traffic, device: torch.device) -> Callable[[], None]:
    """A call that moves these bytes between dense buffers of its own, in the fastest way found."""
    return _mover(traffic, device, *_best_settings(traffic, device))


@cache
def _best_settings(traffic: Traffic, device: torch.device) -> tuple[tuple[int, int], str]:
    def time(settings: tuple[tuple[int, int], str]) -> float:
        step = events.Step(_mover(traffic, device, *settings))
        [times] = events.times_us([[step] * _CALLS], device, _LEAD_US)
        # A call's time falls on one of two values, between which a median would jump. The trimmed mean does
        # not, and it drops a call that compiled.
        return float(scipy.stats.trim_mean(times, 0.1))

    return min(product(_SHAPES, _EVICTION_POLICIES), key=time)


def _mover(
    traffic: Traffic, device: torch.device, shape: tuple[int, int], eviction: str
) -> Callable[[], None]:
    block, warps = shape
    # Triton keeps masked loads as vectors only for lengths that are multiples of 16.
    words = tuple(16 * triton.cdiv(size, 64) for size in (*traffic.read, *traffic.written))
    generator = torch.Generator(device)
    buffers = tuple(
        torch.empty(count, dtype=torch.int32, device=device).random_(generator=generator) for count in words
    )
    launch = _move[(triton.cdiv(max(words), block),)]
    return lambda: launch(buffers, words, len(traffic.read), block, eviction, num_warps=warps)
