"""The inputs on which an elementwise operator is always judged in one dtype, with their right results."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import torch

from workbench.backend.modules import module_of, state_of
from workbench.calls.call import Call
from workbench.checking.judging import exact
from workbench.checking.judging.tolerance import Source, Tolerance
from workbench.checking.operator import AS_REFERENCE, Operator
from workbench.checking.reference.asking import expect, random_state
from workbench.checking.reference.expected import Expected
from workbench.checking.reference.library_functions import library_function
from workbench.checking.variations import inputs
from workbench.errors import BadInput

_USUAL_DTYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)


def default_dtypes(operator: Operator, device: torch.device) -> list[torch.dtype]:
    """Return the floats that the reference takes, or if there are none, the integers."""
    taken = [dtype for dtype in _USUAL_DTYPES if sample_result(operator, dtype, device) is not None]
    if not taken:
        raise BadInput(f"{operator.name} is not an elementwise function of {operator.input_count()} tensors")
    return [dtype for dtype in taken if dtype.is_floating_point] or taken


def sample_result(
    operator: Operator, dtype: torch.dtype, device: torch.device, rank: int = 1
) -> exact.Tensors | None:
    """Return the reference's outputs for a few elements, or None unless it is elementwise at this rank."""
    if (operator.dtypes is not None and dtype not in operator.dtypes) or _has_state(operator):
        return None
    shape = (*[2] * (rank - 1), 3)
    values = torch.tensor([5, 1, 2, 7, 3, 6, 4]).repeat(prod(shape))[: prod(shape)].view(shape)
    probes = [(values + i).to(device, dtype) for i in range(operator.input_count())]
    try:
        given, before = [x.clone() for x in probes], random_state()
        together = exact.as_outputs(operator.reference(*given))
        # The reference may work in place, or draw random numbers.
        if not exact.same(given, probes) or not exact.same(random_state(), before):
            return None
        apart = [
            exact.as_outputs(operator.reference(*(x.flatten()[i : i + 1].clone() for x in probes)))
            for i in range(prod(shape))
        ]
        joined = [torch.cat(parts).view(shape) for parts in zip(*apart, strict=True)]
        torch.testing.assert_close(together, joined, equal_nan=True)
    except Exception:
        return None
    return together


def is_swept(operator: Operator, dtype: torch.dtype, device: torch.device, rank: int) -> bool:
    """Say whether an operator is held to each element's own ULPs, as one of a math library is."""
    if sample_result(operator, dtype, device, rank) is None:
        return False
    if operator.oracle or operator.hard_inputs or operator.ulps is not None or not dtype.is_floating_point:
        return True
    return library_function(operator.reference, operator.input_count(), device) is not None


def _has_state(operator: Operator) -> bool:
    module = module_of(operator.reference)
    return module is not None and bool(state_of(module))


def _defined(operator: Operator, columns: Sequence[torch.Tensor]) -> torch.Tensor:
    """Mark the inputs on which an integer reference neither divides by zero nor traps on a minimum."""
    dtype, safe = columns[0].dtype, torch.ones(len(columns[0]), dtype=torch.bool)
    for position, x in enumerate(columns):
        try:
            operator.reference(*(torch.tensor([i != position]).to(dtype) for i in range(len(columns))))
        except RuntimeError:
            safe &= x != 0
        if dtype.is_signed and dtype.itemsize >= 4:
            safe &= x != torch.iinfo(dtype).min
    return safe


# The oracle takes seconds, and every iteration of a study asks it the same.
@lru_cache(maxsize=64)
def swept(operator: Operator, dtype: torch.dtype, device: torch.device) -> Expected:
    operator.require(dtype)
    if (sample := sample_result(operator, dtype, device)) is None:
        raise BadInput(f"{operator.name} is not an elementwise function of {dtype} tensors")
    columns = inputs.sweep(dtype, operator.input_count())
    if operator.hard_inputs and dtype.itemsize * len(columns) > 2:
        hard = torch.broadcast_tensors(*exact.as_outputs(operator.hard_inputs(dtype)))
        if [x.dtype for x in hard] != [dtype] * len(columns):
            raise BadInput(f"hard_inputs must give a {dtype} tensor for each input of {operator.name}")
        columns = [torch.cat([x, more.flatten()]) for x, more in zip(columns, hard, strict=True)]
    integers = not dtype.is_floating_point and dtype != torch.bool
    if integers and not operator.oracle_for(sample[0].dtype) and len(columns) > 1:
        safe = _defined(operator, columns)
        columns = [x[safe] for x in columns]
    start = (Tolerance(source=Source.REFERENCE),) * len(sample)
    return expect(operator, Call(*(x.to(device) for x in columns)), AS_REFERENCE, start, whole=True)
