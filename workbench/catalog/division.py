"""Oracles, hard inputs and baselines for the divisions and remquo."""

import math
from typing import Any

import gmpy2
import torch

from workbench.checking.judging.exact import Oracle
from workbench.checking.reference.mpfr import mpfr_oracle
from workbench.checking.variations.inputs import crossed

div = mpfr_oracle(gmpy2.div)


def reciprocal(dtype: torch.dtype, x: float) -> Any:
    return div(dtype, 1, x)


def within_fast_range(*inputs: Any) -> torch.Tensor:
    """Where the divisor is special, or it and its reciprocal are normal and the quotient cannot overflow."""
    like = next(x for x in inputs if isinstance(x, torch.Tensor))
    *_, top, bottom = (
        torch.as_tensor(x, device=like.device, dtype=torch.float64).abs() for x in (1, *inputs)
    )
    tiny = torch.finfo(torch.promote_types(like.dtype, torch.float32)).tiny
    special = (bottom == 0) | ~bottom.isfinite()
    at_overflow = top.isfinite() & (top / 2 / bottom >= torch.finfo(like.dtype).max * 0.499)
    return special | ((bottom >= tiny) & (bottom <= 1 / tiny) & ~at_overflow)


def rounded(mode: str) -> Oracle:
    def oracle(dtype: torch.dtype, a: int, b: int) -> int:
        if b == 0:
            return 0
        quotient = a // b if mode == "floor" or (a < 0) == (b < 0) else -(-a // b)
        return quotient if quotient <= torch.iinfo(dtype).max else torch.iinfo(dtype).min

    return oracle


def remquo(dtype: torch.dtype, x: float, y: float) -> tuple[float, int]:
    if not math.isfinite(x) or math.isnan(y) or y == 0:
        return math.nan, 0
    if math.isinf(y):
        return x, 0
    # Python's `round` takes a tie to the even integer, as C's remquo does.
    multiple = round(gmpy2.mpq(x) / gmpy2.mpq(y))
    remainder = float(gmpy2.mpq(x) - multiple * gmpy2.mpq(y))
    return remainder or math.copysign(0, x), int(abs(multiple) % (1 << 31)) * (-1 if multiple < 0 else 1)


def torch_remquo(x: torch.Tensor, y: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """torch has no remquo. This gives C's results while the quotient is well within the precision."""
    rest = torch.fmod(x, y)
    multiple = ((x - rest) / y).round().int()
    excess = 2 * rest.abs() - abs(y)
    step = torch.where((excess > 0) | ((excess == 0) & (multiple % 2 == 1)), (rest * y).sign(), 0)
    return torch.where(step == 0, rest, rest - step * y), multiple + step.int()


def hard_pairs(dtype: torch.dtype) -> list[torch.Tensor]:
    """Small multiples at both ends of the range: exact quotients, ties, and subnormal results."""
    info = torch.finfo(dtype)
    scales = [
        info.tiny * info.eps,
        info.tiny,
        0.5,
        1,
        1 / info.eps,
        2.0 ** math.floor(math.log2(info.max / 256)),
    ]
    sizes = [n * scale for n in (1, 2, 3, 5, 7, 21, 37, 148) for scale in scales]
    return crossed(torch.tensor([*sizes, *(-each for each in sizes[::2])], dtype=torch.float64).to(dtype), 2)
