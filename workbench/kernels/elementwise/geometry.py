"""Choosing a walk for a layout, and the sizes and strides that it is launched with."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from triton import cdiv, next_power_of_2

from workbench.kernels.elementwise import walks
from workbench.kernels.elementwise.layout import Dimension
from workbench.kernels.elementwise.settings import Launch

VECTOR_BYTES = 16
# The interpreter pays per instruction, not per element, so it takes blocks up to this large.
INTERPRETER_BLOCK = 1 << 16
# Elements a thread takes when the settings name no block, as vectors of the widest operand.
VECTORS = {"flat": 2, "broadcast": 4, "transposed": 4, "chunks": 2}
SCALARS_PER_THREAD = 8


class Memory(NamedTuple):
    """An operand as the walk sees it. A number counts as an aligned broadcast."""

    itemsize: int
    misalignment: int


class Multiple(NamedTuple):
    """An integer argument, and a factor of it that the compiler may rely on."""

    value: int
    of: int = 1


@dataclass(frozen=True)
class Walk:
    kernel: Any
    grid: int
    rows: int
    columns: int
    ragged: bool
    aligned: tuple[bool, ...]
    """For each operand, whether the compiler may take its pointer as 16-byte aligned."""
    dimensions: Sequence[Dimension]
    arguments: tuple[Any, ...]


def choose_walk(
    dimensions: Sequence[Dimension], memory: Sequence[Memory], inputs: int, launch: Launch, interpreted: bool
) -> Walk:
    return _Planner(dimensions, memory, inputs, launch, interpreted).walk()


def divisor(size: int) -> tuple[Multiple, ...]:
    """`size`, with m and s such that n // size == (umulhi(n, m) + n) >> s for all n below 2^31.

    Granlund and Montgomery's round-up method; 2^32 + m is the 33-bit reciprocal.
    """
    shift = (size - 1).bit_length()
    multiplier = (((1 << shift) - size) << 32) // size + 1
    return Multiple(size), Multiple(multiplier - (multiplier >> 31 << 32)), Multiple(shift)


@dataclass(frozen=True)
class _Planner:
    dimensions: Sequence[Dimension]
    memory: Sequence[Memory]
    inputs: int
    launch: Launch
    interpreted: bool

    def walk(self) -> Walk:
        inner, *outer = self.dimensions
        if not outer:
            if set(inner.strides) <= {0, 1} and self._is_aligned(inner.strides, []):
                return self._flat()
            return self._chunks()
        if (across := self._disagreeing_axis()) is not None:
            block = self._block("transposed")
            columns = 1 << block.bit_length() // 2
            # Even a mostly empty tile beats reading one element from each 32-byte sector.
            if self._filled(across, block // columns, columns) >= 0.25:
                return self._tiles(across, block // columns, columns)
        elif self._is_broadcast() and self._has_whole_vectors():
            block = self._block("broadcast")
            # With one vector a thread across the tile, a broadcast row is loaded where it is used.
            columns = min(self._threads() * VECTOR_BYTES // self._widest(), block)
            if self._filled(1, block // columns, columns) >= 0.8:
                return self._tiles(1, block // columns, columns)
        return self._chunks()

    def _flat(self) -> Walk:
        [(count, steps)] = self.dimensions
        block = self._enlarged(self._block("flat"), count, INTERPRETER_BLOCK)
        ragged = count % self._lanes(steps) != 0
        arguments = (Multiple(count, 1 if ragged else self._lanes(steps)),)
        aligned = tuple(step == 1 for step in steps)
        return Walk(walks.flat, cdiv(count, block), 1, block, ragged, aligned, self.dimensions, arguments)

    def _tiles(self, across: int, rows: int, columns: int) -> Walk:
        inner, second = self.dimensions[0], self.dimensions[across]
        batch = [each for axis, each in enumerate(self.dimensions) if axis not in (0, across)]
        dimensions = [inner, second, *batch]
        side = 1 << (INTERPRETER_BLOCK.bit_length() - 1) // 2
        columns, rows = self._enlarged(columns, inner.size, side), self._enlarged(rows, second.size, side)
        counts = [cdiv(inner.size, columns), cdiv(second.size, rows), *(each.size for each in batch)]

        # Vectors run along the rows for some operands and down the columns for others.
        steps = [int(1 in pair) for pair in zip(inner.strides, second.strides, strict=True)]
        if not any(down == 1 and along != 0 for along, down in zip(inner.strides, second.strides, strict=True)):
            steps = [int(step == 1) for step in inner.strides]
        lanes = self._lanes(steps)
        fast_sizes = [each.size for each in (inner, second) if any(s == 1 and v for s, v in zip(each.strides, steps, strict=True))]
        if not self._is_aligned(steps, dimensions) or any(size % lanes for size in fast_sizes):
            steps, lanes = [0] * len(steps), 1
        sizes = tuple(Multiple(each.size, lanes if each.size in fast_sizes else 1) for each in (inner, second))
        arguments = (sizes, tuple(map(divisor, counts[:-1])), self._strides(dimensions, steps))
        return Walk(walks.tiles, prod(counts), rows, columns, False, tuple(map(bool, steps)), dimensions, arguments)

    def _chunks(self) -> Walk:
        inner, *outer = self.dimensions
        steps = [0] * len(self.memory)
        lanes, ragged, block = 1, False, self.launch.block or SCALARS_PER_THREAD * self._threads()
        if set(inner.strides) <= {0, 1}:
            if self._has_whole_vectors():
                steps = list(inner.strides)
                lanes, block = self._lanes(steps), self._block("chunks")
            elif self._can_realign():
                lanes, ragged, block = self._lanes(inner.strides), True, self._block("chunks")
        per_row = cdiv(inner.size + (lanes - 1) * ragged, lanes)
        counts = [per_row, *(each.size for each in outer)]
        rows = self._enlarged(block // lanes, prod(counts), max(INTERPRETER_BLOCK // lanes, 1))
        sizes = (Multiple(inner.size), Multiple(prod(counts)))
        arguments = (sizes, tuple(map(divisor, counts[:-1])), self._strides(self.dimensions, steps))
        grid = cdiv(prod(counts), rows)
        return Walk(walks.chunks, grid, rows, lanes, ragged, tuple(map(bool, steps)), self.dimensions, arguments)

    def _disagreeing_axis(self) -> int | None:
        """The fastest axis of the first operand for which that is not the output's fastest."""
        for position, step in enumerate(self.dimensions[0].strides):
            strides = [(each.strides[position], axis) for axis, each in enumerate(self.dimensions)]
            if step > 1 and (fastest := min(pair for pair in strides if pair[0]))[0] < step:
                return fastest[1]
        return None

    def _is_broadcast(self) -> bool:
        """Whether an operand that varies at all is constant along one of the two fastest axes."""
        return any(
            0 in strides[:2] and any(strides) for strides in zip(*(each.strides for each in self.dimensions), strict=True)
        )

    def _has_whole_vectors(self) -> bool:
        width, steps = self.dimensions[0]
        return set(steps) <= {0, 1} and width % self._lanes(steps) == 0 and self._is_aligned(steps, self.dimensions)

    def _can_realign(self) -> bool:
        """Shifting needs one item size, outputs that are cut alike, and rows worth the extra chunk."""
        width, steps = self.dimensions[0]
        sizes = {each.itemsize for each, step in zip(self.memory, steps, strict=True) if step}
        outputs = {
            (self.memory[position], tuple(each.strides[position] for each in self.dimensions))
            for position in range(self.inputs, len(self.memory))
        }
        return len(sizes) == 1 and len(outputs) == 1 and width >= 4 * self._lanes(steps)

    def _is_aligned(self, vectorised: Sequence[int], dimensions: Sequence[Dimension]) -> bool:
        """Whether every row of the vectorised operands starts on a multiple of 16 bytes."""
        return all(
            each.misalignment == 0
            and all(d.strides[position] == 1 or d.strides[position] * each.itemsize % VECTOR_BYTES == 0 for d in dimensions)
            and sum(d.strides[position] == 1 for d in dimensions) <= 1
            for position, each in enumerate(self.memory)
            if vectorised[position]
        )

    def _strides(self, dimensions: Sequence[Dimension], vectorised: Sequence[int]) -> tuple[Any, ...]:
        return tuple(
            tuple(
                Multiple(d.strides[position], VECTOR_BYTES // each.itemsize if vectorised[position] else 1)
                for d in dimensions
            )
            for position, each in enumerate(self.memory)
        )

    def _filled(self, across: int, rows: int, columns: int) -> float:
        width, height = self.dimensions[0].size, self.dimensions[across].size
        return width * height / (cdiv(width, columns) * columns * cdiv(height, rows) * rows)

    def _lanes(self, vectorised: Sequence[int]) -> int:
        sizes = [each.itemsize for each, step in zip(self.memory, vectorised, strict=True) if step]
        return VECTOR_BYTES // min(sizes, default=VECTOR_BYTES)

    def _widest(self) -> int:
        operands = enumerate(self.memory)
        return max(each.itemsize for position, each in operands if any(d.strides[position] for d in self.dimensions))

    def _threads(self) -> int:
        return 32 * self.launch.warps

    def _block(self, kind: str) -> int:
        return self.launch.block or VECTORS[kind] * self._threads() * VECTOR_BYTES // self._widest()

    def _enlarged(self, block: int, needed: int, limit: int) -> int:
        return min(next_power_of_2(needed), limit) if self.interpreted else block
