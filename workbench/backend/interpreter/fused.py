"""a * b + c with one rounding, on NumPy arrays, as a GPU computes it."""

import gmpy2
import numpy as np

Array = np.ndarray
_SPLITTER = 2.0**27 + 1


def multiply_add(a: Array, b: Array, c: Array) -> Array:
    # The product of two float32 values is exact in float64.
    if a.dtype != np.float64:
        return odd_sum(a.astype(np.float64) * b, c.astype(np.float64)).astype(a.dtype)
    a, b, c = np.broadcast_arrays(a, b, c)
    # Boldo and Melquiond's emulation, which holds while no step overflows or underflows.
    product, product_error = _two_product(a, b)
    total, total_error = _two_sum(c, product)
    plain = (a == 0) | (b == 0) | ~(np.isfinite(a) & np.isfinite(b))
    result = np.where(plain, product + c, total + odd_sum(total_error, product_error))
    for at in zip(*np.nonzero(~plain & ~(np.isfinite(result) & (abs(product) > 2.0**-900))), strict=True):
        result[at] = gmpy2.ieee(64).fma(float(a[at]), float(b[at]), float(c[at]))
    return result


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    a_high, b_high = (x * _SPLITTER - (x * _SPLITTER - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def odd_sum(a: Array, b: Array) -> Array:
    """An inexact sum gets an odd last bit, so that rounding it again cannot meet a false tie."""
    total, error = _two_sum(a, b)
    inexact = abs(error) > 0
    toward_zero = total.view(np.int64) - (inexact & (np.signbit(error) != np.signbit(total)))
    return (toward_zero | inexact).view(np.float64)
