"""Inside a kernel: which rows a program has, and their loads, sums and stores.

A tile is `T.rows` rows by `T.chunks` chunks of `T.block` columns, and its values are a tuple of chunks.
That fits a width such as 5,120 exactly, where one block would be the next power of two.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from workbench.backend.profile import has_fast_float64
from workbench.kernels.rows.launching import Constants

_AS_USUAL = tl.constexpr("")


class Tile(NamedTuple):
    """`row` and `live` have the shape [T.rows, 1]. `span` counts the tiles to the left of this one."""

    row: tl.tensor
    live: tl.tensor
    span: tl.tensor
    width: tl.tensor


@triton.jit
def total(count: tl.tensor, width: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """The number of tiles, for a program that takes every `tl.num_programs(0)`-th."""
    return ((count - 1) // T.rows + 1) * _spans(width, T)


@triton.jit
def at(index: tl.tensor, count: tl.tensor, width: tl.tensor, T: tl.constexpr) -> Tile:
    spans = _spans(width, T)
    group = index // spans
    if T.reverse:
        group = (count - 1) // T.rows - group
    row = group.to(tl.int64) * T.rows + tl.arange(0, T.rows)[:, None]
    return Tile(row, row < count, index % spans, width // T.vector * T.vector)


@triton.jit
def moved(tile: Tile, span: tl.tensor) -> Tile:
    """Return another tile of the same rows, for a program that walks along them."""
    return Tile(tile.row, tile.live, span, tile.width)


@triton.jit
def _spans(width: tl.tensor, T: tl.constexpr) -> tl.tensor:
    if T.split:
        spans = (width - 1) // (T.block * T.chunks) + 1
    else:
        spans = tl.full((), 1, tl.int32)
    return spans


@triton.jit
def starts(matrix: tl.tuple, tile: Tile) -> tl.tensor:
    """Point at each row. A matrix is its data, and then the strides and sizes of its leading dimensions."""
    pointer, rest = matrix[0], tile.row
    for i in tl.static_range(1, len(matrix) - 1, 2):
        pointer += rest % matrix[i + 1] * matrix[i]
        rest //= matrix[i + 1]
    return pointer + rest * matrix[len(matrix) - 1]


@triton.jit
def columns(span: tl.tensor, CHUNK: tl.constexpr, T: tl.constexpr) -> tl.tensor:
    return (span * T.chunks + CHUNK) * T.block + tl.arange(0, T.block)[None, :]


@triton.jit
def vectors(start: tl.tensor, column: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """Point at these columns of rows that start at a whole vector. A hint on a parameter would be lost."""
    BYTES: tl.constexpr = min(16, VECTOR * start.dtype.element_ty.primitive_bitwidth // 8)
    return tl.multiple_of(start + column, [1, BYTES])


@triton.constexpr_function
def cuts(T: Constants, vector: int) -> bool:
    """Say whether rows start inside vectors, and a block has a lane for all of a head and a tail."""
    return bool(T.vector < vector and T.block >= 2 * vector * vector)


@triton.jit
def cut(start: tl.tensor, width: tl.tensor, T: tl.constexpr) -> tl.tuple:
    """Cut each row into a head, a body of whole vectors that starts a cache line, and a tail.

    Returns the lengths of the head and the body, and the columns of head and tail with their mask.
    """
    VECTOR: tl.constexpr = 128 // start.dtype.element_ty.primitive_bitwidth
    LANES: tl.constexpr = T.block // VECTOR
    ALIGN: tl.constexpr = min(LANES // 2, 8 * VECTOR)
    head = tl.minimum((0 - start.to(tl.int64) // (16 // VECTOR)).to(tl.int32) & (ALIGN - 1), width)
    length = (width - head) // VECTOR * VECTOR
    lane = tl.arange(0, LANES)[None, :]
    edge = tl.where(lane < head, lane, lane + length)
    return head, length, edge, edge < width


@triton.jit
def inside_row(tile: Tile, CHUNK: tl.constexpr, T: tl.constexpr) -> tl.tensor:
    """Say which columns of this chunk lie in the row."""
    if T.split or CHUNK == T.chunks - 1:
        inside = columns(tile.span, CHUNK, T) < tile.width
    else:
        inside = tl.full((1, T.block), True, tl.int1)
    return inside


@triton.jit
def load(
    matrix: tl.tuple, tile: Tile, T: tl.constexpr, OTHER: tl.constexpr = 0, EVICTION: tl.constexpr = _AS_USUAL
) -> tl.tuple:
    """Load the tile's chunks in the type of the arithmetic, with OTHER beyond the matrix."""
    start = starts(matrix, tile)
    chunks: tl.tuple = ()
    for i in tl.static_range(T.chunks):
        pointers = vectors(start, columns(tile.span, i, T), T.vector)
        mask = tile.live & inside_row(tile, i, T)
        chunks += (tl.load(pointers, mask, OTHER, eviction_policy=EVICTION).to(T.real),)
    return chunks


