"""How results look in a notebook."""

from html import escape
from numbers import Real
from shutil import get_terminal_size

import pandas as pd

# The word carries the meaning, and the tint only helps. It is translucent, to suit a dark theme too.
_TINTS = {
    **dict.fromkeys(("passed", "faster"), "#0072B233"),
    **dict.fromkeys(("wrong", "failed", "slower"), "#D55E0044"),
    **dict.fromkeys(("not run", "unclear"), "#99999944"),
}
_NAMES = ("iteration", "operator", "case")
# Without `contain`, a wide table would widen the widget that holds it instead of scrolling.
_BOX = "contain:inline-size;overflow:auto;line-height:1.3;margin-bottom:0.7em"
_TABLE = "margin:0;font-size:12px"
_HEADER = "position:sticky;top:0;background:var(--jp-layout-color1,Canvas)"
MOST_ROWS = 1000
_LONG = 24
_ONE_LINE = 16
# These classes keep MathJax from reading a user's dollar signs as mathematics.
NO_MATH = "tex2jax_ignore mathjax_ignore"


class Results(pd.DataFrame):
    """A DataFrame that shows itself compactly, with its verdicts marked and its reasons in full."""

    def _repr_html_(self) -> str:
        return as_html(self)

    def __repr__(self) -> str:
        """pandas would leave out the middle columns and rows, and the end of a tuning's settings."""
        return str(
            self.to_string(max_rows=MOST_ROWS, max_colwidth=80, line_width=get_terminal_size().columns)
        )


def as_html(frame: pd.DataFrame) -> str:
    """A table that is too long or too wide scrolls in its own box, under its header."""
    shown = frame.head(MOST_ROWS)
    sides = ["right" if _holds_numbers(values) else "left" for _, values in shown.items()]
    header = "".join(
        f'<th style="{_HEADER};text-align:{side}">{escape(str(name))}</th>'
        for name, side in zip(shown.columns, sides, strict=True)
    )
    rows = "".join(
        f"<tr>{''.join(map(_cell, shown.columns, sides, row))}</tr>"
        for row in shown.itertuples(index=False, name=None)
    )
    more = f"<p>The first {MOST_ROWS:,} of {len(frame):,} rows.</p>" * (len(frame) > MOST_ROWS)
    table = (
        f'<table class="dataframe {NO_MATH}" style="{_TABLE}"><thead><tr>{header}</tr></thead>{rows}</table>'
    )
    return f'<div style="{_BOX}{";max-height:32em" * (len(shown) > _LONG)}">{table}</div>{more}'


def upright(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each row a column, for figures that are too many to stand side by side."""
    return frame.astype(object).T.rename_axis("figure").reset_index(allow_duplicates=True)


def _holds_numbers(values: pd.Series) -> bool:
    return all(isinstance(each, Real) and not isinstance(each, bool) for each in values.dropna())


def _cell(column: str, side: str, value: object) -> str:
    text = "" if value is None or value is pd.NA else str(value)
    if isinstance(value, float):
        whole = "ulp" in str(column) or column in ("variations", "refused")
        digits = 0 if value >= 1000 or whole else 2 if value < 20 else 1
        text = "" if pd.isna(value) else f"{value:,.{digits}f}"
    if side == "right":
        return f"<td>{text}</td>"
    # Where room is short, a name may take two lines and a reason several.
    style = f"pre-wrap;min-width:{min(len(text) * 0.55, 36):.0f}ch" if len(text) > _ONE_LINE else "nowrap"
    style += f";background:{_TINTS[text]}" if text in _TINTS and column not in _NAMES else ""
    return f'<td style="text-align:left;white-space:{style}">{escape(text)}</td>'


def coloured_diff(diff: str) -> str:
    """Return the lines as HTML. The tints are translucent, so that they suit a dark theme too."""
    tints = {"+": "rgba(0,158,115,0.2)", "-": "rgba(213,94,0,0.2)", "@": "rgba(128,128,128,0.2)"}
    return "".join(
        f'<span style="background:{tints[line[0]]}">{escape(line)}</span>'
        if line[0] in tints
        else escape(line)
        for line in diff.splitlines(keepends=True)
    )
