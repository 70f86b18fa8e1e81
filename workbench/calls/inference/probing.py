"""Asking the reference about calls near the example, and noticing where torch lets a bad one pass."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Call, Function

# The CPU takes a moment for this many elements.
_SMALL = 1 << 21
_BROADCASTING = frozenset(
    ["add", "sub", "mul", "div", "truediv", "radd", "rsub", "rmul", "iadd", "isub", "imul"]
)
_STORES = frozenset(["setitem", "index_put", "index_copy", "scatter", "put"])
_ADDING = frozenset(["index_add", "scatter_add", "scatter_reduce", "index_reduce"])

Place = tuple[str, int]


class Answer(NamedTuple):
    """What the reference did with a call: its results and the arguments afterwards, unless it `raised`.

    leniencies: where torch accepted a slice past the end, a negative index, a smaller index or a size of 1.
    stores: whether it stored by index, where the last of several equal indices wins.
    updates: whether it wrote into an argument, other than by an operator that adds at indices.
    """

    values: list[Tensor]
    raised: bool
    leniencies: frozenset[tuple[str, Place]]
    lines: frozenset[Place]
    stores: bool
    updates: bool


class Prober:
    """The reference is asked on the CPU, since on a GPU it answers a bad index by ending the context."""

    def __init__(self, reference: Function, example: Call) -> None:
        self._reference, self._example = reference, example
        self._has_integers = any(x.dtype in (torch.int32, torch.int64) for x in example.tensors().values())

    @cached_property
    def _device(self) -> str | None:
        large = sum(x.numel() for x in self._example.tensors().values()) > _SMALL
        devices = ["meta", "cpu"] if large and not self._has_integers else ["cpu"]
        return next((each for each in devices if not self._asked(self._example, each).raised), None)

    @cached_property
    def example(self) -> Answer:
        return self.ask(self._example)

    @property
    def can_tell(self) -> bool:
        """Say whether the reference runs on the CPU, where it is safe to give it a bad index."""
        return self._device is not None or not self._has_integers

    def ask(self, call: Call) -> Answer:
        if not self.can_tell:
            return Answer([], True, frozenset(), frozenset(), True, True)
        return self._asked(call, self._device)

    def accepts(self, call: Call) -> bool:
        return not self.objection(call)

    def objection(self, call: Call, wraps: bool = False) -> str:
        """Say why a call is not valid for the reference. With `wraps`, it may index by a negative padding."""
        answer = self.ask(call)
        if answer.raised:
            return "the reference raised an error"
        excused = {"a negative index"} if wraps else set()
        # Without integers to bound it, a slice that is cut short is only the last chunk of a loop.
        if not self._has_integers:
            excused.add("a slice past the end")
        if any(1 in x.shape for x in self._example.tensors().values()):
            excused.add("a size of 1")
        for kind, place in answer.leniencies - self.example.leniencies:
            if kind not in excused and (place in self.example.lines or kind != "a size of 1"):
                return f"the reference only took it through {kind}"
        return ""

    def _asked(self, call: Call, device: str | None) -> Answer:
        copy, watch, raised = call.changed(incoming=None).copy(device), _Watch(), False
        versions = {x: x._version for x in copy.tensors().values()}
        values, written = list[Tensor](), list[Tensor]()
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                torch.random.fork_rng([]),
                uncompiled(),
                torch.no_grad(),
                watch,
            ):
                returned = copy.bind(self._reference)()
            written = [x for x, version in versions.items() if x._version != version]
            values = [x for x in pytree.tree_leaves(returned) if isinstance(x, Tensor)] + written
        except Exception:  # Whatever the reference raises is its answer.
            if watch.error:
                raise watch.error from None
            raised = True
        updates = bool(written) and not watch.adds
        leniencies, lines = frozenset(watch.leniencies), frozenset(watch.lines)
        return Answer(values, raised, leniencies, lines, watch.stores, updates)


def differ(first: Answer, second: Answer) -> bool:
    if first.raised or second.raised or [x.shape for x in first.values] != [x.shape for x in second.values]:
        return first.raised != second.raised or not first.raised
    pairs = zip(first.values, second.values, strict=True)
    return any(a.is_meta or not _are_equal(a.to_dense(), b.to_dense()) for a, b in pairs)


def _are_equal(first: Tensor, second: Tensor) -> bool:
    wide = torch.complex128 if first.is_complex() else torch.float64
    return torch.allclose(first.to(wide), second.to(wide), rtol=0, atol=0, equal_nan=True)


class _Watch(TorchFunctionMode):
    """`error` is one of its own, which passes through the reference and must not count as its answer."""

    def __init__(self) -> None:
        self.leniencies: set[tuple[str, Place]] = set()
        self.lines: set[Place] = set()
        self.stores = self.adds = False
        self.error: Exception | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        frame, name = sys._getframe(1), getattr(function, "__name__", "").strip("_")
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("torch."):
            frame = frame.f_back
        self.lines.add(place := (frame.f_code.co_filename, frame.f_lineno))
        result = function(*args, **(kwargs or {}))
        try:
            # A nested tensor has no shape, and the values of one under vmap cannot be read.
            with suppress(RuntimeError):
                self.leniencies.update((kind, place) for kind in _leniencies(name, args))
        except Exception as error:
            self.error = error
            raise
        adds = (kwargs or {}).get("accumulate") or "reduce" in (kwargs or {})
        self.adds |= bool(adds) or name in _ADDING
        self.stores |= name in _STORES and not adds and (name != "setitem" or _picks(args[1]))
        return result


def _picks(index: Any) -> bool:
    return any(isinstance(x, Tensor) and x.dtype != torch.bool for x in pytree.tree_leaves(index))


def _leniencies(name: str, args: Any) -> Iterator[str]:
    if name in ("getitem", "setitem"):
        yield from _in_index(args[0].shape, args[1] if isinstance(args[1], tuple) else (args[1],))
    elif name == "gather" and len(args) > 2 and isinstance(args[1], int) and args[2].dim() == args[0].dim():
        sizes = enumerate(zip(args[0].shape, args[2].shape, strict=True))
        if any(n != m and dim != args[1] % args[0].dim() for dim, (n, m) in sizes):
            yield "a smaller index"
    elif name in _BROADCASTING and len(args) == 2 and all(isinstance(x, Tensor) for x in args):
        pairs = zip(args[0].shape[::-1], args[1].shape[::-1], strict=False)
        if any(n != m for n, m in pairs):
            yield "a size of 1"


def _in_index(shape: torch.Size, index: tuple[Any, ...]) -> Iterator[str]:
    def taken(each: Any) -> int:
        is_mask = isinstance(each, Tensor) and each.dtype == torch.bool
        return each.dim() if is_mask else 0 if each is None or each is Ellipsis else 1

    dim = 0
    for each in index:
        if each is Ellipsis:
            dim += len(shape) - sum(map(taken, index))
        elif isinstance(each, slice) and dim < len(shape):
            if each.stop is not None and each.stop > shape[dim]:
                yield "a slice past the end"
            if each.start is not None and each.start < -shape[dim]:
                yield "a slice before the start"
        elif isinstance(each, int | Tensor) and _has_negative(torch.as_tensor(each)):
            yield "a negative index"
        dim += taken(each)


def _has_negative(index: Tensor) -> bool:
    return index.dtype.is_signed and not index.is_meta and bool((index < 0).any())
