"""The verdict on one elementwise function in one dtype: its error in ULPs, and its faults of launching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.backend.interpreter import running_on
from workbench.checking import exact, inputs, launches, ulp
from workbench.errors import BadInput
from workbench.records.format import FAILED, PASSED, WRONG
from workbench.study.operator import Operator
from workbench.study.trial import explain

_USUAL_DTYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)


@dataclass(frozen=True)
class Verdict:
    status: str
    detail: str


def default_dtypes(operator: Operator, device: torch.device) -> list[torch.dtype]:
    """The floats that the reference takes, or if there are none, the integers."""
    taken = [dtype for dtype in _USUAL_DTYPES if _sample_result(operator, dtype, device) is not None]
    if not taken:
        raise BadInput(f"{operator.name} is not an elementwise function of {operator.input_count()} tensors")
    return [dtype for dtype in taken if dtype.is_floating_point] or taken


def judge(
    function: Callable[..., Any],
    operator: Operator,
    dtype: torch.dtype,
    device: torch.device,
    ulps: float | None,
) -> Verdict:
    """Without `ulps`, an oracle allows no error, and a reference allows as much as it makes itself."""
    if (sample := _sample_result(operator, dtype, device)) is None:
        raise BadInput(f"{operator.name} is not an elementwise function of {dtype} tensors")
    columns = inputs.sweep(dtype, operator.input_count())
    if operator.hard_inputs and dtype.itemsize * len(columns) > 2:
        columns = [torch.cat(pair) for pair in zip(columns, operator.hard_inputs(dtype), strict=True)]
    if not operator.oracle and not dtype.is_floating_point and dtype != torch.bool:
        # torch's CPU kernels raise or trap on a zero divisor, and on the minimum over -1.
        safe = torch.stack([(x != 0) & (x != torch.iinfo(dtype).min) for x in columns]).all(0)
        columns = [x[safe] for x in columns]
    columns = [x.to(device) for x in columns]
    wanted, own = _truth(operator, columns, sample)
    excused = own if ulps is None else wanted
    if ulps is None:
        ulps = max(
            float(ulp.distance(*pair).nan_to_num(posinf=0).max()) for pair in zip(own, wanted, strict=True)
        )
    worst = 0.0

    def call(*arguments: torch.Tensor) -> Any:
        with running_on(device):
            return function(*arguments)

    def wrong_values(got: Sequence[Any], picks: torch.Tensor) -> str | None:
        nonlocal worst
        if fault := exact.form_fault(got, [each[picks] for each in wanted]):
            return fault
        picks = picks.flatten().to(device)
        for output, right, theirs in zip(got, wanted, excused, strict=True):
            ours = output.flatten()
            errors = ulp.distance(ours, right[picks], operator.nan_sign)
            worst = max(worst, float(errors.max()))
            failing = (errors > ulps) & exact.differing(ours, theirs[picks], operator.nan_sign)
            if failing.any():
                at, given = _smallest([x[picks] for x in columns], failing)
                count = f"{int(failing.sum())} of {len(ours)} inputs exceed {ulps:g} ULP"
                values = f"got {_show(ours[at])}, wanted {_show(right[picks[at]])}"
                return f"{count}. The smallest is {given}: {values}"
        return None

    try:
        got, fault = launches.run_fenced(call, columns)
        fault = fault or wrong_values(got, torch.arange(len(columns[0])))
        fault = fault or launches.fault(call, columns, wrong_values)
    except Exception as error:
        return Verdict(FAILED, explain(error))
    if fault:
        return Verdict(WRONG, fault)
    return Verdict(PASSED, f"{len(columns[0])} inputs, worst error {worst:g} ULP, allowed {ulps:g}")


def _smallest(columns: Sequence[torch.Tensor], failing: torch.Tensor) -> tuple[int, str]:
    """The position of the failing input of least magnitude, and its text."""
    positions = failing.nonzero().flatten()
    sizes = [x[positions].double().abs().nan_to_num(torch.inf, torch.inf) for x in columns]
    at = int(positions[torch.stack(sizes).sum(0).argmin()])
    return at, ", ".join(_show(x[at]) for x in columns)


def _sample_result(
    operator: Operator, dtype: torch.dtype, device: torch.device
) -> Sequence[torch.Tensor] | None:
    if operator.dtypes is not None and dtype not in operator.dtypes:
        return None
    try:
        results = exact.as_outputs(
            operator.reference(*torch.ones(operator.input_count(), 3, dtype=dtype, device=device))
        )
    except (RuntimeError, TypeError):
        return None
    return results if all(isinstance(each, torch.Tensor) and each.shape == (3,) for each in results) else None


def _truth(
    operator: Operator, columns: Sequence[torch.Tensor], sample: Sequence[torch.Tensor]
) -> tuple[Sequence[torch.Tensor], Sequence[torch.Tensor]]:
    """The right results, and those that set the default tolerance: the reference's own, or the oracle's."""
    if operator.oracle:
        rows = zip(*(x.tolist() for x in columns), strict=True)
        answers = zip(
            *(exact.as_outputs(operator.oracle(sample[0].dtype, *row)) for row in rows), strict=True
        )
        wanted = [_tensor(values, like) for values, like in zip(answers, sample, strict=True)]
        return wanted, wanted
    own = exact.as_outputs(operator.reference(*columns))
    if not columns[0].is_floating_point():
        return own, own
    precise = exact.as_outputs(operator.reference(*(x.double() for x in columns)))
    wanted = [
        ulp.round_once(theirs, each.dtype) if each.is_floating_point() else each
        for theirs, each in zip(precise, own, strict=True)
    ]
    return wanted, own


def _tensor(values: Sequence[Any], like: torch.Tensor) -> torch.Tensor:
    if not like.is_floating_point():
        return like.new_tensor(values)
    precise = torch.tensor(values, dtype=torch.float64)
    # Narrowing drops a NaN's sign, so it is put back on the bits.
    size = exact.bits(precise.to(like.dtype))
    size = size & torch.iinfo(size.dtype).max
    return (
        torch.where(precise.signbit(), size | torch.iinfo(size.dtype).min, size)
        .view(like.dtype)
        .to(like.device)
    )


def _show(element: torch.Tensor) -> str:
    pattern = int(exact.bits(element)) % (1 << 8 * element.itemsize)
    return f"{element.item()!r} (0x{pattern:0{2 * element.itemsize}X})"
