"""lgamma(-z), given z: by reflection, and where its two terms would cancel, by a product."""

import json
from dataclasses import dataclass
from pathlib import Path

import triton
import triton.language as tl

from workbench.kernels import logarithms
from workbench.kernels.arithmetic import (
    INFINITY,
    ByPrecision,
    chosen,
    fma,
    like,
    negated,
    polynomial,
    power_of_two,
)
from workbench.kernels.bases import E
from workbench.kernels.coefficients import RECIPROCAL_GAMMA, SINC
from workbench.kernels.lgamma import wide
from workbench.kernels.primitives import anywhere, largest, signed

ROOTS_FILE = Path(__file__).with_name("roots.json")
# A pair's product is good to 9 bits beyond its dtype, and so for results down to this size.
CLOSE = tl.constexpr(2.0**-9)


@dataclass(frozen=True)
class Root:
    number: int
    """Twice the nearest pole's size, and one more if the root lies beyond the pole."""
    high: float
    low: float
    terms: ByPrecision


def _roots(rows: list[dict]) -> tuple[Root, ...]:
    return tuple(
        Root(number, high, low, ByPrecision(tuple(terms), tuple(terms)))
        for number, high, low, terms in map(dict.values, rows)
    )


ROOTS = tl.constexpr(ByPrecision(*map(_roots, json.loads(ROOTS_FILE.read_text()).values())))


@triton.jit
def _nearest_pole(size: tl.tensor) -> tl.tuple:
    """The nearest integer's low five bits, and the distance to it."""
    WHOLE: tl.constexpr = 2.0**size.dtype.fp_mantissa_width  # from here on, every float is an integer
    size = tl.where(size < WHOLE, size, 0.0)
    shifted = size + WHOLE
    return shifted.to(signed(size.dtype), bitcast=True).to(tl.int32) & 31, tl.abs(size - (shifted - WHOLE))


@triton.jit
def log_from(k: tl.tensor, f: tl.tensor) -> tl.tensor:
    count, rest = logarithms.from_parts(k, f, E)
    return fma(count, logarithms.per_k(E, f.dtype), rest)


@triton.jit
def cancels(x: tl.tensor) -> tl.tensor:
    """Where reflection's two terms can cancel."""
    near = x > -15.5
    if x.dtype == tl.float64:  # its floats come close enough to a pole to reach further roots
        near |= (x > -31.5) & (_nearest_pole(tl.abs(x))[1] < 2.0**-12)
    return near & (x < 0)


@triton.jit
def by_reflection(size: tl.tensor, of_size: tl.tensor) -> tl.tensor:
    """lgamma(-z) = -lgamma(z) - ln |z sin(pi z) / pi|."""
    _, distance = _nearest_pole(size)
    k, m = logarithms.split(size * distance * polynomial(distance * distance, SINC), False)
    return tl.where(distance == 0, INFINITY, negated(of_size + log_from(k, m - 1)))


@triton.jit
def _run_product(top: tl.tensor, LENGTH: tl.constexpr, PAIR: tl.constexpr) -> tl.tuple:
    """top (top - 1) ... of LENGTH factors. Two that are equally far from the middle share one square."""
    if LENGTH == 1:
        product: tl.tuple = (top,)
    else:
        square = wide.square(top - (LENGTH - 1) / 2, PAIR)
        product = wide.less(square, 0.25)
        for i in tl.static_range(1, LENGTH // 2):
            product = wide.times(product, wide.less(square, (i + 0.5) * (i + 0.5)), PAIR)
    return product


@triton.jit
def by_product(size: tl.tensor) -> tl.tensor:
    """For x = e - n: 1 / |gamma(x)| = |e| (1 - e) ... (n - e) / gamma(1 + e).

    Beside a root this is close to 1. Computed wide, its distance from 1 keeps the digits that a
    difference of two logarithms would lose.
    """
    n, distance = _nearest_pole(size)
    top = wide.widened(size)
    PAIR: tl.constexpr = top.dtype == size.dtype
    product = (like(1.0, top),) + ((like(0.0, top),) if PAIR else ())
    if size.dtype == tl.float64 and anywhere(n >= 16):
        product = wide.where(n >= 16, _run_product(top, 16, PAIR), product)
        top -= tl.where(n >= 16, like(16.0, top), 0.0)
    for bit in tl.static_range(3, -1, -1):  # a run of factors for each bit of n, which leaves top at -e
        taken = (n & (1 << bit)) != 0
        product = wide.where(taken, wide.times(product, _run_product(top, 1 << bit, PAIR), PAIR), product)
        top -= tl.where(taken, like(1.0 * (1 << bit), top), 0.0)
    product = wide.times(product, wide.polynomial(negated(top), RECIPROCAL_GAMMA, size.dtype, PAIR, 6), PAIR)
    product = wide.times(product, (tl.abs(top),), PAIR)

    k, m = logarithms.split(product[0], PAIR)
    f = m - 1
    if PAIR:
        f = fma(product[1], power_of_two(tl.minimum(-k, size.dtype.exponent_bias), f.dtype), f)
    result = tl.where(distance == 0, INFINITY, negated(log_from(k, f.to(size.dtype))))
    if PAIR and anywhere(tl.abs(result) < CLOSE):
        result = _beside_roots(size, tl.where(tl.abs(result) < CLOSE, 2 * n + (top > 0), 0), result)
    return result


@triton.constexpr_function
def _root_count(roots: ByPrecision, dtype: tl.dtype) -> int:
    return len(chosen(roots, dtype))


@triton.constexpr_function
def _root(roots: ByPrecision, dtype: tl.dtype, index: int) -> Root:
    return chosen(roots, dtype)[index]


@triton.jit
def _beside_roots(size: tl.tensor, number: tl.tensor, result: tl.tensor) -> tl.tensor:
    """Elements with a root's number get that root's own polynomial. A block seldom needs more than one."""
    first, last = -largest(-tl.where(number > 0, number, 64)), largest(number)
    for i in tl.static_range(_root_count(ROOTS, size.dtype)):
        result = _beside(size, number, result, first, last, _root(ROOTS, size.dtype, i))
    return result


@triton.jit
def _beside(
    size: tl.tensor,
    number: tl.tensor,
    result: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    ROOT: tl.constexpr,
) -> tl.tensor:
    TERMS: tl.constexpr = ROOT.terms
    if (first <= ROOT.number) & (last >= ROOT.number):
        distance = size - like(ROOT.high, size) - like(ROOT.low, size)
        result = tl.where(number == ROOT.number, distance * polynomial(distance, TERMS), result)
    return result
