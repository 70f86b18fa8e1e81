"""Prints the table of docs/accuracy.md: each operator's measured error beside torch's. It needs a GPU."""

import sys
from typing import Any

import torch

import workbench as wb
from workbench import catalog
from workbench.study.sweep import default_dtypes


def cell(figures: dict[str, Any]) -> str:
    if not figures["misrounded"]:
        return "0"
    if figures["misrounded"] == figures["special"]:
        return f"{figures['special']:,} wrong"
    special = f", {figures['special']:,} wrong" * bool(figures["special"])
    return f"{figures['worst_ulp']:,.7g} ({figures['misrounded'] / figures['inputs']:.2%}){special}".replace(
        "(0.00%)", f"({figures['misrounded']:,} of them)"
    )


def main(names: list[str]) -> None:
    print("| Operator | dtype | Inputs | Ours | torch |\n|---|---|---|---|---|")
    for name in names or catalog.OPERATORS:
        operator, kernel = catalog.load(name)
        for dtype in default_dtypes(operator, torch.device("cuda")):
            verdict = wb.check(kernel, operator, dtype, exhaustive=True, other_layouts=False)
            if verdict.status != "passed":
                sys.exit(f"{name}, {dtype}: {verdict.detail}")
            ours, theirs = verdict.figures["candidate"], verdict.figures["baseline"]
            whole = ours["inputs"] == 256 ** (dtype.itemsize * operator.input_count())
            cells = [name, str(dtype).removeprefix("torch."), "all" if whole else f"{ours['inputs']:,}"]
            print("|", " | ".join([*cells, cell(ours), cell(theirs)]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
