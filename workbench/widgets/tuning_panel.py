"""Trying settings by hand."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import pandas as pd
from IPython import get_ipython

from workbench.backend.device import chip_of
from workbench.calls.call import Call
from workbench.checking.small_cases import reduced
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.profiling import inspection
from workbench.provenance.source import source_of
from workbench.records.format import PASSED
from workbench.reporting.tables import tuning
from workbench.reporting.tables.display import as_html, upright
from workbench.study.study import Study
from workbench.tuning.space import LAUNCH_SPACE, Space, axes_of, kernel_behind, with_settings
from workbench.widgets.view import View, paragraph

_OWN = "its own"
_KEYS = ("case", "pass")
_FIRST = ("status", "ratio", "verdict", "time_us", "ulp", "reason")
_MOST_COLUMNS = 5


def tuning_panel(study: Study, function: Callable[..., Any], space: Space | None = None) -> "TuningPanel":
    """A control for each parameter of `space`, and for an `@elementwise` function's block and warps."""
    return TuningPanel(study, function, space)


class TuningPanel(View):
    def __init__(self, study: Study, function: Callable[..., Any], space: Space | None) -> None:
        if len(study.operators) > 1:
            raise BadInput("the tuning panel needs a study of one operator")
        [(name, operator)] = study.operators.items()
        case = reduced(study.cases[name][0])
        self._call = Call(*case.arguments(0 if case.build else operator.input_count(), study.device))
        self._study, self._function = study, kernel_behind(function, self._call)
        self._given, self._hash = function, source_of(function).hash
        self._kept: tuple[str, dict[str, Any]] | None = None
        self._shell = get_ipython()
        variables = self._shell.user_ns if self._shell else {}
        self._name = next((k for k, x in variables.items() if x is function and not k.startswith("_")), "")
        if isinstance(self._function, Elementwise):
            space = {**LAUNCH_SPACE, **(space or {})}
        axes = axes_of(self._function, space)
        self._settings = {
            name: widgets.Dropdown(options=[(_OWN, _OWN), *((repr(each), each) for each in values)])
            for name, values in axes.items()
        }
        actions = {
            "Run": widgets.Button(),
            "as iteration": widgets.Text(placeholder="name"),
            "Keep": widgets.Button(),
        }
        super().__init__([self._settings, actions])
        self._run()
        self.on_change([*self._settings], self._forget)
        self.on_change(["Run"], self._run)
        self.on_change(["Keep"], self._keep)
        if self._shell:
            self._shell.events.register("post_run_cell", lambda _: self._guarded(self._follow))

    def _follow(self) -> None:
        """Take up the function as its cell now defines it. A verdict on the old one says nothing of it."""
        function = self._shell.user_ns.get(self._name, self._given) if self._shell else self._given
        if callable(function) and (now := source_of(function).hash) != self._hash:
            self._given, self._hash, self._kept = function, now, None
            self._function = kernel_behind(function, self._call)
            self.show(None, paragraph("The function was edited. Press Run."))

    def _chosen(self) -> dict[str, Any]:
        return {name: control.value for name, control in self._settings.items() if control.value != _OWN}

    def _forget(self) -> None:
        """A verdict on other settings would be taken for one on these."""
        self.show(None, paragraph("These settings have not run yet. Press Run."))

    def _run(self) -> None:
        self._follow()
        self.show(None, paragraph("Running..."))
        function = with_settings(self._function, self._chosen())
        self._report(function, self._study.try_out(function), "")

    def _keep(self) -> None:
        self._follow()
        name, settings = self.controls["as iteration"].value.strip(), self._chosen()
        if (name, settings) == self._kept:  # This is the second half of a double click.
            return
        if not name:
            raise BadInput("the iteration needs a name; type one beside Keep")
        if name in set(self._study.results().iteration):
            raise BadInput(f"there is an iteration {name!r} already; choose another name")
        self.show(None, paragraph("Running..."))
        function = with_settings(self._function, settings)
        try:
            results = self._study.iterate(name, function, note=f"Settings: {tuning.words(settings) or _OWN}.")
        except KeyboardInterrupt:
            self._study._log.forget(name)
            raise
        if (results.status == PASSED).all():
            self._kept = name, settings
            self._study._store.note_panel(name)
            message = f"Kept as {name}. To run it on other devices, make these the function's own settings. "
        else:
            # No cell declares the iteration, so no later run could mend it, and it would head the report.
            self._study._log.forget(name)
            message = "These settings did not pass, so nothing was kept. "
        self._report(function, results, message)

    def _report(self, function: Callable[..., Any], results: pd.DataFrame, message: str) -> None:
        [assembly] = inspection.summaries([(function, self._call)], chip_of(self._study.device))
        figures = as_html(upright(pd.DataFrame(assembly["kernels"]).set_index("kernel"))) if assembly else ""
        self.show(
            None,
            paragraph(message + (tuning.words(self._chosen()) or "Its own settings"))
            + in_narrow_tables(results)
            + (paragraph("Assembly, counted in the code:") + figures if figures else ""),
        )


def in_narrow_tables(results: pd.DataFrame) -> str:
    """Timed results have too many columns for a window, so the verdict gets a table and the rest follow."""
    keys, first = ([name for name in names if name in results] for names in (_KEYS, _FIRST))
    rest = [name for name in results if name not in (*keys, *first)]
    parts = [first, *(rest[start : start + _MOST_COLUMNS] for start in range(0, len(rest), _MOST_COLUMNS))]
    if len(first) + len(rest) <= _MOST_COLUMNS:
        return as_html(results)
    return "".join(as_html(results[[*keys, *names]].dropna(subset=names, how="all")) for names in parts)
