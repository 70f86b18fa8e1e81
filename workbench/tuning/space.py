"""What can be tuned in a function, and the values to try."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from math import isfinite, prod
from typing import Any

from workbench.backend.ahead_of_time import EngineCall, dry_run
from workbench.backend.device import chip_named
from workbench.calls.call import Call
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise

Space = Mapping[str, Iterable[Any]]
Axes = dict[str, list[Any]]

LAUNCH_SPACE = {"block": [128, 256, 512, 1024, 2048, 4096, 8192], "warps": [1, 2, 4, 8, 16]}
_LAUNCH_FIELDS = ("block", "warps", "stages", "registers")
_MOST_POINTS = 100_000


def axes_of(function: Callable[..., Any], space: Space | None) -> Axes:
    if space is None and not isinstance(function, Elementwise):
        raise BadInput(
            "a launcher needs a space: values for its keyword parameters, as in {'BLOCK': [256, 512]} "
            "or --space BLOCK=256,512"
        )
    if not isinstance(space := LAUNCH_SPACE if space is None else space, Mapping) or not space:
        raise BadInput(
            f"a space maps parameters to the values to try, such as {{'warps': [2, 4]}}, not {space!r}"
        )
    axes, known = {}, _parameters(function)
    for name, values in space.items():
        if known is not None and name not in known:
            raise BadInput(
                f"the function has no parameter {name!r} to tune; it has {', '.join(known) or 'none'}"
            )
        listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        if not listed or not all(map(_is_plain, listed)):
            raise BadInput(f"{name} needs a list of numbers, strings, booleans or None, not {values!r}")
        numeric = all(isinstance(each, int | float) for each in listed)
        # Numbers are sorted, because the search steps from each value to its neighbours.
        axes[name] = sorted(set(listed)) if numeric else list(dict.fromkeys(listed))
        if isinstance(function, Elementwise):
            for value in listed:
                try:
                    function.definition.varied({name: value})
                except ValueError as error:
                    raise BadInput(str(error)) from None
    if (count := prod(map(len, axes.values()))) > _MOST_POINTS:
        raise BadInput(f"the space has {count:,} configurations, and the most is {_MOST_POINTS:,}")
    return axes


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | str | None) or (isinstance(value, float) and isfinite(value))


def _parameters(function: Callable[..., Any]) -> list[str] | None:
    """Name what can be tuned. A function that takes any keyword gives None."""
    if isinstance(function, Elementwise):
        return [*_LAUNCH_FIELDS, *function.definition.settable]
    with suppress(ValueError):
        parameters = inspect.signature(function).parameters.values()
        if not any(each.kind == each.VAR_KEYWORD for each in parameters):
            return [
                p.name
                for p in parameters
                if p.name != "out" and (p.default is not p.empty or p.kind == p.KEYWORD_ONLY)
            ]
    return None


def with_settings(function: Callable[..., Any], settings: Mapping[str, Any]) -> Callable[..., Any]:
    if not settings:
        return function
    if isinstance(function, Elementwise):
        return Elementwise(function.definition.varied(settings))
    return partial(function, **settings)


def kernel_behind(function: Callable[..., Any], call: Call) -> Callable[..., Any]:
    """Return the `@elementwise` function that this one only hands its inputs to, or else this one."""
    forms = call.copy("meta")
    with suppress(Exception):
        result, [only] = dry_run(forms.bind(function), chip_named("sm_90"))
        if isinstance(only, EngineCall) and only.result is result and not only.constants:
            return only.function if [*map(id, only.inputs)] == [*map(id, forms.args)] else function
    return function
