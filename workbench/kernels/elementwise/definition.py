"""What `@elementwise` was told: the math, its parameters and its options, validated once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, cast

import torch

from workbench.backend.program import Configured
from workbench.kernels.elementwise.settings import Launch, LaunchTable
from workbench.provenance.source import source_of

Table = torch.Tensor | Callable[[torch.dtype], torch.Tensor]
Constant = bool | int | float | str | None


@dataclass(frozen=True)
class Definition(Configured):
    math: Any
    outputs: tuple[torch.dtype | None, ...]
    dtypes: tuple[torch.dtype, ...] | None
    to_float: bool
    bits: bool
    tables: Mapping[str, Table]
    launch: LaunchTable
    backward: Callable[..., Any] | None
    overrides: Mapping[str, Constant] = field(default_factory=dict)
    tuned: bool = False
    autocast: bool = False
    widened: bool = False
    """This is the form for autocast, which promotes 16-bit floats to float32."""
    kept: tuple[int, ...] | None = None
    """Only these outputs are wanted, so the compiler drops the work and the loads of the others."""

    def __post_init__(self) -> None:
        expected = [*self.inputs, *self.table_names, *self.constant_names]
        if missing := set(self.tables) - set(self.table_names):
            raise TypeError(f"{self.name} has no parameter for the table {min(missing)!r}")
        if not self.inputs or expected != list(self.parameters):
            raise TypeError(f"{self.name} must take one or more inputs, then its tables, then its constexprs")
        if "out" in self.parameters:
            raise TypeError(f"{self.name} cannot have a parameter named 'out': callers pass their output so")
        self.check_constants(self.overrides)
        if fused := self.fused:
            takes = len(self.float_outputs) + len(self.inputs)
            if len(fused.inputs) < takes or len(fused.outputs) != len(self.inputs):
                raise TypeError(
                    f"{self.name}'s backward must take {takes} inputs (a gradient for each float output, "
                    f"then {', '.join(self.inputs)}) and have outputs={len(self.inputs)}"
                )
            # A misspelt constexpr would keep its default, and so give a wrong gradient in silence.
            unused = set(self.settable) - set(fused.settable)
            unset = set(fused.settable) - {*self.settable, *fused.overrides}
            if unused and unset:
                raise TypeError(
                    f"{self.name} has the constexpr {min(unused)!r} where its backward has {min(unset)!r}; "
                    "give them one name, or set the backward's with configure()"
                )

    @cached_property
    def name(self) -> str:
        return str(self.math.fn.__name__)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.math.fn).parameters

    @cached_property
    def constant_names(self) -> tuple[str, ...]:
        return tuple(name for name, each in self.parameters.items() if "constexpr" in str(each.annotation))

    @cached_property
    def settable(self) -> tuple[str, ...]:
        """The constexprs that a caller can set. The engine supplies `dtype`."""
        return tuple(name for name in self.constant_names if name != "dtype")

    @cached_property
    def table_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name in self.tables)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name not in (*self.tables, *self.constant_names))

    @cached_property
    def stored(self) -> tuple[int, ...]:
        return self.kept or tuple(range(len(self.outputs)))

    @cached_property
    def float_outputs(self) -> tuple[int, ...]:
        return tuple(i for i, dtype in enumerate(self.outputs) if dtype is None or dtype.is_floating_point)

    @cached_property
    def promotions(self) -> dict[Any, Any]:
        """`promotion.describe` keeps its answers here."""
        return {}

    @cached_property
    def fused(self) -> "Definition | None":
        """The definition of the backward pass, if that is an `@elementwise` function too."""
        return cast(Any, self.backward).definition if isinstance(self.backward, Configured) else None

    @cached_property
    def has_float32_backward(self) -> bool:
        """Whether the backward pass is fused, and neither it nor the function is kept from float32."""
        return self.fused is not None and all(
            each.dtypes is None or torch.float32 in each.dtypes for each in (self, self.fused)
        )

    @cached_property
    def has_plain_backward(self) -> bool:
        """Whether the fused backward pass takes just one gradient and the inputs."""
        return self.fused is not None and len(self.outputs) == 1 and not self.shared_constants

    @cached_property
    def shared_constants(self) -> tuple[str, ...]:
        """The constexprs that a fused backward pass has too, and takes from the call."""
        return tuple(name for name in self.settable if self.fused and name in self.fused.settable)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are not the default."""
        launch = {
            " ".join(str(part) for part in key if part) or "any": each for key, each in self.launch.items()
        }
        everything = {
            "outputs": self.outputs if self.outputs != (None,) else None,
            "to_float": self.to_float,
            "bits": self.bits,
            "tables": self.tables,
            "constants": self.overrides,
            "launch": launch if set(launch.values()) != {Launch()} else None,
        }
        return {name: value for name, value in everything.items() if value}

    @cached_property
    def source_hash(self) -> str:
        return source_of(self).hash

    def varied(self, settings: Mapping[str, Any]) -> "Definition":
        """With these constexprs and fields of Launch changed, for every dtype and platform."""
        launch_fields = {each.name for each in fields(Launch)} - set(self.constant_names)
        changes = {name: value for name, value in settings.items() if name in launch_fields}
        constants = {name: value for name, value in settings.items() if name not in launch_fields}
        table = {(None, None): Launch(), **self.launch} if changes else self.launch
        launch = {key: replace(each, **changes) for key, each in table.items()}
        return replace(self, launch=launch, overrides={**self.overrides, **constants}, tuned=False)

    def check_constants(self, given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            if name not in self.settable:
                known = ", ".join(self.settable) or "none"
                raise TypeError(f"{self.name} has no constexpr parameter {name!r} (it has: {known})")
            if not isinstance(value, Constant):
                raise TypeError(f"{self.name}: {name} must be a number, a string or None, not {value!r}")

    def constants(self, given: Mapping[str, Constant]) -> dict[str, Constant]:
        """Every settable constexpr's value, in order."""
        self.check_constants(given)
        values = {}
        for name in self.settable:
            value = given.get(name, self.overrides.get(name, self.parameters[name].default))
            if value is inspect.Parameter.empty:
                raise TypeError(f"{self.name} needs a value for its constexpr parameter {name!r}")
            # A default may be a `tl.constexpr`, whose value is wanted.
            values[name] = getattr(value, "value", value)
        return values


def output_dtypes(outputs: int | Sequence[torch.dtype | None]) -> tuple[torch.dtype | None, ...]:
    dtypes = (None,) * outputs if isinstance(outputs, int) else outputs
    if (
        not isinstance(dtypes, Sequence)
        or not dtypes
        or not all(isinstance(d, torch.dtype | None) for d in dtypes)
    ):
        raise TypeError(f"outputs must be a count, or a sequence of torch dtypes and None, not {outputs!r}")
    return tuple(dtypes)
