"""Writes workbench/kernels/lgamma/roots.json. Run it as `python -m generators.lgamma_roots`."""

import json
from functools import partial
from typing import Any

import gmpy2
from gmpy2 import mpfr

from generators.coefficients import Fit, interpolate
from workbench.catalog.functions import lgamma_roots
from workbench.kernels.lgamma.negative import CLOSE, ROOTS_FILE

HALVINGS = 300
_FORMATS = {"single": (24, 2), "double": (53, 5)}  # significant bits, and the degree


def _lgamma(size: Any) -> Any:
    return gmpy2.lgamma(-size)[0]


def _slope(root: Any, distance: Any) -> Any:
    return _lgamma(root + distance) / distance


def _entries(bits: int, degree: int) -> list[dict[str, Any]]:
    """The roots that a float comes close to, each with lgamma(-root - d) / d as a polynomial in d."""
    entries = []
    for number, root in lgamma_roots(HALVINGS).items():
        if abs(_lgamma(nearest := mpfr(root, bits))) < 1.01 * CLOSE.value:
            reach = float(1.01 * CLOSE.value / abs(gmpy2.digamma(-root)))
            fit = Fit(partial(_slope, root), -reach, 1.001 * reach, degree)
            entries.append(
                {
                    "number": number,
                    "high": float(nearest),
                    "low": float(mpfr(root - nearest, bits)),
                    "terms": [float(mpfr(each, bits)) for each in interpolate(fit)],
                }
            )
    return entries


def source() -> str:
    with gmpy2.context(precision=400):
        tables = {name: ",\n".join(map(json.dumps, _entries(*each))) for name, each in _FORMATS.items()}
    return "{" + ",\n".join(f'"{name}": [\n{rows}\n]' for name, rows in tables.items()) + "}\n"


if __name__ == "__main__":
    ROOTS_FILE.write_text(source())
