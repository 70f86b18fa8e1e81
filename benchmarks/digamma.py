"""Prints digamma's error beside torch's, by range. It needs no GPU."""

import torch

from workbench import catalog, ops
from workbench.catalog.digamma import term_spacing
from workbench.catalog.functions import hard_for_digamma
from workbench.checking.reference import oracles

COUNT = 1 << 17
RANGES = [(0, 1.4), (1.4, 1.5), (1.5, 100), (-1, 0), (-10, -1), (-1000, -10)]
OPERATOR = catalog.OPERATORS["digamma"]


def drawn(low: float, high: float, dtype: torch.dtype) -> torch.Tensor:
    """Uniform values, and then the operator's hard inputs from the same range."""
    [hard] = hard_for_digamma(dtype)
    uniform = torch.empty(COUNT, dtype=torch.float64).uniform_(low, high).to(dtype)
    return torch.cat([uniform, hard[(hard > low) & (hard < high)]])


def shown(errors: torch.Tensor) -> str:
    worst = float(errors.max())
    return f"{worst:.0f}" if 10 <= worst < 1e4 else f"{worst:.2g}"


def figures(x: torch.Tensor, got: torch.Tensor, right: torch.Tensor) -> list[str]:
    x, got, right = (each[right.isfinite()] for each in (x, got, right))
    gap, spacing = (got.double() - right.double()).abs(), term_spacing(x, right)
    # Unlike a count of floats, this gives a size to a wrong sign beside a root.
    errors = gap / (torch.nextafter(right.abs(), right.abs() * 2) - right.abs())
    return [
        shown(errors),
        f"{(errors > 4).double().mean():.1%}",
        shown(gap / spacing) if spacing.all() else "",
    ]


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print("| dtype | x | Worst ULP | Inputs over 4 ULP | Worst in ULP of the largest term |")
    print("|---|---|---|---|---|")
    for dtype in (torch.float32, torch.float64):
        for low, high in RANGES:
            x = drawn(low, high, dtype).to(device)
            [right] = oracles.from_oracle(OPERATOR.oracle, [x], [x])
            sides = zip(*(figures(x, f(x), right) for f in (ops.digamma, torch.digamma)), strict=True)
            cells = [f"{ours} / {torchs}" if ours else "" for ours, torchs in sides]
            print(f"| {str(dtype).removeprefix('torch.')} | {low} to {high} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
