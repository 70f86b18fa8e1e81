"""What an argument means, and so which values it may take."""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal

import torch

from workbench.calls import shapes
from workbench.errors import BadInput
from workbench.provenance.source import lambda_text

Sizes = Mapping[str, int]
Bound = int | str


class Role:
    """`shape` is None for an argument that is no tensor."""

    shape: str | None

    def __post_init__(self) -> None:
        self.axes, self.bounds  # noqa: B018  (A size that cannot be read is named at once.)
        if isinstance(self, Offsets | Lengths | Ids):
            shapes.shape(self.shape)
        for name in ("least", "padding"):
            if (n := getattr(self, name, None)) is not None and type(n) is not int:
                raise BadInput(f"{name} is a whole number, not {n!r}")

    def __repr__(self) -> str:
        given = [(x, getattr(self, x.name)) for x in fields(self)]  # type: ignore[arg-type]
        words = [
            f"{x.name}={value!r}"
            if x.name not in ("shape", "low", "high") or x.default is None
            else repr(value)
            for x, value in given
            if value is not x.default
        ]
        return f"wb.{type(self).__name__}({', '.join(words)})"

    @property
    def axes(self) -> tuple[shapes.Size, ...]:
        return () if self.shape is None else shapes.shape(self.shape)

    @property
    def bounds(self) -> tuple[shapes.Size, ...]:
        """The sizes that limit its values."""
        return ()

    def violation(self, value: Any, sizes: Sizes) -> str | None:
        """Say how a value of the right shape fails the role, in words that can follow its name."""
        return None


@dataclass(frozen=True, repr=False)
class Data(Role):
    """A tensor that may hold any values. A signature spells it as its shape alone."""

    shape: str

    def __repr__(self) -> str:
        return repr(self.shape)


@dataclass(frozen=True, repr=False)
class Fixed(Role):
    """A tensor that only ever holds the example's own values, such as a mask or a table."""

    shape: str


@dataclass(frozen=True, repr=False)
class Distribution(Role):
    """Probabilities along the last dimension, or with `log` their logarithms."""

    shape: str
    log: bool = False


@dataclass(frozen=True, repr=False)
class Offsets(Role):
    """Integers that rise from 0 to `total`, in steps of at least `least`, as `cu_seqlens` does."""

    shape: str
    total: Bound
    least: int = 0

    @property
    def bounds(self) -> tuple[shapes.Size, ...]:
        return (shapes.size(self.total),)

    def violation(self, value: torch.Tensor, sizes: Sizes) -> str | None:
        if value.dim() != 1 or not len(value) or value[0] != 0 or (value.diff() < self.least).any():
            return f"must rise from 0 in steps of at least {self.least}, along one dimension"
        if value[-1] != (total := self.bounds[0](sizes)):
            return f"ends at {int(value[-1])}, and {self.total} is {total}"
        return None


@dataclass(frozen=True, repr=False)
class Lengths(Role):
    """Integers from `least` to `upto`."""

    shape: str
    upto: Bound
    least: int = 0

    @property
    def bounds(self) -> tuple[shapes.Size, ...]:
        return (shapes.size(self.upto),)

    def violation(self, value: torch.Tensor, sizes: Sizes) -> str | None:
        upto = self.bounds[0](sizes)
        if len(stray := value[(value < self.least) | (value.long() > upto)]):
            return f"holds {int(stray[0])}, which is not from {self.least} to {self.upto} = {upto}"
        return None


@dataclass(frozen=True, repr=False)
class Ids(Role):
    """Integers below `into`, or equal to `padding`: block tables, slots, experts and labels.

    distinct: no id occurs twice, or with "rows" none does along the last dimension.
    """

    shape: str
    into: Bound
    distinct: bool | Literal["rows"] = False
    padding: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.distinct not in (True, False, "rows"):
            raise BadInput(f"distinct is True, False or 'rows', not {self.distinct!r}")

    @property
    def bounds(self) -> tuple[shapes.Size, ...]:
        return (shapes.size(self.into),)

    def live(self, value: torch.Tensor) -> torch.Tensor:
        return (
            torch.ones_like(value, dtype=torch.bool) if self.padding is None else value.long() != self.padding
        )

    def violation(self, value: torch.Tensor, sizes: Sizes) -> str | None:
        into, live = self.bounds[0](sizes), self.live(value)
        if len(stray := value[live & ((value < 0) | (value.long() >= into))]):
            fix = f"; if that is padding, declare padding={int(stray[0])}" if stray[0] < 0 else ""
            return f"holds {int(stray[0])}, which is not below {self.into} = {into} and from 0{fix}"
        if self.distinct and value.numel():
            ids = torch.where(
                live, value.long(), -1 - torch.arange(value.numel(), device=value.device).view(value.shape)
            )
            rows = ids.reshape(-1, value.shape[-1] if self.distinct == "rows" else value.numel())
            if (rows.sort().values.diff() == 0).any():
                return "holds an id twice, and is declared distinct"
        return None


