"""Pickling kernels for another process, those of a notebook's cells included."""

import io
import linecache
import marshal
import pickle
import sys
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle
import torch
from triton.runtime.jit import JITCallable, JITFunction

from workbench.backend.program import Configured
from workbench.backend.torch_compat import compile_options, is_compiled

_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def dumps(value: Any) -> bytes:
    """What the other process could import goes by name, and the rest by value. `pickle.loads` reads it."""
    pickler = _Pickler(buffer := io.BytesIO())
    pickler.dump(value)
    return pickle.dumps(_WithSources(pickler.files, buffer.getvalue()))


class _WithSources:
    def __init__(self, files: dict[str, list[str]], payload: bytes) -> None:
        self._contents = (files, payload)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def _unpack(files: dict[str, list[str]], payload: bytes) -> Any:
    for name, lines in files.items():  # Triton reads a kernel's source, and a cell has no file.
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return pickle.loads(payload)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.files[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle may drop the file's name.
        if isinstance(value, JITCallable | Configured) and hasattr(value, "__qualname__"):
            if _importable(value):
                return value.__qualname__
            if isinstance(value, Configured):
                return type(value), (vars(value)["definition"],)
            kind: Any = type(value)
            options = _JIT_OPTIONS if isinstance(value, JITFunction) else ()
            return partial(kind, **{name: getattr(value, name) for name in options}), (value.fn,)
        if callable(value) and is_compiled(value):
            return partial(torch.compile, options=compile_options(value)), (value._torchdynamo_orig_callable,)
        return super().reducer_override(value)


def _importable(value: Any) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    module = None if value.__module__ in by_value else sys.modules.get(value.__module__)
    return module is not None and getattr(module, value.__qualname__, None) is value
