"""The kernels between the matrix products."""

import math

import triton
import triton.language as tl

from workbench.backend.profile import has_ptx
from workbench.kernels.arithmetic import INFINITY
from workbench.kernels.cross_entropy.exponential import exp

# The lowest float stands in for -inf as a first maximum, since the difference of two infinities is NaN.
_LOWEST = tl.constexpr(-3.4028234663852886e38)
VECTOR = tl.constexpr(8)


@triton.jit
def _folded(sums: tl.tuple, logits: tl.tensor, is_real: tl.tensor, anchor: tl.tensor) -> tl.tuple:
    """Add a block to each lane's maximum, its sum of exponentials, and its sum of distances from `anchor`."""
    largest, total, excess = sums
    z = logits.to(tl.float32)
    grown = tl.maximum(largest, tl.max(z, 1))
    total = total * exp(largest - grown, logits.dtype) + tl.sum(exp(z - grown[:, None], logits.dtype), 1)
    return grown, total, excess + tl.sum(tl.where(is_real, z - anchor, 0), 1)


@triton.jit
def _gradient(logits: tl.tensor, row: tl.tuple, SMOOTHS: tl.constexpr) -> tl.tensor:
    """This is the gradient of every class but the target."""
    peak, of_softmax, of_every = row
    gradient = exp(logits.to(tl.float32) - peak, logits.dtype) * of_softmax
    return gradient - of_every if SMOOTHS else gradient


@triton.jit
def _inside(WHICH: tl.constexpr, lanes: tl.tensor, end: tl.tensor, KEPT: tl.constexpr) -> tl.tensor:
    """Say which columns of a kept block lie before `end`. Only the last of those blocks can be ragged."""
    return WHICH * lanes.numel + lanes < end if WHICH == KEPT - 1 else tl.full(lanes.shape, True, tl.int1)


@triton.jit
def _anew(x: tl.tensor) -> tl.tensor:
    """Hide that x was used before, or the compiler would keep its float32 form, in twice the registers."""
    if has_ptx() and x.dtype.primitive_bitwidth == 16:
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, False, 2)
    return x


