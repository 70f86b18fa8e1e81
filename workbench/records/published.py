"""Ratios that others published for their own kernels, as records."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from workbench.errors import BadInput
from workbench.records.csv_rows import loosely, read_rows
from workbench.records.format import PASSED, PUBLISHED
from workbench.records.store import Store

_COLUMNS = ("op", "iteration", "platform", "dtype", "shape", "ratio")


def add(
    store: Store, path: str | Path, credit: str, iterations: Mapping[str, str], operators: Collection[str]
) -> None:
    records: defaultdict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    our_operators = {loosely(name): name for name in operators}
    ours = {loosely(theirs): name for theirs, name in iterations.items()}
    for line, row in read_rows(path, required=_COLUMNS, known=_COLUMNS):
        operator, iteration = our_operators.get(loosely(row["op"])), ours.get(loosely(row["iteration"]))
        if operator is None or iteration is None:
            continue
        try:
            ratio = float(row["ratio"].replace(",", "."))  # a decimal comma: no ratio has thousands
            shape = [int(size) for size in row["shape"].lower().split("x")]
        except ValueError:
            ratio = math.nan
        if not 0 < ratio < math.inf:
            found = f"{row['ratio']!r} and {row['shape']!r}"
            raise BadInput(
                f"{path}, line {line}: wanted a ratio like 1.5 and a shape like 64x64, not {found}"
            )
        case = {"name": f"{row['dtype']} {row['shape']}", "dtype": row["dtype"], "shape": shape}
        records[iteration, row["platform"]].append(
            {
                "case": case,
                "status": PASSED,
                "operator": operator,
                "origin": PUBLISHED,
                "credit": credit,
                "ratio": ratio,
            }
        )
    if not records:
        raise BadInput(
            f"{path} has no row for {', '.join(operators)} in the iterations {', '.join(iterations)}"
        )
    for (iteration, device), results in records.items():
        store.write(iteration, {"device": device, "profile": PUBLISHED}, results, {})
