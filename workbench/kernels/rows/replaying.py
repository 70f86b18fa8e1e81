"""Repeating an eager call without running its launcher again.

A launcher spends most of its time on decisions that only depend on the form of its arguments, and Triton then
spends as long on finding the compiled kernel. So the second call of each form is recorded. If the launcher
did nothing but allocate tensors and launch kernels, later calls do just that, through Triton's C launcher.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from workbench.backend import gpu, launches, torch_compat
from workbench.backend.operators import Intercepting, name_of

Replay = Callable[[Sequence[Any]], Any]

_MOST_FORMS = 1024
# Triton compiles another kernel for a pointer that this does not divide.
_ALIGNMENT = 16
_ALLOCATORS = ("empty", "new_empty", "empty_like", "empty_strided")


class _Place(NamedTuple):
    """It stands for a tensor, by its position among the call's arguments and then the new tensors."""

    position: int


class _Unrepeatable(Exception):
    pass


def replaying(launcher: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a launcher whose first argument is a tensor, and whose others are tensors or hashable values."""
    seen: set[tuple[Any, ...]] = set()
    replays: dict[tuple[Any, ...], Replay | None] = {}

    def call(*arguments: Any) -> Any:
        # A check must see every launch, and the tensors that it fences.
        if not arguments[0].is_cuda or launches.is_observed():
            return launcher(*arguments)
        form = tuple([_form(x) if isinstance(x, Tensor) else x for x in arguments])
        if replay := replays.get(form):
            return replay(arguments)
        if form in seen and form not in replays:
            result, replays[form] = recorded(launcher, arguments)
            return result
        if len(seen) >= _MOST_FORMS:
            seen.clear()
            replays.clear()
        seen.add(form)
        return launcher(*arguments)

    return call


def _form(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.dtype, x.get_device(), x.data_ptr() % _ALIGNMENT, x.is_neg()


def recorded(launcher: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, Replay | None]:
    """Run the launcher. Return its result, and a function that does the same for arguments of this form."""
    made: list[Tensor] = []
    launched: list[tuple[launches.Launch, Any]] = []
    computes = False

    def on_operator(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal computes
        result = op(*args, **kwargs)
        computes |= not op.is_view and name_of(op) not in _ALLOCATORS
        if computes:  # There will be no replay, so the launcher's temporaries need not be kept alive.
            made.clear()
            launched.clear()
        elif not op.is_view:
            made.append(result)
        return result

    def on_launch(launch: launches.Launch, proceed: Callable[[], Any]) -> Any:
        launched.append((launch, compiled := proceed()))
        return compiled

    with Intercepting(on_operator), launches.observing(launches.in_this_thread(on_launch)):
        result = launcher(*arguments)
    if computes:
        return result, None
    known = [*arguments, *made]
    try:
        steps = [
            (
                gpu.direct(compiled, arguments[0].get_device()),
                x.programs,
                _placed((*x.arguments.values(),), known),
            )
            for x, compiled in launched
        ]
        returned = _placed(result, known)
    except _Unrepeatable:
        return result, None
    allocators = [torch_compat.allocator(x.shape, x.stride(), x.dtype, x.device) for x in made]

    def replay(arguments: Sequence[Any]) -> Any:
        values = [*arguments, *[allocate() for allocate in allocators]]
        addresses = [x.data_ptr() if isinstance(x, Tensor) else x for x in values]
        for launch, programs, given in steps:
            filled = _filled(given, addresses)
            launch(programs, filled[0], filled[1:])
        return _filled((returned,), values)[0]

    return result, replay


def _placed(value: Any, known: Sequence[Any]) -> Any:
    """Put a place for each tensor. One that was given twice, or is part of another, has none."""
    if isinstance(value, tuple):
        return tuple(_placed(each, known) for each in value)
    if not isinstance(value, Tensor):
        return value
    positions = [position for position, each in enumerate(known) if _is_same(each, value)]
    if len(positions) != 1:
        raise _Unrepeatable
    return _Place(positions[0])


def _is_same(known: Any, x: Tensor) -> bool:
    """torch hands out another object for a tensor that a factory function made inside a dispatch mode."""
    return (
        isinstance(known, Tensor)
        and known.untyped_storage() is x.untyped_storage()
        and _view(known) == _view(x)
    )


def _view(x: Tensor) -> tuple[Any, ...]:
    return x.storage_offset(), x.shape, x.stride(), x.dtype


def _filled(template: tuple[Any, ...], values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        [
            values[x.position] if type(x) is _Place else _filled(x, values) if type(x) is tuple else x
            for x in template
        ]
    )
