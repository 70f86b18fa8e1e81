"""RMSNorm. Each pass reads a row once, and keeps it in registers between the sum and the result."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from workbench.backend.torch_compat import has_autocast_rule
from workbench.kernels import rows
from workbench.kernels.rows import tile as tiles

# Beyond this many, the weights do not fit in registers beside the sums, and are loaded for each tile.
_MOST_KEPT = 12288


@rows.kernel
def _forward(
    x: tl.tuple,
    weight: tl.tensor,
    y: tl.tensor,
    scales: tl.tensor,
    eps: tl.float64,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    tile = tiles.at(tl.program_id(0), count, width, T)
    values, weights = tiles.load(x, tile, T), tiles.load_shared(weight, tile, T)
    squares = tiles.precise(tiles.dot(values, values, tile, shares, 0, T), y.dtype.element_ty)
    scale = tl.rsqrt(squares / width.to(squares.dtype) + eps.to(squares.dtype)).to(T.real)
    tiles.store_once(scales, tile, scale, T)
    for i in tl.static_range(T.chunks):
        tiles.store(y, tile, i, values[i] * scale * weights[i], T)


@rows.kernel
def _backward(
    x: tl.tuple,
    dy: tl.tuple,
    weight: tl.tensor,
    scales: tl.tensor,
    dx: tl.tensor,
    partials: tl.tensor,
    KEEP: tl.constexpr,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    """With n = x * scale and g = dy * weight, dx is scale * (g - n * mean(n * g)), and dw sums dy * n."""
    first, dw = tiles.at(tl.program_id(0), count, width, T), tiles.zeros(T)
    if KEEP:
        weights = tiles.load_shared(weight, first, T)
    for index in tl.range(
        tl.program_id(0), tiles.total(count, width, T), tl.num_programs(0), num_stages=T.stages
    ):
        tile = tiles.at(index, count, width, T)
        scale = tl.load(scales + tile.row, tile.live, 0)
        values, incoming = tiles.load(x, tile, T), tiles.load(dy, tile, T)
        if not KEEP:
            weights = tiles.load_shared(weight, tile, T)
        n: tl.tuple = ()
        g: tl.tuple = ()
        sums: tl.tuple = ()
        for i in tl.static_range(T.chunks):
            n += (values[i] * scale,)
            g += (incoming[i] * weights[i],)
            sums += (tl.fma(incoming[i], n[i], dw[i]),)
        dw, mean = sums, tiles.dot(n, g, tile, shares, 0, T) / width.to(T.real)
        for i in tl.static_range(T.chunks):
            tiles.store(dx, tile, i, (g[i] - n[i] * mean) * scale, T)
    if partials is not None:
        tiles.store_partial(partials, first, dw, T)


@rows.operator
def rms_norm(x: Tensor, weight: Tensor | None, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    if weight is not None and weight.shape != x.shape[-1:]:
        raise ValueError(f"rms_norm needs a weight of shape {tuple(x.shape[-1:])}, not {tuple(weight.shape)}")
    y, scales = x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape[:-1], dtype=rows.real(x.dtype))
    if rows.has_work(x):
        weight = None if weight is None else rows.dense(weight)
        rows.Grid(rows.whole(x.shape[-1], x.itemsize), x).launch(
            _forward, weight, y, scales, eps, reductions=1
        )
    else:
        scales.zero_()
    return y, scales


@rows.operator
def rms_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor | None, scales: Tensor, for_weight: bool
) -> tuple[Tensor, Tensor]:
    dx = x.new_empty(x.shape)
    dw = weight.new_empty(weight.shape) if weight is not None and for_weight else x.new_empty(0)
    if not rows.has_work(x):
        return dx, dw.zero_()
    width, weight = x.shape[-1], None if weight is None else rows.dense(weight)
    keep = width <= _MOST_KEPT
    streamed = x.itemsize + dy.itemsize + (0 if keep or weight is None else weight.itemsize)
    grid = rows.Grid(rows.persistent(width, x.itemsize, streamed, x.device), x, dy)
    partials = grid.partials(width) if dw.numel() else None
    grid.launch(_backward, weight, rows.dense(scales), dx, partials, keep, reductions=1)
    if partials is not None:
        rows.column_sums(partials, dw)
    return dx, dw


def _gradients(needed: tuple[bool, ...], dy: Tensor, *saved: Any) -> tuple[Tensor, Tensor | None]:
    x, weight, _, _, scales = saved
    dx, dw = rms_norm_backward(dy, x, weight, scales, needed[1])
    return dx, dw if needed[1] else None


_differentiable = rows.differentiable(rms_norm, rms_norm_backward, _gradients)


def normalise(x: Tensor, weight: Tensor | None, eps: float | None) -> Tensor:
    if isinstance(weight, tuple | list | int):
        raise TypeError("rms_norm takes no normalized_shape; its second argument is the weight")
    rows.require("rms_norm", x, **({} if weight is None else {"weight": weight}))
    if weight is not None and weight.dtype not in rows.FLOATS:
        raise TypeError(f"rms_norm needs a weight of floats of 16, 32 or 64 bits, not {weight.dtype}")
    if isinstance(eps, Tensor | str):
        raise TypeError(f"rms_norm needs a number as eps, not {type(eps).__name__}")
    real = rows.real(x.dtype)
    widens = x.is_cuda and torch.is_autocast_enabled("cuda") and has_autocast_rule("rms_norm")
    dtype = real if widens else x.dtype
    return _differentiable(x, weight, torch.finfo(real).eps if eps is None else float(eps), dtype)
