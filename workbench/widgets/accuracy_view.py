"""Error in ULPs across the inputs, down to single ones."""

import math
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import pandas as pd
import torch

from workbench.calls.case import parse_dtype
from workbench.checking.check import check
from workbench.checking.variations.sweep import default_dtypes
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.reporting.plots import error_plot
from workbench.reporting.tables.display import as_html
from workbench.study.study import Study
from workbench.widgets.view import View, paragraph

_LISTED = 12
_WIDE = {"width": "320px"}  # A float64 is spelt in up to 24 characters.


def accuracy_view(
    function: Callable[..., Any], reference: Any, dtype: torch.dtype | str = "float16"
) -> "AccuracyView":
    """For an elementwise function. `reference` is a torch function, an Operator, or a Study of one.

    Where the reference takes no floats, the dtype is that of the study's first case.
    """
    device, studied = None, []
    if isinstance(reference, Study):
        if len(reference.operators) > 1:
            raise BadInput("this study has several operators; pass one of study.operators")
        studied = [case.dtype for cases in reference.cases.values() for case in cases if case.dtype]
        device, [reference] = reference.device, reference.operators.values()
    if studied and parse_dtype(dtype).is_floating_point:
        taken = default_dtypes(reference, torch.device("cpu"))
        dtype = dtype if taken[0].is_floating_point else studied[0]
    verdict = check(function, reference, dtype, device=device, skip=("sizes", "layouts"))
    if "ours" not in verdict.errors:
        raise BadInput(f"there are no errors to show: {verdict.status}: {verdict.detail}")
    return AccuracyView(verdict)


def _ulps(error: float) -> float | str:
    return "wrong" if error == math.inf else error


class AccuracyView(View):
    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._errors = verdict.errors.sort_values("input", kind="stable")
        top = "the highest, and NaN" if self._errors.input.dtype.kind == "f" else "the highest"
        super().__init__(
            [
                {
                    "from": widgets.Text(placeholder="the lowest", continuous_update=False, layout=_WIDE),
                    "to": widgets.Text(placeholder=top, continuous_update=False, layout=_WIDE),
                },
                {"Zoom to the worst": widgets.Button(), "Show all": widgets.Button()},
            ]
        )
        self._draw()
        self.on_change(["from", "to"], self._draw)
        self.on_change(["Zoom to the worst"], self._zoom)
        self.on_change(["Show all"], lambda: self._go("", ""))

    def _bound(self, name: str) -> float | None:
        text = self.controls[name].value.strip()
        try:
            if self._errors.input.dtype.kind == "i" and text.lstrip("-").isdecimal():
                return int(text)  # A float would round a large one.
            return float(text) if text else None
        except ValueError:
            raise BadInput(f'"{name}" takes a number such as -2.5, 1e-3, inf or nan, not {text!r}') from None

    def _in_range(self) -> pd.DataFrame:
        """A blank bound is open. The inputs are in numpy's order, in which NaN comes after infinity."""
        low, high, inputs = self._bound("from"), self._bound("to"), self._errors.input.to_numpy()
        if low is not None and high is not None and low > high:
            raise BadInput(f'"from" is {low:g}, which is above "to"')
        start = 0 if low is None else inputs.searchsorted(low)
        return self._errors.iloc[start : None if high is None else inputs.searchsorted(high, "right")]

    def _zoom(self) -> None:
        """Narrow the range to a tenth of the inputs in view, around the worst of them."""
        if (rows := self._in_range()).empty:
            return self._draw()
        worst, reach = int(rows.ours.fillna(0).to_numpy().argmax()), max(len(rows) // 20, _LISTED // 2)
        ends = rows.input.iloc[[max(worst - reach, 0), min(worst + reach, len(rows) - 1)]]
        return self._go(*map(repr, ends.tolist()))

    def _go(self, low: str, high: str) -> None:
        self.controls["from"].value, self.controls["to"].value = low, high
        self._draw()

    def _draw(self) -> None:
        rows, verdict = self._in_range(), self._verdict
        if rows.empty:
            return self.show(None, paragraph("No input of the check lies in this range."))
        worst = rows.nlargest(_LISTED, "ours")
        table = pd.DataFrame(
            {
                name: [*map(repr, values[worst.index.tolist()].tolist())]
                for name, values in verdict.values.items()
            }
        )
        table = table.assign(
            **{f"{name}, ulp": [*map(_ulps, worst[name])] for name in ("ours", "reference") if name in worst}
        )
        heading = paragraph(f"{verdict.status}: {verdict.detail}")
        heading += paragraph(f"The worst of {len(rows):,} inputs in this range:")
        whole = len(rows) == len(self._errors)
        plot = error_plot.errors({verdict.title: rows}) if whole else error_plot.close_up(verdict.title, rows)
        return self.show(plot, heading + as_html(table))
