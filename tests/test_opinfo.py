"""torch's own samples. Importing them freezes `torch.backends` flags, so they get their own process."""

import sys

import pytest
import torch

from tests.support import FLOATS, INTEGERS, NOT_ELEMENTWISE, assert_same, python
from workbench import catalog, ops

pytestmark = pytest.mark.slow


def test_torchs_own_samples(device):
    finished = python("-m", "tests.test_opinfo", device.type)
    assert finished.returncode == 0, finished.stderr[-3000:]
    unlike_torchs = {"exp10", "override", "remquo", *NOT_ELEMENTWISE}
    assert set(finished.stdout.splitlines()[-1].split()) == set(ops.__all__) - unlike_torchs


def compare_samples(device):
    from torch.testing._internal.common_methods_invocations import op_db

    compared = set()
    torch.manual_seed(0)
    for info in op_db:
        if info.name in ops.__all__:
            dtypes = [
                each for each in (torch.bool, *INTEGERS, *FLOATS) if each in info.supported_dtypes(device)
            ]
            for dtype in dtypes if device == "cpu" else dtypes[-2:]:  # on a GPU each layout compiles
                for sample in info.sample_inputs_func(info, device, dtype, False):
                    inputs = sample.input, *sample.args
                    got = getattr(ops, info.name)(*inputs, **sample.kwargs)
                    if sample.kwargs.get("rounding_mode"):  # For a scalar divisor, torch rounds otherwise.
                        inputs = [x.contiguous() for x in torch.broadcast_tensors(*inputs)]
                    wanted = info.op(*inputs, **sample.kwargs)
                    if catalog.OPERATORS[info.name].ulps is None and info.name != "div":
                        assert_same(got, wanted)
                    else:  # the contract is tested against MPFR; this is about promotion and shape
                        torch.testing.assert_close(got, wanted, equal_nan=True)
                    compared.add(info.name)
    return sorted(compared)


if __name__ == "__main__":
    print(*compare_samples(sys.argv[1]))
