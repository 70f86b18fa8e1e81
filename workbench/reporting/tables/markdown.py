"""This module makes pieces of Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

_PLAIN = re.compile(
    r"([+-]?\d+(\.\d+)?(x|%| ULP| to [\d.]+)?|[a-z]+)?"
)  # Most cells match this, and need no escapes.
# GitHub finds mentions and issue numbers after it has undone any escapes, and skips only code.
_REFERENCE = r"(?:(?<![a-zA-Z0-9])@\w+(?:[-./]\w+)*|#\d\w*|\b(?i:gh)-\d\w*)+"
_SPECIAL = re.compile(rf"({_REFERENCE})|[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


class Bold(str):
    """This text is to stand out."""


def text(value: object) -> str:
    """Return one line that renders as written."""
    if isinstance(value, Bold):
        return f"**{text(value[:])}**"
    if _PLAIN.fullmatch(line := str(value)):
        return line
    line = " ".join(line.split())
    line = _SPECIAL.sub(lambda found: f"`{found[0]}`" if found[1] else f"\\{found[0]}", line)
    line = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", line)
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def figure(value: float, digits: int = 2, unit: str = "") -> str:
    return "" if pd.isna(value) else f"{value:.{digits}f}{unit}"


def ratio(value: float) -> str:
    """A ratio that would round to nothing keeps two digits."""
    return f"{value:.2g}x" if value < 0.01 else figure(value, unit="x")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns that are empty throughout are left out."""
    cells = [[text(cell) for cell in row] for row in rows]
    kept = [i for i in range(len(header)) if any(row[i] for row in cells)]
    lines = [[text(header[i]) for i in kept], ["---"] * len(kept), *([row[i] for i in kept] for row in cells)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) if cells else ""


def table_of(rows: Sequence[Mapping[str, object]], once: Sequence[str] = ()) -> str:
    """Each row gives its cells by column, and may leave some out.

    A column in `once` becomes a line above the table, if several rows all have the same value in it.
    """
    header = list(dict.fromkeys(name for row in [max(rows, key=len, default={}), *rows] for name in row))
    alike = [x for x in once if len(rows) > 1 and rows[0].get(x) and len({row.get(x) for row in rows}) == 1]
    line = text("On every case: " + "; ".join(f"{name.lower()} {rows[0][name]}" for name in alike))
    header = [name for name in header if name not in alike]
    # The first column only names the rows, so it makes no table alone.
    filled = not once or any(row.get(name) for row in rows for name in header[1:])
    body = table(header, ([row.get(name, "") for name in header] for row in rows)) * filled
    return f"{line}.\n\n{body}".strip() if alike else body


def code(content: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{content.rstrip()}\n{fence}"
