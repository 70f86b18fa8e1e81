"""The limits of one launch, where there is no Signature to say how its launcher's sizes may grow.

Two things can still grow: the programs along an axis of the grid, and the values in an integer tensor.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton

from workbench.backend.interpreter.far_programs import Break, Broken, Probe, probing
from workbench.backend.interpreter.memory_shadow import memory_of
from workbench.backend.interpreter.trace import Line
from workbench.backend.launches import GRID_LIMITS, Launch

_MOST_SECONDS = 3
_INDICES = (torch.int32, torch.int64)
_INT32 = 2**31 - 1
# A limit is rounded down to so many leading bits, which takes few probes to find.
_BITS = 5


@dataclass(frozen=True)
class LaunchLimit:
    """`name` says what grows, and `size` how far it safely can."""

    name: str
    size: int
    line: Line
    words: str


class _Unmasked(Probe):
    """The sizes that masks compare with do not all grow with the grid, so every lane counts."""

    def access(self, pointers: Any, mask: Any = None) -> None:
        super().access(pointers)


def limits_of(launch: Launch) -> Iterator[LaunchLimit]:
    prober = _Prober(launch, time.monotonic() + _MOST_SECONDS)
    while (found := prober.fate(launch)) and found.line not in prober.intended:
        prober.intended.add(found.line)  # This line wraps in a launch that was right, as a hash's does.
    code = launch.kernel.fn.__code__
    for axis, n in enumerate(map(int, launch.sizes)):
        name, most = f"programs along axis {axis}", GRID_LIMITS[axis]
        if n < 2:
            continue
        if limit := prober.limit(name, n, most, partial(prober.with_programs, axis)):
            yield limit
        elif axis:
            words = f"a grid has at most {most:,} {name}"
            yield LaunchLimit(name, most, Line(code.co_filename, code.co_firstlineno), words)
    for argument, x in launch.tensors.items():
        if x in prober.integers:
            # The largest of all int32 values would wrap in any kernel that adds to it.
            name, fate = f"as a value in {argument}", partial(prober.with_values, x)
            if limit := prober.limit(name, max(1, int(prober.integers[x].max())), _INT32 // 2, fate):
                yield limit


class _Prober:
    def __init__(self, launch: Launch, deadline: float) -> None:
        self._launch, self._deadline = launch, deadline
        self.intended: set[Line] = set()
        self.integers = {x: _values(x) for x in launch.tensors.values() if x.dtype in _INDICES and x.numel()}

    def limit(
        self, name: str, now: int, most: int, fate: Callable[[int], Break | None]
    ) -> LaunchLimit | None:
        fate = cache(fate)
        if now >= most or time.monotonic() > self._deadline or not fate(most):
            return None
        leads = range(1 << _BITS - 1, 1 << _BITS)
        rounded = {lead << shift >> _BITS for lead in leads for shift in range(_BITS + 32)}
        sizes = [now, *sorted(n for n in rounded if now < n < most), most]
        first = bisect_left(sizes, True, lo=1, key=lambda n: fate(n) is not None)
        found, size = fate(sizes[first]), sizes[first - 1]
        if found is None:
            return None
        words = (
            f"right up to about {size:,} {name}, past which {found.reason.replace('is an int32', 'wraps')}"
        )
        return LaunchLimit(name, size, found.line, words)

    def with_programs(self, axis: int, n: int) -> Break | None:
        """Say what breaks, if anything, with more programs along one axis.

        The integers from which that axis was computed grow with it, or the new programs would return at once.
        """
        launch = self._launch
        sizes = [int(each) for each in launch.sizes]
        strides = {stride for x in launch.tensors.values() for stride in x.stride()}
        arguments = dict(launch.arguments)
        for name in (each.name for each in launch.kernel.params if not each.is_constexpr):
            if type(value := arguments[name]) is int and value not in strides:
                blocks = [b for b in (1, *launch.blocks) if triton.cdiv(value, b) == sizes[axis]]
                arguments[name] = n * blocks[0] if blocks else value
        sizes[axis] = n
        return self.fate(replace(launch, args=(), kwargs=arguments, grid=tuple(sizes)))

    def with_values(self, tensor: torch.Tensor, n: int) -> Break | None:
        """Say what breaks, if anything, with larger values in one integer tensor.

        They all move up together, so that offsets keep their lengths. Padding stays negative.
        """
        return self.fate(self._launch, tensor, n - int(self.integers[tensor].max()))

    def fate(self, launch: Launch, shifted: torch.Tensor | None = None, shift: int = 0) -> Break | None:
        def contents(x: torch.Tensor, offsets: np.ndarray) -> Any:
            if x not in self.integers:
                return 0
            values = self.integers[x].take(offsets, mode="clip")
            return np.where(values < 0, values, values + shift) if x is shifted else values

        try:
            with probing(probe := _Unmasked(contents, self.intended)):
                probe.answer(launch, None)
        except Broken as broken:
            return broken.found
        except Exception:  # The interpreter cannot run every kernel that a GPU can, and then finds no limit.
            return None
        return None


def _values(x: torch.Tensor) -> np.ndarray:
    """Return all the integers from its first element to its last."""
    if x.is_cpu:
        return memory_of(x)
    return x.new_empty(0).set_(x.untyped_storage())[x.storage_offset() :].cpu().numpy()
