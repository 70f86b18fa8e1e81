"""Choosing a walk for a layout, and the sizes and strides that it is launched with."""

from collections.abc import Sequence
from itertools import accumulate, compress
from math import gcd, prod
from operator import mul
from typing import Any, NamedTuple

from workbench.backend.device import Platform
from workbench.kernels.elementwise.layout import Dimension
from workbench.kernels.elementwise.settings import Launch
from workbench.kernels.elementwise.walks import LINE_BYTES

VECTOR_BYTES = 16
# The interpreter pays per instruction, not per element, so it takes blocks up to this large.
INTERPRETER_BLOCK = 1 << 16
_SECTOR_BYTES = 32
_CACHED_BYTES = 1 << 22
# Below this many elements a launch takes longer than its work. So blocks stay small, which keeps more
# processors busy, and awkward layouts share a few plain binaries.
_SMALL = 1 << 18

Memory = tuple[int, int]
"""An operand's item size, and how far it starts from a multiple of 16 bytes."""
Lanes = tuple[int, ...]
"""For each operand, the elements that one aligned access moves."""
Steps = tuple[int | None, ...]
"""For each operand, its stride along one axis if that is 0 or 1, which is compiled in."""


class Form(NamedTuple):
    """What a walk is compiled for. `Spec` describes the fields that it shares."""

    kernel: str
    warps: int
    rows: int
    columns: int
    lanes: Lanes
    steps: tuple[Steps, ...]
    rank: int
    multiples: tuple[int, ...]
    """For each size, a factor of it that the compiler may rely on."""
    ragged: bool = False
    shifted: bool = False
    downward: bool = False
    realigned: tuple[int, ...] = ()


class Walk(NamedTuple):
    form: Form
    grid: int
    arguments: tuple[Any, ...]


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


def _steps(axis: Dimension) -> Steps:
    return tuple([step if step < 2 else None for step in axis.strides])


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _fitted(side: int, size: int, least: int) -> int:
    """A tile's side, halved while too many lanes would lie beyond `size`."""
    side = min(side, _power_of_two(size))
    while side > least and size < 0.7 * cdiv(size, side) * side:
        side //= 2
    return side


def _located(counts: Sequence[int], axes: Sequence[Dimension]) -> tuple[Any, Any]:
    """A divisor for each count but the last, and each operand's strides."""
    return tuple(map(divisor, counts[:-1])), tuple(zip(*[each.strides for each in axes], strict=True))


