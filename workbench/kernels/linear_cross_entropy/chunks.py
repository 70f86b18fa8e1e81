"""The loop over chunks of tokens, which gives the loss and the gradients that are asked for."""

import math
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from workbench.kernels import rows
from workbench.kernels.linear_cross_entropy import kernels

CHUNK_BYTES = 1 << 30
# Each chunk rounds the weight's gradient once more. Up to this many keep its error within 1.5 times torch's.
_MOST_ROUNDINGS = 4
_TOKENS_IN_A_TILE, _ROW_ALIGNMENT = 128, 64
_VECTOR = kernels.VECTOR.value
_SUMMED = 4096
_LONG_BYTES = 160 << 10
# With so many registers a thread, a processor holds 1,024 threads.
_REGISTERS = 64


class _Piece(NamedTuple):
    """Some rows of the weight, with the columns of the logits that they make."""

    weight: Tensor
    columns: slice


@rows.operator
def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    incoming: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    wants_x: bool,
    wants_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the loss and both gradients, which are empty unless wanted. With no `incoming`, that is 1."""
    (tokens, width), classes = x.shape, weight.shape[0]
    losses = x.new_empty(tokens, dtype=torch.float32)
    loss = losses if reduction == "none" else losses.new_empty(())
    x_gradient = x.new_empty(x.shape if wants_x else 0)
    if not rows.has_work(target):
        empty = math.nan if reduction == "mean" else 0
        return loss.fill_(empty), x_gradient, weight.new_zeros(weight.shape if wants_weight else 0)

    target, divisor = target.contiguous(), losses.new_empty(()) if reduction == "mean" else None
    if divisor is not None:
        rows.launch(kernels.count, 1, 8, x.device, target, divisor, tokens, ignore_index, _SUMMED)
    stride = triton.cdiv(classes, _ROW_ALIGNMENT) * _ROW_ALIGNMENT
    step, pieces = _chunk_size(tokens, stride * x.itemsize), _pieces(weight)
    kind = weight.dtype if triton.cdiv(tokens, step) <= _MOST_ROUNDINGS else torch.float32
    total = x.new_empty((triton.cdiv(classes, _VECTOR) * _VECTOR, width) if wants_weight else 0, dtype=kind)
    buffer = x.new_empty(step, stride)
    warps, tiling = _tiling(classes, x.itemsize, wants_x or wants_weight)
    options = {"maxnreg": _REGISTERS} if x.is_cuda and not torch.version.hip else {}
    for start in range(0, tokens, step):
        chunk = slice(start, start + step)
        inputs = x[chunk]
        logits = buffer[: len(inputs)]
        for piece in pieces:
            torch.mm(inputs, piece.weight.T, out=logits[:, piece.columns])
        scales = incoming.expand(tokens)[chunk] if incoming is not None else None
        given = (
            logits,
            target[chunk],
            losses[chunk],
            scales,
            divisor,
            0 if scales is None else scales.stride(0),
        )
        flags = (wants_x or wants_weight, smoothing > 0)
        numbers = (classes, stride, ignore_index, smoothing)
        rows.launch(
            kernels.losses_and_gradients,
            len(inputs),
            warps,
            x.device,
            *given,
            *numbers,
            *flags,
            *tiling,
            **options,
        )
        for position, piece in enumerate(pieces):
            if wants_x:
                _add_product(x_gradient[chunk], logits[:, piece.columns], piece.weight, is_first=not position)
            if wants_weight:
                _add_product(total[piece.columns], logits[:, piece.columns].T, inputs, is_first=not start)
    if reduction != "none":
        rows.launch(kernels.reduce, 1, 8, x.device, losses, divisor, loss, tokens, _SUMMED)
    del buffer, logits, given  # A narrower copy of the accumulator can then take their memory.
    return loss, x_gradient, total[:classes].to(weight.dtype)


def _tiling(classes: int, itemsize: int, has_gradient: bool) -> tuple[int, tuple[int, int, int]]:
    """Return the row kernel's warps, with its block, the blocks that it keeps, and its pipeline's stages.

    A thread keeps up to 128 bytes, which is half of its registers. Two programs to a processor hide each
    other's waits, but a long row gets all of the registers, since L2 could not hold the rest of it.
    """
    is_long = has_gradient and classes * itemsize > _LONG_BYTES
    threads, thread_bytes = (1024, 32) if is_long else (512, 16 if has_gradient else 32)
    block = min(threads * thread_bytes // itemsize, max(256, triton.next_power_of_2(classes)))
    kept = min(triton.cdiv(classes, block), 128 * threads // (block * itemsize)) if has_gradient else 0
    return min(threads, block // _VECTOR) // 32, (block, kept, 6 if has_gradient and not is_long else 1)


def _chunk_size(tokens: int, row_bytes: int) -> int:
    """Return the tokens of a chunk. Chunks are as few as fit, of equal size, and in whole tiles."""
    most = max(1, CHUNK_BYTES // row_bytes)
    unit = _TOKENS_IN_A_TILE if most >= _TOKENS_IN_A_TILE else 1
    chunks = triton.cdiv(tokens, most // unit * unit)
    return min(tokens, triton.cdiv(tokens, chunks * unit) * unit)


def _pieces(weight: Tensor) -> list[_Piece]:
    """cuBLAS is several times slower on sizes that are not whole vectors, so the last few classes go apart.

    They are padded with zeros and come first, so that the input's gradient is rounded only once at full size.
    """
    body = len(weight) // _VECTOR * _VECTOR
    pieces = [_Piece(weight[:body], slice(0, body))] if body else []
    if body < len(weight):
        tail = weight.new_zeros(_VECTOR, weight.shape[1])
        tail[: len(weight) - body] = weight[body:]
        pieces.insert(0, _Piece(tail, slice(body, body + _VECTOR)))
    return pieces


def _add_product(total: Tensor, a: Tensor, b: Tensor, is_first: bool) -> None:
    beta = 0 if is_first else 1
    if total.dtype == a.dtype:
        torch.addmm(total, a, b, beta=beta, out=total)
    elif total.is_cuda:
        torch.addmm(total, a, b, out_dtype=total.dtype, beta=beta, out=total)
    else:  # On a CPU torch has no product with a wider result.
        torch.addmm(total, a.float(), b.float(), beta=beta, out=total)
