"""Writes workbench/kernels/coefficients.py. Run it as `python -m generators.coefficients`.

Each polynomial interpolates its function at Chebyshev nodes, which is within a bit or two of the best.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gmpy2
from gmpy2 import mpfr

TARGET = Path(__file__).parents[1] / "workbench" / "kernels" / "coefficients.py"
_HEADER = '''"""Polynomials, highest power first. Written by `python -m generators.coefficients`."""

import triton.language as tl

from workbench.kernels.arithmetic import ByPrecision
'''


class Fit(NamedTuple):
    function: Callable[[Any], Any]
    low: float
    high: float
    degree: int


class Polynomial(NamedTuple):
    meaning: str
    single: Fit
    double: Fit
    wide: bool = False
    """Whether each coefficient is a pair of float64 that stands for their sum."""


def _log_tail(f: Any) -> Any:
    return (gmpy2.log1p(f) - f) / f**2


def _atanh_tail(square: Any) -> Any:
    return (2 * gmpy2.atanh(gmpy2.sqrt(square)) / gmpy2.sqrt(square) - 2) / square


def _exp_tail(t: Any) -> Any:
    return (gmpy2.expm1(t) - t) / t**2


def _lgamma_quotient(u: Any) -> Any:
    d = (0.5 + 2.25 * u) / (1 - u)
    return gmpy2.lngamma(1 + d) / (d * (d - 1)) - 0.5


def _stirling(inverse_square: Any) -> Any:
    x = gmpy2.rec_sqrt(inverse_square)
    return (gmpy2.lngamma(x) - (x - 0.5) * gmpy2.log(x) + x - gmpy2.log(2 * gmpy2.const_pi()) / 2) * x


def _sinc(square: Any) -> Any:
    angle = gmpy2.const_pi() * gmpy2.sqrt(square)
    return gmpy2.sin(angle) / angle


def _reciprocal_gamma(e: Any) -> Any:
    return 1 / gmpy2.gamma(1 + e)


@cache
def digamma_root() -> Any:
    """The positive one, by the secant method."""
    with gmpy2.context(precision=400):
        old, new = mpfr(1.46), mpfr(1.47)
        while abs(new - old) > 2.0**-200:
            slope = (gmpy2.digamma(new) - gmpy2.digamma(old)) / (new - old)
            old, new = new, new - gmpy2.digamma(new) / slope
    return new


def _digamma_rest(u: Any) -> Any:
    x = 1 / u - 1
    d = x - digamma_root()
    return (gmpy2.digamma(x) - gmpy2.log1p(d / 2)) * x / d - 11 / 16


def _cotangent_tail(square: Any) -> Any:
    angle = gmpy2.const_pi() * gmpy2.sqrt(square)
    return (angle * gmpy2.cot(angle) / (1 - 4 * square) - 1) / square


def _both(
    function: Callable[[Any], Any], low: float, high: float, single: int, double: int
) -> tuple[Fit, Fit]:
    return Fit(function, low, high, single), Fit(function, low, high, double)


POLYNOMIALS = {
    "LOG_TAIL": Polynomial(
        "float32: (ln(1 + f) - f) / f^2, in f. float64: (2 atanh(s) / s - 2) / s^2, in s^2.",
        Fit(_log_tail, -19 / 64, 26 / 64, 9),
        Fit(_atanh_tail, 0, (19 / 109) ** 2, 6),
    ),
    "EXP_TAIL": Polynomial("(e^t - 1 - t) / t^2, in t.", *_both(_exp_tail, -0.3467, 0.3466, 5, 10)),
    "LGAMMA_QUOTIENT": Polynomial(
        "lgamma(1 + d) / (d (d - 1)) - 1/2, in (d - 1/2) / (d + 9/4), for d from -1/2 to 2.",
        *_both(_lgamma_quotient, -4 / 7, 6 / 17, 10, 23),
    ),
    "STIRLING": Polynomial(
        "x (lgamma(x) - (x - 1/2) ln x + x - ln(2 pi) / 2), in 1 / x^2, from x = 3.",
        *_both(_stirling, 0, 1 / 9, 2, 9),
    ),
    "SINC": Polynomial("sin(pi e) / (pi e), in e^2, for e up to 1/2.", *_both(_sinc, 0, 0.25, 4, 7)),
    "RECIPROCAL_GAMMA": Polynomial(
        "1 / gamma(1 + e), in e from -1/2 to 1/2.", *_both(_reciprocal_gamma, -0.5, 0.5, 14, 18), wide=True
    ),
    "DIGAMMA_REST": Polynomial(
        "(digamma(x) - ln(1 + d / 2)) x / d - 11/16, in 1 / (1 + x), where d is x less the positive root.",
        *_both(_digamma_rest, 0, 1, 8, 22),
    ),
    "COTANGENT_TAIL": Polynomial(
        "(pi e cot(pi e) / (1 - 4 e^2) - 1) / e^2, in e^2, for e up to 1/2.",
        *_both(_cotangent_tail, 0, 0.25, 6, 13),
    ),
}


def interpolate(fit: Fit) -> list[Any]:
    """The coefficients from the highest power down, by Newton's divided differences."""
    count, middle, radius = fit.degree + 1, mpfr(fit.low + fit.high) / 2, mpfr(fit.high - fit.low) / 2
    nodes = [middle + radius * gmpy2.cos(gmpy2.const_pi() * (i + 0.5) / count) for i in range(count)]
    differences = [fit.function(node) for node in nodes]
    for order in range(1, count):
        for i in reversed(range(order, count)):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
    coefficients: list[Any] = []
    for node, difference in zip(reversed(nodes), reversed(differences), strict=True):
        shifted = zip([*coefficients, difference], [0, *coefficients], strict=True)
        coefficients = [higher - node * lower for higher, lower in shifted]
    return coefficients


def _text(value: Any, bits: int, wide: bool) -> str:
    if wide:
        return repr((float(value), float(value - float(value))))
    return repr(float(mpfr(value, bits)))


def source() -> str:
    parts = [_HEADER]
    with gmpy2.context(precision=400):
        for name, each in POLYNOMIALS.items():
            lines = [f"# {each.meaning}", f"{name} = tl.constexpr(", "    ByPrecision("]
            for field, fit, bits in (("single", each.single, 24), ("double", each.double, 53)):
                terms = [f"            {_text(value, bits, each.wide)}," for value in interpolate(fit)]
                lines += [f"        {field}=(", *terms, "        ),"]
            parts.append("\n".join([*lines, "    )", ")", ""]))
    return "\n".join(parts)


if __name__ == "__main__":
    TARGET.write_text(source())
