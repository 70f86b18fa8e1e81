import math

import torch

from workbench.checking.judging import exact


def test_zeros_differ_by_sign_and_nans_only_on_request():
    got = torch.tensor([0.0, math.nan, math.nan, math.nan, 1.0])
    wanted = torch.tensor([-0.0, math.nan, -math.nan, 1.0, 1.0])
    assert exact.differing(got, wanted).tolist() == [True, False, False, True, False]
    assert exact.differing(got, wanted, nan_sign=True).tolist() == [True, False, True, True, False]
