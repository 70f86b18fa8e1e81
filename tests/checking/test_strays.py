"""A GPU's check asks the interpreter about accesses that leave no mark."""

import pytest
import torch

import workbench as wb
from benchmarks.faults.table import FAULTS
from workbench.checking.running.strays import Strays

FAULT = FAULTS["relu_read_past_end"]


def test_only_a_few_calls_are_tried_until_a_fault_is_found():
    ragged, whole = wb.Call(torch.randn(1000)), wb.Call(torch.randn(1024))
    strays = Strays(calls=2, seconds=60)
    assert [strays.of(FAULT.candidate, each, 0) for each in (whole, whole, ragged)] == [None] * 3
    strays = Strays(calls=1, seconds=60)
    found = [strays.of(FAULT.candidate, each, 0) for each in (ragged, ragged, whole)]
    assert [each and each.kind for each in found] == ["out of bounds", "out of bounds", None]


@pytest.mark.gpu
def test_a_read_past_the_end_is_wrong_on_a_gpu_too():
    verdict = FAULT.kernel.check(FAULT.candidate, "cuda")
    assert (verdict.status, verdict.failure.kind) == ("wrong", "out of bounds")
    assert FAULT.kernel.check(FAULT.kernel.twin, "cuda")