class Planner:
    """The default sizes here, in vectors or elements a thread, were the fastest on the H100 and H200."""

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
        self.count = prod([each.size for each in dimensions])
        self.vector = VECTOR_BYTES // max(compress(memory, map(any, self.strides)))[0]
        """Elements in a vector of the widest operand that is more than one value."""

    def walk(self) -> Walk:
        inner, *outer = self.dimensions
        lanes = self._aligned(inner.strides, outer)
        in_vectors = 1 not in compress(lanes, inner.strides)
        if not outer:
            return self._flat(lanes, self._vectors_in_flight()) if in_vectors else self._long_rows()
        if (across := self._disagreeing_axis()) and (walk := self._transposing_tiles(across)):
            return walk
        if in_vectors and inner.size % max(lanes) == 0:
            return self._broadcasting_tiles(lanes) or self._chunks(lanes)
        if self.count < _SMALL:
            return self._gathers()
        # Both of these are slow at their edges, so the one with the smaller share of those is taken.
        rows, columns, period = self._period()
        if min(period * rows / outer[-1].size, 0.5) < 2 * self._size(2 * self.vector)[1] / inner.size:
            return self._gathers(rows, columns, period)
        return self._long_rows()

    def _vectors_in_flight(self) -> int:
        """A lone input needs more to keep the H100's memory busy, but the H200 is faster with one.

        Four cost the H200 4% in calls that run back to back, which a tuning's single cold calls do not show.
        """
        lone = self.inputs == 1 and self.count > 4 * _SMALL
        return 4 if lone and "H200" not in self.platform.device else 1

    def _long_rows(self) -> Walk:
        """Blocks are cut for the output. Inputs that are aligned otherwise are shifted or gathered."""
        inner, *outer = self.dimensions
        operands = [*zip(self.memory, self.strides, strict=True)]
        (itemsize, misalignment), strides = lead = operands[self.inputs]
        if shifted := strides[0] == 1 and bool(outer or misalignment):
            lanes = tuple([VECTOR_BYTES // itemsize if each == lead else 1 for each in operands])
        else:
            lanes = self._aligned(inner.strides, outer)
        loose = tuple([i for i in range(self.inputs) if lanes[i] == 1 and inner.strides[i]])
        narrow = all(inner.strides[i] == 1 and self.memory[i][0] <= 2 for i in loose)
        if loose and narrow and inner.size >= 64 and not self._only_broadcasts():
            return self._flat(lanes, 1, shifted, loose)
        return self._flat(tuple([min(each, self._word()) for each in lanes]), 2, shifted)

    def _flat(
        self, lanes: Lanes, vectors: int, shifted: bool = False, realigned: tuple[int, ...] = ()
    ) -> Walk:
        inner, *outer = self.dimensions
        warps, block = self._size(vectors * self.vector)
        block = self._enlarged(block, inner.size, INTERPRETER_BLOCK)
        overhang = LINE_BYTES.value // self.memory[self.inputs][0] - 1 if shifted else 0
        counts = [cdiv(inner.size + overhang, block), *[each.size for each in outer]]
        ragged, steps = shifted or bool(realigned) or inner.size % max(lanes) != 0, _steps(inner)
        # A broadcast row that outgrows the cache would otherwise be read anew for each of the others.
        repeated = bool(outer) and 0 in compress(outer[0].strides, inner.strides)
        if downward := repeated and inner.size * self.memory[self.inputs][0] > _CACHED_BYTES:
            counts[:2] = counts[1::-1]
        # Dense operands need no strides, and each argument costs the host time.
        rank = len(counts) if outer or None in steps else 0
        located = _located(counts, self.dimensions) if rank else ((), ((),) * len(lanes))
        multiples = (1 if ragged else max(lanes),)
        form = Form(
            "flat", warps, 1, block, lanes, (steps,), rank, multiples, ragged, shifted, downward, realigned
        )
        return Walk(form, prod(counts), ((inner.size,), *located))

    def _transposing_tiles(self, across: int) -> Walk | None:
        inner, second = self.dimensions[0], self.dimensions[across]
        lanes = (1,) * len(self.memory)
        for axis in (inner, second):
            found = self._aligned(axis.strides, [each for each in self.dimensions if each is not axis])
            lanes = tuple(map(max, lanes, [1 if axis.size % each else each for each in found]))
        if 1 not in compress(lanes, map(any, self.strides)):
            warps, block = self._size(4 * self.vector)
            columns = 1 << block.bit_length() // 2
        elif self.count < _SMALL or inner.size <= (96 if self.vector >= 8 else 8):
            return None  # So few columns cost less to gather from the cache than empty lanes would.
        else:  # Each element then needs registers for an address of its own.
            warps, block = self._size(8, warps=16 if max(lanes) > 1 else 8)
            columns = 1 << (block.bit_length() + 1) // 2
        if self.count >= _SMALL:
            rows = max(_fitted(block // columns, second.size, 8), self._fewest_rows())
            columns = _fitted(block // rows, inner.size, 256 // min(self.vector, 8))
        # Even a mostly empty tile beats reading one element of each 32-byte sector.
        return self._tiles(across, warps, block // columns, columns, lanes, least_fill=0.25)

    def _broadcasting_tiles(self, lanes: Lanes) -> Walk | None:
        if not any(0 in strides[:2] for strides in filter(any, self.strides)):
            return None
        warps, block = self._size(4 * self.vector)
        # With one vector a thread across the tile, a broadcast row is loaded where it is used.
        columns = min(self.warp_size * warps * self.vector, block // self._fewest_rows())
        return self._tiles(1, warps, block // columns, columns, lanes, least_fill=0.8)

    def _tiles(
        self, across: int, warps: int, rows: int, columns: int, lanes: Lanes, least_fill: float
    ) -> Walk | None:
        axes = [self.dimensions[0], self.dimensions[across]]
        width, height = axes[0].size, axes[1].size
        if width * height < least_fill * cdiv(width, columns) * columns * cdiv(height, rows) * rows:
            return None
        batch = [each for axis, each in enumerate(self.dimensions) if axis not in (0, across)]
        columns = self._enlarged(columns, width, max(INTERPRETER_BLOCK // rows, 1))
        rows = self._enlarged(rows, height, max(INTERPRETER_BLOCK // columns, 1))
        counts = [cdiv(width, columns), cdiv(height, rows), *(each.size for each in batch)]
        # Neighbours share sectors, which would leave the cache before the end of so long a row.
        if downward := counts[0] > 64 * counts[1]:
            counts[:2] = counts[1::-1]
        steps = tuple(map(_steps, axes))
        multiples = tuple([max(compress(lanes, [step == 1 for step in each]), default=1) for each in steps])
        form = Form("tiles", warps, rows, columns, lanes, steps, len(counts), multiples, downward=downward)
        return Walk(form, prod(counts), ((width, height), *_located(counts, [*axes, *batch])))

    def _chunks(self, lanes: Lanes) -> Walk:
        inner, *outer = self.dimensions
        warps, block = self._size(columns := max(lanes))
        counts = [inner.size // columns, *[each.size for each in outer]]
        rows, count = max(block // columns, self._fewest_rows()), prod(counts)
        rows = self._enlarged(rows, count, max(INTERPRETER_BLOCK // columns, 1))
        form = Form("chunks", warps, rows, columns, lanes, (_steps(inner),), len(counts), (1,))
        return Walk(form, cdiv(count, rows), ((count,), *_located(counts, self.dimensions)))

    def _period(self) -> tuple[int, int, int]:
        """The periods and columns of a program, and the steps of the slowest axis in a period."""
        vectors, word = (4, min(self.vector, 8)) if self._only_broadcasts() else (2, self._word())
        warps, block = self._size(vectors * self.vector)
        # Math that needs a block of its own size is too long to be compiled once for each period.
        columns = self.launch.block or self.warp_size * warps * word
        rows, height = block // columns, self.dimensions[-1].size
        width, sector = self.count // height, _SECTOR_BYTES // self.memory[self.inputs][0]
        # A period of whole blocks is best. If that leaves too much over, whole sectors and many blocks do.
        whole = max(columns, sector) // gcd(max(columns, sector), width)
        enough = max(sector // gcd(sector, width), cdiv(8 * columns, width), height // (64 * rows))
        return rows, columns, min(whole, _power_of_two(enough))

    def _gathers(self, rows: int = 1, columns: int = 0, period: int = 0) -> Walk:
        """Without a period, or with too few of them, every element goes singly."""
        warps, block = self._size(4)
        sizes = [each.size for each in self.dimensions]
        packed = [*accumulate(sizes[:-1], mul, initial=1)]
        steps = tuple([1 if [*each] == packed else None if any(each) else 0 for each in self.strides])
        if groups := sizes[-1] // (period * rows) if rows > 1 else 0:
            word, width = columns // (self.warp_size * warps), packed[-1] * period
            lanes = tuple([min(each, word) for each in self._aligned(steps, ())])
            columns = self._enlarged(columns, width, max(INTERPRETER_BLOCK // rows, 1))
        else:
            rows, period, width, lanes = 1, 0, 0, (1,) * len(steps)
            columns = self._enlarged(block, self.count, INTERPRETER_BLOCK)
        across, done = cdiv(width, columns), groups * rows * width
        both, multiples = (steps, _steps(self.dimensions[-1])), (1, 1, 1, 1, max(lanes))
        form = Form("gathers", warps, rows, columns, lanes, both, len(sizes), multiples, shifted=True)
        located = _located([across or 1, *sizes], self.dimensions)
        grid = across * groups + cdiv(self.count - done, columns)
        return Walk(form, grid, ((self.count, done, across * groups, period, width), *located))

    def _disagreeing_axis(self) -> int:
        """The fastest axis of the first operand for which that is not the output's fastest, or else 0."""
        for strides in self.strides:
            if strides[0] > 1 and strides[0] > (smallest := min(filter(None, strides))):
                return strides.index(smallest)
        return 0

    def _aligned(self, steps: Sequence[int | None], between: Sequence[Dimension]) -> Lanes:
        """A vector for each operand with a step of 1 whose runs all start on a multiple of 16 bytes."""
        lanes = []
        for position, (itemsize, misalignment) in enumerate(self.memory):
            for each in between:
                misalignment |= each.strides[position] * itemsize % VECTOR_BYTES
            lanes.append(VECTOR_BYTES // itemsize if steps[position] == 1 and not misalignment else 1)
        return tuple(lanes)

    def _only_broadcasts(self) -> bool:
        """Then little is loaded, and instructions are the limit."""
        return all(0 in each for each in self.strides[: self.inputs])

    def _word(self) -> int:
        """The neighbours that a thread gathers. With more, a warp's loads would span many cache lines."""
        return max(self.vector // 2, min(self.vector, 4))

    def _fewest_rows(self) -> int:
        """Triton moves math ahead of a broadcast, where packed assembly still needs a whole 32-bit word."""
        return max(4 // min(self.memory)[0], 1)

    def _size(self, per_thread: int, warps: int = 4) -> tuple[int, int]:
        warps = self.launch.warps or warps
        return warps, self.launch.block or self.warp_size * warps * per_thread

    def _enlarged(self, block: int, needed: int, limit: int) -> int:
        return min(_power_of_two(needed), limit) if self.platform.profile == "interpreter" else block
