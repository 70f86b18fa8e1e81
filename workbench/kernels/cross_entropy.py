"""Cross entropy. The forward pass keeps two numbers for each row, and the backward pass is elementwise."""

import math
from numbers import Integral
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.kernels import rows
from workbench.kernels.arithmetic import INFINITY, fma, high, low
from workbench.kernels.bases import E
from workbench.kernels.exponentials import by_polynomial
from workbench.kernels.primitives import approximate_exp2
from workbench.kernels.rows import tile as tiles

_LOG2_E, _LN_2 = tl.constexpr(E.value.log2), tl.constexpr(math.log(2))
_SHORT_BYTES = 32 << 10


@triton.jit
def _exp(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """e^x for x up to 0, as precisely as logits of this dtype call for."""
    if DTYPE.is_fp64():
        result = by_polynomial(x, E)
    elif DTYPE.is_fp32():
        # The product's rounding error would grow with x, so it is carried along.
        HIGH: tl.constexpr = high(_LOG2_E, DTYPE)
        x = tl.maximum(x, -200.0, tl.PropagateNan.ALL)
        power = x * HIGH
        rough, lost = approximate_exp2(power), fma(x, low(_LOG2_E, HIGH), fma(x, HIGH, power * -1.0))
        result = fma(rough, lost * _LN_2, rough)
    else:
        result = approximate_exp2(x * high(_LOG2_E, tl.float32), False)
    return result


@rows.kernel
def _forward(
    logits: tl.tuple,
    target: tl.tensor,
    losses: tl.tensor,
    statistics: tl.tensor,
    partials: tl.tensor,
    ignored: tl.tensor,
    SHORT: tl.constexpr,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    """Each lane keeps a maximum and a sum of its own, so threads meet only once, at the end of the row."""
    DTYPE: tl.constexpr = logits[0].dtype.element_ty
    VECTOR: tl.constexpr = 128 // DTYPE.primitive_bitwidth
    SHAPE: tl.constexpr = (T.rows, T.block // VECTOR, VECTOR)
    LOWEST: tl.constexpr = -1.7976931348623157e308 if DTYPE.is_fp64() else -3.4028234663852886e38
    row = tl.program_id(0).to(tl.int64) * T.rows + tl.arange(0, T.rows)[:, None]
    tile = tiles.Tile(row, row < count, 0, width)
    start, label = tiles.starts(logits, tile), tl.load(target + row, tile.live, 0).to(tl.int64)
    counted, valid = tile.live & (label != ignored), (label >= 0) & (label < width)
    # Waiting for the label costs a short row more than skipping ignored rows can save.
    reads = tile.live if SHORT else counted
    # The lowest float stands in for -inf, whose difference from itself is NaN.
    largest, total = tl.full(SHAPE[:2], LOWEST, T.real), tl.zeros(SHAPE[:2], T.real)
    length, body = width // T.vector * T.vector, start
    CUT: tl.constexpr = tiles.cuts(T, VECTOR)
    if CUT:
        head, length, edge, inside = tiles.cut(start, width, T)
        e = tl.load(start + edge, reads & inside, -INFINITY).to(T.real)
        largest = tl.maximum(largest, e)
        total, body = _exp(e - largest, DTYPE), start + head
    for span in range((width - 1) // (T.block * T.chunks) + 1):
        chunks: tl.tuple = ()
        grown = largest
        for i in tl.static_range(T.chunks):
            column = tiles.columns(span, i, T)
            pointers = tiles.vectors(body, column, VECTOR if CUT else T.vector)
            x = tl.load(
                pointers, reads & (column < length), -INFINITY, eviction_policy="evict_first" if SHORT else ""
            )
            chunks += (x.to(T.real).reshape(SHAPE),)
            grown = tl.maximum(grown, tl.max(chunks[i], 2))
        total *= _exp(largest - grown, DTYPE)
        for i in tl.static_range(T.chunks):
            total += tl.sum(_exp(chunks[i] - grown[:, :, None], DTYPE), 2)
        largest = grown
    chosen = tl.load(start + label, counted & valid, 0)
    peak = tl.max(largest, 1, keep_dims=True)
    whole = tl.sum(tiles.precise(total * _exp(largest - peak, DTYPE), DTYPE), 1, keep_dims=True)
    # A target out of range makes the row's loss and all its gradients NaN.
    whole = tl.where(valid, whole, math.nan)
    loss = tl.where(counted, peak.to(whole.dtype) - chosen.to(whole.dtype) + tl.log(whole), 0)
    tl.store(statistics + 2 * row, peak, tile.live)
    tl.store(statistics + 2 * row + 1, whole, tile.live)
    if partials is None:
        tl.store(losses + row, loss, tile.live)
    else:
        tl.store(partials + 2 * tl.program_id(0), tl.sum(loss))
        tl.store(partials + 2 * tl.program_id(0) + 1, tl.sum(counted.to(tl.int32)))


@triton.jit(do_not_specialize=["count"])
def _reduce(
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
    tl.store(loss, total / counted)
    tl.store(divisor, counted)


@triton.jit
def _gradient(
    x: tl.tensor, chosen: tl.tensor, peak: tl.tensor, whole: tl.tensor, scale: tl.tensor
) -> tl.tensor:
    gradient = _exp(x.to(peak.dtype) - peak, x.dtype) * (scale / whole)
    return tl.where(chosen, gradient - scale, gradient)


@rows.kernel
def _backward(
    logits: tl.tuple,
    target: tl.tensor,
    statistics: tl.tensor,
    incoming: tl.tensor,
    divisor: tl.tensor,
    gradient: tl.tensor,
    ignored: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = 128 // gradient.dtype.element_ty.primitive_bitwidth
    tile = tiles.at(tl.program_id(0), count, width, T)
    source, sink = tiles.starts(logits, tile), gradient + tile.row * tile.width
    label = tl.load(target + tile.row, tile.live, 0).to(tl.int64)
    counted, label = tile.live & (label != ignored), label.to(width.dtype)
    peak = tl.load(statistics + 2 * tile.row, tile.live, 0)
    whole = tl.load(statistics + 2 * tile.row + 1, tile.live, 1)
    if divisor is None:
        scale = tl.load(incoming + tile.row, tile.live, 0).to(T.real)
    else:
        scale = tl.load(incoming).to(T.real) / tl.load(divisor)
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
        values = tl.where(counted, _gradient(chunks[i], column == label - head, peak, whole, scale), 0)
        pointers = tiles.vectors(sink + head, column, VECTOR if CUT else T.vector)
        tl.store(pointers, values, tile.live & (column < length))
    if CUT and tile.span == 0:
        ends = _gradient(tl.load(source + edge, counted & inside, 0), edge == label, peak, whole, scale)
        tl.store(sink + edge, tl.where(counted, ends, 0), tile.live & inside)


def _forward_tiling(width: int, itemsize: int) -> rows.Tiling:
    size, vector = width * itemsize, 16 // itemsize
    if size <= 8 << 10:
        # A row's last steps cost each of its threads as much as two vectors do, so a thread takes four.
        padded = triton.next_power_of_2(width)
        # Rows that start inside a vector need lanes enough for a head and a tail.
        block = max(padded // 4, min(padded, 2 * vector * vector) if width % vector else 0, vector)
        return rows.Tiling(min(512, 1024 * vector // padded), block, triton.cdiv(width, block), 8, walks=True)
    threads, vectors = (256, 512) if size <= _SHORT_BYTES else (512, 1024 if size < 128 << 10 else 2048)
    return rows.fitted(width, itemsize, threads, vectors)._replace(walks=True)


@rows.operator
def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int, reduction: str, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The classes lie along the last dimension. Returns the loss, each row's statistics, and the divisor."""
    if target.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy needs a target of shape {tuple(logits.shape[:-1])}, not {tuple(target.shape)}:"
            " the classes of a batch lie along dimension 1"
        )
    real, width = rows.real(logits.dtype), logits.shape[-1]
    loss = logits.new_empty(target.shape if reduction == "none" else (), dtype=dtype)
    statistics = logits.new_empty((*target.shape, 2), dtype=real)
    divisor = logits.new_empty(0 if reduction == "none" else (), dtype=real)
    if not rows.has_work(logits):
        return loss.fill_(math.nan if reduction == "mean" else 0), statistics, divisor.zero_()
    grid = rows.Grid(_forward_tiling(width, logits.itemsize), logits)
    partials, short = (
        None if reduction == "none" else grid.partials(2),
        width * logits.itemsize <= _SHORT_BYTES,
    )
    grid.launch(_forward, rows.dense(target), loss, statistics, partials, ignore_index, short, reductions=0)
    if partials is not None:
        rows.follow(_reduce, 1, 16, partials, loss, divisor, len(partials), reduction == "mean", 8192)
    return loss, statistics, divisor


@rows.operator
def cross_entropy_backward(
    incoming: Tensor, logits: Tensor, target: Tensor, statistics: Tensor, divisor: Tensor, ignore_index: int
) -> Tensor:
    gradient = logits.new_empty(logits.shape)
    if rows.has_work(logits):
        grid = rows.Grid(
            rows.fitted(logits.shape[-1], logits.itemsize, 256, 512)._replace(reverse=True), logits
        )
        given = (*map(rows.dense, (target, statistics, incoming)), divisor if divisor.numel() else None)
        grid.launch(_backward, *given, gradient, ignore_index, reductions=0)
    return gradient


def _gradients(needed: tuple[bool, ...], incoming: Tensor, *saved: Any) -> tuple[Tensor]:
    logits, target, ignore_index, _, _, statistics, divisor = saved
    return (cross_entropy_backward(incoming, logits, target, statistics, divisor, ignore_index),)


_differentiable = rows.differentiable(cross_entropy, cross_entropy_backward, _gradients)


def loss(logits: Tensor, target: Tensor, ignore_index: int, reduction: str) -> Tensor:
    rows.require("cross_entropy", logits, target=target)
    if target.is_floating_point():
        raise NotImplementedError("cross_entropy takes class indices, not probabilities as targets")
    if target.dtype not in (torch.int64, torch.int32, torch.uint8):
        raise TypeError(f"cross_entropy takes a target of int64, int32 or uint8, not {target.dtype}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if not isinstance(ignore_index, int | torch.SymInt):
        if not isinstance(ignore_index, Integral):
            raise TypeError(
                f"cross_entropy's third argument is ignore_index, an integer, not {ignore_index!r}"
            )
        ignore_index = int(ignore_index)
    logits = logits.movedim(1, -1) if logits.dim() > 2 else logits
    if logits.shape[-1] == 0 and target.numel():
        raise ValueError("cross_entropy needs at least one class")
    widens = not logits.is_meta and torch.is_autocast_enabled(logits.device.type)
    return _differentiable(
        logits, target, ignore_index, reduction, rows.real(logits.dtype) if widens else logits.dtype
    )
