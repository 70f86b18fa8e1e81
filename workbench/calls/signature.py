"""The calls that are valid: each argument's shape in named sizes, its role, and preconditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from workbench.calls.roles import Between, Formula, MultipleOf, Role, as_role
from workbench.errors import BadInput

LAYOUTS = CONTIGUOUS, DENSE, FIXED = "contiguous", "dense", "fixed"

Choices = Sequence[int] | MultipleOf | Between
Function = Callable[..., Any]


@dataclass(frozen=True, repr=False, eq=False)
class Signature:
    """Every call that a check derives from its example is valid under this.

    arguments: by the name of the reference's parameter, or by position. Each is a shape such as
        "rows 2*half", a role such as `Ids`, a list of values, or a function of sizes and other arguments.
        For a whole number, a size stands for its value. Those that are left out are inferred.
    sizes: the values that a size may take, as a list, a `MultipleOf` or a `Between`.
    requires: one function or several, whose parameters name sizes or arguments. Each must be true.
    largest: the sizes in production, which are never allocated. A limit below one makes a kernel wrong.
    layouts: for all tensors or by name: "contiguous", "dense" along the last dimension, or "fixed" as in
        the example. By default a tensor may have any strides.
    """

    arguments: Mapping[Any, Any] = field(default_factory=dict)
    _: KW_ONLY
    sizes: Mapping[str, Choices] = field(default_factory=dict)
    requires: Function | Sequence[Function] | None = None
    largest: Mapping[str, int] = field(default_factory=dict)
    layouts: str | Mapping[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.arguments, list | tuple):
            object.__setattr__(self, "arguments", dict(enumerate(self.arguments)))
        for name in ("arguments", "sizes", "largest"):
            if not isinstance(getattr(self, name), Mapping):
                raise BadInput(f"a signature's {name} are a dict, not {getattr(self, name)!r}")
        for name, declared in self.arguments.items():
            try:
                as_role(declared, None)
            except BadInput as error:
                raise BadInput(f"in the signature of {name}: {error}") from None
        for name, choices in self.sizes.items():
            listed = isinstance(choices, list | tuple | range) and {*map(type, choices)} == {int}
            if not listed and not isinstance(choices, MultipleOf | Between):
                raise BadInput(
                    f"the values of {name} are a list of whole numbers or a MultipleOf, not {choices!r}"
                )
        if not all(type(n) is int and n > 0 for n in self.largest.values()):
            raise BadInput(f"largest takes positive whole numbers, not {self.largest!r}")
        layouts = self.layouts.values() if isinstance(self.layouts, Mapping) else [self.layouts]
        if unknown := [each for each in layouts if each not in LAYOUTS]:
            raise BadInput(f"there is no layout {unknown[0]!r}; choose from {', '.join(LAYOUTS)}")
        if not all(map(callable, self._requires())):
            raise BadInput(f"requires takes a function or a list of them, not {self.requires!r}")

    @property
    def preconditions(self) -> list[Formula]:
        return [each if isinstance(each, Formula) else Formula(each) for each in self._requires()]

    def _requires(self) -> Sequence[Any]:
        if self.requires is None:
            return []
        return self.requires if isinstance(self.requires, list | tuple) else [self.requires]

    def __repr__(self) -> str:
        """This is code to paste."""

        def spelt(declared: Any) -> str:
            return repr(
                Formula(declared) if callable(declared) and not isinstance(declared, Role) else declared
            )

        lines = ["    {", *(f"        {name!r}: {spelt(x)}," for name, x in self.arguments.items()), "    },"]
        preconditions = self.preconditions
        options = {
            "sizes": self.sizes,
            "requires": preconditions[0] if len(preconditions) == 1 else preconditions,
            "largest": self.largest,
            "layouts": self.layouts,
        }
        lines += [f"    {name}={value!r}," for name, value in options.items() if value]
        return "\n".join(["wb.Signature(", *lines, ")"])
