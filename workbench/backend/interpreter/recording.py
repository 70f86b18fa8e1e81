"""A detailed record of one run in the interpreter, which is too costly to keep of every run."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import interpreter_builder as builder

from workbench.backend.interpreter.floats import widened
from workbench.backend.interpreter.memory_check import argument_of
from workbench.backend.interpreter.trace import KERNEL_CODES, Line, current_line
from workbench.backend.patching import patched

Program = tuple[int, ...]


class Access(NamedTuple):
    """`name` and `tensor` are the kernel's argument. `values` are those loaded or stored, in every lane."""

    line: Line
    program: Program
    is_store: bool
    name: str
    tensor: Any
    addresses: np.ndarray
    mask: np.ndarray
    values: np.ndarray


@dataclass
class Recording:
    """lines: for each line that ran, the programs that ran it.

    masks: for each function that ran, the names of its boolean variables.
    special: the first line that made a "NaN", and an "infinity", from values that were none.
    """

    accesses: list[Access] = field(default_factory=list)
    lines: defaultdict[Line, set[Program]] = field(default_factory=lambda: defaultdict(set))
    masks: defaultdict[CodeType, set[str]] = field(default_factory=lambda: defaultdict(set))
    special: dict[str, Line] = field(default_factory=dict)

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code not in KERNEL_CODES:
            return None
        if event == "line":
            self.lines[Line(frame.f_code.co_filename, frame.f_lineno)].add(_program())
        elif event == "return":
            tensors = {name: x for name, x in frame.f_locals.items() if isinstance(x, tl.tensor)}
            self.masks[frame.f_code].update(name for name, x in tensors.items() if x.dtype.is_bool())
        return self._on_line

    def _load(self, name: str, pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        values = _builders(name, pointers, mask, *rest, **options)
        self._add(False, pointers, mask, values)
        return values

    def _store(self, name: str, *args: Any) -> Any:
        pointers, values, mask = args[1:4] if name == "create_atomic_rmw" else args[:3]
        self._add(True, pointers, mask, values)
        return _builders(name, *args)

    def _add(self, is_store: bool, pointers: Any, mask: Any, values: Any) -> None:
        if (line := current_line()) and (argument := argument_of(pointers)):
            active = np.broadcast_to(np.asarray(mask.data, bool), pointers.data.shape)
            lanes = (pointers.data.astype(np.int64), active, widened(values).data)
            self.accesses.append(Access(line, _program(), is_store, argument.name, argument.tensor, *lanes))

    def _arithmetic(self, name: str, *operands: Any) -> Any:
        result = _builders(name, *operands)
        if (made := widened(result).data).dtype.kind == "f" and not np.isfinite(made).all():
            given = [widened(x).data for x in operands if hasattr(x, "data")]
            for what, is_special in (("NaN", np.isnan), ("infinity", lambda x: ~np.isfinite(x))):
                is_new = is_special(made)
                for each in given:
                    is_new = is_new & ~is_special(each)
                if is_new.any() and (line := current_line()):
                    self.special.setdefault(what, line)
        return result


@contextmanager
def recording() -> Iterator[Recording]:
    record, tracer = Recording(), sys.gettrace()
    watchers: dict[str, Callable[..., Any]] = {
        "create_masked_load": record._load,
        "create_masked_store": record._store,
        "create_atomic_rmw": record._store,
        "binary_op": record._arithmetic,
        "unary_op": record._arithmetic,
        "cast_impl": record._arithmetic,
    }
    with ExitStack() as undo:
        for name, watcher in watchers.items():
            undo.enter_context(patched(builder, name, partial(watcher, name)))
        undo.callback(sys.settrace, tracer)
        sys.settrace(record._on_line)
        yield record


def _builders(name: str, *args: Any, **options: Any) -> Any:
    """The method is looked up at each call, since the interpreter's repairs are installed later."""
    return getattr(type(builder), name)(builder, *args, **options)


def _program() -> Program:
    """The axes after the last that has several programs are left out."""
    axes = max((axis + 1 for axis, n in enumerate(builder.grid_dim) if n > 1), default=1)
    return tuple(builder.grid_idx[:axes])
