import gmpy2
import numpy as np
import pytest
import torch

import workbench as wb
from tests.support import assert_same, random_bits
from workbench.backend.interpreter.fused import multiply_add
from workbench.checking.variations.inputs import crossed, special_values


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_it_rounds_once(dtype):
    a, b, c = torch.randn(3, 3000, dtype=torch.float64).to(dtype)
    groups = [random_bits(dtype, 3, 6000), (a, b, c), (a, b, -a * b), crossed(special_values(dtype)[::2], 3)]
    columns = [torch.cat(parts) for parts in zip(*groups, strict=True)]
    oracle = wb.mpfr_oracle(gmpy2.fma)
    wanted = [oracle(dtype, *row) for row in zip(*(x.tolist() for x in columns), strict=True)]
    with np.errstate(all="ignore"):
        got = multiply_add(*(x.numpy() for x in columns))
    assert_same(torch.from_numpy(got), torch.tensor(wanted, dtype=torch.float64).to(dtype))


def test_a_sum_just_over_a_tie_goes_up():
    a, b, c = (np.array([each], np.float32) for each in (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-100))
    assert multiply_add(a, b, c) == 1 + 2.0**-11 + 2.0**-23
