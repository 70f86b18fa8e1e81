"""Fitting a Signature to an example, which gives each size its first value."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

import torch

from workbench.calls.call import Call
from workbench.calls.roles import Between, Count, Ids, Lengths, Offsets, OneOf, Role, as_role
from workbench.calls.shapes import Size
from workbench.calls.signature import Signature
from workbench.errors import BadInput

_MISFIT = "the example does not fit its signature"


class _Equation(NamedTuple):
    """An axis or a number of the example.

    One that is not `exact` only has to be reached, as an id's bound.
    """

    size: Size
    value: int
    subject: str
    exact: bool = True


def by_leaf(declared: Mapping[str | int, Any], call: Call) -> dict[str, Any]:
    """Key a signature's entries by the leaves that they are for. A list of tensors may share one entry."""
    leaves, found = call.leaves(), dict[str, Any]()
    for key, entry in declared.items():
        name = call.name_of(key) if isinstance(key, int) else key
        inside = [each for each in leaves if name in (each, each.partition("[")[0])]
        if not inside:
            known = list(call.arguments())
            nearest = get_close_matches(name, known, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {', '.join(known)}"
            raise BadInput(f"the signature names {key!r}, and the example has no such argument; {hint}")
        found |= dict.fromkeys(inside, entry)
    return found


def roles_of(signature: Signature, call: Call) -> dict[str, Role]:
    leaves, roles = call.leaves(), {}
    for name, declared in by_leaf(signature.arguments, call).items():
        role, value = as_role(declared, leaves[name]), leaves[name]
        if (
            value is None and role.shape is not None
        ):  # An optional tensor that the example leaves out stays out.
            continue
        is_tensor = isinstance(value, torch.Tensor)
        if isinstance(role, OneOf) and is_tensor:
            raise BadInput(
                f"{_MISFIT}: {name} is a tensor, and is declared as one of the values {role}. "
                "A shape is text, such as 'rows width'"
            )
        if isinstance(role, Between) and is_tensor and role.shape is None:
            role = replace(role, shape=" ".join(map(str, value.shape)))
        if role.shape is not None and not (is_tensor and value.dim() == len(role.axes)):
            found = f"the shape {tuple(value.shape)}" if is_tensor else f"the value {value!r}"
            raise BadInput(f"{_MISFIT}: {name} has {found}, and is declared as {role.shape!r}")
        if isinstance(role, Offsets | Lengths | Ids) and value.is_floating_point():
            raise BadInput(f"{_MISFIT}: {name} is {value.dtype}, and {type(role).__name__} are integers")
        # A router's top-k ids are distinct for each token, and cannot be so over all tokens.
        if (
            isinstance(role, Ids)
            and role.distinct is True
            and value.dim() > 1
            and len(value.unique()) < role.live(value).sum()
        ):
            role = replace(role, distinct="rows")
        roles[name] = role
    named = {each for role in roles.values() for size in (*role.axes, *role.bounds) for each in size.names}
    # A whole number that goes by the name of a size is that size.
    return roles | {name: Count(name) for name in named - roles.keys() if type(leaves.get(name)) is int}


def sizes_of(roles: Mapping[str, Role], call: Call, hints: Mapping[str, int]) -> dict[str, int]:
    """Solve for each name. `hints` has values for those that the example leaves open, as in `a*b`."""
    equations, sizes = list(_equations(roles, call)), dict[str, int]()
    origins: dict[str, str] = {}
    while unsolved := [
        (x, [n for n in x.size.names if n not in sizes]) for x in equations if {*x.size.names} - {*sizes}
    ]:
        equation, unknown = min(
            unsolved, key=lambda each: (not each[0].exact, len(each[1]), each[0].size.may_be_one)
        )
        if len(unknown) > 1 or (not equation.exact and unknown[0] in hints):
            name = next((each for each in unknown if each in hints), unknown[0])
            sizes[name] = hints.get(name, 1)
        else:
            name = unknown[0]
            sizes[name] = equation.size.solved(name, equation.value, sizes)
        origins[name] = equation.subject
    for size, value, subject, exact in equations:
        if exact and size(sizes) != value:
            known = ", ".join(
                f"{n} is {sizes[n]} by {origins[n]}" for n in size.names if origins[n] != subject
            )
            raise BadInput(
                f"{_MISFIT}: {subject} is {value}, which is not {size.text}"
                + (f" ({known})" if known else "")
            )
    return sizes


def _equations(roles: Mapping[str, Role], call: Call) -> Iterator[_Equation]:
    leaves = call.leaves()
    for name, role in roles.items():
        value = leaves[name]
        for dim, size in enumerate(role.axes):
            exact = not (size.may_be_one and value.shape[dim] == 1)
            yield _Equation(size, value.shape[dim], f"dimension {dim} of {name}", exact)
        if isinstance(role, Count):
            yield _Equation(role.bounds[0], value, name)
        elif isinstance(role, Offsets) and value.numel():
            yield _Equation(role.bounds[0], int(value.flatten()[-1]), f"the end of {name}")
        else:
            for size in role.bounds:
                values = torch.as_tensor(value)
                largest = int(values.max()) + isinstance(role, Ids) if values.numel() else 1
                yield _Equation(size, largest, f"the largest of {name}", exact=False)


def misfit(violation: str) -> BadInput:
    return BadInput(f"{_MISFIT}: {violation}")
