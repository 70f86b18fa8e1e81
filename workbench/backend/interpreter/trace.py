"""What the interpreted launches of one run did, by kernel line."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import inf, prod
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from triton.runtime.interpreter import interpreter_builder as builder

from workbench.backend.patching import patched

KERNEL_CODES: set[CodeType] = set()
"""The code of each rewritten kernel, apart from Triton's own."""

# A loop that has gone round this often without touching new memory is waiting.
_MOST_IDLE_ROUNDS = 1000
_MOST_COMPARISONS, _WIDEST_VECTOR = 16, 16
_SECONDS_FOR_PACE = 1
_ACTIVE: list["Trace"] = []


class Line(NamedTuple):
    file: str
    number: int


class Unsupported(NotImplementedError):
    def __init__(self, feature: str) -> None:
        super().__init__(f"the interpreter has no {feature}; this needs a GPU")


class TooSlow(BaseException):
    """A run passed its limit on work or time. A launcher's `except Exception` does not catch it."""


@dataclass
class Trace:
    """The limits are set before a run, and the rest is filled in by it.

    looks_ahead: whether to give up on a launch as soon as its pace shows that it will miss the deadline.
    steps: how many loads, stores and atomics there were.
    branches: the ways that each `if` went. `compared` has some of the integers that it compared.
    masks: for each access that has a mask, whether that left out a lane, as the set of the answers.
    notes: the first line on which each of "tf32", "approximate" and "false hint" occurred.
    vectors: after a false hint, the most bytes that a line's loads, or its stores, could take at once.
    """

    most_steps: float = inf
    deadline: float = inf
    looks_ahead: bool = False
    steps: int = 0
    branches: defaultdict[Line, set[bool]] = field(default_factory=lambda: defaultdict(set))
    compared: defaultdict[Line, set[tuple[int, ...]]] = field(default_factory=lambda: defaultdict(set))
    masks: defaultdict[Line, set[bool]] = field(default_factory=lambda: defaultdict(set))
    notes: dict[str, Line] = field(default_factory=dict)
    vectors: dict[tuple[Line, bool], int] = field(default_factory=dict)
    _operands: list[Any] = field(default_factory=list)
    _touched: set[int] = field(default_factory=set)
    _idle_rounds: int = 0
    _start: float = field(default_factory=time.monotonic)

    def reached(self) -> set[tuple[str, Line, bool]]:
        tables = {"branch": self.branches, "mask": self.masks}
        return {(kind, line, way) for kind, table in tables.items() for line in table for way in table[line]}

    def step(self, pointers: Any, mask: Any, is_load: bool) -> None:
        self.steps += 1
        if self.steps > self.most_steps or self._expected_end() > self.deadline:
            raise TooSlow
        if (address := hash((builder.grid_idx, int(pointers.data.flat[0])))) not in self._touched:
            self._touched.add(address)
            self._idle_rounds = 0
        if mask is not None and (line := current_line()):
            self.masks[line].add(not np.all(mask.data))
        if "false hint" in self.notes and (line := current_line()):
            itemsize = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
            width = _widest_vector(pointers.data, True if mask is None else mask.data, itemsize)
            self.vectors[line, is_load] = min(width, self.vectors.get((line, is_load), width))

    def _expected_end(self) -> float:
        """Predict when the launch will end.

        Programs differ in their work, so only half of what the pace predicts is counted.
        """
        now = time.monotonic()
        if not self.looks_ahead or now - self._start < _SECONDS_FOR_PACE:
            return now
        begun = int(np.ravel_multi_index(builder.grid_idx, builder.grid_dim)) + 1
        return now + (now - self._start) * (prod(builder.grid_dim) / begun - 1) / 2


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    def watched(place: int | None, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        # An access with no mask arrives with one that is all true, and a descriptor's mask is not the user's.
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith("workbench."):
            frame = frame.f_back
        own = frame.f_globals["__name__"] != "triton.runtime.interpreter"
        pointers = next(each for each in args if hasattr(each, "data"))
        trace.step(pointers, args[place] if own and place is not None else None, place == 1)
        return original(*args, **options)

    masks = {
        "create_masked_load": 1,
        "create_masked_store": 2,
        "create_atomic_rmw": None,
        "create_atomic_cas": None,
    }
    with ExitStack() as undo:
        for name, place in masks.items():
            undo.enter_context(patched(builder, name, partial(watched, place, getattr(builder, name))))
        _ACTIVE.append(trace)
        undo.callback(_ACTIVE.pop)
        yield


def current_line() -> Line | None:
    """Return the innermost line of a kernel that is running."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code not in KERNEL_CODES:
        frame = frame.f_back
    return frame and Line(frame.f_code.co_filename, frame.f_lineno)


def note(what: str) -> None:
    if _ACTIVE and what not in _ACTIVE[-1].notes and (line := current_line()):
        _ACTIVE[-1].notes[what] = line


def operand(value: Any) -> Any:
    """A rewritten kernel passes each side of a branch's comparison through this."""
    if _ACTIVE:
        _ACTIVE[-1]._operands.append(value)
    return value


def branch(condition: Any) -> bool:
    taken = bool(condition)
    if _ACTIVE:
        trace = _ACTIVE[-1]
        operands, trace._operands = trace._operands, []
        if sys._getframe(1).f_code in KERNEL_CODES and (line := current_line()):
            trace.branches[line].add(taken)
            if len(trace.compared[line]) < _MOST_COMPARISONS:
                trace.compared[line].add(tuple(n for n in map(_integer, operands) if n is not None))
    return taken


def looping(condition: Any) -> bool:
    """Programs run one after another here, so one that waits for a later one would wait for ever."""
    if _ACTIVE:
        _ACTIVE[-1]._idle_rounds += 1
        if _ACTIVE[-1]._idle_rounds > _MOST_IDLE_ROUNDS:
            line = current_line()
            where = f" on line {line.number}" if line else ""
            raise Unsupported(f"way to end the loop{where}, which seems to wait for another program")
    return bool(condition)


def _integer(value: Any) -> int | None:
    value = getattr(value, "value", value)
    if (data := getattr(getattr(value, "handle", None), "data", None)) is not None:
        return int(data.item()) if data.size == 1 and data.dtype.kind == "i" else None
    return value if type(value) is int else None


def _widest_vector(addresses: np.ndarray, mask: Any, itemsize: int) -> int:
    """Return the most bytes in which, along some axis, the unmasked lanes are consecutive and aligned."""
    width, mask = _WIDEST_VECTOR, np.broadcast_to(mask, addresses.shape)
    while width > itemsize:
        lanes = width // itemsize
        for axis in (each for each, n in enumerate(addresses.shape) if n >= lanes):
            groups, active = (np.moveaxis(x, axis, -1).reshape(-1, lanes) for x in (addresses, mask))
            groups = groups[active.any(1)].astype(np.int64)
            if not (groups[:, 0] % width).any() and (np.diff(groups) == itemsize).all():
                return width
        width //= 2
    return itemsize
