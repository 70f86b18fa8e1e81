"""Reading a failing call from logs that name its variation in words, and its sizes by their dimensions."""

import re
from collections.abc import Mapping

from workbench.calls.roles import Distribution, Ids
from workbench.calls.space import Invalid, Space
from workbench.checking.variations.edits import LAYOUTS, RECIPES, Edit, free_floats
from workbench.checking.variations.plan import laid_out, may_have_layout
from workbench.checking.variations.variation import Origin, Variation

# These wordings are in logs that exist, so they do not follow those of the recipes.
_WORDINGS = {
    **{x: f"(?P<targets>.+) {x}" for x in ("transposed", "stepped", "padded", "broadcast", "offset")},
    **{x: f"(?P<targets>.+) {re.escape(x)}" for x in ("times 100", "times 0.001", "times 1e-8")},
    "negative": "(?P<targets>.+) all negative",
    "both signs": "(?P<targets>.+) of both signs",
    "moved": "(?P<targets>.+) moved from zero",
    "moved far": "(?P<targets>.+) moved far from zero",
    "zeros": "(?P<targets>.+) zero in part",
    "ties": "(?P<targets>.+) full of ties",
    "sharper": "sharper distributions",
    "filled": "values in place of the zeros of (?P<targets>.+)",
    "-inf": "a run of -inf in (?P<targets>.+)",
    "hard": "hard values in (?P<targets>.+)",
    "flag": "(?P<targets>.+) (?P<flag>True|False)",
    "repeats": "repeats in (?P<targets>.+)",
    "ends": "both ends of the range in (?P<targets>.+)",
    "id": r"(?P<id>-?\d+) in (?P<targets>.+)",
    "random parameters": "random parameters",
    "no gradient": "no gradient for (?P<targets>.+)",
}


def variation_of(sizes: Mapping[str, int], text: str, origin: Origin) -> Variation:
    """Raise Invalid where the words stand for no call of the origin's."""
    space = origin.space

    def renamed(words: str) -> str:
        return re.sub(r"input (\d+)", lambda found: space.call.name_of(int(found[1])), words)

    changes = _named({renamed(name): n for name, n in sizes.items()}, space)
    return Variation(changes, (_edit(renamed(text), space),) if text else ())


def _named(sizes: Mapping[str, int], space: Space) -> dict[str, int]:
    changes: dict[str, int] = {}
    for name, n in sizes.items():
        if not (axis := re.fullmatch(r"dimension (\d+) of (.*)", name)):
            changes[name] = n
            continue
        axes = space.roles[axis[2]].axes if axis[2] in space.roles else ()
        if int(axis[1]) >= len(axes):
            raise Invalid(f"the case has no {name}")
        size = axes[int(axis[1])]
        changes |= {each: size.solved(each, n, {**space.sizes, **changes}) for each in size.names[-1:]}
    return changes


def _edit(text: str, space: Space) -> Edit:
    for name, pattern in _WORDINGS.items():
        if found := re.fullmatch(pattern, text):
            parts = found.groupdict()
            targets = _targets(name, parts.get("targets"), space)
            if not targets or (name in ("id", "repeats") and targets[0] not in space.having(Ids)):
                break
            if "flag" in parts:
                return Edit(name, targets, parts["flag"] == "True")
            return Edit(name, targets, int(parts["id"]) if "id" in parts else None)
    raise Invalid(f"the case has no variation {text!r}")


def _targets(edit: str, words: str | None, space: Space) -> tuple[str, ...]:
    if words is None:
        return tuple(space.having(Distribution) if edit == "sharper" else space.call.state)
    if RECIPES[edit].kind != LAYOUTS:
        return tuple(free_floats(space) if words == "every tensor" else words.split(" and "))
    names = laid_out(space) if words == "every tensor" else words.split(" and ")
    return tuple(each for each in names if may_have_layout(edit, each, space, written=()))
