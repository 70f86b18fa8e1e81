"""Checking the arguments of cross entropy, choosing its tiles, and launching both passes."""

import math
from numbers import Integral, Real
from typing import Any

import torch
import triton
from torch import Tensor

from workbench.backend.device import processors
from workbench.kernels import rows
from workbench.kernels.cross_entropy.backward import backward
from workbench.kernels.cross_entropy.forward import forward, join, reduce

_SHORT_BYTES, _LEAST_SPLIT_BYTES = 32 << 10, 64 << 10


def _forward_tiling(logits: Tensor) -> rows.Tiling:
    width, itemsize = logits.shape[-1], logits.itemsize
    size, vector = width * itemsize, 16 // itemsize
    # With a program for each row, a few long rows would leave most processors idle.
    if size >= _LEAST_SPLIT_BYTES and logits.numel() // width < 2 * processors(logits.device):
        return rows.fitted(width, itemsize, 256, 1024)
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
    logits: Tensor,
    target: Tensor,
    ignore_index: int,
    reduction: str,
    dtype: torch.dtype,
    weight: Tensor | None = None,
    smoothing: float = 0.0,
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
    grid = rows.Grid(_forward_tiling(logits), logits)
    partials = None if reduction == "none" else grid.partials(2)
    pieces = statistics.new_empty(grid.count, grid.spans, 4) if grid.spans > 1 else None
    given, results = _given(target, weight, ignore_index), (loss, statistics, partials)
    is_short, smooths = width * logits.itemsize <= _SHORT_BYTES, smoothing > 0
    grid.launch(forward, given, results, pieces, smoothing, smooths, is_short, reductions=0)
    if pieces is not None:
        sizes = (width, grid.spans, smooths, max(32, triton.next_power_of_2(grid.spans)))
        rows.follow(join, grid.count, 1, pieces, *grid.matrices, given, results, smoothing, *sizes)
    if partials is not None:
        rows.follow(reduce, 1, 16, partials, loss, divisor, len(partials), reduction == "mean", 8192)
    return loss, statistics, divisor


@rows.operator
def cross_entropy_backward(
    incoming: Tensor,
    logits: Tensor,
    target: Tensor,
    statistics: Tensor,
    divisor: Tensor,
    ignore_index: int,
    weight: Tensor | None = None,
    smoothing: float = 0.0,
) -> Tensor:
    gradient = logits.new_empty(logits.shape)
    if rows.has_work(logits):
        tiling = rows.fitted(logits.shape[-1], logits.itemsize, 256, 512)._replace(reverse=True)
        saved = (rows.dense(statistics), rows.dense(incoming), divisor if divisor.numel() else None)
        rows.Grid(tiling, logits).launch(
            backward,
            _given(target, weight, ignore_index),
            *saved,
            gradient,
            smoothing,
            smoothing > 0,
            reductions=0,
        )
    return gradient


def _given(target: Tensor, weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor | None, int]:
    return rows.dense(target), None if weight is None else rows.dense(weight), ignore_index


def _gradients(needed: tuple[bool, ...], incoming: Tensor, *saved: Any) -> tuple[Tensor]:
    logits, target, ignore_index, _, _, weight, smoothing, statistics, divisor = saved
    return (
        cross_entropy_backward(
            incoming, logits, target, statistics, divisor, ignore_index, weight, smoothing
        ),
    )


_differentiable = rows.differentiable(cross_entropy, cross_entropy_backward, _gradients)


def loss(
    logits: Tensor, target: Tensor, ignore_index: Any, reduction: str, weight: Tensor | None, smoothing: Any
) -> Tensor:
    if weight is None and (ignore_index is None or (isinstance(ignore_index, Tensor) and ignore_index.dim())):
        weight, ignore_index = ignore_index, -100  # torch's function has the class weights in third place.
    rows.require("cross_entropy", logits, target=target)
    if target.is_floating_point():
        raise NotImplementedError("cross_entropy takes class indices, not probabilities as targets")
    options = checked_options("cross_entropy", target, ignore_index, reduction, smoothing)
    logits = logits.movedim(1, -1) if logits.dim() > 2 else logits
    if logits.shape[-1] == 0 and target.numel():
        raise ValueError("cross_entropy needs at least one class")
    if weight is not None:
        _require_weight(logits, weight)
    widens = not logits.is_meta and torch.is_autocast_enabled("cuda" if logits.is_cuda else "cpu")
    dtype = rows.real(logits.dtype) if widens else logits.dtype
    return _differentiable(logits, target, *options[:2], dtype, weight, options[2])


def checked_options(
    name: str, target: Tensor, ignore_index: Any, reduction: str, smoothing: Any
) -> tuple[int, str, float]:
    """Refuse a target or an option that is not taken, and return the options in Python's own types."""
    if target.dtype not in (torch.int64, torch.int32, torch.uint8):
        raise TypeError(f"{name} takes a target of int64, int32 or uint8, not {target.dtype}")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if not isinstance(ignore_index, (int, torch.SymInt)):
        if not isinstance(ignore_index, Integral):
            raise TypeError(f"{name} takes as ignore_index an integer, not {_shown(ignore_index)}")
        ignore_index = int(ignore_index)
    if not isinstance(smoothing, (float, Real, torch.SymFloat)) or not 0 <= float(smoothing) <= 1:
        raise ValueError(f"label_smoothing is a number from 0 to 1, not {_shown(smoothing)}")
    return ignore_index, reduction, float(smoothing)


def _shown(value: Any) -> str:
    return "a tensor" if isinstance(value, Tensor) else repr(value)


def _require_weight(logits: Tensor, weight: Tensor) -> None:
    rows.require("cross_entropy", logits, weight=weight)
    if weight.dtype not in rows.FLOATS:
        raise TypeError(f"cross_entropy needs a weight of floats of 16, 32 or 64 bits, not {weight.dtype}")
    if weight.shape != logits.shape[-1:]:
        raise ValueError(
            f"cross_entropy needs a weight for each of its {logits.shape[-1]} classes, "
            f"not a shape of {tuple(weight.shape)}"
        )
    if weight.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError("cross_entropy has no gradient for its class weights; pass weight.detach()")
