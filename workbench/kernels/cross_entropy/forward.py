"""The kernels of the forward pass: one reads the logits, and small ones finish its sums."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from workbench.kernels import rows
from workbench.kernels.arithmetic import INFINITY
from workbench.kernels.cross_entropy.exponential import exp
from workbench.kernels.rows import tile as tiles


class Sums(NamedTuple):
    """What is known of some logits x. The last two are only kept for label smoothing.

    peak: their maximum.
    whole: the sum of exp(x - peak).
    mass, excess: the sum of their classes' weights, and that of weight * (x - the row's anchor).
    """

    peak: tl.tensor
    whole: tl.tensor
    mass: tl.tensor
    excess: tl.tensor


@triton.jit
def _joined(sums: Sums, DTYPE: tl.constexpr) -> Sums:
    """Join the sums of each row's lanes."""
    peak = tl.max(sums.peak, 1, keep_dims=True)
    return Sums(
        peak,
        tl.sum(tiles.precise(sums.whole * exp(sums.peak - peak, DTYPE), DTYPE), 1, keep_dims=True),
        tl.sum(tiles.precise(sums.mass, DTYPE), 1, keep_dims=True),
        tl.sum(tiles.precise(sums.excess, DTYPE), 1, keep_dims=True),
    )


@triton.jit
def _anchor(start: tl.tensor, label: tl.tensor, tile: tiles.Tile, width: tl.tensor) -> tl.tensor:
    """Return the target's logit, or zero if it is not finite.

    A plain sum of logits would lose its digits to an offset that they share. The loss is at least about
    their peak's distance from this one, so rounding their distances from it costs the loss no digits.
    """
    chosen = tl.load(start + label, tile.live & (label >= 0) & (label < width), 0)
    return tl.where(tl.abs(chosen) < INFINITY, chosen, 0)


