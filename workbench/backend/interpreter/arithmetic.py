"""A GPU's arithmetic, where it is not NumPy's. A differential test holds this to a real GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from workbench.backend.interpreter import fused, trace
from workbench.backend.interpreter.floats import NARROW, narrowed, widened

Array = np.ndarray

_TINY = np.finfo(np.float32).tiny
_LOG2_E = np.float32(1.4426950408889634)
_TRITONS_DOT = InterpreterBuilder.create_dot
_FLUSHES = [False]


@contextmanager
def flushing(flushes: bool) -> Iterator[None]:
    """Unless a launch has `enable_reflect_ftz=False`, many float32 functions take a subnormal for zero."""
    _FLUSHES.append(flushes)
    try:
        yield
    finally:
        _FLUSHES.pop()


def flushed(x: Array) -> Array:
    return np.where(np.abs(x) < _TINY, x * 0, x) if x.dtype == np.float32 else x


def as_the_launch_flushes(x: Array) -> Array:
    return flushed(x) if _FLUSHES[-1] else x


def _roughly(exact: Array) -> Array:
    """Imitate an approximate instruction, whose exact bits are not public.

    The result errs by as much as the instruction may, and one that is exact stays so.
    """
    nearest = exact.astype(np.float32)
    beyond = (np.abs(nearest) > np.abs(exact)) & np.isfinite(nearest)
    return np.where(beyond, np.nextafter(nearest, np.float32(0)), nearest)


def _function(exact: Callable[[Array], Array], kind: str = "") -> Callable[..., Any]:
    """`kind` is "hardware" for an approximate instruction, and "library" for a function of libdevice's."""

    def on_a_gpu(x: Array) -> Array:
        if kind:
            trace.note("approximate")
        if x.dtype != np.float32:
            return exact(x)
        wide = exact(as_the_launch_flushes(x).astype(np.float64))
        return as_the_launch_flushes(_roughly(wide) if kind == "hardware" else wide.astype(np.float32))

    return lambda builder, x: builder.unary_op(x, on_a_gpu)


def _erf(x: Array) -> Array:
    return np.asarray(interpreter.np_erf_fp64(x), x.dtype)


def _exp(x: Array) -> Array:
    """`tl.exp` is 2 to the rounded product with log2(e), so its error grows with its argument."""
    trace.note("approximate")
    return _roughly(np.exp2((x * _LOG2_E).astype(np.float64))) if x.dtype == np.float32 else np.exp(x)


def _quotient(a: Array, b: Array) -> Array:
    """In float32, `/` multiplies by a rounded reciprocal."""
    if a.dtype != np.float32:
        return a / b
    trace.note("approximate")
    fraction, exponent = np.frexp(b)
    return (a * np.ldexp((1 / fraction).astype(np.float64), -exponent)).astype(np.float32)


def _remainder(a: Array, b: Array) -> Array:
    """`%` subtracts a rounded quotient's multiple, so it is not exact as fmod is."""
    x, y = (each.astype(np.promote_types(a.dtype, np.float32)) for each in (a, b))
    return np.where(np.isinf(y), x, fused.multiply_add(-np.trunc(x / y), y, x)).astype(a.dtype)


def _to_integer(builder: Any, source: Any, target: Any) -> Any:
    """A float beyond the range saturates. There is no instruction for 8 bits, so those are cut from 16."""
    x, wanted = widened(source).data, interpreter._get_np_dtype(target.scalar)
    info = np.iinfo(f"{wanted.kind}{max(2, wanted.itemsize)}")
    wide = x.astype(np.float64)
    result = np.where(wide > info.min, wide, info.min).astype(info.dtype)
    result[wide >= float(info.max)] = info.max
    result[np.isnan(wide)] = info.dtype.type(1) << info.bits - 1 if 8 in (x.itemsize, wanted.itemsize) else 0
    return TensorHandle(result.astype(wanted), target.scalar)


def _dot(builder: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
    """Tensor cores read only 10 bits of a float32's mantissa, unless another precision is asked for."""
    if a.dtype.scalar.is_fp32() and precision == ir.INPUT_PRECISION.TF32:
        trace.note("tf32")
        cut = (np.ascontiguousarray(x.data).view(np.uint32) & np.uint32(0xFFFFE000) for x in (a, b))
        a, b = (TensorHandle(x.view(np.float32), tl.float32) for x in cut)
    return _TRITONS_DOT(builder, widened(a), widened(b), widened(total), precision, *rest)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """The interpreter's own fma rounds the product."""
    kind = c.dtype.scalar
    if kind.name in NARROW:
        x, y, z = (widened(each).data.astype(np.float64) for each in (a, b, c))
        return narrowed(fused.odd_sum(x * y, z), kind)
    return TensorHandle(fused.multiply_add(a.data, b.data, c.data), kind)


def _histogram(builder: Any, values: Any, bins: int, mask: Any) -> Any:
    """NumPy would count a value that equals the number of bins in the last of them."""
    counted = (values.data >= 0) & (values.data < bins) & (True if mask is None else mask.data)
    counts = np.bincount(values.data[counted].astype(np.int64), minlength=bins)
    return TensorHandle(counts.astype(np.int32), tl.int32)


def _high_product(builder: Any, a: Any, b: Any) -> Any:
    """Signed operands count as unsigned too."""
    unsigned, bits = f"u{a.data.itemsize}", 8 * a.data.itemsize
    x, y = (each.data.view(unsigned).astype(np.uint64 if bits < 64 else object) for each in (a, b))
    return TensorHandle((x * y >> bits).astype(unsigned).view(a.data.dtype), a.dtype.scalar)


def _modular(operation: Callable[..., Array]) -> Callable[..., Any]:
    """A bool is an integer of one bit, so a sum or a difference of two is their XOR."""
    return lambda builder, a, b: builder.binary_op(a, b, np.not_equal if a.data.dtype == bool else operation)


ARITHMETIC = [
    (InterpreterBuilder, f"create_{name}", replacement)
    for name, replacement in {
        "add": _modular(np.add),
        "sub": _modular(np.subtract),
        "fdiv": lambda builder, a, b: builder.binary_op(a, b, _quotient),
        "frem": lambda builder, a, b: builder.binary_op(a, b, _remainder),
        "fma": _multiply_add,
        "dot": _dot,
        "exp": lambda builder, x: builder.unary_op(x, _exp),
        "exp2": _function(np.exp2, "hardware"),
        "sqrt": _function(np.sqrt, "hardware"),
        "rsqrt": _function(lambda x: 1 / np.sqrt(x), "hardware"),
        "sin": _function(np.sin, "library"),
        "cos": _function(np.cos, "library"),
        "erf": _function(_erf, "library"),
        "floor": _function(np.floor),
        "ceil": _function(np.ceil),
        "fp_to_si": _to_integer,
        "fp_to_ui": _to_integer,
        "histogram": _histogram,
        "umulhi": _high_product,
    }.items()
]
