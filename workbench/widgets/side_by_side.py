"""Two iterations' assembly, ncu figures and source, side by side."""

import difflib
from html import escape

import pandas as pd

from workbench.reporting.tables import profiles, selection, tuning
from workbench.reporting.tables.display import NO_MATH, as_html, coloured_diff, upright
from workbench.widgets.view import paragraph

_CASE = ["platform", "operator", "case"]
_PROFILE = (
    "bound over_floor compute_pct memory_pct pipe pipe_pct occupancy_pct warp_instructions stalls diagnosis"
)
_MOST_COMPARED = 4


def sections(sources: pd.DataFrame, rows: pd.DataFrame, pair: list[str]) -> str:
    """The diff comes from `sources`, since an iteration has a source also where it lacks the chosen case."""
    before, after = (selection.source(sources[sources.iteration == name]).splitlines() for name in pair)
    diff = "\n".join(difflib.unified_diff(before, after, pair[0], pair[1], n=2, lineterm=""))
    ncu = profiles.table(rows)
    assembly = profiles.assembly(rows)
    if assembly.empty:  # It is logged for the first case of each dtype only.
        alike = (
            sources.iteration.isin(pair)
            & sources.dtype.isin(rows.dtype)
            & sources.operator.isin(rows.operator)
        )
        assembly = profiles.assembly(sources[alike])
    launch = assembly.groupby(profiles.ASSEMBLY_KEYS).cumcount() + 1
    assembly = assembly.assign(launch=[f"launch {number}" for number in launch])
    ncu = ncu[~ncu.baseline][["iteration", *_CASE, *_PROFILE.split()]].rename(
        columns={"warp_instructions": "instructions executed, by warp"}
    )
    parts = {
        "Settings": _settings(rows, pair),
        "Assembly, counted in the code": _tables(
            assembly, pair, ["operator", "case", "target", "launch"], 24
        ),
        "ncu": _tables(ncu, pair, _CASE, 46),
        "Source": f'<pre class="{NO_MATH}">{coloured_diff(diff or "The source is the same.")}</pre>',
    }
    return "".join(
        f"<details open><summary>{title}</summary>{html}</details>" for title, html in parts.items() if html
    )


def _settings(rows: pd.DataFrame, pair: list[str]) -> str:
    """Show what a tuning or a stored winner set, which no diff of the source has."""
    if not any(rows.settings):
        return ""
    keys = ["platform", "operator", "dtype"]
    words = rows.assign(settings=[tuning.words(each) or "its own" for each in rows.settings])
    table = words.drop_duplicates([*keys, "iteration"]).pivot(
        index=keys, columns="iteration", values="settings"
    )
    return as_html(table.reindex(columns=pair).reset_index())


def _tables(figures: pd.DataFrame, pair: list[str], keys: list[str], width_em: int) -> str:
    """Make a table for each of the first few cases, starting with those that both iterations have."""
    groups = sorted(figures.groupby(keys, sort=False), key=lambda each: -each[1].iteration.nunique())
    if not groups:
        return paragraph("None logged.")
    parts = []
    for key, rows in groups[:_MOST_COMPARED]:
        table = rows.drop_duplicates("iteration").set_index("iteration").drop(columns=keys)
        table = table.loc[[name for name in pair if name in table.index]].dropna(axis=1, how="all")
        title = f'<b class="{NO_MATH}">{escape(", ".join(key))}</b>'
        lacking = "".join(paragraph(f"None logged for {name}.") for name in pair if name not in table.index)
        body = f"{title}{as_html(upright(table.convert_dtypes()))}{lacking}"
        parts.append(f'<div style="flex:1 1 {width_em}em;min-width:0">{body}</div>')
    more = paragraph(f"These are {_MOST_COMPARED} of {len(groups)} cases. The filters lead to the others.")
    html = f'<div style="display:flex;flex-wrap:wrap;gap:1em">{"".join(parts)}</div>'
    return html + more * (len(groups) > _MOST_COMPARED)
