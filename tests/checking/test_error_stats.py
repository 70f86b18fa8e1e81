import math

import pytest
import torch

import workbench as wb
from workbench.calls.call import Call
from workbench.checking.explaining.messages import of_mismatch
from workbench.checking.judging.error_stats import ErrorStats, error_stats
from workbench.checking.judging.tolerance import Tolerance
from workbench.checking.reference.expected import Expected, Output
from workbench.checking.running.outcome import Outcome


def stats_of(inputs, wanted, got, ulps):
    call = Call(*inputs)
    output = Output(
        "the result", "result", wanted, wanted, Tolerance(ulps), elementwise=inputs[0].dim() <= wanted.dim()
    )
    expected = Expected(wb.Operator("f", abs), call, Outcome(call, wanted), (output,))
    return error_stats({output.name: got}, output, expected)


def test_a_fault_names_the_smallest_broadcast_inputs():
    a, b = torch.tensor([[5], [2]], dtype=torch.int8), torch.tensor([10, 20, 30], dtype=torch.int8)
    got = a + b
    got[:, 2] = 0
    stats = stats_of([a, b], a + b, got, 0)
    assert of_mismatch(stats.mismatch, stats.failing, stats.inputs) == (
        "2 of 6 inputs exceed 0 ULP. The smallest is 2 (0x02), 30 (0x1E): got 0 (0x00), wanted 32 (0x20)"
    )


def test_a_reduction_has_no_inputs_to_name():
    x = torch.ones(3, 4)
    stats = stats_of([x], x.sum(1), x.sum(1) + 1, 0)
    assert "element 0: got 5.0 (0x40A00000), wanted 4.0 (0x40800000) (2097152 ULP)" in of_mismatch(
        stats.mismatch, stats.failing, stats.inputs
    )


@pytest.mark.parametrize(
    ("got", "wanted", "kind"),
    [
        (0.0, -0.0, "the wrong sign of zero"),
        (1.0, -1.0, "the wrong sign"),
        (0.0, 1e-40, "flushed to zero"),
        (math.inf, 3.4e38, "an infinity on one side only"),
        (math.nan, 1.0, "a NaN on one side only"),
    ],
)
def test_special_values_are_judged_on_their_own(got, wanted, kind):
    stats = stats_of([torch.ones(1)], torch.tensor([wanted]), torch.tensor([got]), 1e30)
    assert of_mismatch(stats.mismatch, stats.failing, stats.inputs).endswith(f"({kind})")
    assert (stats.special, stats.worst) == (1, 0)


def test_batches_add_up_and_keep_the_smallest_failure():
    stats = ErrorStats()
    for x, steps in ((8.0, 3), (2.0, 2), (1.0, 1), (4.0, 5)):
        wanted = torch.tensor([x])
        stats += stats_of([wanted], wanted, (wanted.view(torch.int32) + steps).view(torch.float32), 1)
    assert stats.as_data() == {"inputs": 4, "misrounded": 4, "special": 0, "worst_ulp": 5}
    assert "3 of 4 inputs exceed 1 ULP. The smallest is 2.0 " in of_mismatch(
        stats.mismatch, stats.failing, stats.inputs
    )