@triton.jit
def _weights(weight: tl.tensor, column: tl.tensor, inside: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    if weight is None:
        weights = tl.full(column.shape, 1, REAL)
    else:
        weights = tl.load(weight + column, inside, 0, eviction_policy="evict_last").to(REAL)
    return weights


@rows.kernel
def forward(
    logits: tl.tuple,
    given: tl.tuple,
    results: tl.tuple,
    pieces: tl.tensor,
    smoothing: tl.float64,
    SMOOTHS: tl.constexpr,
    SHORT: tl.constexpr,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    """Each lane keeps sums of its own, so threads meet only once, at the end of the row.

    A program walks along whole rows, or takes one tile of a split row and leaves its sums in `pieces`.
    """
    DTYPE: tl.constexpr = logits[0].dtype.element_ty
    VECTOR: tl.constexpr = 128 // DTYPE.primitive_bitwidth
    SHAPE: tl.constexpr = (T.rows, T.block // VECTOR, VECTOR)
    # Where every row reads all the class weights, the logits must not push those out of L1.
    EVICTION: tl.constexpr = "evict_first" if SHORT or (SMOOTHS and given[1] is not None) else ""
    tile = tiles.at(tl.program_id(0), count, width, T)
    start, label = tiles.starts(logits, tile), tl.load(given[0] + tile.row, tile.live, 0).to(tl.int64)
    # Waiting for the label costs a short row more than skipping ignored rows can save.
    reads = tile.live if SHORT or T.split else tile.live & (label != given[2])
    anchor = _anchor(start, label, tile, width).to(T.real) if SMOOTHS else 0.0
    peak, whole = tl.full(SHAPE[:2], _lowest(DTYPE), T.real), tl.zeros(SHAPE[:2], T.real)
    mass, excess = tl.zeros_like(whole), tl.zeros_like(whole)
    head, length = 0, tile.width
    CUT: tl.constexpr = tiles.cuts(T, VECTOR)
    if CUT:
        head, length, edge, inside = tiles.cut(start, width, T)
        inside &= reads & (tile.span == 0)
        ends = tl.load(start + edge, inside, -INFINITY).to(T.real)
        peak = tl.maximum(peak, ends)
        whole = exp(ends - peak, DTYPE)
        if SMOOTHS:
            mass = _weights(given[1], edge.broadcast_to(SHAPE[:2]), inside, T.real)
            excess = tl.where(inside, mass * (ends - anchor), 0)
    for span in range(tile.span, tile.span + 1 if T.split else (width - 1) // (T.block * T.chunks) + 1):
        chunks: tl.tuple = ()
        grown = peak
        for i in tl.static_range(T.chunks):
            column = tiles.columns(span, i, T)
            pointers = tiles.vectors(start + head, column, VECTOR if CUT else T.vector)
            x = tl.load(pointers, reads & (column < length), -INFINITY, eviction_policy=EVICTION)
            chunks += (x.to(T.real).reshape(SHAPE),)
            grown = tl.maximum(grown, tl.max(chunks[i], 2))
        peak, whole = grown, whole * exp(peak - grown, DTYPE)
        for i in tl.static_range(T.chunks):
            whole += tl.sum(exp(chunks[i] - peak[:, :, None], DTYPE), 2)
            if SMOOTHS:
                columns = tiles.columns(span, i, T).broadcast_to(T.rows, T.block)
                terms = chunks[i].reshape(T.rows, T.block) - anchor
                if given[1] is not None:
                    weights = _weights(given[1], head + columns, columns < length, T.real)
                    mass, terms = mass + tl.sum(weights.reshape(SHAPE), 2), weights * terms
                excess += tl.sum(tl.where(columns < length, terms, 0).reshape(SHAPE), 2)
    sums = _joined(Sums(peak, whole, mass, excess), DTYPE)
    if T.split:
        piece = pieces + (tile.row * tl.cdiv(width, T.block * T.chunks) + tile.span) * 4
        for i in tl.static_range(4 if SMOOTHS else 2):
            tl.store(piece + i, sums[i], tile.live)
    else:
        _finish(sums, start, label, tile, width, given, results, smoothing, SMOOTHS)


@triton.constexpr_function
def _lowest(dtype: tl.dtype) -> float:
    """The lowest float stands in for -inf as a first maximum, since -inf minus itself is NaN."""
    return -1.7976931348623157e308 if dtype.is_fp64() else -3.4028234663852886e38


@triton.jit
def _finish(
    sums: Sums,
    start: tl.tensor,
    label: tl.tensor,
    tile: tiles.Tile,
    width: tl.tensor,
    given: tl.tuple,
    results: tl.tuple,
    smoothing: tl.tensor,
    SMOOTHS: tl.constexpr,
) -> None:
    """Store each row's loss, or their sum for a reduction, and what the backward pass needs of the row."""
    REAL: tl.constexpr = sums.whole.dtype
    losses, statistics = results[0], results[1]
    counted, valid = tile.live & (label != given[2]), (label >= 0) & (label < width)
    chosen = tl.load(start + label, counted & valid, 0)
    # A target out of range makes the row's loss and all its gradients NaN.
    whole = tl.where(valid, sums.whole, math.nan)
    loss = sums.peak.to(REAL) - chosen.to(REAL) + tl.log(whole)
    share = _weights(given[1], label, counted & valid, REAL)
    factor = share
    if given[1] is not None:
        loss *= share
    if SMOOTHS:
        kept, spread = (1 - smoothing).to(REAL), smoothing.to(REAL) / width
        mass = width.to(REAL) if given[1] is None else sums.mass
        above = sums.peak.to(REAL) - _anchor(start, label, tile, width).to(REAL) + tl.log(whole)
        loss = kept * loss + spread * (mass * above - sums.excess)
        factor = kept * share + spread * mass
    loss = tl.where(counted, loss, 0)
    tl.store(statistics + 2 * tile.row, sums.peak, tile.live)
    tl.store(statistics + 2 * tile.row + 1, whole if given[1] is None else whole / factor, tile.live)
    if results[2] is None:
        tl.store(losses + tile.row, loss, tile.live)
    else:
        tl.store(results[2] + 2 * tl.program_id(0), tl.sum(loss))
        tl.store(
            results[2] + 2 * tl.program_id(0) + 1, tl.sum(counted.to(REAL) if given[1] is None else share)
        )


@triton.jit(do_not_specialize=["width", "spans"])
def join(
    pieces: tl.tensor,
    logits: tl.tuple,
    given: tl.tuple,
    results: tl.tuple,
    smoothing: tl.float64,
    width: tl.tensor,
    spans: tl.tensor,
    SMOOTHS: tl.constexpr,
    SPANS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A program joins the pieces of one split row, and finishes it."""
    DTYPE: tl.constexpr = logits[0].dtype.element_ty
    row, span = tl.full((1, 1), tl.program_id(0), tl.int64), tl.arange(0, SPANS)[None, :]
    tile, piece = tiles.Tile(row, row >= 0, 0, width), pieces + (row * spans + span) * 4
    if EARLY:
        tl.extra.cuda.gdc_wait()
    label, inside = tl.load(given[0] + row).to(tl.int64), span < spans
    peak, whole = tl.load(piece, inside, _lowest(DTYPE)), tl.load(piece + 1, inside, 0)
    mass, excess = tl.load(piece + 2, inside & SMOOTHS, 0), tl.load(piece + 3, inside & SMOOTHS, 0)
    sums = _joined(Sums(peak, whole, mass, excess), DTYPE)
    _finish(sums, tiles.starts(logits, tile), label, tile, width, given, results, smoothing, SMOOTHS)


@triton.jit(do_not_specialize=["count"])
def reduce(
    partials: tl.tensor,
    loss: tl.tensor,
    divisor: tl.tensor,
    count: tl.tensor,
    MEAN: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    totals, pair = tl.zeros((BLOCK, 2), partials.dtype.element_ty), tl.arange(0, 2)[None, :]
    if EARLY:
        tl.extra.cuda.gdc_wait()
    for first in range(0, count, BLOCK):
        row = first + tl.arange(0, BLOCK)[:, None]
        totals += tl.load(partials + 2 * row + pair, row < count, 0)
    total, counted = tl.split(tl.sum(tiles.precise(totals, loss.dtype.element_ty), 0))
    counted = counted if MEAN else tl.full((), 1, counted.dtype)
    tl.store(loss, tl.where(counted == 0, math.nan, total / counted))
    tl.store(divisor, counted)
