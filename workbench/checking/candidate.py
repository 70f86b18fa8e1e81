"""What is checked: a candidate, and the rows that it must pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from workbench.backend.torch_compat import is_compiled
from workbench.calls.call import Function
from workbench.calls.case import Case, parse_dtype
from workbench.checking.operator import Operator, Ulps
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.provenance.source import Source


class Form(NamedTuple):
    """What a case's arguments are like.

    dtype: theirs, if they are the operator's inputs and all have the same.
    shape: theirs, if besides that they are all tensors of one shape.
    """

    dtype: torch.dtype | None
    shape: tuple[int, ...] | None
    rank: int
    backward: bool = False
    dtypes: tuple[torch.dtype, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """One function for one operator. Its results are logged under `source`, also once it is tuned.

    known: what a checker has worked out about the cases, which would take a build of each to repeat.
    """

    operator: Operator
    function: Function
    source: Source
    cases: Sequence[Case]
    ulps: Ulps = None
    tuned: bool = False
    known: dict[Any, Any] = field(default_factory=dict, compare=False)

    @property
    def is_generated(self) -> bool:
        """Say whether a compiler or the engine wrote the function's indexing.

        Its sizes and layouts are then not varied, since each would cost a compile and test none of the user's
        code.
        """
        ours = getattr(getattr(self.function, "func", self.function), "__module__", None) == "workbench.ops"
        is_elementwise = isinstance(self.function, Elementwise) or (ours and bool(self.source.configured))
        return is_elementwise or is_compiled(self.function)


@dataclass(frozen=True)
class HardInputs:
    """The row of a study that judges an operator's hard inputs in one dtype. It is never timed."""

    dtype: torch.dtype
    shape: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return f"{dtype_name(self.dtype)} hard inputs"

    def as_data(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": dtype_name(self.dtype), "check_only": True}


def form_of(operator: Operator, case: Case, device: torch.device, seed: int) -> Form:
    if case.build is None:
        alike = case.layout not in ("outer", "row") and "number" not in case.values
        shape = {"transposed": case.shape[::-1], "permuted": case.shape[2:] + case.shape[:2]}.get(
            case.layout, case.shape
        )
        return Form(case.dtype, shape if alike else None, len(shape), operator.backward, (case.dtype,))
    try:
        call = case.call(0, device, seed)
    except torch.OutOfMemoryError:
        return Form(None, None, 0, operator.backward)
    tensors = list(call.tensors().values())
    dtypes = {each.dtype if isinstance(each, torch.Tensor) else None for each in call.args}
    form = Form(
        None,
        None,
        max((x.dim() for x in tensors), default=0),
        operator.backward or any(x.requires_grad for x in tensors),
        tuple(x.dtype for x in tensors),
    )
    # The operator's arity may be unknown, and the checker has no inputs for some dtypes.
    with suppress(BadInput):
        if len(dtypes) == 1 and not call.kwargs and len(call.args) == operator.input_count() and form.rank:
            shapes = {tuple(x.shape) for x in tensors if x.numel()}
            return form._replace(
                dtype=parse_dtype(dtypes.pop()), shape=shapes.pop() if len(shapes) == 1 else None
            )
    return form
