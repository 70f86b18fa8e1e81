"""The log explorer needs neither a GPU nor torch."""

from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import pandas as pd

from workbench.errors import BadInput
from workbench.records.format import PASSED
from workbench.records.frame import read_logs
from workbench.records.store import Store, studies_in, study_at
from workbench.reporting.plots import metric_plot
from workbench.reporting.tables import selection
from workbench.reporting.tables.display import MOST_ROWS, as_html
from workbench.reporting.tables.rivals import as_results
from workbench.widgets import listing, side_by_side
from workbench.widgets.view import View, offer, paragraph

_ALL, _NEITHER = "all", ""
_FILTERS = {"operator": "base_operator", "pass": "timed_pass", "dtype": "dtype", "case": "case"}
_PAIR = ("compare", "with")


def explore(logs: Any = "logs", study: str | None = None) -> "Explorer":
    """Browse a log folder, starting at `study`. A Study, or one study's folder, stands for both."""
    return Explorer(logs.logs, logs.name) if hasattr(logs, "logs") else Explorer(Path(logs), study)


class Explorer(View):
    def __init__(self, logs: Path, study: str | None) -> None:
        if not studies_in(logs) and (inside := study_at(logs)):
            logs, study = logs.resolve().parent, study or inside
        self._logs, names = logs, studies_in(logs)
        if not names or study not in (None, *names):
            wanted, listed = f" {study!r}" * bool(study), ", ".join(names) or "none"
            raise BadInput(f"{logs} has no study{wanted} (its studies: {listed})")
        self._loaded: dict[str, tuple[Any, pd.DataFrame]] = {}
        self._chosen_metric = "ratio"
        super().__init__(
            [
                {
                    "study": widgets.Dropdown(options=names, value=study or names[0]),
                    "metric": widgets.Dropdown(options=list(metric_plot.METRICS)),
                    "rival": widgets.Dropdown(),
                },
                {name: widgets.Dropdown() for name in ("iteration", *_PAIR)},
                {name: widgets.Dropdown() for name in (*_FILTERS, "rows")},
                {"platforms": widgets.SelectMultiple(layout={"width": "98%"})},
            ]
        )
        self._open()
        self.on_change(["study"], self._open)
        self.on_change(["metric"], self._choose_metric)
        self.on_change(["iteration"], self._choose_iteration)
        for name in _PAIR:
            self.on_change([name], partial(self._choose_pair, name))
        self.on_change([*_FILTERS, "rival", "platforms", "rows"], self._draw)

    def _frame(self) -> pd.DataFrame:
        store = Store(self._logs, name := self.controls["study"].value)
        paths = filter(Path.exists, (store.manifest_path, *store.record_paths()))
        stamp = [(path, path.stat().st_mtime_ns) for path in paths]
        if self._loaded.get(name, (None,))[0] != stamp:
            frame = selection.named(read_logs(self._logs, name), name)
            self._loaded[name] = stamp, frame[~frame.check_only | (frame.status != PASSED)]
        return self._loaded[name][1]

    def _open(self) -> None:
        """A study that lacks the chosen metric shows another, and the choice holds for the next study."""
        frame = self._frame()
        wanted = (self._chosen_metric, "ratio")
        logged = (name for name in wanted if metric_plot.METRICS[name].of(frame).notna().any())
        self.controls["metric"].value = next(logged, "ulp")
        for name in ("platforms", "iteration", *_PAIR):
            self.controls[name].options = []
        self._draw()

    def _choose_metric(self) -> None:
        self._chosen_metric = self.controls["metric"].value
        self._draw()

    def _choose_iteration(self) -> None:
        for name in _PAIR:
            self.controls[name].value = _NEITHER
        self._draw()

    def _choose_pair(self, changed: str) -> None:
        """Choosing one of the pair fills in the other, and clearing one clears both."""
        chosen, other = self.controls[changed].value, self.controls[_PAIR[changed == "compare"]]
        if chosen == _NEITHER:
            other.value = _NEITHER
        elif other.value == _NEITHER:
            names = list(self._frame().iteration.unique())
            earlier = names[: names.index(chosen)] * (changed == "with")
            other.value = (earlier or [each for each in names if each != chosen] or names)[-1]
        self.controls["iteration"].value = _ALL
        self._draw()

    def _draw(self) -> None:
        everything, metric = self._frame(), self.controls["metric"].value
        names = list(everything.iteration.unique())
        for name in _PAIR:
            offer(self.controls[name], [_NEITHER, *names])
        pair = [name for name in dict.fromkeys(self.controls[each].value for each in _PAIR) if name]
        rows = self._on_platforms(everything)
        rows = self._narrowed(rows[rows.iteration.isin(pair or names)], "iteration", "iteration", names)
        untyped = 0
        for name, column in _FILTERS.items():  # Each filter offers what the ones before it leave.
            if name == "dtype" and self.controls[name].index:
                untyped = int((rows.dtype == "").sum())
            rows = self._narrowed(rows, name, column, [*filter(None, rows[column].unique())])
        rows, rivals = self._with_rivals(rows)
        if len(pair) == 2:
            table, more = (
                listing.of_pair(rows, metric, pair),
                side_by_side.sections(self._sources(), rows, pair),
            )
        else:
            table, more = listing.of_results(rows, metric, rivals), ""
        left_out = (
            paragraph(f"{untyped:,} rows are left out, since their dtype is unknown.") if untyped else ""
        )
        self.show(metric_plot.plot(rows, metric, rivals), left_out + self._page(table) + more)

    def _on_platforms(self, frame: pd.DataFrame) -> pd.DataFrame:
        control, platforms = self.controls["platforms"], tuple(sorted(frame.platform.unique()))
        if control.options != platforms:
            left_out = set(control.options) - set(control.value)
            control.options, control.rows = platforms, max(len(platforms), 2)
            control.value = [each for each in platforms if each not in left_out]
        return frame[frame.platform.isin(control.value)]

    def _narrowed(self, rows: pd.DataFrame, name: str, column: str, values: list[str]) -> pd.DataFrame:
        offer(control := self.controls[name], [_ALL, *values])
        return rows[rows[column] == control.value] if control.index else rows

    def _with_rivals(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """The best rival is the best of those that are shown."""
        rivals = as_results(rows)
        offer(control := self.controls["rival"], [_ALL, *rivals])
        control.disabled = not rivals
        if not control.index:
            return rows, rivals
        chosen = rivals[control.value]
        best = pd.Series(control.value, chosen.over.dropna().index, dtype=object)
        return rows.assign(over_rival=chosen.over, best_rival=best), {control.value: chosen}

    def _sources(self) -> pd.DataFrame:
        frame, operator = self._frame(), self.controls["operator"]
        return frame[frame.base_operator == operator.value] if operator.index else frame

    def _page(self, table: pd.DataFrame) -> str:
        count, control = len(table), self.controls["rows"]
        starts = range(0, max(count, 1), MOST_ROWS)
        offer(control, [f"{each + 1:,} to {min(each + MOST_ROWS, count):,}" for each in starts])
        control.layout.display = None if len(starts) > 1 else "none"
        caption = f"Rows {control.value} of {count:,}." if count else "No result fits this choice."
        return paragraph(caption) + as_html(table[starts[control.index] :].head(MOST_ROWS)) * bool(count)
