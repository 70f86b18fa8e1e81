"""Oracles and hard inputs for gcd and lcm, in Python integers."""

import math
import random
from collections.abc import Iterator
from functools import cache
from itertools import product

import torch


def wrap(value: int, dtype: torch.dtype) -> int:
    least = torch.iinfo(dtype).min
    return (value - least) % (1 << 8 * dtype.itemsize) + least


def gcd(dtype: torch.dtype, a: int, b: int) -> int:
    return wrap(math.gcd(a, b), dtype)


def lcm(dtype: torch.dtype, a: int, b: int) -> int:
    """C widens 8- and 16-bit values first, so only the wider products wrap before the absolute value."""
    wrapped = wrap(math.lcm(a, b), dtype)
    return wrapped if dtype.itemsize < 4 else wrap(abs(wrapped), dtype)


@cache
def hard_pairs(dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """The pairs on which gcd algorithms fail, in both orders and with both signs."""
    limits = torch.iinfo(dtype)
    pairs = {
        pair
        for a, b in _magnitudes(limits.max)
        for pair in ((a, b), (b, a), (-a, b), (b, -a), (-b, -a))
        if all(limits.min <= each <= limits.max for each in pair)
    }
    # Ordered by size, so that some blocks hold only values near one boundary and take only that path.
    ordered = sorted(pairs, key=lambda pair: (max(map(abs, pair)), pair))
    ordered += ordered[: -len(ordered) % 16]  # whole vectors, so that these share the cases' binary
    first, second = torch.tensor(ordered, dtype=dtype).t().contiguous()
    return first, second


def _magnitudes(largest: int) -> Iterator[tuple[int, int]]:
    bits = largest.bit_length()
    powers = [1 << k for k in range(bits + 1)]
    # The longest chains: Fibonacci for Euclid, Pell for nearest quotients, 1 with 2^k - 1 for Stein.
    for quotient, factor in product((1, 2, 3), (1, 3, 1 << bits // 2 | 1)):
        a, b = factor, factor
        while b <= largest:
            yield a, b
            a, b = b, quotient * b + a
    for power, near, small in product(powers, (-1, 0, 1), (0, 1, 2, 3, 7)):
        yield power + near, small  # huge quotients
    # Where float32 and float64 stop holding integers, where quotients stop rounding, and the type's end.
    edges = [
        (1 << k) + near for k in (11, 21, 22, 23, 24, 31, 32, 50, 51, 52, 53, bits) for near in (-1, 0, 1)
    ]
    yield from product([0, *(edge for edge in edges if edge <= largest + 1)], repeat=2)
    generator = random.Random(0)
    for k, _ in product(range(1, bits + 1), range(6)):
        factor = generator.randrange(1 << k - 1, 1 << k)
        most = largest // factor
        yield (
            factor * generator.randint(1, most),
            factor * generator.randint(1, most),
        )  # a large common factor
        yield factor * most, factor
        yield min(factor * most + generator.randint(1, 3), largest), factor  # a huge second quotient
