"""Writes workbench/kernels/lgamma/tables.npz. Run it as `python -m generators.lgamma_tables`."""

from typing import Any

import gmpy2
import numpy as np
import torch
from gmpy2 import mpfr

from generators.coefficients import Fit, interpolate
from generators.lgamma_roots import HALVINGS
from workbench import mpfr_oracle
from workbench.catalog.functions import lgamma_roots
from workbench.kernels.lgamma import tabled

# Times 2^bits, a pole so far off that its distance rounds to the same power of two from every x.
_FAR = 2.0**8


def every_result(dtype: torch.dtype) -> np.ndarray:
    oracle = mpfr_oracle(gmpy2.lgamma)
    inputs = torch.arange(1 << 16).to(torch.int16).view(dtype).tolist()
    return torch.tensor([oracle(dtype, x) for x in inputs]).to(dtype).view(torch.int16).numpy()


def _row(low: float, high: float, roots: list[float], bits: int, length: int) -> list[float]:
    """For x from -low to -high."""
    no_pole = _FAR * 2**bits
    pole = next((end for end in (low, high) if end.is_integer()), no_pole)

    def factor(size: Any) -> Any:
        if size == pole:  # the residue of gamma at -n is 1 / n!
            return gmpy2.factorial(int(pole))
        return 1 / abs(gmpy2.gamma(-size) * (no_pole if pole == no_pole else size - pole))

    candidates = [low, high, *(root for root in roots if low <= root <= high)]
    centre = mpfr(min(candidates, key=lambda size: abs(gmpy2.lgamma(-size)[0])))
    constant = factor(centre)
    fit = Fit(lambda d: (factor(centre + d) - constant) / d, low - centre, high - centre, length - 5)
    fields = [pole, centre, constant, constant - mpfr(constant, bits), *reversed(interpolate(fit))]
    return [float(mpfr(each, bits)) for each in fields]


def segments(precision: str, kind: Any) -> np.ndarray:
    reach, length = (getattr(each.value, precision) for each in (tabled.REACH, tabled.FIELDS))
    bits, steps = np.finfo(kind).nmant + 1, tabled.SEGMENTS_PER_UNIT.value
    with gmpy2.context(precision=200):
        roots = [float(mpfr(size, bits)) for size in lgamma_roots(HALVINGS).values()]
        table = np.array(
            [_row(i / steps, (i + 1) / steps, roots, bits, length) for i in range(reach * steps)], kind
        )
    return table.T.flatten()


def tables() -> dict[str, Any]:
    return {
        "float16": every_result(torch.float16),
        "bfloat16": every_result(torch.bfloat16),
        "float32": segments("single", np.float32),
        "float64": segments("double", np.float64),
    }


if __name__ == "__main__":
    np.savez_compressed(tabled.TABLES_FILE, **tables())
