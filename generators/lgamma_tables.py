"""Writes workbench/kernels/lgamma/tables.npz. Run it as `python -m generators.lgamma_tables`."""

from typing import Any

import gmpy2
import numpy as np
import torch
from gmpy2 import mpfr

from generators.coefficients import Fit, interpolate
from generators.digamma_tables import every_result
from generators.lgamma_roots import HALVINGS
from workbench.catalog.functions import lgamma_roots
from workbench.kernels.lgamma import octaves, tabled

# Times 2^bits, a pole so far off that its distance rounds to the same power of two from every x.
_FAR = 2.0**8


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
    return table.reshape(len(table), -1, 16 // table.itemsize).swapaxes(0, 1).flatten()


def _octave_row(row: int, terms: int, bits: int) -> list[float]:
    steps = octaves.STEPS.value
    octave, step = divmod(row, steps)
    unit = mpfr(2) ** (octave - octaves.REACH.value - 1)
    centre = 2 * unit * (1 + step / steps)
    constant = gmpy2.lngamma(centre)
    # Below a power of two, the floats of three bits are twice as close.
    low = -1 / steps if step else -0.5 / steps
    fit = Fit(lambda t: (gmpy2.lngamma(centre + t * unit) - constant) / t, low, 1 / steps, terms - 2)
    return [float(mpfr(each, bits)) for each in (*interpolate(fit), constant)]


def by_octave(precision: str, kind: Any) -> np.ndarray:
    terms, bits = getattr(octaves.TERMS.value, precision), np.finfo(kind).nmant + 1
    with gmpy2.context(precision=200):
        table = np.array([_octave_row(row, terms, bits) for row in range(octaves.ROWS.value)], kind)
    return table.T.flatten()


def tables() -> dict[str, Any]:
    wide = {"float32": ("single", np.float32), "float64": ("double", np.float64)}
    return {
        "float16": every_result(gmpy2.lgamma, torch.float16),
        "bfloat16": every_result(gmpy2.lgamma, torch.bfloat16),
        **{name: np.concatenate([segments(*each), by_octave(*each)]) for name, each in wide.items()},
    }


if __name__ == "__main__":
    np.savez_compressed(tabled.TABLES_FILE, **tables())
