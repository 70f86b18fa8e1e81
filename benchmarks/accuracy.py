"""Prints the worst errors of every operator, or of those named, beside torch's. It needs a GPU."""

import sys
from typing import Any

import torch

import workbench as wb
from workbench import catalog
from workbench.checking.variations.sweep import default_dtypes
from workbench.errors import BadInput

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def measure(name: str, dtype: torch.dtype) -> tuple[dict[str, Any], bool]:
    """The checker's figures, and whether they cover every input."""
    operator, kernel = catalog.load(name)
    try:
        verdict = wb.check(kernel, operator, dtype, exhaustive=True, skip=("sizes", "layouts"))
        whole = dtype.itemsize * operator.input_count() <= 4
    except BadInput:  # torch is too far off to screen the results
        verdict, whole = wb.check(kernel, operator, dtype, skip=("sizes", "layouts")), False
    if verdict.status != "passed":
        sys.exit(f"{name}, {dtype}: {verdict.detail}")
    return verdict.figures, whole


def error(figures: list[dict[str, Any]], whole: bool) -> str:
    worst = max(each["worst_ulp"] for each in figures)
    misrounded = sum(each["misrounded"] - each["special"] for each in figures)
    text = f"{worst:.0f}" if worst < 1e4 else f"{worst:.1e}"
    return (
        text
        + f" ({misrounded})" * (whole and 0 < misrounded < 100)
        + "†" * any(each["special"] for each in figures)
    )


def cell(results: list[tuple[dict[str, Any], bool]]) -> str:
    if not results:
        return ""
    whole = all(each for _, each in results)
    sides = [error([figures[whose] for figures, _ in results], whole) for whose in ("candidate", "baseline")]
    return " / ".join(sides) + " ✓" * whole


def main(names: list[str]) -> None:
    print("| Operator | float16 | bfloat16 | float32 | float64 | Integers |\n|---|---|---|---|---|---|")
    # The checker's worst error says nothing of the results that a contract excuses.
    for name in names or [name for name, each in catalog.OPERATORS.items() if not each.contract]:
        dtypes = default_dtypes(catalog.OPERATORS[name], torch.device("cuda"))
        columns = [*([each] for each in FLOATS), [each for each in dtypes if each not in FLOATS]]
        cells = [cell([measure(name, dtype) for dtype in column if dtype in dtypes]) for column in columns]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
