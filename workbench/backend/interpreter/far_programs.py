"""Running the first and the last program of a launch that is far too large to run, to see if it breaks.

No memory is touched. Loads are stubbed, loops run only their ends, and each int32 operation is repeated in 64
bits. A launch breaks where the two disagree about an address, a mask or a branch.
"""

import inspect
import linecache
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

from workbench.backend.interpreter import interpreting, syntax
from workbench.backend.interpreter.launch import Pointer, bound
from workbench.backend.interpreter.trace import KERNEL_CODES, Line, TooSlow, Trace, Unsupported, tracing
from workbench.backend.launches import GRID_LIMITS, Launch, in_this_thread, observing
from workbench.backend.patching import patched

Contents = Callable[[torch.Tensor, np.ndarray], Any]
"""It gives an integer tensor's values at these offsets from its first element."""

# Each argument gets addresses of its own, and the bits from this one up say which argument that is.
_ARGUMENT_BIT = 52
_MOST_STEPS, _MOST_LAUNCHES = 400, 64
_MAY_WRAP = (np.add, np.subtract, np.multiply, np.left_shift)
_CARRYING = "idiv addptr select splat broadcast expand_dims reshape trans"


class Break(NamedTuple):
    """`cause` is "int32", "grid" or "block". `load` is how many times too large the number was."""

    cause: str
    line: Line
    reason: str
    load: float


class Broken(BaseException):
    """A launch would break at this size. A launcher's `except Exception` does not catch it."""

    def __init__(self, found: Break) -> None:
        self.found = found


class _Wide(NamedTuple):
    """What a handle would hold had no int32 wrapped, and the operation that did."""

    data: np.ndarray
    origin: Break


