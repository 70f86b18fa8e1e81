"""`capture`: listening to a function or a module while a real model or test runs."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch

from workbench.backend.patching import patched
from workbench.capturing.calls import MOST_BYTES, MOST_CALLS, Calls
from workbench.errors import BadInput

Listener = Callable[[tuple[Any, ...], Mapping[str, Any]], None]


@contextmanager
def capture(
    owner: Any,
    name: str | None = None,
    *,
    values: bool = False,
    most: int = MOST_CALLS,
    most_bytes: int = MOST_BYTES,
) -> Iterator[Calls]:
    """Record the distinct calls that are made inside the block, as their arguments are before each call.

    owner, name: a Python module, a class or an object, and the name of its function. With no name, the
        owner is a `torch.nn.Module` or a class of them. A method's `self` is not recorded.
    values: whether float tensors keep their values. By default only their spread is kept.
    most, most_bytes: the bounds on the distinct calls, and on the bytes of their values.
    """
    if not all(type(n) is int and n > 0 for n in (most, most_bytes)):
        raise BadInput(f"most and most_bytes are positive whole numbers, not {most!r} and {most_bytes!r}")
    owner, attribute = _target(owner, name)
    calls = Calls(name or getattr(owner, "__name__", type(owner).__name__), values, most, most_bytes)
    lock, is_open = threading.Lock(), True

    def listen(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        # Reading a tensor's values would spoil a CUDA graph that is being recorded.
        if is_open and not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            with lock:
                calls.add(args, kwargs)

    with ExitStack() as undo:
        original = inspect.getattr_static(owner, attribute, None)
        replacement = _listening(owner, attribute, listen)
        undo.enter_context(patched(owner, attribute, replacement))
        # `from module import function` made a second name for it, through which calls come too.
        for module in list(sys.modules.values()) if inspect.ismodule(owner) else ():
            for alias in [key for key, each in getattr(module, "__dict__", {}).items() if each is original]:
                if original is not None:
                    undo.enter_context(patched(module, alias, replacement))
        try:
            yield calls
        finally:
            is_open = False


def _target(owner: Any, name: str | None) -> tuple[Any, str]:
    found = owner if name is None else getattr(owner, name, None)
    kind = found if isinstance(found, type) else type(found)
    if issubclass(kind, torch.nn.Module):
        return found, "forward"
    if name is None:
        raise BadInput('capture takes a torch.nn.Module, or a function by name: capture(module, "function")')
    if kind.__module__.startswith("triton.runtime"):
        raise BadInput(f"{name} is a kernel; capture the Python function that launches it")
    if not callable(found) or isinstance(found, type):
        raise BadInput(f"{getattr(owner, '__name__', type(owner).__name__)} has no Python function {name!r}")
    return owner, name


def _listening(owner: Any, name: str, listen: Listener) -> Any:
    def wrapper(function: Callable[..., Any], skipped: int) -> Any:
        @wraps(function)
        def listened(*args: Any, **kwargs: Any) -> Any:
            listen(args[skipped:], kwargs)
            return function(*args, **kwargs)

        return listened

    stored: Any = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
    if isinstance(stored, classmethod):
        return classmethod(wrapper(stored.__func__, 1))
    if hasattr(stored, "__get__") and not isinstance(stored, staticmethod):
        return wrapper(stored, 1)
    plain = wrapper(getattr(owner, name), 0)
    return staticmethod(plain) if isinstance(owner, type) else plain
