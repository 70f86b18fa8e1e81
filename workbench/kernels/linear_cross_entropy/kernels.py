"""The kernels between the matrix products."""

import math

import triton
import triton.language as tl

from workbench.kernels.arithmetic import INFINITY
from workbench.kernels.cross_entropy.exponential import exp

# The lowest float stands in for -inf as a first maximum, since the difference of two infinities is NaN.
_LOWEST = tl.constexpr(-3.4028234663852886e38)
VECTOR = tl.constexpr(8)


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
    RAGGED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program walks along its row for the softmax's sum, and back again to store the gradient.

    The way back begins with the logits that are likeliest to be still in L2. A row is padded to whole
    vectors, and the padding's gradient is zero.
    """
    DTYPE: tl.constexpr = logits.dtype.element_ty
    row = tl.program_id(0).to(tl.int64)
    start, label = logits + row * stride, tl.load(target + row).to(tl.int64)
    is_counted, is_valid = label != ignored, (label >= 0) & (label < classes)
    chosen = tl.load(start + label, is_counted & is_valid, 0).to(tl.float32)
    padded = tl.cdiv(classes, VECTOR) * VECTOR
    lanes = tl.arange(0, BLOCK // VECTOR)[:, None] * VECTOR + tl.arange(0, VECTOR)[None, :]
    # Each lane keeps a maximum and sums of its own, so threads meet only once, at the end of the row.
    largest = tl.full((BLOCK // VECTOR,), _LOWEST, tl.float32)
    total, plain = tl.zeros_like(largest), tl.zeros_like(largest)
    for first in range(0, tl.where(is_counted, padded, 0), BLOCK):
        column = first + lanes
        z = tl.load(start + column, column < padded, -INFINITY).to(tl.float32)
        if RAGGED:
            z = tl.where(column < classes, z, -INFINITY)
        if SMOOTHS:
            plain += tl.sum(tl.where(column < classes, z, 0), 1)
        grown = tl.maximum(largest, tl.max(z, 1))
        total = total * exp(largest - grown, DTYPE) + tl.sum(exp(z - grown[:, None], DTYPE), 1)
        largest = grown
    peak = tl.max(largest)
    # A target out of range makes the row's loss and all its gradients NaN.
    whole = tl.where(is_valid, tl.sum(total * exp(largest - peak, DTYPE)), math.nan)
    loss = peak - chosen
    if SMOOTHS:
        loss = (1 - smoothing) * loss + smoothing * (peak - tl.sum(plain) / classes)
    tl.store(losses + row, tl.where(is_counted, loss + tl.log(whole), 0))

    if GRADIENT:
        scale = 1.0 if incoming is None else tl.load(incoming + row * incoming_stride).to(tl.float32)
        if divisor is not None:
            scale /= tl.load(divisor)
        last = (padded - 1) // BLOCK * BLOCK
        for back in range(0, padded, BLOCK):
            column = last - back + lanes
            z = tl.load(start + column, is_counted & (column < padded), 0, eviction_policy="evict_first")
            gradient = exp(z.to(tl.float32) - peak, DTYPE) * (scale / whole)
            if SMOOTHS:
                gradient -= scale * smoothing / classes
            gradient = tl.where(column == label.to(tl.int32), gradient - scale * (1 - smoothing), gradient)
            is_kept = is_counted & (column < classes) if RAGGED else is_counted
            tl.store(
                start + column, tl.where(is_kept, gradient, 0), column < padded, eviction_policy="evict_first"
            )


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
