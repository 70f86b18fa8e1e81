"""Places where Triton's interpreter would silently disagree with a GPU, each with its replacement."""

import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as memory
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from workbench.backend.interpreter import libdevice as interpreter_libdevice
from workbench.backend.interpreter.arithmetic import flushed
from workbench.backend.interpreter.floats import NARROW, narrowed, widened
from workbench.backend.interpreter.trace import Unsupported


def _arithmetic(original: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter keeps bfloat16 and float8 as integers, and would compute on those."""

    def through_float32(builder: Any, first: Any, *rest: Any) -> Any:
        if first.dtype.scalar.name not in NARROW:
            return original(builder, first, *rest)
        result = original(builder, widened(first), *map(widened, rest))
        return narrowed(result.data, first.dtype.scalar) if result.data.dtype == np.float32 else result

    return through_float32


def _binary(builder: Any, a: Any, b: Any, operation: Callable[..., Any]) -> Any:
    """The interpreter gives a comparison its operands' type, and a scalar one then broadcasts as that."""
    result = operation(a.data, b.data)
    if result.dtype.kind == "b":
        return TensorHandle(result, tl.int1)
    kind = a.dtype.scalar
    if not kind.is_ptr() and result.itemsize * 8 > max(8, kind.primitive_bitwidth):
        result = result.astype(interpreter._get_np_dtype(kind))
    return TensorHandle(result, kind)


def _extreme(larger: bool, propagate_nan: bool) -> Callable[..., Any]:
    """Unless told otherwise a GPU returns the operand that is not NaN. It puts -0.0 below 0.0."""

    def choose(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        wins = (a > b if larger else a < b) | ((a == b) & (np.signbit(a) != larger))
        return np.where(wins | np.isnan(a if propagate_nan else b), a, b)

    return lambda builder, a, b: builder.binary_op(a, b, choose)


def _clamp(builder: Any, x: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
    if propagate_nan == tl.PropagateNan.ALL:
        return builder.create_minimumf(builder.create_maximumf(x, low), high)
    return builder.create_minnumf(builder.create_maxnumf(x, low), high)


def _cast(original: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter's own bfloat16 and float8 casts misround, lose subnormals and do not saturate."""

    def cast(builder: Any, source: Any, target: Any, *rounding: Any) -> Any:
        kind = target.scalar
        if kind.name in NARROW and not any("RTZ" in str(mode) for mode in rounding):
            return narrowed(widened(source).data, kind)
        if kind.is_fp16() and source.dtype.scalar.is_fp32() and rounding and "RTZ" in str(rounding[0]):
            nearest = source.data.astype(np.float16)
            beyond = np.abs(nearest) > np.abs(source.data)
            return TensorHandle(np.where(beyond, np.nextafter(nearest, np.float16(0)), nearest), kind)
        if source.dtype.scalar.name in NARROW and not kind.is_fp8():
            return TensorHandle(
                widened(source).data.astype(interpreter._get_np_dtype(kind), copy=False), kind
            )
        return original(builder, source, target, *rounding)

    return cast


def _atomic(original: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter cannot add 16-bit floats atomically, and a GPU flushes float32 subnormals there."""

    def atomic(builder: Any, operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
        kind = values.dtype.scalar
        if operation != ir.ATOMIC_OP.FADD or kind.primitive_bitwidth > 32:
            return original(builder, operation, pointers, values, mask, *order)
        addresses, terms, waiting = pointers.data.ravel(), values.data.ravel(), np.flatnonzero(mask.data)
        before = np.zeros_like(terms)
        while waiting.size:  # Lanes that share an address take turns, and each sum is rounded.
            first = np.unique(addresses[waiting], return_index=True)[1]
            lanes, waiting, every = waiting[first], np.delete(waiting, first), np.ones(len(first), bool)
            before[lanes] = memory.load(addresses[lanes], every, before[lanes], terms.dtype)
            total = builder.create_fadd(*(TensorHandle(flushed(x[lanes]), kind) for x in (before, terms)))
            memory.store(addresses[lanes], flushed(total.data), every)
        return TensorHandle(before.reshape(values.data.shape), kind)

    return atomic


def _truth(tensor: Any) -> bool:
    """The interpreter takes any block for true. Triton relies on that, but a kernel may not."""
    if tensor.handle.data.size == 1:
        return bool(tensor.handle.data)
    if sys._getframe(1).f_globals.get("__name__", "").startswith("triton."):
        return True
    raise TypeError("`if` and `while` need one value, not a block: choose per element with tl.where")


def _field(constant: Any, name: str) -> Any:
    """A dataclass passed as a constexpr has its fields at hand in a compiled kernel."""
    if not is_dataclass(value := vars(constant).get("value")):
        raise AttributeError(name)
    return getattr(value, name)


def _yielding(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """In `constant + tensor` the compiler asks the tensor. The constant would wrap the sum as a constexpr."""
    return lambda constant, other: NotImplemented if isinstance(other, tl.tensor) else method(constant, other)


def _lacking(feature: str) -> Callable[..., Any]:
    def refuse(*_: Any) -> None:
        raise Unsupported(feature)

    return refuse


def _missing(builder: Any, name: str) -> Any:
    if name.startswith("create_"):
        raise Unsupported(name.removeprefix("create_"))
    raise AttributeError(name)


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift")
_OPERATORS = [f"__{name}__" for name in (*_ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne")]
REPAIRS = [
    (InterpreterBuilder, "unary_op", _arithmetic(InterpreterBuilder.unary_op)),
    (InterpreterBuilder, "binary_op", _arithmetic(_binary)),
    (InterpreterBuilder, "create_maxnumf", _extreme(larger=True, propagate_nan=False)),
    (InterpreterBuilder, "create_minnumf", _extreme(larger=False, propagate_nan=False)),
    (InterpreterBuilder, "create_maximumf", _extreme(larger=True, propagate_nan=True)),
    (InterpreterBuilder, "create_minimumf", _extreme(larger=False, propagate_nan=True)),
    (InterpreterBuilder, "create_clampf", _clamp),
    (InterpreterBuilder, "create_atomic_rmw", _atomic(InterpreterBuilder.create_atomic_rmw)),
    (InterpreterBuilder, "create_extern_elementwise", interpreter_libdevice.call),
    (InterpreterBuilder, "create_inline_asm", _lacking("inline_asm_elementwise")),
    *(
        (InterpreterBuilder, name, _cast(getattr(InterpreterBuilder, name)))
        for name in ("cast_impl", "create_fp_to_fp")
    ),
    # The interpreter's own form fails for unsigned types, and with it `~x`.
    (
        InterpreterBuilder,
        "get_all_ones_value",
        lambda _, kind: TensorHandle(~np.zeros(1, interpreter._get_np_dtype(kind)), kind.scalar),
    ),
    *((tl.constexpr, name, _yielding(getattr(tl.constexpr, name))) for name in _OPERATORS),
    (tl.tensor, "__bool__", _truth),
    # Triton 3.6's own form fails with NumPy 2.4, and with it `range` over a run-time value.
    (tl.tensor, "__index__", lambda tensor: int(tensor.handle.data.item())),
]
# The interpreter lacks these altogether.
ADDITIONS = [
    (InterpreterBuilder, "get_bf16", lambda _, value: narrowed(np.array([value]), tl.bfloat16)),
    (InterpreterBuilder, "new_block", _lacking("map_elementwise")),
    (InterpreterBuilder, "__getattr__", _missing),
    (tl.constexpr, "__getattr__", _field),
]
