"""RMSNorm. Each pass keeps a row in registers between its sum and its result, or else reads it twice."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.backend.torch_compat import has_autocast_rule
from workbench.kernels import rows
from workbench.kernels.rows import tile as tiles

# Beyond this many, the weights do not fit in registers beside the sums, and are loaded for each tile.
_MOST_KEPT = 12288


@triton.jit
def _scale(squares: tl.tensor, width: tl.tensor, eps: tl.tensor, RESULT: tl.constexpr) -> tl.tensor:
    squares = tiles.precise(squares, RESULT)
    return tl.rsqrt(squares / width.to(squares.dtype) + eps.to(squares.dtype))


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
    scale = _scale(tiles.dot(values, values, tile, shares, 0, T), width, eps, y.dtype.element_ty).to(T.real)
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


@rows.kernel
def _forward_walking(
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
    row, terms = tiles.at(tl.program_id(0), count, width, T), tiles.zeros(T)[0]
    for span in range(tl.cdiv(width, T.block)):
        seen = tiles.load(x, tiles.moved(row, span), T, EVICTION="evict_last")[0]
        terms = tl.fma(seen, seen, terms)
    scale = _scale(tl.sum(terms, 1, keep_dims=True), width, eps, y.dtype.element_ty).to(T.real)
    tiles.store_once(scales, row, scale, T)
    for span in range(tl.cdiv(width, T.block)):
        tile = tiles.moved(row, span)
        values = tiles.load(x, tile, T, EVICTION="evict_first")[0]
        tiles.store(y, tile, 0, values * scale * tiles.load_shared(weight, tile, T)[0], T)


@rows.kernel
def _backward_walking(
    x: tl.tuple,
    dy: tl.tuple,
    weight: tl.tensor,
    scales: tl.tensor,
    dx: tl.tensor,
    partials: tl.tensor,
    SPANS: tl.constexpr,
    count: tl.tensor,
    width: tl.tensor,
    shares: tl.tensor,
    T: tl.constexpr,
) -> None:
    """Only the sums for dw stay in registers. Hoisting the weights out of the loop would make them spill."""
    VECTOR: tl.constexpr = 128 // dx.dtype.element_ty.primitive_bitwidth
    lanes = tiles.columns(0, 0, T)
    dw: tl.tuple = ()
    for _ in tl.static_range(SPANS):
        dw += tiles.zeros(T)
    for index in tl.range(tl.program_id(0), count, tl.num_programs(0), disable_licm=True):
        row = tiles.at(index, count, width, T)
        scale, terms = tl.load(scales + row.row), tl.zeros((1, T.block // VECTOR), T.real)
        xs = tiles.vectors(tiles.starts(x, row), lanes, T.vector)
        dys = tiles.vectors(tiles.starts(dy, row), lanes, T.vector)
        dxs = tiles.vectors(dx + row.row * row.width, lanes, T.vector)
        for first in range(0, width, T.block):
            seen = _loaded(xs, dys, weight, first, first + lanes < row.width, T, "evict_last")
            terms += tl.sum((seen[0] * scale * seen[2]).reshape(1, T.block // VECTOR, VECTOR), 2)
        mean = tl.sum(terms, 1, keep_dims=True) / width.to(T.real)
        sums: tl.tuple = ()
        for i in tl.static_range(SPANS):
            inside = lanes < row.width - i * T.block if i == SPANS - 1 else tl.full((1, 1), True, tl.int1)
            values, incoming, g = _loaded(xs, dys, weight, i * T.block, inside, T, "evict_first")
            n = values * scale
            sums += (tl.fma(incoming, n, dw[i]),)
            tl.store(dxs + i * T.block, (g - n * mean) * scale, inside, eviction_policy="evict_first")
        dw = sums
    if partials is not None:
        for i in tl.static_range(SPANS):
            tiles.store_partial(partials, tiles.moved(tiles.at(0, count, width, T), i), (dw[i],), T)


@triton.jit
def _loaded(
    xs: tl.tensor,
    dys: tl.tensor,
    weight: tl.tensor,
    first: tl.tensor,
    inside: tl.tensor,
    T: tl.constexpr,
    EVICTION: tl.constexpr,
) -> tl.tuple:
    """Return x, dy and g for the block that starts at column `first`."""
    values = tl.load(xs + first, inside, 0, eviction_policy=EVICTION).to(T.real)
    incoming = tl.load(dys + first, inside, 0, eviction_policy=EVICTION).to(T.real)
    if weight is None:
        g = incoming
    else:
        g = incoming * tl.load(weight + tiles.columns(0, 0, T) + first, inside, 0).to(T.real)
    return values, incoming, g


@rows.operator
def rms_norm(x: Tensor, weight: Tensor | None, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    if weight is not None and weight.shape != x.shape[-1:]:
        raise ValueError(f"rms_norm needs a weight of shape {tuple(x.shape[-1:])}, not {tuple(weight.shape)}")
    y, scales = x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape[:-1], dtype=rows.real(x.dtype))
    if rows.has_work(x):
        weight = None if weight is None else rows.dense(weight)
        walked = rows.walked(x.shape[-1], x.itemsize, with_sums=False)
        grid = rows.Grid(walked or rows.whole(x.shape[-1], x.itemsize), x)
        grid.launch(_forward_walking if walked else _forward, weight, y, scales, eps, reductions=1)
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
    walked = rows.walked(width, x.itemsize, with_sums=True)
    grid = rows.Grid(walked or rows.persistent(width, x.itemsize, streamed, x.device), x, dy)
    partials = grid.partials(width) if dw.numel() else None
    given = (weight, rows.dense(scales), dx, partials)
    if walked:
        grid.launch(_backward_walking, *given, triton.cdiv(width, walked.block), reductions=1)
    else:
        grid.launch(_backward, *given, keep, reductions=1)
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