@triton.jit(do_not_specialize=["classes", "ignored", "incoming_stride"])
def losses_and_gradients(
    logits: tl.tensor,
    target: tl.tensor,
    losses: tl.tensor,
    incoming: tl.tensor,
    divisor: tl.tensor,
    incoming_stride: tl.tensor,
    classes: tl.tensor,
    stride: tl.tensor,
    ignored: tl.tensor,
    smoothing: tl.tensor,
    GRADIENT: tl.constexpr,
    SMOOTHS: tl.constexpr,
    BLOCK: tl.constexpr,
    KEPT: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """A program reads its row for the softmax's sum, and then writes the gradient over it.

    The first KEPT blocks wait in registers. The others are read again, from the last one back, since that is
    the likeliest to be still in L2.
    """
    DTYPE: tl.constexpr = logits.dtype.element_ty
    index = tl.program_id(0).to(tl.int64)
    start, label = logits + index * stride, tl.load(target + index).to(tl.int64)
    is_counted, is_valid = label != ignored, (label >= 0) & (label < classes)
    padded = tl.cdiv(classes, VECTOR) * VECTOR
    LANE: tl.constexpr = 128 // DTYPE.primitive_bitwidth
    lanes = tl.arange(0, BLOCK // LANE)[:, None] * LANE + tl.arange(0, LANE)[None, :]
    if not is_counted:
        tl.store(losses + index, 0)
        for first in range(0, padded if GRADIENT else 0, BLOCK):
            tl.store(start + first + lanes, 0, first + lanes < padded)
        return
    # The row is padded to whole vectors. With -inf there, no load needs a mask that is finer than a vector.
    padding = classes + tl.arange(0, VECTOR)
    tl.store(start + padding, -INFINITY, padding < padded)
    tl.debug_barrier()
    kept: tl.tuple = ()
    for i in tl.static_range(KEPT):
        inside = _inside(i, lanes, padded, KEPT)
        kept += (tl.load(start + lanes + i * BLOCK, inside, -INFINITY, eviction_policy="evict_first"),)
    chosen = tl.load(start + label, is_valid, 0).to(tl.float32)
    anchor = tl.where(tl.abs(chosen) < INFINITY, chosen, 0)
    # Each lane keeps sums of its own, so threads meet only once, at the end of the row.
    zeros = tl.zeros((BLOCK // LANE,), tl.float32)
    sums = (zeros + _LOWEST, zeros, zeros)
    for i in tl.static_range(KEPT):
        sums = _folded(sums, kept[i], _inside(i, lanes, classes, KEPT), anchor)
    for first in tl.range(KEPT * BLOCK, padded, BLOCK, num_stages=STAGES):
        column = first + lanes
        z = tl.load(
            start + column, column < padded, -INFINITY, eviction_policy="evict_last" if GRADIENT else ""
        )
        sums = _folded(sums, z, column < classes, anchor)
    peak = tl.max(sums[0])
    # A target out of range makes the row's loss and all its gradients NaN.
    whole = tl.where(is_valid, tl.sum(sums[1] * exp(sums[0] - peak, DTYPE)), math.nan)
    loss = peak - chosen
    if SMOOTHS:
        loss = (1 - smoothing) * loss + smoothing * (peak - anchor - tl.sum(sums[2]) / classes)
    tl.store(losses + index, loss + tl.log(whole))

    if GRADIENT:
        scale = 1.0 if incoming is None else tl.load(incoming + index * incoming_stride).to(tl.float32)
        if divisor is not None:
            scale /= tl.load(divisor)
        row = (peak, scale / whole, scale * smoothing / classes)
        last = (padded - 1) // BLOCK * BLOCK
        for back in tl.range(0, padded - KEPT * BLOCK, BLOCK, num_stages=STAGES):
            column = last - back + lanes
            z = tl.load(start + column, column < padded, 0, eviction_policy="evict_first")
            tl.store(
                start + column, _gradient(z, row, SMOOTHS), column < padded, eviction_policy="evict_first"
            )
        for i in tl.static_range(KEPT):
            gradient, inside = _gradient(_anew(kept[i]), row, SMOOTHS), _inside(i, lanes, padded, KEPT)
            tl.store(start + lanes + i * BLOCK, gradient, inside, eviction_policy="evict_first")
        # Writing the target's gradient afterwards spares every element a comparison.
        tl.debug_barrier()
        tl.store(start + label, _gradient(chosen.to(DTYPE), row, SMOOTHS) - scale * (1 - smoothing), is_valid)


@triton.jit(do_not_specialize=["tokens", "ignored"])
def count(
    target: tl.tensor, out: tl.tensor, tokens: tl.tensor, ignored: tl.tensor, BLOCK: tl.constexpr
) -> None:
    counts = tl.zeros((BLOCK,), tl.int32)
    for first in range(0, tokens, BLOCK):
        row = first + tl.arange(0, BLOCK)
        counts += (row < tokens) & (tl.load(target + row, row < tokens).to(tl.int64) != ignored)
    tl.store(out, tl.sum(counts))


@triton.jit(do_not_specialize=["tokens"])
def reduce(
    losses: tl.tensor, divisor: tl.tensor, out: tl.tensor, tokens: tl.tensor, BLOCK: tl.constexpr
) -> None:
    totals = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, tokens, BLOCK):
        row = first + tl.arange(0, BLOCK)
        totals += tl.load(losses + row, row < tokens, 0)
    tl.store(out, tl.sum(totals) if divisor is None else tl.sum(totals) / tl.load(divisor))


@triton.jit
def rescale(gradient: tl.tensor, incoming: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """The host cannot see that the incoming gradient is 1, as it mostly is, so the kernel looks."""
    scale = tl.load(incoming).to(tl.float32)
    if scale != 1:
        for block in range(tl.program_id(0), tl.cdiv(size, BLOCK), tl.num_programs(0)):
            at = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
            tl.store(gradient + at, tl.load(gradient + at, at < size).to(tl.float32) * scale, at < size)
