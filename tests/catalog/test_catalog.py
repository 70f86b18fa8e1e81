import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import FLOATS, assert_same, random_bits, rounded
from workbench import catalog
from workbench.catalog import division, integers
from workbench.checking.judging import ulp
from workbench.checking.reference import oracles


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in catalog.OPERATORS
        for dtype in catalog.OPERATORS[name].dtypes or FLOATS
        if name != "remquo"
    ],
)
def test_oracles_agree_with_torch_where_torch_is_sound(name, dtype):
    operator = catalog.OPERATORS[name]
    inputs = list(random_bits(dtype, operator.input_count(), 3000))
    if not dtype.is_floating_point:
        inputs = [each.clamp(min=torch.iinfo(dtype).min + 1) | ("div" in name) for each in inputs]
    theirs = operator.reference(*inputs)
    errors = ulp.distance(theirs, *oracles.from_oracle(operator.oracle, inputs, [theirs]))
    if operator.ulps is None:
        assert errors.max() == 0
    elif name == "digamma":  # torch sums up to ten terms, which cancel beside the roots
        assert (errors > 4).sum() <= 60
    else:  # torch rounds twice, and its lgamma cancels and overflows early
        assert (errors > 1).sum() <= (10 if name == "lgamma" else 0)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_the_baseline_for_remquo_is_right_on_its_cases(dtype):
    x, y = torch.rand(3000, dtype=dtype) * 1e6 - 5e5, torch.rand(3000, dtype=dtype) + 0.5
    x[:100], y[:100] = torch.arange(-50, 50), -2
    got = division.torch_remquo(x, y)
    for pair in zip(got, oracles.from_oracle(division.remquo, [x, y], got), strict=True):
        assert_same(*pair)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_rounding_a_fraction_is_the_hardwares(x):
    assert rounded(Fraction(x), torch.float32) == torch.tensor(x, dtype=torch.float64).float().item()


def test_hard_pairs_hold_the_longest_chains_and_the_minimum():
    pairs = set(zip(*(each.tolist() for each in integers.hard_pairs(torch.int32)), strict=True))
    fibonacci, pell = (1134903170, 1836311903), (768398401, 1855077841)
    assert {fibonacci, pell, (1, 2**31 - 1), (-(2**31), 0), (2**24 + 1, 3)} <= pairs
    assert any(math.gcd(a, b) > 2**28 and abs(a) != abs(b) and a * b for a, b in pairs)


def test_the_shipped_tables_load():
    cases = wb.read_cases(catalog.table("pr_cases"))
    assert len(cases) == 100
    assert cases[-1] == wb.Case(
        "float32",
        (256, 256, 128),
        "permuted",
        "normal",
        True,
        "f32 permute3d out 256x256x128",
        "nextafter",
        "pr_cases",
    )
    assert {"padded", "mixed", "outer", "row"} < {
        case.layout for case in wb.read_cases(catalog.table("hard_cases"))
    }


def test_a_users_kernel_loads_against_torchs_function(tmp_path):
    (tmp_path / "mine.py").write_text("def neg(x):\n    return 0 - x\n\n\nmine = neg\n")
    operator, kernel = catalog.load(f"{tmp_path}/mine.py:neg")
    assert (operator.reference, kernel(3)) == (torch.neg, -3)
    for name, message in (("mine", "no torch.mine"), ("abs", "defines no 'abs'")):
        with pytest.raises(ValueError, match=message):
            catalog.load(f"{tmp_path}/mine.py:{name}")
