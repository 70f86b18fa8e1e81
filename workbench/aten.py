"""Putting our operators in the place of torch's kernels, and taking them out again."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from workbench.backend import torch_compat
from workbench.backend.torch_compat import call_untransformed, wrapped_number
from workbench.kernels.elementwise.layout import span

# The wider unsigned integers are left out, because torch takes them in some calls and raises in others.
_DTYPES = frozenset(
    (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    + (torch.float16, torch.bfloat16, torch.float32, torch.float64)
)
_LOCK = threading.Lock()
_USERS: Counter[str] = Counter()
_LIBRARIES: dict[str, torch.library.Library] = {}


@contextmanager
def routed(functions: Mapping[str, Callable[..., Any]], dispatch_key: str) -> Iterator[None]:
    with _LOCK:
        if not _USERS[dispatch_key]:
            _LIBRARIES[dispatch_key] = _install(functions, dispatch_key)
        _USERS[dispatch_key] += 1
    try:
        yield
    finally:
        with _LOCK:
            _USERS[dispatch_key] -= 1
            if not _USERS[dispatch_key]:
                torch_compat.unregister(_LIBRARIES.pop(dispatch_key))


def _install(functions: Mapping[str, Callable[..., Any]], dispatch_key: str) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Overriding a previously registered kernel")
        for name, function in functions.items():
            for overload, in_place in _tensor_overloads(name):
                original = torch.library.get_kernel(overload, dispatch_key)
                library.impl(overload, _kernel(function, original, in_place), dispatch_key, with_keyset=True)
    return library


def _tensor_overloads(name: str) -> Iterator[tuple[Any, bool]]:
    """The plain, `out=` and in-place forms. The forms for numbers and TorchScript's builtins end in these."""
    for packet, in_place in (
        (getattr(torch.ops.aten, name), False),
        (getattr(torch.ops.aten, name + "_"), True),
    ):
        available = packet.overloads()
        yield getattr(packet, "Tensor" if "Tensor" in available else "default"), in_place
        if "out" in available:
            yield packet.out, in_place
        for with_mode in {"Tensor_mode", "out_mode"}.intersection(available):
            yield getattr(packet, with_mode), in_place


def _kernel(function: Callable[..., Any], original: Any, in_place: bool) -> Callable[..., Any]:
    def kernel(keyset: Any, *inputs: Any, **options: Any) -> Any:
        out = inputs[0] if in_place else options.get("out")
        try:
            if all(map(_is_ordinary, inputs)) and (out is None or _is_ordinary_target(out, inputs)):
                return call_untransformed(function, *inputs, **{**options, "out": out})
        except (TypeError, ValueError, RuntimeError):
            pass  # Our functions refuse before they write, so torch can run the call or raise its own error.
        # The dispatcher unwraps numbers for a Python kernel, but does not wrap them again for its own.
        tensors = [x if isinstance(x, Tensor) else call_untransformed(wrapped_number, x) for x in inputs]
        return original.call_boxed(keyset, *tensors, **options)

    torch_compat.never_compile(kernel)
    return kernel


def _is_ordinary(operand: Any) -> bool:
    kind = type(operand)
    if kind is Tensor or kind is Parameter:
        return operand.dtype in _DTYPES and torch_compat.is_plain(operand)
    return kind is float or kind is int or kind is bool


def _is_ordinary_target(out: Tensor, inputs: Sequence[Any]) -> bool:
    """Only torch knows which overlaps it allows, and how it warns of resizing an `out` that has elements."""
    if not (isinstance(out, Tensor) and _is_ordinary(out)):
        return False
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if any(x is not out and _may_overlap(out, x) for x in tensors):
        return False
    shape = out.shape
    if not out.numel() or all(x.shape == shape for x in tensors):
        return True
    return shape == reduce(torch_compat.broadcast_shape, [x.shape for x in tensors])


def _may_overlap(out: Tensor, x: Tensor) -> bool:
    """Whether writing one element of `out` could change another element of `x`."""
    if out.untyped_storage() is not x.untyped_storage():
        return False
    if not out.numel():  # Resizing it may make it reach anywhere in the storage.
        return True
    if (out.data_ptr(), out.dtype, out.shape, out.stride()) == (x.data_ptr(), x.dtype, x.shape, x.stride()):
        return False
    return out.data_ptr() < _end(x) and x.data_ptr() < _end(out)


def _end(x: Tensor) -> int:
    return x.data_ptr() + span(x.shape, x.stride()) * x.itemsize
