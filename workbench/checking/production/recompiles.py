"""Naming the constexprs that make a kernel compile anew for each batch or sequence."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from workbench.backend.launches import Launch
from workbench.calls.roles import Ids, Lengths, Offsets
from workbench.calls.space import Space

# A model's own sizes, such as its width or its heads, stay the same from one call to the next.
_CHANGES_IN_USE = re.compile(r"seq|len$|length|token|batch|rows|^t$", re.IGNORECASE)
_LEAST_VALUES = 3


class Seen(NamedTuple):
    """One call's sizes, and the whole-number constexprs of its launches by kernel and parameter."""

    sizes: Mapping[str, int]
    constants: Mapping[tuple[str, str], int]


def seen_in(space: Space, launches: Iterable[Launch]) -> Seen:
    constants = {
        (launch.kernel.__name__, each.name): launch.arguments[each.name]
        for launch in launches
        for each in launch.kernel.params
        if each.is_constexpr and type(launch.arguments[each.name]) is int
    }
    return Seen(space.sizes, constants)


def recompiles(calls: Collection[Seen], space: Space) -> list[str]:
    """Name each constexpr that took many values although the model's own sizes stayed the same."""
    found = []
    for kernel, parameter in dict.fromkeys(key for call in calls for key in call.constants):
        steady = sorted(space.sizes.keys() - _changing_in_use(space))
        if _CHANGES_IN_USE.search(parameter):
            steady = []
        values = defaultdict(set)
        for call in calls:
            if (n := call.constants.get((kernel, parameter))) is not None:
                values[tuple(call.sizes.get(name) for name in steady)].add(n)
        # Powers of two are few, and so are the values of a flag.
        if any(
            len(each) >= _LEAST_VALUES and any(n > 3 and n & n - 1 for n in each) for each in values.values()
        ):
            found.append(f"{parameter} of {kernel}")
    return found


def _changing_in_use(space: Space) -> set[str]:
    """Name the sizes that differ from call to call in a real run.

    These count sequences, tokens or the entries of a block table, or are the first argument's batch.
    """
    sizes = [size for role in space.having(Offsets | Lengths | Ids).values() for size in role.axes[:1]]
    sizes += [role.bounds[0] for role in space.having(Offsets).values()]
    sizes += [role.axes[-1] for name, role in space.having(Ids).items() if space.span_of_entry(name)]
    sizes += next((role.axes[:1] for role in space.roles.values() if role.axes), ())
    declared = {name for name in space.sizes if _CHANGES_IN_USE.search(name) and "_" not in name}
    return declared | {name for size in sizes for name in size.names}
