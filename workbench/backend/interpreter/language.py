"""triton.language as the interpreter needs it: Triton's own patches, our repairs, and some shortcuts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from workbench.backend.interpreter.arithmetic import ARITHMETIC
from workbench.backend.interpreter.hints import HINTS
from workbench.backend.interpreter.reductions import REDUCTIONS
from workbench.backend.interpreter.repairs import ADDITIONS, REPAIRS
from workbench.backend.patching import patched

_BUILDER = interpreter.interpreter_builder
_TRITONS_TENSOR = tl.tensor.__init__
_TRITONS_BLOCK_TYPE = core.block_type.__init__
_TRITONS_BROADCAST = TritonSemantic.broadcast_impl_value
_TRITONS_NUMPY_TYPE = interpreter._get_np_dtype
_SHAPES: dict[tuple[int, ...], Any] = {}
_BLOCK_TYPES: dict[tuple[Any, ...], dict[str, Any]] = {}
_NUMPY_TYPES: dict[str, Any] = {}


@contextmanager
def interpreted_language() -> Iterator[None]:
    """Patch `triton.language` for the interpreter. The caller must hold `LANGUAGE_LOCK`."""
    with ExitStack() as undo:
        if tl.tensor.__init__ is _TRITONS_TENSOR:  # Otherwise an outer block has done all this.
            for target, name, addition in (*_tritons_patches(), *ADDITIONS):
                undo.enter_context(patched(target, name, addition, new=True))
            for target, name, replacement in (*REPAIRS, *ARITHMETIC, *REDUCTIONS, *HINTS, *_SHORTCUTS):
                undo.enter_context(patched(target, name, replacement))
        yield


@cache
def _tritons_patches() -> list[tuple[Any, str, Any]]:
    """Return the patches that Triton's interpreter makes.

    Triton searches its modules for them at each launch, which takes longer than a small launch, so they are
    found once.
    """

    def patch_builtin(target: Any, name: str, builtin: Any, builder: Any, scope: Any) -> None:
        scope.set_attr(target, name, _with_semantic(builtin))

    with patched(interpreter, "_patch_attr", patch_builtin):
        scope = interpreter._patch_lang(_with_semantic)  # It patches the modules that this file imports.
    patches = {(target, name): vars(target)[name] for target, name, _ in scope._changes}
    scope.restore()
    return [(*place, value) for place, value in patches.items()]


def _with_semantic(builtin: Callable[..., Any]) -> Callable[..., Any]:
    semantic = interpreter.interpreter_semantic
    return lambda *args, _semantic=None, **kwargs: builtin(*args, _semantic=semantic, **kwargs)


def _tensor(self: Any, handle: Any, kind: Any) -> None:
    """Make a tensor with a cached shape. Triton builds each anew, which is much of an operation's cost."""
    if (sizes := _sizes(kind)) not in _SHAPES:
        _TRITONS_TENSOR(self, handle, kind)
        _SHAPES[sizes] = self.shape, self.numel
    self.handle, self.type, self.dtype = handle, kind, kind.scalar
    self.shape, self.numel = _SHAPES[sizes]


def _block_type(self: Any, element: Any, shape: Any) -> None:
    """Make a block's type from a cache. Triton validates and names each one anew."""
    key = (element.name, *getattr(shape, "values", shape))
    if not all(type(size) is int for size in key[1:]):
        _TRITONS_BLOCK_TYPE(self, element, shape)
        return
    if key not in _BLOCK_TYPES:
        _TRITONS_BLOCK_TYPE(self, element, shape)
        _BLOCK_TYPES[key] = dict(vars(self))
    vars(self).update(_BLOCK_TYPES[key], element_ty=element)


def _broadcast(semantic: Any, a: Any, b: Any) -> Any:
    """Tensors of one shape share that shape's object, and need no broadcasting."""
    return (a, b) if a.shape is b.shape else _TRITONS_BROADCAST(semantic, a, b)


def _sizes(kind: Any) -> tuple[int, ...]:
    return tuple(getattr(kind.shape, "values", kind.shape)) if kind.is_block() else ()


def _numpy_type(kind: Any) -> Any:
    """Look up NumPy's type in a cache. Triton builds its whole table for each look-up."""
    if (name := kind.scalar.name) not in _NUMPY_TYPES:
        _NUMPY_TYPES[name] = _TRITONS_NUMPY_TYPE(kind)
    return _NUMPY_TYPES[name]


_SHORTCUTS = [
    (core.tensor, "__init__", _tensor),
    (core.block_type, "__init__", _block_type),
    (TritonSemantic, "broadcast_impl_value", _broadcast),
    (interpreter, "_get_np_dtype", _numpy_type),
    # Triton computes each integer operation a second time for an assertion that it then drops.
    (_BUILDER, "options", replace(_BUILDER.options, sanitize_overflow=False)),
    (interpreter.TensorHandle, "__post_init__", lambda _: None),
]
