"""torch's own samples. Importing them freezes `torch.backends` flags, so they run in a process of their own."""

import sys

import torch

from tests.support import FLOATS, INTEGERS, assert_same, python
from workbench import ops


def test_torchs_own_samples(device):
    finished = python("-m", "tests.test_opinfo", device.type)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert int(finished.stdout.split()[-1]) > 150


def compare_samples(device):
    from torch.testing._internal.common_methods_invocations import op_db

    count = 0
    for info in op_db:
        if info.name in ops.__all__:
            dtypes = [
                each for each in (torch.bool, *INTEGERS, *FLOATS) if each in info.supported_dtypes(device)
            ]
            for dtype in dtypes if device == "cpu" else dtypes[-2:]:  # on a GPU each layout compiles
                for sample in info.sample_inputs(device, dtype):
                    got, wanted = (f(sample.input, *sample.args) for f in (getattr(ops, info.name), info.op))
                    assert_same(got, wanted)
                    count += 1
    return count


if __name__ == "__main__":
    print(compare_samples(sys.argv[1]))
