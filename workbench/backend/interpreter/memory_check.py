"""Stray accesses and races in a user's interpreted launch, found before they touch memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

from workbench.backend.interpreter import launch as interpreter_launch
from workbench.backend.interpreter.floats import widened
from workbench.backend.interpreter.launch import Pointer
from workbench.backend.interpreter.memory_shadow import Clock, Shadow, span_of
from workbench.backend.interpreter.trace import Unsupported, current_line
from workbench.backend.patching import patched

# A pointer's type is an object that arithmetic and broadcasting hand on, so this attribute of it tells which
# argument a pointer came from. One that was made from an integer lacks it, and is not judged.
_ORIGIN = "workbench_origin"
# Two values are close within this share of the largest in their block, which is a few steps of a bfloat16.
_CLOSE = 2.0**-6


class MemoryFault(Exception):
    """`kind` is "out of bounds", "gap" or "race"."""

    def __init__(self, kernel: Any, kind: str, reason: str) -> None:
        super().__init__(f"in {kernel.__name__}, {reason}")
        self.kernel, self.kind, self.line = kernel, kind, current_line()


@dataclass
class CloseRaces:
    """Programs that write floats to one element which differ by little more than rounding.

    That is no fault if every such value is right. So the run goes on, and keeps the lowest value of each, or
    else the highest. `first` describes the first of them. With `allows_all`, no race is a fault.
    """

    keeps_highest: bool = False
    first: MemoryFault | None = None
    allows_all: bool = False


@contextmanager
def checking_memory(close: CloseRaces | None = None) -> Iterator[None]:
    """Inside this block a faulty access raises an error that a `MemoryFault` caused. A GPU is not watched."""
    run_programs = interpreter_launch.run_programs

    def watched(kernel: Any, program: Callable[[], Any], grid: Any, pointers: Sequence[Pointer]) -> None:
        launch = _Launch(kernel, len(grid), pointers, close or CloseRaces())

        def next_program() -> None:
            launch.clock.start(builder.grid_idx)
            program()

        watchers: dict[str, Callable[..., Any]] = {
            "create_masked_load": launch.load,
            "create_masked_store": launch.store,
            "create_atomic_rmw": launch.atomic,
            "create_atomic_cas": launch.compare_and_swap,
            "create_bitcast": _cast,
            **dict.fromkeys(("create_select", "create_cat", "create_join"), _mix),
        }
        if hasattr(type(builder), "create_atomic_load"):  # These came with Triton 3.9.
            watchers |= {
                "create_atomic_load": launch.atomic_load,
                "create_atomic_store": launch.atomic_store,
                "create_atomic_poll": launch.atomic_poll,
            }
        with ExitStack() as undo:
            for name, watcher in watchers.items():
                undo.enter_context(patched(builder, name, partial(watcher, getattr(builder, name))))
            run_programs(kernel, next_program, grid, pointers)

    with patched(interpreter_launch, "run_programs", watched):
        yield


def argument_of(pointers: Any) -> Any:
    """Return the argument that these pointers came from, with its `name` and `tensor`, or None."""
    return getattr(pointers.dtype, _ORIGIN, None)


def _cast(cast: Callable[..., Any], source: Any, target: Any) -> Any:
    result = cast(source, target)
    if result.dtype.is_ptr():
        setattr(result.dtype, _ORIGIN, getattr(source.dtype, _ORIGIN, None))
    return result


def _mix(mix: Callable[..., Any], *operands: Any) -> Any:
    """A block of pointers into two arguments has no one origin."""
    result = mix(*operands)
    first, second = (getattr(each.dtype, _ORIGIN, None) for each in operands[-2:])
    return result if first is second else TensorHandle(result.data, tl.pointer_type(result.dtype.element_ty))


class _Argument:
    """`views` are the launch's tensors in this one's storage. A pointer to one may reach the others."""

    def __init__(self, pointer: Pointer, views: Sequence[Any], shadows: dict[int, Shadow]) -> None:
        self.name, self.tensor, self.views, self.shadows = pointer.name, pointer.tensor, views, shadows
        self.start, self.end = span_of(self.tensor)

    def outside(self, addresses: np.ndarray, width: int) -> np.ndarray:
        if self.start <= addresses.min() and addresses.max() <= self.end - width:
            return addresses[:0]
        spans = map(span_of, self.views)
        return addresses[
            ~np.any([(low <= addresses) & (addresses <= high - width) for low, high in spans], 0)
        ]

    def element(self, address: Any) -> str:
        return f"{self.name} at offset {(int(address) - self.start) // self.tensor.itemsize}"

    def extent(self) -> str:
        count = (self.end - self.start) // self.tensor.itemsize
        return f"its offsets are 0 to {count - 1}" if count else "it is empty"


class _Launch:
    """Each watcher gets the builder's own method, and then that method's arguments."""

    def __init__(self, kernel: Any, dimensions: int, pointers: Sequence[Pointer], close: CloseRaces) -> None:
        self.kernel, self.dimensions, self.clock, self.close = kernel, dimensions, Clock(), close
        storages: dict[int, tuple[list[Any], dict[int, Shadow]]] = {}
        for pointer in pointers:
            views, shadows = storages.setdefault(pointer.tensor.untyped_storage().data_ptr(), ([], {}))
            views.append(x := pointer.tensor)
            # A launcher sets a stride to 0 when its kernel indexes that axis itself, as a gather's does.
            if x.numel() and 0 in x.stride():
                views.append(x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0))
            setattr(pointer.handle.dtype, _ORIGIN, _Argument(pointer, views, shadows))

    def load(self, load: Callable[..., Any], pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        if access := self._access("reads", pointers, mask):
            argument, shadow, cells = access
            self._require_order(argument, shadow, shadow.racing_write(cells), "reads", "writes")
            shadow.read(cells)
        return load(pointers, mask, *rest, **options)

    def store(self, store: Callable[..., Any], pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        if access := self._access("writes", pointers, mask):
            argument, shadow, cells = access
            # Storing the value that is already there harms nobody.
            changed = cells[shadow.differ(cells, _active(values, mask))]
            if (gaps := shadow.gaps(changed)).size:
                raise self._fault(
                    "gap",
                    f"writes {argument.element(shadow.address(gaps[0]))}, which lies between the elements of "
                    f"this view, whose strides are {argument.tensor.stride()}",
                )
            if not self.close.allows_all and shadow.racing_write(changed, even_unchanged=True):
                mask = self._settled(argument, shadow, cells, values, mask)
            self._require_order(argument, shadow, shadow.racing_read(changed), "writes", "reads")
            shadow.write(cells, changed)
        return store(pointers, values, mask, *rest)

    def atomic(
        self, atomic: Callable[..., Any], kind: Any, pointers: Any, values: Any, mask: Any, *rest: Any
    ) -> Any:
        self._update(pointers, mask)
        return atomic(kind, pointers, values, mask, *rest)

    def compare_and_swap(self, atomic: Callable[..., Any], pointers: Any, *rest: Any) -> Any:
        self._update(pointers, np.ones(pointers.data.shape, bool))
        return atomic(pointers, *rest)

    def atomic_load(self, load: Callable[..., Any], pointers: Any, mask: Any, *rest: Any) -> Any:
        self._update(pointers, mask, "atomically reads")
        return load(pointers, mask, *rest)

    def atomic_store(
        self, store: Callable[..., Any], pointers: Any, values: Any, mask: Any, *rest: Any
    ) -> Any:
        self._update(pointers, mask)
        return store(pointers, values, mask, *rest)

    def atomic_poll(self, _poll: Any, pointers: Any, expected: Any, timeout: Any, *order: Any) -> Any:
        """No other program runs meanwhile, so one look gives the answer that waiting would."""
        every = TensorHandle(np.ones(pointers.data.shape, bool), tl.int1)
        matched = builder.create_atomic_load(pointers, every, *order).data == expected.data
        if timeout is None and not matched.all():
            raise Unsupported("way to end a poll that waits for a later program")
        return TensorHandle(matched, tl.int1)

    def _update(self, pointers: Any, mask: Any, verb: str = "atomically updates") -> None:
        if access := self._access(verb, pointers, mask):
            argument, shadow, cells = access
            self._require_order(argument, shadow, shadow.racing_write(cells), verb, "writes")
            shadow.update(cells)
        if _active(pointers, mask).size:
            self.clock.synchronise()

    def _access(self, verb: str, pointers: Any, mask: Any) -> tuple[_Argument, Shadow, np.ndarray] | None:
        """Test the bounds, and return the cells that the unmasked lanes touch, if they can be judged."""
        argument = argument_of(pointers)
        if argument is None or not (addresses := _active(pointers, mask).view(np.int64)).size:
            return None
        width = max(1, pointers.dtype.element_ty.primitive_bitwidth // 8)
        if (stray := argument.outside(addresses, width)).size:
            raise self._fault(
                "out of bounds", f"{verb} {argument.element(stray[0])}, out of bounds: {argument.extent()}"
            )
        # Accesses of different widths are kept apart, since two programs may own the halves of a word.
        if width not in argument.shadows:
            argument.shadows[width] = Shadow(argument.views, width, self.clock)
        return argument, argument.shadows[width], argument.shadows[width].cells(addresses)

    def _require_order(self, argument: _Argument, shadow: Shadow, race: Any, verb: str, other: str) -> None:
        if race and not self.close.allows_all:
            cell, program = race
            raise self._race(
                f"{verb} {argument.element(shadow.address(cell))}, which {self._title(program)} {other}"
            )

    def _settled(self, argument: _Argument, shadow: Shadow, cells: np.ndarray, values: Any, mask: Any) -> Any:
        """Return the mask for a store that races with other programs' stores, if its values are close to
        theirs.
        """
        kind, given = values.dtype.scalar, _active(values, mask)
        new, old = (
            widened(TensorHandle(x, kind)).data for x in (given, shadow.values(cells).view(given.dtype))
        )
        racing = shadow.written_by_others(cells) & shadow.differ(cells, given)
        gaps = np.where(racing, np.nan_to_num(np.abs(new.astype(float) - old), nan=np.inf), -1)
        lane = int(gaps.argmax())
        [_, program] = shadow.racing_write(cells[lane : lane + 1], even_unchanged=True) or (0, ())
        where = argument.element(shadow.address(cells[lane]))
        fault = self._race(
            f"writes {where}, which {self._title(program)} gives another value ({new[lane]:.9g} against "
            f"{old[lane]:.9g})"
        )
        if (
            not kind.is_floating()
            or not gaps[lane] <= _CLOSE * np.abs(np.nan_to_num(new, posinf=0, neginf=0)).max()
        ):
            raise fault
        self.close.first = self.close.first or fault
        stores = np.array(mask.data, bool)
        stores[stores] = ~racing | ((new > old) == self.close.keeps_highest)
        return TensorHandle(stores, tl.int1)

    def _race(self, what: str) -> MemoryFault:
        return self._fault("race", f"{what}, with no atomic between them; a GPU runs programs in any order")

    def _fault(self, kind: str, what: str) -> MemoryFault:
        return MemoryFault(self.kernel, kind, f"{self._title(builder.grid_idx)} {what}")

    def _title(self, index: tuple[int, ...]) -> str:
        return f"program {index[: self.dimensions] if self.dimensions > 1 else index[0]}"


def _active(lanes: Any, mask: Any) -> np.ndarray:
    """A mask is a handle, or for a block pointer or a descriptor a plain array."""
    return lanes.data.ravel()[np.asarray(mask.data, bool).ravel()]
