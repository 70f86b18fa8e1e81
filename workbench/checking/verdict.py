"""The judge's answer."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch

from workbench.calls.call import Call
from workbench.calls.signature import Signature
from workbench.checking.judging.error_stats import ErrorStats
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.production.limits import Limit
from workbench.checking.running.failure import Failure
from workbench.checking.variations.coverage import Coverage
from workbench.errors import BadInput
from workbench.records.format import PASSED
from workbench.reporting.plots import Plot, error_plot


@dataclass(frozen=True)
class Verdict:
    """The status is "passed", "wrong", "failed" or "not run", and the verdict is true only if it passed.

    mismatches: the wrong elements of each output that has any.
    call: the smallest arguments that were found on which the candidate does not pass.
    candidate, reference, gradients: the errors of both in the forward pass, and in the gradients.
    tolerances: what the forward pass and the gradients were held to, in words.
    variations: how many calls of each kind were derived from the example and judged.
    refused: the variations that the candidate turned down with a clear error.
    recipe: the variation from which `call` can be built again, as plain data.
    faults: a verdict for each distinct fault that the variations found, of which this is the first.
    failure: what went wrong in the run itself, such as an error or an access out of bounds.
    signature: the declared or inferred one. Its repr is code to paste.
    coverage: what the variations tried, and what they did not.
    limits: the sizes at which a kernel that passed would break, those that give wrong results first.
    errors: after an elementwise check, the first `input` with the ULPs of `ours` and of the `reference`.
        After an exhaustive one, a row stands for the worst of 65,536 neighbours.
    values: that check's inputs and first results, which `errors` follows unless it was exhaustive.
    """

    status: str
    detail: str
    call: Call | None = field(default=None, repr=False)
    candidate: ErrorStats = field(default=ErrorStats(), repr=False)
    reference: ErrorStats = field(default=ErrorStats(), repr=False)
    gradients: tuple[ErrorStats, ErrorStats] = field(default=(ErrorStats(), ErrorStats()), repr=False)
    variations: dict[str, int] = field(default_factory=dict, repr=False)
    refused: tuple[str, ...] = field(default=(), repr=False)
    recipe: dict[str, Any] = field(default_factory=dict, repr=False)
    title: str = field(default="", repr=False)
    errors: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    values: dict[str, torch.Tensor] = field(default_factory=dict, repr=False)
    tolerances: tuple[str, ...] = field(default=("", ""), repr=False)
    mismatches: tuple[Mismatch, ...] = field(default=(), repr=False)
    faults: tuple["Verdict", ...] = field(default=(), repr=False)
    failure: Failure | None = field(default=None, repr=False)
    signature: Signature | None = field(default=None, repr=False)
    coverage: Coverage = field(default_factory=Coverage, repr=False)
    limits: tuple[Limit, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.status == PASSED

    @property
    def figures(self) -> dict[str, Any]:
        """The forward pass's errors, as a record keeps them."""
        return figures_of(self.candidate, self.reference)

    def plot(self) -> Plot:
        """Plot an elementwise check's errors against the input, beside the reference's."""
        if self.errors.empty:
            raise BadInput("only a check of an elementwise function by its dtype has errors to plot")
        return error_plot.errors({self.title: self.errors})


def figures_of(candidate: ErrorStats, reference: ErrorStats) -> dict[str, Any]:
    sides = {"candidate": candidate, "baseline": reference}
    return {name: stats.as_data() for name, stats in sides.items() if stats.inputs}