@triton.jit
def load_shared(vector: tl.tensor, tile: Tile, T: tl.constexpr) -> tl.tuple:
    """The chunks of a vector that every row uses, such as a weight. None stands for ones."""
    chunks: tl.tuple = ()
    for i in tl.static_range(T.chunks):
        if vector is None:
            chunks += (tl.full((1, 1), 1, T.real),)
        else:
            pointers = (vector + columns(tile.span, i, T)).broadcast_to(T.rows, T.block)
            chunks += (tl.load(pointers, inside_row(tile, i, T), 0).to(T.real),)
    return chunks


@triton.jit
def store(
    dense: tl.tensor,
    tile: Tile,
    CHUNK: tl.constexpr,
    values: tl.tensor,
    T: tl.constexpr,
    EVICTION: tl.constexpr = _AS_USUAL,
) -> None:
    if not T.gathering:
        pointers = vectors(dense + tile.row * tile.width, columns(tile.span, CHUNK, T), T.vector)
        tl.store(pointers, values, tile.live & inside_row(tile, CHUNK, T), eviction_policy=EVICTION)


@triton.jit
def store_once(dense: tl.tensor, tile: Tile, values: tl.tensor, T: tl.constexpr) -> None:
    """Store one value for each row."""
    if not T.gathering:
        tl.store(dense + tile.row, values, tile.live & (tile.span == 0))


@triton.jit
def store_partial(partials: tl.tensor, tile: Tile, sums: tl.tuple, T: tl.constexpr) -> None:
    """Store this program's share of a sum over all rows, for `column_sums` to finish."""
    if not T.gathering:
        start = partials + (tl.program_id(0) // _spans(tile.width, T)).to(tl.int64) * tile.width
        for i in tl.static_range(T.chunks):
            pointers = vectors(start, columns(tile.span, i, T), T.vector)
            tl.store(pointers, tl.sum(sums[i], 0, keep_dims=True), inside_row(tile, i, T))


@triton.jit
def zeros(T: tl.constexpr) -> tl.tuple:
    chunks: tl.tuple = ()
    for _ in tl.static_range(T.chunks):
        chunks += (tl.zeros((T.rows, T.block), T.real),)
    return chunks


@triton.jit
def dot(
    a: tl.tuple, b: tl.tuple, tile: Tile, shares: tl.tensor, WHICH: tl.constexpr, T: tl.constexpr
) -> tl.tensor:
    """Sum the products along each whole row, as the kernel's reduction number WHICH."""
    terms = a[0] * b[0]
    for i in tl.static_range(1, len(a)):
        terms = tl.fma(a[i], b[i], terms)
    return reduce((terms,), tile, shares, WHICH, T)


@triton.jit
def reduce(
    chunks: tl.tuple,
    tile: Tile,
    shares: tl.tensor,
    WHICH: tl.constexpr,
    T: tl.constexpr,
    MAX: tl.constexpr = False,
) -> tl.tensor:
    """The sum or the maximum along each whole row. A kernel numbers its reductions from 0, in their order.

    Where a row is split, one launch for each reduction gathers the tiles' shares, and later ones read them.
    """
    tl.static_assert(WHICH < T.reductions, "the launch must count every reduction of its kernel")
    terms = chunks[0]
    for i in tl.static_range(1, len(chunks)):
        terms = tl.maximum(terms, chunks[i]) if MAX else terms + chunks[i]
    if T.split:
        spans = _spans(tile.width, T)
        start = shares + (tile.row * T.reductions + WHICH) * spans
        if T.known == WHICH:
            tl.store(start + tile.span, _along(terms, MAX), tile.live)
        elif T.known > WHICH:
            each = tl.arange(0, T.split)[None, :]
            terms = tl.load(start + each, tile.live & (each < spans), -math.inf if MAX else 0)
            if T.rows == 1:
                # Reducing to a scalar avoids a layout. Otherwise each thread would hold the result for the
                # whole tile.
                terms = tl.full((1, 1), tl.max(terms) if MAX else tl.sum(terms), terms.dtype)
    return _along(terms, MAX)


@triton.jit
def _along(terms: tl.tensor, MAX: tl.constexpr) -> tl.tensor:
    return tl.max(terms, 1, keep_dims=True) if MAX else tl.sum(terms, 1, keep_dims=True)


@triton.jit
def precise(x: tl.tensor, RESULT: tl.constexpr) -> tl.tensor:
    """Widen a row's statistic to float64, where that is cheap and a float32 result would show it."""
    if RESULT.primitive_bitwidth > 16 and has_fast_float64():
        x = x.to(tl.float64)
    return x