@dataclass
class Probe:
    """`intended` has the lines that are meant to wrap, as a hash's are. `launches` counts those seen."""

    contents: Contents
    intended: Collection[Line] = ()
    launches: int = 0
    _pointers: list[Pointer] = field(default_factory=list)

    def answer(self, launch: Launch, _proceed: Any) -> None:
        if launch.warmup:
            return
        if (launches := self.launches + 1) > _MOST_LAUNCHES:
            raise TooSlow
        self.launches, sizes = launches, (*map(int, launch.sizes), 1, 1, 1)[:3]
        for axis, (size, most) in enumerate(zip(sizes, GRID_LIMITS, strict=True)):
            if size > most:
                reason = f"axis {axis} of the grid has more than {most:,} programs"
                raise Broken(Break("grid", _launching_line(), reason, size / most))
        values, self._pointers = bound(launch)
        for position, pointer in enumerate(self._pointers):
            pointer.handle.data[...] = position + 1 << _ARGUMENT_BIT
        self.run_ends(partial(syntax.rewritten(launch.kernel.fn), **values), sizes)

    def run_ends(self, program: Callable[[], Any], sizes: tuple[int, ...]) -> None:
        builder.set_grid_dim(*sizes)
        for index in dict.fromkeys([tuple(n - 1 for n in sizes), (0, 0, 0)]) if all(sizes) else ():
            builder.set_grid_idx(*index)
            try:
                with tracing(Trace(_MOST_STEPS)):
                    program()
            # A long `while` loop is given up, which only loses what the program does after it.
            except (TooSlow, Unsupported):
                continue
            except ValueError as error:
                if found := re.search(r"numel \((\d+)\) exceeds .*\((\d+)\)", str(error)):
                    reason = f"a block has more than {int(found[2]):,} elements"
                    load = int(found[1]) / int(found[2])
                    raise Broken(Break("block", _raising_line(error), reason, load)) from None
                raise

    def binary(self, original: Callable[..., Any], a: Any, b: Any, operation: Any) -> Any:
        may_wrap = operation in _MAY_WRAP and a.data.dtype == np.int32
        return self.carrying(original, a, b, operation, may_wrap=may_wrap)

    def cast(self, original: Callable[..., Any], source: Any, target: Any) -> Any:
        result = original(source, target)
        if source.data.dtype.kind == result.data.dtype.kind == "i" and result.data.itemsize >= 4:
            self._compare(result, _widened(source).data, [source])
        return result

    def carrying(self, original: Callable[..., Any], *operands: Any, may_wrap: bool = False) -> Any:
        result = original(*operands)
        if (may_wrap or any(hasattr(x, "wide") for x in operands)) and result.data.dtype.kind != "f":
            self._compare(result, original(*map(_widened, operands)).data, operands)
        return result

    def load(self, pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
        self.access(pointers, mask)
        kind = pointers.get_element_ty()
        numpy_type = interpreter._get_np_dtype(kind)
        position, offsets = np.divmod(pointers.data.astype(np.int64), 1 << _ARGUMENT_BIT)
        active = np.broadcast_to(np.asarray(mask.data, bool), offsets.shape)
        values = np.zeros(offsets.shape, numpy_type)
        if kind.is_int() and active.any() and 0 < (first := position[active][0]) <= len(self._pointers):
            tensor = self._pointers[first - 1].tensor
            values[...] = self.contents(tensor, offsets // tensor.itemsize)
        return TensorHandle(
            np.where(active, values, 0 if other is None else other.data).astype(numpy_type), kind
        )

    def access(self, pointers: Any, mask: Any = None) -> None:
        _require_unwrapped(mask)
        active = True if mask is None else np.asarray(mask.data, bool)
        if hasattr(pointers, "wide") and ((pointers.wide.data != pointers.data) & active).any():
            raise Broken(pointers.wide.origin)

    def _compare(self, result: Any, wide: np.ndarray, operands: Any) -> None:
        if np.array_equal(wide, result.data):
            return
        origin = next((x.wide.origin for x in operands if hasattr(x, "wide")), None) or _wrapped_here(wide)
        if origin.line not in self.intended:
            result.wide = _Wide(wide, origin)


@contextmanager
def probing(probe: Probe) -> Iterator[None]:
    """Inside this block, a launch raises `Broken` if it would break."""

    def store(pointers: Any, _values: Any, mask: Any, *_: Any) -> None:
        probe.access(pointers, mask)

    def atomic(_operation: Any, pointers: Any, values: Any, mask: Any, *_: Any) -> Any:
        probe.access(pointers, mask)
        return TensorHandle(np.zeros_like(values.data), values.dtype.scalar)

    def from_a_base(original: Callable[..., Any], base: Any, *rest: Any, **options: Any) -> Any:
        probe.access(base)
        return original(base, *rest, **options)

    def deciding(original: Callable[..., Any]) -> Callable[..., Any]:
        def decided(tensor: Any) -> Any:
            _require_unwrapped(tensor.handle)
            return bool(tensor.handle.data.all()) if tensor.handle.data.size > 1 else original(tensor)

        return decided

    def swap(pointers: Any, expected: Any, *_: Any) -> Any:
        probe.access(pointers)
        return expected

    with interpreting(), ExitStack() as undo:
        wrappers: dict[str, Callable[..., Any]] = {
            "binary_op": probe.binary,
            "cast_impl": probe.cast,
            **{f"create_{name}": probe.carrying for name in _CARRYING.split()},
            **dict.fromkeys(("create_make_block_ptr", "create_make_tensor_descriptor"), from_a_base),
        }
        stubs: dict[str, Any] = {
            name: partial(wrapper, getattr(builder, name))
            for name, wrapper in wrappers.items()
            if hasattr(type(builder), name)
        }
        stubs |= {
            "create_masked_load": probe.load,
            "create_masked_store": store,
            "create_atomic_rmw": atomic,
            "create_atomic_cas": swap,
            "create_dot": lambda _a, _b, total, *_: total,
        }
        for name, stub in stubs.items():
            undo.enter_context(patched(builder, name, stub))
        for name in ("__bool__", "__index__"):
            undo.enter_context(patched(tl.tensor, name, deciding(getattr(tl.tensor, name))))
        undo.enter_context(
            patched(syntax, "iterations", lambda values: dict.fromkeys([*values[:1], *values[-1:]]))
        )
        undo.enter_context(observing(in_this_thread(probe.answer)))
        yield


def _widened(operand: Any) -> Any:
    if not isinstance(operand, TensorHandle):
        return operand
    data = operand.wide.data if hasattr(operand, "wide") else operand.data
    if operand.data.dtype == np.int32:
        return TensorHandle(data.astype(np.int64), tl.int64)
    return TensorHandle(data, operand.dtype)


def _require_unwrapped(handle: Any) -> None:
    if wide := getattr(handle, "wide", None):
        raise Broken(wide.origin)


def _wrapped_here(wide: np.ndarray) -> Break:
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_code not in KERNEL_CODES:
        frame = frame.f_back
    file, (first, last, start, end) = (
        frame.f_code.co_filename,
        inspect.getframeinfo(frame, 0).positions or (0,) * 4,
    )
    # The interpreter takes the kernel's own indentation off its lines.
    header = linecache.getline(file, frame.f_code.co_firstlineno)
    text = linecache.getline(file, frame.f_lineno)[len(header) - len(header.lstrip()) :]
    expression = text[start:end].strip() if first == last else ""
    reason = f"`{expression}` is an int32" if expression else "an int32 wraps"
    return Break("int32", Line(file, frame.f_lineno), reason, float(np.abs(wide).max()) / 2**31)


def _launching_line() -> Line:
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("triton.", "workbench.backend")):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def _raising_line(error: BaseException) -> Line:
    frames = inspect.getinnerframes(error.__traceback__, 0) if error.__traceback__ else []
    own = [each for each in frames if each.frame.f_code in KERNEL_CODES] or frames
    return Line(own[-1].filename, own[-1].lineno)
