"""A call as plain data, which can be saved and built again without running any of the user's code."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, StrictBool, StrictInt, StrictStr, model_validator

from workbench.calls.call import Call
from workbench.capturing.tensors import Form, TensorForm, forms_of, tensors_from
from workbench.errors import BadInput
from workbench.kernels.elementwise.promotion import dtype_name


class Tensor(Form):
    kind: Literal["tensor"] = "tensor"
    index: NonNegativeInt


class Spelt(Form):
    """A value that JSON has no spelling for. An "object" is known by the name of its class alone."""

    kind: Literal["float", "dtype", "device", "object"]
    text: str


class Group(Form):
    """`keys` are a dict's."""

    kind: Literal["tuple", "list", "dict"]
    items: tuple["Node", ...]
    keys: tuple[StrictStr | StrictInt, ...] = ()

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        if len(self.keys) != (len(self.items) if self.kind == "dict" else 0):
            raise ValueError("a dict needs one key for each item, and nothing else has keys")
        return self

    def leaves(self) -> Iterator["Node"]:
        for each in self.items:
            yield from each.leaves() if isinstance(each, Group) else [each]


Node = (
    Annotated[Tensor | Spelt | Group, Field(discriminator="kind")] | StrictBool | StrictInt | StrictStr | None
)


class CallForm(Form):
    """`arguments` is the pair of the positional and the keyword arguments."""

    arguments: Group
    tensors: tuple[TensorForm, ...]

    @model_validator(mode="after")
    def _is_a_call(self) -> Self:
        if [getattr(each, "kind", None) for each in self.arguments.items] != ["tuple", "dict"]:
            raise ValueError("the arguments must be a tuple and a dict")
        if any(isinstance(x, Tensor) and x.index >= len(self.tensors) for x in self.arguments.leaves()):
            raise ValueError("an argument names a tensor that is not there")
        return self

    @property
    def layout(self) -> tuple[Any, ...]:
        """It is equal for calls that differ only in their numbers and values."""
        bare = (each.model_copy(update={"values": None, "spread": None}) for each in self.tensors)
        return _without_numbers(self.arguments), *bare

    @property
    def nbytes(self) -> int:
        return sum(len(each.values or b"") for each in self.tensors)


@dataclass(frozen=True)
class Build:
    """A Case's `build`. The form is kept as text, so that a study's hash covers all of it.

    objects: the arguments that are not data, such as modules, in their order. A saved capture has none.
    """

    form: str
    objects: tuple[Any, ...] = ()

    def __call__(self, device: torch.device) -> Call:
        form = CallForm.model_validate_json(self.form)
        tensors, objects = tensors_from(form.tensors, torch.device(device)), list(self.objects)

        def value(node: Node) -> Any:
            match node:
                case Tensor():
                    return tensors[node.index]
                case Group(kind="dict"):
                    return dict(zip(node.keys, map(value, node.items), strict=True))
                case Group():
                    return (tuple if node.kind == "tuple" else list)(map(value, node.items))
                case Spelt(kind="float"):
                    return float(node.text)
                case Spelt(kind="dtype") if isinstance(vars(torch).get(node.text), torch.dtype):
                    return vars(torch)[node.text]
                case Spelt(kind="device"):
                    return device
                case Spelt() if objects:
                    return objects.pop(0)
                case Spelt():
                    raise BadInput(
                        f"an argument was a {node.text}, which a saved capture does not hold; "
                        "capture a function that takes only tensors and plain values"
                    )
            return node

        args, kwargs = value(form.arguments)
        return Call(*args, **kwargs)

    @property
    def kind(self) -> tuple[Any, ...]:
        """Cases of one kind differ only in sizes, numbers and values, so they share their variations."""
        form = CallForm.model_validate_json(self.form)
        return _without_numbers(form.arguments), *((x.dtype, len(x.shape)) for x in form.tensors)


def form_of(
    args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[CallForm, list[torch.Tensor], list[Any]]:
    """Describe a call, and return with that its distinct tensors and its other objects."""
    tensors: dict[torch.Tensor, int] = {}
    objects = []

    def node(value: Any) -> Node:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            return Tensor(index=tensors.setdefault(value, len(tensors)))
        if type(value) in (tuple, list, torch.Size):
            return Group(kind="list" if type(value) is list else "tuple", items=tuple(map(node, value)))
        if type(value) is dict and all(type(key) in (str, int) for key in value):
            return Group(kind="dict", items=tuple(map(node, value.values())), keys=tuple(value))
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            return Spelt(kind="float", text=repr(float(value)))
        if isinstance(value, torch.dtype):
            return Spelt(kind="dtype", text=dtype_name(value))
        if isinstance(value, torch.device):
            return Spelt(kind="device", text="")
        objects.append(value)
        return Spelt(kind="object", text=str(value) if isinstance(value, enum.Enum) else type(value).__name__)

    arguments = Group(kind="tuple", items=(node(args), node(dict(sorted(kwargs.items())))))
    return (
        CallForm.model_construct(arguments=arguments, tensors=(*forms_of([*tensors]),)),
        [*tensors],
        objects,
    )


def _without_numbers(node: Node) -> Any:
    if isinstance(node, Group):
        return node.kind, node.keys, *map(_without_numbers, node.items)
    if isinstance(node, Spelt) and node.kind == "float":
        return float
    return int if type(node) is int else node
