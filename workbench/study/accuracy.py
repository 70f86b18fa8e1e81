"""The verdict on one elementwise function in one dtype: its error in ULPs, and its faults of launching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
import torch

from workbench.backend.device import resolve
from workbench.backend.live import forget_old_code
from workbench.backend.source import source_of
from workbench.checking import answers, exact, launches
from workbench.checking.allowance import Allowance
from workbench.checking.answers import Answers
from workbench.checking.exhaustive import Screen, applies
from workbench.errors import BadInput
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.records.format import PASSED, WRONG
from workbench.reporting import error_plot
from workbench.reporting.plots import Plot
from workbench.study import failure
from workbench.study.case import parse_dtype
from workbench.study.operator import Operator, Tolerance, as_operator
from workbench.study.sweep import swept

_MOST_LISTED = 32


@dataclass(frozen=True)
class Verdict:
    """status: "passed", "wrong", "failed" or "not run".

    errors: the first `input` with the ULPs of `ours` and of the `reference`. After an exhaustive
        check, a row stands for the worst of 65,536 neighbours.
    """

    status: str
    detail: str
    title: str = field(repr=False)
    errors: pd.DataFrame = field(repr=False)
    figures: dict[str, Any] = field(repr=False)
    """What a record keeps of it."""
    values: dict[str, torch.Tensor] = field(repr=False)
    """The inputs and first results, which `errors` follows row by row unless the check was exhaustive."""

    def plot(self) -> Plot:
        """Error against input, beside the reference's."""
        return error_plot.errors({self.title: self.errors})


def check(
    function: Callable[..., Any],
    reference: Callable[..., Any] | Operator,
    dtype: torch.dtype | str,
    *,
    device: torch.device | str | None = None,
    ulps: Tolerance = None,
    exhaustive: bool = False,
    other_layouts: bool = True,
) -> Verdict:
    """Judge an elementwise callable against a torch function or an Operator.

    ulps: the error allowed, in place of the operator's contract.
    exhaustive: on a GPU, go on to all 2^32 inputs where there are that many.
    other_layouts: whether to try awkward sizes and strides too.
    """
    operator, dtype, target = as_operator(reference), parse_dtype(dtype), resolve(device)
    if exhaustive and target.type == "cpu":
        raise BadInput("an exhaustive check needs a GPU: the interpreter would take hours")
    forget_old_code(source_of(function))
    trial = _Check(partial(failure.call, function, target), operator, dtype, target, ulps)
    try:
        fault = trial.sweep() or (trial.awkward() if other_layouts else None)
        # A kernel that only errs in value goes on, so that the counts and the smallest input are final.
        if exhaustive and applies(dtype, operator.input_count()) and fault == trial.ours.fault():
            fault = trial.everything()
        status, detail = (WRONG, fault) if fault else (PASSED, trial.summary())
        if trial.ours.failing and dtype == torch.float64 and not operator.oracle_for(dtype):
            detail += (
                ". In float64 that is only the reference's own result: allow some ULPs, or give an oracle"
            )
    except (failure.CandidateError, torch.OutOfMemoryError) as error:
        status, detail = failure.status_of(error, function, target)
    title = f"{operator.name}, {dtype_name(dtype)}"
    return Verdict(status, detail, title, pd.DataFrame(trial.errors), trial.figures(), trial.values)


class _Check:
    def __init__(
        self,
        call: Callable[..., Any],
        operator: Operator,
        dtype: torch.dtype,
        device: torch.device,
        ulps: Tolerance,
    ) -> None:
        self._call, self._operator, self._dtype, self._device = call, operator, dtype, device
        self._answers = swept(operator, dtype, device)
        self._tallies = partial(operator.tallies, self._answers.wanted[0].dtype, ulps)
        self.ours, self.theirs = self._tallies()
        self.errors: dict[str, Any] = {"input": self._answers.inputs[0].double().cpu()}
        self.values = {f"input {i + 1}": x.cpu() for i, x in enumerate(self._answers.inputs)}
        if self._answers.own is not None:
            self.errors["reference"] = self.theirs.add(self._answers, self._answers.own).cpu()

    def sweep(self) -> str | None:
        got, fault = launches.run_fenced(self._call, self._answers.inputs)
        if fault := fault or exact.form_fault(got, self._answers.wanted):
            return fault
        self.values |= {"result": got[0].detach().cpu(), "right result": self._answers.wanted[0].cpu()}
        self.errors["ours"] = self.ours.add(self._answers, got).cpu()
        if not self.ours.inputs:
            raise BadInput(f"the domain of {self._operator.name} holds none of the inputs that are tried")
        return self.ours.fault()

    def awkward(self) -> str | None:
        def judge(got: Sequence[Any], picks: torch.Tensor, arranged: Sequence[torch.Tensor]) -> str | None:
            chosen, tally = self._answers.at(picks), replace(self._tallies()[0], allowed=self.ours.allowed)
            if fault := exact.form_fault(got, chosen.wanted):
                return fault
            if chosen.own is not None and isinstance(tally.allowed, Allowance):
                # torch's vector and scalar loops can disagree, so ask it again on this layout.
                chosen = replace(chosen, own=exact.as_outputs(self._operator.reference(*arranged)))
            tally.add(chosen, got)
            return tally.fault()

        return launches.fault(self._call, self._answers.inputs, judge)

    def everything(self) -> str | None:
        operator = self._operator
        screen = Screen(operator.reference, operator.oracle, _closer_in_float64(operator, self._answers))
        run = partial(screen.run, dtype=self._dtype, count=operator.input_count(), device=self._device)
        self.ours, self.theirs = self._tallies()
        if self.theirs.teaches:  # the reference's errors set the limit, and have to be known first
            run(operator.reference, self.theirs, replace(self.theirs, teaches=None))
            self.theirs = replace(self._tallies()[1], teaches=None)
        self.errors = run(self._call, self.ours, self.theirs)
        return self.ours.fault()

    def summary(self) -> str:
        text = f"{self.ours.inputs} inputs, {self.ours.limit()} allowed; {self.ours.summary()}"
        if self.theirs.inputs:
            text += f" (the reference: {self.theirs.summary()})"
        return text

    def figures(self) -> dict[str, Any]:
        figures = {}
        for name, tally, column in (("candidate", self.ours, "ours"), ("baseline", self.theirs, "reference")):
            if tally.inputs:
                figures[name] = tally.as_data()
                if self._dtype.itemsize * len(self._answers.inputs) <= 2 and tally.misrounded <= _MOST_LISTED:
                    # A whole sweep is in the order of its inputs' bits.
                    figures[name]["misrounded_bits"] = self.errors[column].nonzero().flatten().tolist()
        return figures


def _closer_in_float64(operator: Operator, known: Answers) -> bool:
    if known.own is None or not known.wanted[0].is_floating_point():
        return False
    try:
        wide = answers.rounded(answers.in_float64(operator.reference, known.inputs), known.own)
    except (RuntimeError, TypeError):
        return False
    misses = [
        int(exact.differing(each[0], known.wanted[0], operator.nan_sign).sum()) for each in (wide, known.own)
    ]
    return misses[0] <= misses[1]
