import math

import torch

from workbench.checking import exact


def test_zeros_differ_by_sign_and_nans_only_on_request():
    got = torch.tensor([0.0, math.nan, math.nan, math.nan, 1.0])
    wanted = torch.tensor([-0.0, math.nan, -math.nan, 1.0, 1.0])
    assert exact.differing(got, wanted).tolist() == [True, False, False, True, False]
    assert exact.differing(got, wanted, nan_sign=True).tolist() == [True, False, True, True, False]


def test_a_fault_names_the_broadcast_inputs():
    a, b = torch.tensor([[1], [2]]), torch.tensor([10, 20, 30])
    got = a + b
    got[1, 2] = 0
    message = "at element 5, inputs 2, 30: got 0, wanted 32"
    assert exact.reference_fault([a, b], [got], [a + b], False) == f"1 of 6 elements differ; {message}"
    assert exact.oracle_fault([a, b], [got], torch.arange(6), lambda _, x, y: x + y, False) == message
    assert exact.oracle_fault([a, b], [got], torch.arange(5), lambda _, x, y: x + y, False) is None


def test_a_reduction_has_no_inputs_to_name():
    x = torch.ones(3, 4)
    assert "got 5.0, wanted 4.0" in exact.reference_fault([x], [x.sum(1) + 1], [x.sum(1)], False)
