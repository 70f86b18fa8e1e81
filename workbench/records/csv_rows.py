"""This module reads all of users' CSV files, so that each may be in any form that a spreadsheet saves."""

import codecs
import csv
import io
import re
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from bs4 import UnicodeDammit

from workbench.errors import BadInput
from workbench.records.format import read_limited

_MOST_BYTES = 64 << 20
_MOST_HEADER_LINES = 20
_TOTAL = re.compile(
    r"(grand |sub-?)?totals?|sum|overall|average|avg|median|(geo|geometric )?mean|[合总]计|平均值?"
)


class Table(NamedTuple):
    delimiter: str
    rows: list[tuple[int, dict[str, str]]]
    """Each row's line number and its known columns."""


def read_table(
    path: str | Path,
    required: Sequence[str],
    known: Sequence[str],
    units: Mapping[str, str],
    encoding: str | None = None,
) -> Table:
    """Skip titles, comments, totals, units and empty rows. `units` holds patterns, by column."""
    lines = io.StringIO(_decode(Path(path), encoding), newline=None).readlines()
    if not (found := _find_header(lines, required)):
        raise BadInput(f"{path} has no header row with the columns {', '.join(required)}")
    line, delimiter, titles = found
    header = [_column_name(cell) for cell in titles]
    rows: list[tuple[int, dict[str, str]]] = []
    # The empty line at the end makes a row of its own, unless an open quote takes it in.
    reader, first = _reader([*lines[line:], ""], delimiter), line + 1
    try:
        _check_header(header, known)
        while (line := first + reader.line_num) <= len(lines):
            cells = next(reader)
            if first + reader.line_num > len(lines) + 1 or _holds_rows(cells, delimiter, len(header)):
                raise BadInput("a quote is not closed")
            cells = [_clean(cell) for cell in cells]
            if not any(cells) or cells == titles or _is_comment(cells, header):
                continue
            if any(cells[len(header) :]):
                raise BadInput("more cells than the header has; quote any cell that holds the separator")
            row = dict.fromkeys(known, "") | {k: v for k, v in zip(header, cells, strict=False) if k in known}
            if not rows and _is_units(row, units):
                continue
            if missing := [name for name in required if not row[name]]:
                if _is_total(cells):
                    continue
                raise BadInput(f"{missing[0]} is empty")
            rows.append((line, row))
    except (BadInput, csv.Error) as error:
        raise BadInput(f"{path}, line {line}: {error}") from None
    return Table(delimiter, rows)


def loosely(name: str) -> str:
    """Return a name without its case or a closing full stop, so that neither makes a row go unmatched."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def parse_shape(cell: str) -> tuple[int, ...]:
    """Commas part sizes only in brackets, since 4,096 is also one number."""
    text = cell.lower().removeprefix("torch.size")
    if bracketed := re.fullmatch(r"[(\[]+(.*?),?\s*[)\]]+", text):
        sizes = re.split(r"[,x\N{MULTIPLICATION SIGN}]", bracketed[1])
    else:
        sizes = re.split(r"[x*\N{MULTIPLICATION SIGN}]", text)
    if not all(re.fullmatch(r"\s*[1-9][0-9]{0,17}\s*", size) for size in sizes):
        raise BadInput(
            f'a shape is positive whole numbers, such as 64x64 or "(64, 64)" in quotes, not {cell!r}'
        )
    return tuple(map(int, sizes))


def _decode(path: Path, encoding: str | None) -> str:
    """A table has too little prose to guess from, so what spreadsheets save is tried in turn."""
    data = read_limited(path, _MOST_BYTES)
    if encoding:
        try:
            text = data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise BadInput(f"{path} cannot be read as {encoding}: {error}") from None
    else:
        decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if not codecs.lookup(encoding).name.startswith("utf-8"):
        print(f"{path} was read as {encoding}; --encoding or encoding= states another.", file=sys.stderr)
    return text


def _reader(lines: Sequence[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip().strip("\0\x1a\ufeff\u200b")


def _column_name(cell: str) -> str:
    """Spell `Candidate (ms)` as `candidate_ms`."""
    return "_".join(re.findall(r"[^\W_]+|[%#]", loosely(cell)))


def _find_header(lines: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """Return the number of its last line, the delimiter and its cells."""
    for start, line in enumerate(lines):
        for delimiter in filter(line.__contains__, ",;\t|"):
            reader = _reader(lines[start : start + _MOST_HEADER_LINES], delimiter)
            with suppress(csv.Error):
                if set(required) <= set(map(_column_name, cells := next(reader))):
                    return start + reader.line_num, delimiter, [_clean(cell) for cell in cells]
    return None


def _check_header(header: Sequence[str], known: Sequence[str]) -> None:
    for name in filter(None, header):
        if name in known and header.count(name) > 1:
            raise BadInput(f"the column {name!r} appears twice")
        # Other columns are the user's own, but a misspelt one would silently fall back to its default.
        meant = get_close_matches(name, [each for each in known if each not in header], 1, 0.8)
        if name in known or not meant:
            continue
        if meant[0].endswith("_ms") and not name.endswith("_ms"):
            raise BadInput(
                f"unknown column {name!r}; times must be in milliseconds, so convert any in another unit, "
                f"and then name the column {meant[0]!r}"
            )
        raise BadInput(f"unknown column {name!r}; did you mean {meant[0]!r}?")


def _holds_rows(cells: Sequence[str], delimiter: str, columns: int) -> bool:
    """Whether an open quote ran on until a later row's quote closed it."""
    return any("\n" in cell and cell.count(delimiter) >= columns - 1 for cell in cells)


def _is_comment(cells: Sequence[str], header: Sequence[str]) -> bool:
    """A case may be named `#1 small`, but no operator starts with `#`."""
    return cells[0].startswith("#") and (header[0] == "op" or not any(cells[1:]))


def _is_total(cells: Sequence[str]) -> bool:
    """A total has a label and numbers. In lower case, some labels are the names of torch's operators."""
    label, *rest = filter(None, cells)
    labelled = label not in ("sum", "mean", "median") and _TOTAL.fullmatch(loosely(label).rstrip(":"))
    return bool(labelled) and not any(re.match(r"[^\W\d]", cell) for cell in rest)


def _is_units(row: Mapping[str, str], units: Mapping[str, str]) -> bool:
    """Refuse any other unit than the column's own, which would make all its numbers wrong."""
    given = {name: unit for name in units if (unit := row[name].lower().strip("()[]-"))}
    if (
        not given
        or row["op"].lower().strip("()[]-") not in ("", "unit", "units")
        or any(re.search(r"\d", cell) for cell in row.values())
    ):
        return False
    for name, unit in given.items():
        if not re.fullmatch(units[name], unit):
            raise BadInput(f"{name} cannot be in {row[name]!r}")
    return True
