"""Choosing a walk for a layout, and the sizes and strides that it is launched with."""

from collections.abc import Sequence
from itertools import compress
from math import prod
from typing import Any, NamedTuple

from workbench.backend.device import Platform
from workbench.kernels.elementwise import walks
from workbench.kernels.elementwise.layout import Dimension
from workbench.kernels.elementwise.settings import Launch

VECTOR_BYTES = 16
# The interpreter pays per instruction, not per element, so it takes blocks up to this large.
INTERPRETER_BLOCK = 1 << 16

Vectorised = Sequence[bool]
"""For each operand, whether it moves in aligned 16-byte vectors."""


class Memory(NamedTuple):
    itemsize: int
    misalignment: int


class Walk(NamedTuple):
    kernel: Any
    grid: int
    warps: int
    rows: int
    columns: int
    ragged: bool
    vectorised: Vectorised
    axes: Sequence[Dimension]
    """The one or two dimensions on which a stride of 0 or 1 is compiled in."""
    arguments: tuple[Any, ...]
    factors: tuple[Any, ...]
    """For each integer among the arguments, a factor of it that the compiler may rely on."""


def cdiv(size: int, step: int) -> int:
    """Triton's own costs microseconds on the host."""
    return -(-size // step)


def divisor(size: int) -> tuple[int, int, int]:
    """`size`, with m and s such that n // size == (umulhi(n, m) + n) >> s for all n below 2^31.

    Granlund and Montgomery's round-up method: 2^32 + m is the reciprocal. m is passed as an int32.
    """
    shift = (size - 1).bit_length()
    multiplier = (((1 << shift) - size) << 32) // size + 1
    return size, multiplier - (multiplier >> 31 << 32), shift


class Planner:
    """The default sizes here, in vectors or elements a thread, were the fastest on the H100."""

    def __init__(
        self,
        dimensions: Sequence[Dimension],
        memory: Sequence[Memory],
        inputs: int,
        launch: Launch,
        warp_size: int,
        platform: Platform,
    ) -> None:
        self.dimensions, self.memory, self.inputs = dimensions, memory, inputs
        self.launch, self.warp_size, self.platform = launch, warp_size, platform
        self.strides = [*zip(*[each.strides for each in dimensions], strict=True)]
        """Those of each operand."""
        self.vector = VECTOR_BYTES // max([x.itemsize for x in compress(memory, map(any, self.strides))])
        """Elements in a vector of the widest operand that is more than one value."""

    def walk(self) -> Walk:
        inner, *outer = self.dimensions
        along_rows = [step == 1 for step in inner.strides]
        unit_steps = set(inner.strides) <= {0, 1}
        if not outer and unit_steps and self._starts_aligned(along_rows):
            return self._flat(along_rows)
        if (across := self._disagreeing_axis()) and (walk := self._transposing_tiles(across)):
            return walk
        if unit_steps and self._starts_aligned(along_rows) and inner.size % self._lanes(along_rows) == 0:
            return self._broadcasting_tiles(along_rows) or self._chunks(self._lanes(along_rows), along_rows)
        if unit_steps and self._can_realign(along_rows):
            return self._chunks(self._lanes(along_rows), self._none(), ragged=True)
        return self._chunks(1, self._none())

    def _flat(self, vectorised: Vectorised) -> Walk:
        count, lanes = self.dimensions[0].size, self._lanes(vectorised)
        warps, block = self._size(self.vector * self._loads_in_flight(vectorised))
        block = self._enlarged(block, count, INTERPRETER_BLOCK)
        ragged = count % lanes != 0
        grid, arguments = cdiv(count, block), ((count,), (1 if ragged else lanes,))
        return Walk(walks.flat, grid, warps, 1, block, ragged, vectorised, self.dimensions, *arguments)

    def _loads_in_flight(self, vectorised: Vectorised) -> int:
        """A lone input needs more to keep the memory busy, but in 16 bits the H200 is faster with one."""
        if sum(vectorised[: self.inputs]) > 1 or (self.vector == 8 and "H200" in self.platform.device):
            return 1
        return 4 if self.vector >= 8 else 2

    def _transposing_tiles(self, across: int) -> Walk | None:
        inner, second = self.dimensions[0], self.dimensions[across]
        vectorised: Vectorised = [1 in steps for steps in zip(inner.strides, second.strides, strict=True)]
        lanes = self._lanes(vectorised)
        if self._starts_aligned(vectorised) and inner.size % lanes == 0 and second.size % lanes == 0:
            warps, block = self._size(4 * self.vector)
        else:  # every element then needs registers for an address of its own
            vectorised, lanes = self._none(), 1
            warps, block = self._size(8, warps=8)
        columns = 1 << block.bit_length() // 2
        # Even a mostly empty tile beats reading one element of each 32-byte sector.
        return self._tiles(
            across, warps, block // columns, columns, vectorised, (lanes, lanes), least_fill=0.25
        )

    def _broadcasting_tiles(self, vectorised: Vectorised) -> Walk | None:
        if not any(0 in strides[:2] and any(strides) for strides in self.strides):
            return None
        warps, block = self._size(4 * self.vector)
        # With one vector a thread across the tile, a broadcast row is loaded where it is used.
        columns = min(self.warp_size * warps * self.vector, block // self._fewest_rows())
        factors = (self._lanes(vectorised), 1)
        return self._tiles(1, warps, block // columns, columns, vectorised, factors, least_fill=0.8)

    def _tiles(
        self,
        across: int,
        warps: int,
        rows: int,
        columns: int,
        vectorised: Vectorised,
        factors: tuple[int, int],
        least_fill: float,
    ) -> Walk | None:
        axes = [self.dimensions[0], self.dimensions[across]]
        batch = [each for axis, each in enumerate(self.dimensions) if axis not in (0, across)]
        width, height = axes[0].size, axes[1].size
        if width * height < least_fill * cdiv(width, columns) * columns * cdiv(height, rows) * rows:
            return None
        columns = self._enlarged(columns, width, max(INTERPRETER_BLOCK // rows, 1))
        rows = self._enlarged(rows, height, max(INTERPRETER_BLOCK // columns, 1))
        counts = [cdiv(width, columns), cdiv(height, rows), *(each.size for each in batch)]
        arguments = self._arguments((width, height), factors, counts, [*axes, *batch], vectorised)
        return Walk(walks.tiles, prod(counts), warps, rows, columns, False, vectorised, axes, *arguments)

    def _chunks(self, lanes: int, vectorised: Vectorised, ragged: bool = False) -> Walk:
        inner, *outer = self.dimensions
        warps, block = self._size(lanes if lanes > 1 else 4)
        counts = [cdiv(inner.size + (lanes - 1) * ragged, lanes), *(each.size for each in outer)]
        rows = max(block // lanes, self._fewest_rows())
        rows = self._enlarged(rows, prod(counts), max(INTERPRETER_BLOCK // lanes, 1))
        grid = cdiv(prod(counts), rows)
        arguments = self._arguments((inner.size, prod(counts)), (1, 1), counts, self.dimensions, vectorised)
        return Walk(walks.chunks, grid, warps, rows, lanes, ragged, vectorised, [inner], *arguments)

    def _disagreeing_axis(self) -> int:
        """The fastest axis of the first operand for which that is not the output's fastest, or else 0."""
        for strides in self.strides:
            if strides[0] > (smallest := min(filter(None, strides), default=0)):
                return strides.index(smallest)
        return 0

    def _can_realign(self, along_rows: Vectorised) -> bool:
        """Shifting needs one item size, outputs that are cut alike, and rows worth the extra chunk."""
        sizes = {each.itemsize for each in compress(self.memory, along_rows)}
        outputs = set(list(zip(self.memory, self.strides, strict=True))[self.inputs :])
        return (
            len(sizes) == 1 and len(outputs) == 1 and self.dimensions[0].size >= 4 * self._lanes(along_rows)
        )

    def _starts_aligned(self, vectorised: Vectorised) -> bool:
        """Whether each run of consecutive elements of these operands starts on a multiple of 16 bytes."""
        for (itemsize, misalignment), strides in compress(
            zip(self.memory, self.strides, strict=True), vectorised
        ):
            if misalignment or len([step for step in strides if step * itemsize % VECTOR_BYTES]) > 1:
                return False
        return True

    def _arguments(
        self,
        sizes: tuple[int, int],
        factors: tuple[int, int],
        counts: Sequence[int],
        dimensions: Sequence[Dimension],
        vectorised: Vectorised,
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The sizes, a divisor for each count but the last and each operand's strides; then their factors."""
        divisors = tuple(map(divisor, counts[:-1]))
        strides = tuple(zip(*[each.strides for each in dimensions], strict=True))
        steps = [
            (VECTOR_BYTES // each.itemsize if vectors else 1,) * len(dimensions)
            for each, vectors in zip(self.memory, vectorised, strict=True)
        ]
        return (sizes, divisors, strides), (factors, ((1, 1, 1),) * len(divisors), tuple(steps))

    def _none(self) -> Vectorised:
        return [False] * len(self.memory)

    def _lanes(self, vectorised: Vectorised) -> int:
        """Elements in a vector of the narrowest of these operands."""
        return VECTOR_BYTES // min([VECTOR_BYTES, *[x.itemsize for x in compress(self.memory, vectorised)]])

    def _fewest_rows(self) -> int:
        """Triton moves math ahead of a broadcast, where packed assembly still needs a whole 32-bit word."""
        return max(4 // min(each.itemsize for each in self.memory), 1)

    def _size(self, per_thread: int, warps: int = 4) -> tuple[int, int]:
        warps = self.launch.warps or warps
        return warps, self.launch.block or self.warp_size * warps * per_thread

    def _enlarged(self, block: int, needed: int, limit: int) -> int:
        return min(1 << (needed - 1).bit_length(), limit) if self.platform.profile == "interpreter" else block
