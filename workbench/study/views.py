"""The tables and plots of a study, which only read its logs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.errors import BadInput
from workbench.records.frame import read_logs
from workbench.records.store import Store
from workbench.reporting import plots, tables
from workbench.reporting.plots import heat_maps, metric_plot, overview, roofline, sizes, style
from workbench.reporting.tables import profiles, rivals, tuning


class Views:
    def __init__(self, name: str, logs: Path) -> None:
        self.name, self.logs, self._store = name, logs, Store(logs, name)

    def assembly(self) -> pd.DataFrame:
        """List the registers, spills, widths and instructions in the code, for each iteration and dtype."""
        return profiles.assembly(self.results())

    def trials(self, name: str) -> pd.DataFrame:
        """List every configuration that the tuning `name` tried, on each platform in the logs."""
        return tuning.trials(self._rows([name]))

    def heat_maps(self, name: str, marks: Mapping[str, Mapping[str, Any]] | None = None) -> plots.Plot:
        """Plot a tuning's times over two parameters. `marks` has settings to ring, by operator."""
        return heat_maps.heat_maps(self._rows([name]), marks or {})

    def roofline(self) -> plots.Plot:
        """Plot the profiled iterations as a path under each platform's measured ceilings."""
        return roofline.roofline(tables.named(self.results(), self.name))

    def plot_sizes(self) -> plots.Plot:
        """Plot the last iteration's ratio against the size of its cases."""
        return sizes.by_size(tables.latest(tables.named(self.results(), self.name)))

    def results(self) -> pd.DataFrame:
        """Return this study's logs from every platform, with one row for each case and iteration."""
        return read_logs(self.logs, self.name)

    def summary(self) -> pd.DataFrame:
        """Sum up the last iteration by platform and operator: minimum, geometric mean and total ratio."""
        return tables.summary(tables.latest(self.results()))

    def plot(self, upto: str | None = None, metric: str = "ratio") -> plots.Plot:
        """Plot all platforms in the logs, up to and including the iteration `upto`.

        metric: one of the explorer's, such as "time_us", "over floor" or "peak_mb".
        """
        if metric not in metric_plot.METRICS:
            raise BadInput(f"there is no metric {metric!r}; choose from {', '.join(metric_plot.METRICS)}")
        frame = tables.named(self.results(), self.name)
        if upto is not None:
            frame = frame[frame.order <= self._order(upto)]
        if metric == "ratio":
            return overview.ratios(frame)
        if metric_plot.METRICS[metric].of(frame).isna().all():
            return style.notice(f"The logs have no {metric}: run this study on a GPU.")
        return metric_plot.plot(frame, metric, rivals.as_results(frame))

    def _names(self) -> list[str]:
        return [each.name for each in self._store.manifest().iterations]

    def _order(self, name: str) -> int:
        if name not in (names := self._names()):
            raise BadInput(
                f"study {self.name!r} has no iteration {name!r}; it has {', '.join(names) or 'none'}"
            )
        return names.index(name)

    def _rows(self, names: Sequence[str]) -> pd.DataFrame:
        frame = self.results()
        return frame[frame.order.isin([*map(self._order, names)])]