@dataclass(frozen=True, repr=False)
class Between(Role):
    """A number of the example's type, ends included, or with a shape a tensor. An end may be a size."""

    low: float | str
    high: float | str
    shape: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bounds and not (
            isinstance(self.low, Real) and isinstance(self.high, Real) and self.low <= self.high
        ):
            raise BadInput(f"Between takes two numbers, the lower first, not {self.low!r} and {self.high!r}")

    @property
    def bounds(self) -> tuple[shapes.Size, ...]:
        return tuple(shapes.size(each) for each in (self.low, self.high) if isinstance(each, str))

    def ends(self, sizes: Sizes) -> tuple[float, float]:
        low, high = (shapes.size(x)(sizes) if isinstance(x, str) else x for x in (self.low, self.high))
        return low, high

    def violation(self, value: Any, sizes: Sizes) -> str | None:
        low, high = self.ends(sizes)
        if not isinstance(value, torch.Tensor | Real):
            return f"is {value!r}, which is no number"
        # A tensor compares in its own dtype, in which an end may have been rounded.
        if torch.as_tensor((value < low) | (value > high)).any():  # type: ignore[operator]
            return f"is not between {low} and {high}"
        return None


@dataclass(frozen=True, repr=False)
class OneOf(Role):
    """A signature spells it as a list."""

    values: tuple[Any, ...]
    shape: None = None

    def __repr__(self) -> str:
        return repr(list(self.values))

    def violation(self, value: Any, sizes: Sizes) -> str | None:
        return None if value in self.values else f"is {value!r}, which is none of {self}"


@dataclass(frozen=True, repr=False)
class Count(Role):
    """A whole number that equals a size. A signature spells it as that size."""

    size: str
    shape: None = None

    def __repr__(self) -> str:
        return repr(self.size)

    @property
    def bounds(self) -> tuple[shapes.Size, ...]:
        return (shapes.size(self.size),)

    def violation(self, value: Any, sizes: Sizes) -> str | None:
        return None if value == (n := self.bounds[0](sizes)) else f"is {value}, and {self.size} is {n}"


@dataclass(frozen=True, repr=False)
class Formula(Role):
    """A function whose parameters name sizes or arguments: a precondition, or an argument that follows
    others.
    """

    function: Callable[..., Any]
    text: str = ""
    shape: None = None

    @classmethod
    def of(cls, text: str) -> "Formula":
        """Make one that inference has written, so that what is printed is what runs."""
        return cls(eval(compile(ast.parse(text, mode="eval"), "<signature>", "eval"), {}), text)

    def __repr__(self) -> str:
        text = self.text or lambda_text(self.function)
        # A lambda that was typed at a prompt has no source, and the signature must still print as code.
        return f"lambda {', '.join(self.parameters)}: ..." if text.startswith("#") else text

    @property
    def parameters(self) -> Sequence[str]:
        return [
            name for name, x in inspect.signature(self.function).parameters.items() if x.default is x.empty
        ]

    def __call__(self, known: Mapping[str, Any]) -> Any:
        return self.function(**{name: known[name] for name in self.parameters})


@dataclass(frozen=True)
class MultipleOf:
    """The values of a size that this number divides."""

    step: int

    def __post_init__(self) -> None:
        if type(self.step) is not int or self.step < 1:
            raise BadInput(f"MultipleOf takes a positive whole number, not {self.step!r}")

    def __repr__(self) -> str:
        return f"wb.MultipleOf({self.step})"

    def __contains__(self, n: int) -> bool:
        return n % self.step == 0


def as_role(declared: Any, value: Any) -> Role:
    """Read a signature's entry for an argument that has this value in the example."""
    if isinstance(declared, Role):
        return declared
    if isinstance(declared, str):
        return Count(declared) if type(value) is int else Data(declared)
    if isinstance(declared, list | tuple | range) and len(declared):
        return OneOf(tuple(declared))
    if callable(declared) and not isinstance(declared, type):
        return Formula(declared)
    raise BadInput(
        f"{declared!r} is neither a shape, a role such as wb.Ids(...), a list of values nor a function"
    )


def lengths_of(role: Role, value: torch.Tensor) -> torch.Tensor:
    return value.diff() if isinstance(role, Offsets) else value
