import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import rounded
from workbench.checking.judging import ulp
from workbench.checking.judging.exact import bits
from workbench.checking.variations import inputs


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@given(st.integers(0, 0x7BFF), st.sampled_from([-1, 0, 1]), st.sampled_from([-1, 1]))
def test_values_beside_a_tie_are_rounded_once(dtype, pattern, side, sign):
    low, high = torch.tensor([pattern, pattern + 1], dtype=torch.int16).view(dtype).tolist()
    x = sign * (low + min(high, 2 * low + 1)) / 2 * (1 + side * 2**-40)
    assert ulp.round_once(torch.tensor([x], dtype=torch.float64), dtype).item() == rounded(Fraction(x), dtype)


def test_rounding_keeps_zeros_infinities_and_nans():
    x = torch.tensor([-0.0, -1e-300, 1e300, -math.inf, math.nan], dtype=torch.float64)
    assert str(ulp.round_once(x, torch.bfloat16).tolist()) == "[-0.0, -0.0, inf, -inf, nan]"


@pytest.mark.parametrize(
    ("got", "wanted", "error"),
    [
        (1 + 2**-10, 1 - 2**-11, 2),
        (math.nan, -math.nan, 0),
        (0.0, 2**-24, 1),
        (0.0, 2**-23, math.inf),
        (0.0, -0.0, math.inf),
        (65504, math.inf, math.inf),
        (math.nan, 1, math.inf),
    ],
)
def test_distance(got, wanted, error):
    assert ulp.distance(*torch.tensor([[got], [wanted]], dtype=torch.float16)).item() == error


def test_small_domains_are_swept_whole():
    assert len(bits(inputs.sweep(torch.bfloat16, 1)[0]).unique()) == 1 << 16
    assert len(torch.stack(inputs.sweep(torch.int8, 2)).unique(dim=1).t()) == 1 << 16
