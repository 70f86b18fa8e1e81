"""Repeating an eager call without running its launcher again.

A launcher spends most of its time on decisions that only depend on the form of its arguments, and Triton then
spends as long on finding the compiled kernel. So the second call of each form is recorded. If the launcher
did nothing but allocate tensors and launch kernels, later calls do just that, through Triton's C launcher.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from workbench.backend import gpu, launches, torch_compat
from workbench.backend.operators import Intercepting, name_of
from workbench.kernels.rows.tilings import VECTOR_BYTES

Replay = Callable[..., Any]

# The dispatcher handles every subclass but this one.
PLAIN = (Tensor, nn.Parameter)

_MOST_FORMS = 1024
_ALLOCATORS = ("empty", "new_empty", "empty_like", "empty_strided")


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
        form = tuple([_form(x) if type(x) in PLAIN else x for x in arguments])
        if replay := replays.get(form):
            return replay(*arguments)
        # A recording could not tell apart the two uses of a tensor that is given twice.
        if form in seen and form not in replays and _are_distinct(arguments):
            result, replays[form] = recorded(launcher, arguments)
            return result
        if len(seen) >= _MOST_FORMS:
            seen.clear()
            replays.clear()
        seen.add(form)
        return launcher(*arguments)

    return call


def _are_distinct(arguments: Sequence[Any]) -> bool:
    addresses = [x.data_ptr() for x in arguments if isinstance(x, Tensor)]
    return len(set(addresses)) == len(addresses)


def _form(x: Tensor) -> tuple[Any, ...]:
    """Triton compiles another kernel for a pointer that starts inside a vector."""
    return x.shape, x.stride(), x.dtype, x.get_device(), x.data_ptr() % VECTOR_BYTES, x.is_neg()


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
    try:
        return result, _written_out([*arguments, *made], len(arguments), launched, result)
    except _Unrepeatable:
        return result, None


def _written_out(
    known: Sequence[Any], given: int, launched: Sequence[tuple[launches.Launch, Any]], result: Any
) -> Replay:
    """Write the replay as straight code, since loops over the arguments would double its cost. For example:

    def replay(x0, x1):
        x2 = c0()
        c1(c2, x0.data_ptr(), (x2.data_ptr(), c3))
        return x2
    """
    scope: dict[str, Any] = {}
    spelt = partial(_spelt, known, scope)
    lines = [f"def replay({', '.join(f'x{i}' for i in range(given))}):"]
    for x in known[given:]:
        allocate = torch_compat.allocator(x.shape, x.stride(), x.dtype, x.device)
        lines.append(f"{spelt(x)} = {spelt(allocate)}()")
    for launch, compiled in launched:
        first, *rest = launch.arguments.values()
        arguments = spelt((launch.programs, first, tuple(rest)), ".data_ptr()")
        lines.append(f"{spelt(gpu.direct(compiled, known[0].get_device()))}{arguments}")
    exec("\n    ".join([*lines, f"return {spelt(result)}"]), scope)
    return scope["replay"]


def _spelt(known: Sequence[Any], scope: dict[str, Any], value: Any, suffix: str = "") -> str:
    """Spell a tensor by its place among the `known`, and any other value as a new name in `scope`."""
    if isinstance(value, tuple):
        return "(" + "".join(f"{_spelt(known, scope, each, suffix)}, " for each in value) + ")"
    if not isinstance(value, Tensor):
        scope[name := f"c{len(scope)}"] = value
        return name
    # A tensor that is part of another cannot be found again in a later call.
    if len(positions := [i for i, each in enumerate(known) if _is_same(each, value)]) != 1:
        raise _Unrepeatable
    return f"x{positions[0]}{suffix}"


def _is_same(known: Any, x: Tensor) -> bool:
    """torch hands out another object for a tensor that a factory function made inside a dispatch mode."""
    return (
        isinstance(known, Tensor)
        and known.untyped_storage() is x.untyped_storage()
        and _view(known) == _view(x)
    )


def _view(x: Tensor) -> tuple[Any, ...]:
    return x.storage_offset(), x.shape, x.stride(), x.dtype
