"""Reading a failing call from logs that name its variation in words, and its sizes by their dimensions."""

import re
from collections.abc import Mapping

from workbench.checking.variations.edits import INCOMING, RECIPES, Edit, free_floats
from workbench.checking.variations.variation import Origin, Variation


def variation_of(sizes: Mapping[str, int], text: str, origin: Origin) -> Variation:
    space, call = origin.space, origin.space.call

    def renamed(words: str) -> str:
        return re.sub(r"input (\d+)", lambda found: call.name_of(int(found[1])), words)

    changed: dict[str, int] = {}
    for name, n in sizes.items():
        if axis := re.fullmatch(r"dimension (\d+) of (.*)", renamed(name)):
            size = space.roles[axis[2]].axes[int(axis[1])]
            changed |= {each: size.solved(each, n, space.sizes) for each in size.names[-1:]}
        else:
            changed[name] = n
    # The longest wording is tried first, since "{targets} {parameter}" fits nearly any.
    for name, recipe in sorted(RECIPES.items(), key=lambda each: -len(each[1].text)) if text else ():
        pattern = re.escape(recipe.text).replace(r"\{targets\}", "(?P<targets>.+)")
        if found := re.fullmatch(
            pattern.replace(r"\{parameter\}", r"(?P<parameter>-?\d+|True|False)"), renamed(text)
        ):
            parts = found.groupdict()
            every = [*call.tensors(), INCOMING] if recipe.kind == "layouts" else free_floats(space)
            unnamed = (
                call.state
                if name == "random parameters"
                else [k for k, x in space.roles.items() if hasattr(x, "log")]
            )
            targets = (
                every
                if parts.get("targets") == "every tensor"
                else parts["targets"].split(" and ")
                if "targets" in parts
                else unnamed
            )
            parameter = {"True": True, "False": False}.get(word := parts.get("parameter", ""), word)
            return Variation(
                changed,
                (
                    Edit(
                        name,
                        tuple(targets),
                        int(parameter) if word[-1:].isdecimal() else parameter if word else None,
                    ),
                ),
            )
    return Variation(changed)
