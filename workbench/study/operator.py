"""What must be computed."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.checking.exact import Oracle
from workbench.errors import BadInput


@dataclass(frozen=True)
class Operator:
    """A reference to be timed against, and optionally more to check with.

    oracle: `oracle(dtype, *numbers)` gives one element's exact result. It overrules the reference.
    hard_inputs: `hard_inputs(dtype)` gives CPU tensors, one per input, that every iteration must pass.
    inputs: how many tensors it takes, where the reference's signature does not say.
    nan_sign: whether the sign of a NaN result is part of the contract.
    dtypes: those that a case may have; by default any.
    """

    name: str
    reference: Callable[..., Any]
    oracle: Oracle | None = None
    hard_inputs: Callable[[torch.dtype], Sequence[torch.Tensor]] | None = None
    inputs: int | None = None
    nan_sign: bool = False
    dtypes: tuple[torch.dtype, ...] | None = None

    def __post_init__(self) -> None:
        if not callable(self.reference):
            raise TypeError(f"the reference of {self.name!r} must be callable, not {self.reference!r}")

    def input_count(self) -> int:
        if self.inputs is not None:
            return self.inputs
        # torch's builtins have no signature, but torch keeps a stand-in with one for each.
        function = torch.overrides.get_testing_overrides().get(self.reference, self.reference)
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        if count := sum(p.default is p.empty for p in positional):
            return count
        raise BadInput(f"cannot tell how many inputs {self.name!r} takes; pass Operator(..., inputs=N)")
