"""The kernel of the backward pass."""

import triton
import triton.language as tl

from workbench.kernels import rows
from workbench.kernels.cross_entropy.exponential import exp
from workbench.kernels.rows import tile as tiles


@triton.jit
def _gradient(
    x: tl.tensor,
    column: tl.tensor,
    inside: tl.tensor,
    row: tl.tuple,
    weight: tl.tensor,
    SMOOTHS: tl.constexpr,
) -> tl.tensor:
    """`row` holds its target and peak, and the coefficients of the softmax, the target and every class."""
    label, peak, of_softmax, of_target, of_every = row
    gradient = exp(x.to(peak.dtype) - peak, x.dtype) * of_softmax
    if SMOOTHS:
        gradient -= (
            of_every if weight is None else of_every * tl.load(weight + column, inside, 0).to(peak.dtype)
        )
    return tl.where(column == label, gradient - of_target, gradient)


@rows.kernel
def backward(
    logits: tl.tuple,
    given: tl.tuple,
    statistics: tl.tensor,
    incoming: tl.tensor,
    divisor: tl.tensor,
    gradient: tl.tensor,
    smoothing: tl.float64,
    SMOOTHS: tl.constexpr,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = 128 // gradient.dtype.element_ty.primitive_bitwidth
    tile = tiles.at(tl.program_id(0), count, width, T)
    source, sink = tiles.starts(logits, tile), gradient + tile.row * tile.width
    label = tl.load(given[0] + tile.row, tile.live, 0).to(tl.int64)
    counted = tile.live & (label != given[2])
    peak = tl.load(statistics + 2 * tile.row, tile.live, 0)
    whole = tl.load(statistics + 2 * tile.row + 1, tile.live, 1)
    if divisor is None:
        scale = tl.load(incoming + tile.row, tile.live, 0).to(T.real)
    else:
        scale = tl.load(incoming).to(T.real) / tl.load(divisor)
    of_target = scale * (1 - smoothing).to(T.real) if SMOOTHS else scale
    if given[1] is not None:
        of_target *= tl.load(given[1] + label, counted & (label >= 0) & (label < width), 0).to(T.real)
    row = (label.to(width.dtype), peak, scale / whole, of_target, scale * smoothing.to(T.real) / width)
    head, length = 0, tile.width
    chunks: tl.tuple = ()
    CUT: tl.constexpr = tiles.cuts(T, VECTOR)
    if CUT:
        head, length, edge, inside = tiles.cut(sink, width, T)
    for i in tl.static_range(T.chunks):
        column = tiles.columns(tile.span, i, T)
        # Only flat logits have their vectors at the same columns as the gradient.
        pointers = tiles.vectors(source + head, column, VECTOR if CUT and T.flat else T.vector)
        chunks += (tl.load(pointers, counted & (column < length), 0),)
    for i in tl.static_range(T.chunks):
        column = tiles.columns(tile.span, i, T)
        values = _gradient(chunks[i], head + column, column < length, row, given[1], SMOOTHS)
        pointers = tiles.vectors(sink + head, column, VECTOR if CUT else T.vector)
        tl.store(pointers, tl.where(counted, values, 0), tile.live & (column < length))
    if CUT and tile.span == 0:
        ends = _gradient(tl.load(source + edge, counted & inside, 0), edge, inside, row, given[1], SMOOTHS)
        tl.store(sink + edge, tl.where(counted, ends, 0), tile.live & inside)
