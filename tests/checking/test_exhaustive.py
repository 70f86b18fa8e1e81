import math
from itertools import islice

import gmpy2
import pytest
import torch

import workbench as wb
from workbench import catalog, ops
from workbench.calls.call import Call
from workbench.checking.judging.exact import bits
from workbench.checking.reference.asking import expect
from workbench.checking.variations import exhaustive

CPU = torch.device("cpu")


def screened(monkeypatch, function, reference, oracle, first):
    """Return the candidate's and the reference's errors on 65,536 neighbouring float32."""
    inputs = [(torch.arange(1 << 16, dtype=torch.int32) + first).view(torch.float32)]
    monkeypatch.setattr(exhaustive, "chunks", lambda *_: [inputs])
    monkeypatch.setattr(exhaustive, "_closer_in_float64", lambda _: True)
    sweep = expect(wb.Operator("f", reference, oracle), Call(inputs[0][:1]))
    verdict = exhaustive.check(function, sweep, CPU)
    return verdict.candidate, verdict.reference


def test_the_chunks_count_through_both_inputs(monkeypatch):
    monkeypatch.setattr(exhaustive, "CHUNK", 1 << 17)
    [_, (a, b)] = islice(exhaustive.chunks(torch.int16, 2, CPU), 2)
    assert a.tolist() == [-32766] * 65536 + [-32765] * 65536
    assert b.view(torch.uint16).tolist() == [*range(65536)] * 2


def test_the_oracle_settles_what_float64_rounds_twice(monkeypatch):
    """x + 2^-24 + 2^-80 is just over a tie, and in float64 it is the tie."""

    def oracle(dtype, x):
        return wb.mpfr_oracle(gmpy2.add)(dtype, x, math.nextafter(2.0**-24, 1))

    def upward(x):
        return torch.nextafter(x, x + 1)

    ours, theirs = screened(monkeypatch, upward, lambda x: x + 2.0**-24 + 2.0**-80, oracle, 0x3F800000)
    assert (ours.misrounded, theirs.misrounded) == (0, 32768)


def test_a_fault_of_the_screen_is_not_the_kernels(monkeypatch):
    def reference(x):
        return torch.where(x == 1.5, 7, x * 2)

    ours, theirs = screened(monkeypatch, lambda x: x * 2, reference, lambda _, x: x * 2, 0x3FC00000)
    assert (ours.mismatch, theirs.misrounded) == (None, 1)


def test_a_screen_that_is_mostly_wrong_is_refused(monkeypatch):
    monkeypatch.setattr(exhaustive, "_MOST_DOUBTS_IN_A_CHUNK", 4096)
    with pytest.raises(ValueError, match="wrong too often"):
        screened(monkeypatch, lambda x: x * 2, lambda x: x * 3, lambda _, x: x * 2, 0x3FC00000)


@pytest.mark.gpu
def test_one_wrong_input_among_all_float32_is_found():
    def planted(x):
        return torch.where(bits(x) == 0x41234567, ops.exp(x) * 1.000001, ops.exp(x))

    operator = catalog.OPERATORS["exp"]
    assert wb.check(planted, operator, "float32", skip=("sizes", "layouts")).status == "passed"
    verdict = wb.check(planted, operator, "float32", exhaustive=True, skip=("sizes", "layouts"))
    assert verdict.detail.startswith("1 of 4294967296 inputs exceed 1 ULP")
    assert "(0x41234567)" in verdict.detail
    assert verdict.errors.input[verdict.errors.ours > 1].tolist() == pytest.approx([10.2], abs=0.05)


@pytest.mark.gpu
def test_one_wrong_pair_among_all_float16_is_found_without_an_oracle():
    def planted(a, b):
        return torch.where((a == 3.5) & (b == 1234), a, a + b)

    verdict = wb.check(planted, torch.add, "float16", exhaustive=True)
    assert verdict.detail.startswith(
        "1 of 4294967296 inputs exceed 0 ULP. The smallest is 3.5 (0x4300), 1234.0"
    )


def test_the_cpu_is_refused():
    with pytest.raises(ValueError, match="needs a GPU"):
        wb.check(ops.exp, torch.exp, "float32", device="cpu", exhaustive=True)
