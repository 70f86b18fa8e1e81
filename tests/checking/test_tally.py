import math

import pytest
import torch

from workbench.checking.answers import Answers
from workbench.checking.tally import Tally


def test_a_fault_names_the_smallest_broadcast_inputs():
    a, b = torch.tensor([[5], [2]], dtype=torch.int8), torch.tensor([10, 20, 30], dtype=torch.int8)
    got, tally = a + b, Tally(0)
    got[:, 2] = 0
    tally.add(Answers([a, b], [a + b], None), [got])
    assert tally.fault() == (
        "2 of 6 inputs exceed 0 ULP. The smallest is 2 (0x02), 30 (0x1E): got 0 (0x00), wanted 32 (0x20)"
    )


def test_a_reduction_has_no_inputs_to_name():
    x, tally = torch.ones(3, 4), Tally(0)
    tally.add(Answers([x], [x.sum(1)], None), [x.sum(1) + 1])
    assert "element 0: got 5.0 (0x40A00000), wanted 4.0 (0x40800000) (2097152 ULP)" in tally.fault()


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
    tally = Tally(1e30)
    tally.add(Answers([torch.ones(1)], [torch.tensor([wanted])], None), [torch.tensor([got])])
    assert tally.fault().endswith(f"({kind})")
    assert (tally.special, tally.worst) == (1, 0)


def test_batches_add_up_and_keep_the_smallest_failure():
    tally = Tally(1)
    for x, steps in ((8.0, 3), (2.0, 2), (1.0, 1), (4.0, 5)):
        wanted = torch.tensor([x])
        tally.add(Answers([wanted], [wanted], None), [(wanted.view(torch.int32) + steps).view(torch.float32)])
    assert tally.as_data() == {"inputs": 4, "misrounded": 4, "special": 0, "worst_ulp": 5}
    assert "3 of 4 inputs exceed 1 ULP. The smallest is 2.0 " in tally.fault()
