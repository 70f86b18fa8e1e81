"""Reading a CSV file of timings from elsewhere."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import BadInput
from workbench.records.csv_rows import loosely, parse_shape, read_table

_NUMBERS = {"candidate_ms": "ms", "torch_ms": "ms", "ratio": "[x\N{MULTIPLICATION SIGN}]"}
_COLUMNS = ("op", "case", "platform", "iteration", "dtype", "shape", *_NUMBERS)
_SLACK = 0.05  # between a ratio and its times, besides their rounding


class Timing(NamedTuple):
    operator: str
    iteration: str
    platform: str
    case: dict[str, Any]
    figures: dict[str, Any]
    line: int


def read(path: str | Path, encoding: str | None = None) -> list[Timing]:
    delimiter, rows = read_table(path, ("op", "platform"), _COLUMNS, _NUMBERS, encoding)
    if not rows:
        raise BadInput(f"{path} has a header and no rows")
    mark = _decimal_mark((row[column] for _, row in rows for column in _NUMBERS), delimiter)
    found: dict[tuple[str, ...], Timing] = {}
    for line, row in rows:
        try:
            timing = Timing(
                loosely(row["op"]), row["iteration"], row["platform"], _case(row), _figures(row, mark), line
            )
        except BadInput as error:
            raise BadInput(f"{path}, line {line}: {error}") from None
        key = tuple(map(loosely, (*timing[:3], timing.case["name"])))
        if found.setdefault(key, timing) is not timing:
            raise BadInput(f"{path}, line {line}: line {found[key].line} has this case and platform already")
    return list(found.values())


def _case(row: dict[str, str]) -> dict[str, Any]:
    shape, dtype = parse_shape(row["shape"]) if row["shape"] else (), loosely(row["dtype"])
    if not (name := row["case"] or f"{dtype} {'x'.join(map(str, shape))}".strip()):
        raise BadInput("it names no case, and has no dtype or shape to name one by")
    return {"name": name} | ({"dtype": dtype} if dtype else {}) | ({"shape": list(shape)} if shape else {})


def _decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """Return the decimal mark of the first number in which it cannot be a thousands separator.

    Failing that, spreadsheets separate cells by semicolons where the decimal mark is a comma.
    """
    for cell in cells:
        if (marks := re.findall("[.,]", cell)) and not re.fullmatch(
            r"\+?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*\D*", cell
        ):
            return str(marks[-1])
    return "," if delimiter == ";" else "."


def _number(row: dict[str, str], column: str, mark: str) -> tuple[float, float] | None:
    """Return a number's value, and how far its rounding may have moved it, as a fraction."""
    if not row[column]:
        return None
    text = re.sub(rf"\s*{_NUMBERS[column]}$", "", row[column].lower())
    thousands = "." if mark == "," else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}([{thousands} ]\d{{3}})+[{mark}]\d+", text):
        text = re.sub(f"[{thousands} ]", "", text)
    match = re.fullmatch(rf"\+?(?=[{mark}]?\d)\d*(?:[{mark}](\d*))?(e[-+]?\d+)?", text)
    if not match or not 1e-9 < (value := float(text.replace(",", "."))) < 1e9:
        raise BadInput(f"{column} must be a positive number like 1{mark}5 or 1250, not {row[column]!r}")
    return value, 0 if match[2] else 0.5 * 10.0 ** -len(match[1] or "") / value


def _figures(row: dict[str, str], mark: str) -> dict[str, Any]:
    ours, theirs, ratio = (_number(row, column, mark) for column in _NUMBERS)
    if not (ours and theirs):
        if not ratio:
            raise BadInput("it needs a ratio, or both candidate_ms and torch_ms")
        return {"ratio": ratio[0]}
    implied = theirs[0] / ours[0]
    if ratio and abs(math.log(ratio[0] / implied)) > _SLACK + ours[1] + theirs[1] + ratio[1]:
        raise BadInput(f"the ratio is {ratio[0]:g}, but torch_ms over candidate_ms is {implied:.3g}")
    times = {"candidate": round(ours[0] * 1000, 6), "baseline": round(theirs[0] * 1000, 6)}
    return {"ratio": ratio[0] if ratio else float(f"{implied:.5g}"), "time_us": times}
