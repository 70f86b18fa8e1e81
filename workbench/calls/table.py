"""Cases from a CSV file."""

from pathlib import Path

from workbench.calls.case import Case
from workbench.errors import BadInput
from workbench.records.csv_rows import parse_shape, read_table

_COLUMNS = ("op", "case", "dtype", "shape", "layout", "out", "values", "timer")
_UNITS = {"shape": "elements?"}
_KINDS = {"fp": "float", "f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_DTYPES = {f"{short}{bits}": f"{kind}{bits}" for short, kind in _KINDS.items() for bits in (8, 16, 32, 64)}
_DTYPES |= {"half": "float16", "float": "float32", "double": "float64"}
_YES_OR_NO = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "": False}


def read_cases(path: str | Path, encoding: str | None = None) -> list[Case]:
    """Read a table with the columns op, dtype and shape, and optionally case, layout, out, values, timer.

    The file's name becomes each case's group. `encoding` is for a file that is not UTF-8, UTF-16 or
    Windows-1252.
    """
    cases: dict[tuple[str, str], Case] = {}
    for line, row in read_table(path, ("op", "dtype", "shape"), _COLUMNS, _UNITS, encoding).rows:
        try:
            if row["out"].lower() not in _YES_OR_NO:
                raise BadInput(f"out must be yes or no, not {row['out']!r}")
            case = Case(
                dtype=_DTYPES.get(row["dtype"].lower(), row["dtype"].lower()),
                shape=parse_shape(row["shape"]),
                layout=row["layout"].lower() or "contiguous",
                values=row["values"].lower(),
                out=_YES_OR_NO[row["out"].lower()],
                name=row["case"],
                operator=row["op"],
                group=Path(path).stem,
                timer=row["timer"].lower(),
            )
            if (case.operator, case.name) in cases:
                raise BadInput(f"{case.operator} already has a case named {case.name!r}")
        except ValueError as error:
            raise BadInput(f"{path}, line {line}: {error}") from None
        cases[case.operator, case.name] = case
    return list(cases.values())
