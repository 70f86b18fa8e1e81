"""Putting our operators in the place of torch's kernels, and taking them out again."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from workbench.backend import torch_compat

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
        try:
            with torch.no_grad():  # autograd has already recorded torch's operator, further up
                return function(*inputs, **{"out": inputs[0] if in_place else None, **options})
        except TypeError:  # a dtype that we do not take, refused before anything is written
            return original.call_boxed(keyset, *inputs, **options)

    return kernel
