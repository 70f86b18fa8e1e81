"""The judge's answer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.calls.call import Call
from workbench.calls.signature import Signature
from workbench.checking.explaining import shown
from workbench.checking.explaining.reproducer import Reproducer
from workbench.checking.judging.error_stats import ErrorStats
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.production.limits import Limit
from workbench.checking.running.failure import Failure
from workbench.checking.variations.coverage import Coverage
from workbench.errors import BadInput
from workbench.records.format import PASSED
from workbench.reporting.plots import Plot, error_plot
from workbench.reporting.plots.error_map import ErrorMap
from workbench.reporting.plots.style import notice


@dataclass(frozen=True)
class Suspect:
    """A line of a kernel with its `source`. `mends` says that the edit in its `reason` made the call pass."""

    file: str
    line: int
    reason: str
    source: str = ""
    mends: bool = False


@dataclass(frozen=True)
class Verdict:
    """The status is "passed", "wrong", "failed" or "not run", and the verdict is true only if it passed.

    mismatches: the wrong elements of each output that has any.
    call: the smallest arguments that were found on which the candidate does not pass.
    candidate, reference, gradients: the errors of both in the forward pass, and in the gradients.
    tolerances: what the forward pass and the gradients were held to, in words.
    variations: how many calls of each kind were derived from the example and passed.
    refused: the variations that the candidate turned down with a clear error.
    recipe: the variation from which `call` can be built again, as plain data.
    faults: a verdict for each distinct fault that the variations found, of which this is the first.
    failure: what went wrong in the run itself, such as an error or an access out of bounds.
    signature: the declared or inferred one. Its repr is code to paste.
    coverage: what the variations tried, and what they did not.
    limits: the sizes at which a kernel that passed would break, those that give wrong results first.
    suspects: the lines that may be at fault, the likeliest first.
    in_backward: whether only the backward pass is at fault.
    subject: what a reproducer is made from.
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
    suspects: tuple[Suspect, ...] = field(default=(), repr=False)
    error_map: ErrorMap | None = field(default=None, repr=False)
    in_backward: bool = field(default=False, repr=False)
    subject: Reproducer | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.status == PASSED

    @property
    def figures(self) -> dict[str, Any]:
        """The forward pass's errors, as a record keeps them."""
        return figures_of(self.candidate, self.reference)

    def plot(self) -> Plot:
        """Draw where the errors lie. For an elementwise check, that is against the input."""
        if not self.errors.empty and not self.error_map:
            return error_plot.errors({self.title: self.errors})
        if self.error_map:
            return self.error_map.plot()
        if self.mismatches:
            return ErrorMap.of(self.mismatches[0].output, self.mismatches[0].wrong.cpu().numpy()).plot()
        if self and self.candidate.errors is not None:
            return ErrorMap.of("the first output", np.zeros(self.candidate.errors.shape, bool)).plot()
        return notice(f"The verdict is {self.status}, and no element was compared, so there is no map.")

    def reproducer(self, path: str | Path) -> Path:
        """Write a pytest file that fails until this fault is mended, and that does not need the workbench."""
        if self.subject is None:
            raise BadInput(f"this verdict has no failing call to reproduce: it is {self.status}")
        return self.subject.write(Path(path), self.detail)

    def _repr_html_(self) -> str:
        has_picture = self.error_map or self.mismatches or not self.errors.empty
        png = self.plot().png() if has_picture else None
        return shown.html(self.status, self.detail, png, self.suspects, None if self else self.call)


def figures_of(candidate: ErrorStats, reference: ErrorStats) -> dict[str, Any]:
    sides = {"candidate": candidate, "baseline": reference}
    return {name: stats.as_data() for name, stats in sides.items() if stats.inputs}
