"""Which program of an interpreted launch read and wrote each element, and whether atomics order them.

Programs run one after another. A program's run is cut into periods at each of its atomics. An access comes
safely before another program's if an atomic followed the first, and an atomic preceded the second.
"""

import ctypes
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

Race = tuple[int, tuple[int, ...]]
"""A race is a cell, and the earlier program that touched it."""

_UNFILED_LANES = 1 << 20


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The address of its first byte, and the one past its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + ((last + 1) * tensor.itemsize if tensor.numel() else 0)


def memory_of(tensor: torch.Tensor) -> np.ndarray:
    """View a CPU tensor's span as integers, without torch's operators, which a library may replace."""
    start, end = span_of(tensor)
    span = memoryview((ctypes.c_char * (end - start)).from_address(start))
    return np.frombuffer(span, f"i{min(tensor.itemsize, 8)}")


class Clock:
    """It orders the accesses of a launch by periods, which are numbered from 1 so that 0 means never."""

    def __init__(self) -> None:
        self.now = self.first = 0  # `first` is the running program's first period.
        self._programs: list[tuple[int, ...]] = [()]
        self._released = bytearray(1)

    def start(self, program: tuple[int, ...]) -> None:
        self._advance(program)
        self.first = self.now

    def synchronise(self) -> None:
        self._released[self.now] = True
        self._advance(self._programs[-1])

    def race(self, periods: np.ndarray, cells: np.ndarray) -> Race | None:
        """Find one of these cells whose period is another program's, and not ordered before the present."""
        if not np.count_nonzero(periods) or not np.count_nonzero(unordered := self.unordered(periods)):
            return None
        lane = unordered.argmax()
        return int(cells[lane]), self._programs[periods[lane]]

    def unordered(self, periods: np.ndarray) -> np.ndarray:
        found = (periods > 0) & (periods < self.first)
        return found & ~np.frombuffer(self._released, bool)[periods] if self.now > self.first else found

    def _advance(self, program: tuple[int, ...]) -> None:
        self.now += 1
        self._programs.append(program)
        self._released.append(False)


class Shadow:
    """The history of the memory that these views of one storage cover, in cells of `width` bytes."""

    def __init__(self, views: Sequence[torch.Tensor], width: int, clock: Clock) -> None:
        self._views, self._width, self._clock = [x for x in views if x.numel()], width, clock
        starts, ends = zip(*map(span_of, self._views), strict=True)
        self._start = min(starts) // width * width
        size = (max(ends) - self._start) // width
        self._memory = np.frombuffer((ctypes.c_char * (size * width)).from_address(self._start), f"u{width}")
        # Pages of zeros cost nothing until they are touched.
        self._last_write, self._first_read = np.zeros(size, np.int32), np.zeros(size, np.int32)
        self._changed, self._atomic = np.zeros(size, bool), np.zeros(size, bool)
        self._written = self._updated = False
        # Most tensors are never written, so their reads are filed only when a write needs them.
        self._unfiled: list[tuple[np.ndarray, int]] = []
        self._unfiled_lanes = 0

    def cells(self, addresses: np.ndarray) -> np.ndarray:
        return (addresses - self._start) >> (self._width.bit_length() - 1)

    def address(self, cell: int) -> int:
        return self._start + int(cell) * self._width

    def differ(self, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.not_equal(self._memory[cells], values.view(self._memory.dtype))

    def values(self, cells: np.ndarray) -> np.ndarray:
        return self._memory[cells]

    def written_by_others(self, cells: np.ndarray) -> np.ndarray:
        return self._clock.unordered(self._last_write[cells])

    def gaps(self, cells: np.ndarray) -> np.ndarray:
        return cells[:0] if self._owned is None else cells[~self._owned[cells]]

    def racing_write(self, cells: np.ndarray, even_unchanged: bool = False) -> Race | None:
        """A write that changed nothing cannot disturb a read, but it can undo another write."""
        if not self._written:
            return None
        cells = cells if even_unchanged else cells[self._changed[cells]]
        return self._clock.race(self._last_write[cells], cells)

    def racing_read(self, cells: np.ndarray) -> Race | None:
        self._file_reads()
        cells = cells[~self._atomic[cells]] if self._updated else cells
        return self._clock.race(self._first_read[cells], cells)

    def read(self, cells: np.ndarray) -> None:
        self._synchronise_through(cells)
        self._unfiled.append((cells, self._clock.now))
        self._unfiled_lanes += len(cells)
        if self._unfiled_lanes > _UNFILED_LANES:
            self._file_reads()

    def write(self, cells: np.ndarray, changed: np.ndarray) -> None:
        if not self._synchronise_through(cells):
            self._last_write[cells], self._changed[changed], self._written = self._clock.now, True, True

    def update(self, cells: np.ndarray) -> None:
        self._atomic[cells], self._updated = True, True

    def _synchronise_through(self, cells: np.ndarray) -> bool:
        """Kernels wait on an atomic's flag with plain loads, and free its lock with a plain store."""
        if found := self._updated and bool(self._atomic[cells].all()):
            self._clock.synchronise()
        return found

    def _file_reads(self) -> None:
        for cells, period in self._unfiled:
            self._first_read[cells[self._first_read[cells] == 0]] = period
        self._unfiled, self._unfiled_lanes = [], 0

    @cached_property
    def _owned(self) -> np.ndarray | None:
        """Which cells are an element of some view, or None if all are or it cannot be told."""
        if all(x.is_contiguous() for x in self._views) or any(x.itemsize != self._width for x in self._views):
            return None
        owned = np.zeros(len(self._memory), bool)
        for x in self._views:
            as_strided(owned[(x.data_ptr() - self._start) // self._width :], x.shape, x.stride())[...] = True
        return owned
