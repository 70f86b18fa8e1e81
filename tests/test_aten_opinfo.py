"""torch's own samples under the override. As in test_opinfo.py, they get processes of their own.

`python -m tests.test_aten_opinfo DEVICE all` runs every sample in every dtype.
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

from tests.overriding import OVERRIDDEN, assert_as_torch, overridden
from tests.support import python

pytestmark = pytest.mark.slow


def test_torchs_samples_end_as_they_do_in_torch(device):
    # On a GPU each layout and dtype compiles, so the operators run side by side.
    jobs = [("few", name) for name in sorted(OVERRIDDEN)] if device.type == "cuda" else [("few",)]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda job: python("-m", "tests.test_aten_opinfo", device.type, *job), jobs))
    print(*(run.stdout for run in runs))
    print(*(run.stderr for run in runs if run.returncode), file=sys.stderr)
    assert [run.args for run in runs if run.returncode] == []


def forms(info, sample):
    """Yield the name of each way to call the operator, and a call that leaves the sample as it is."""
    x, rest, options = sample.input, sample.args, sample.kwargs

    def with_out(make):
        out = make(info.op(x, *rest, **options))
        return info.op(x, *rest, **options, out=out) is out, out

    def in_place():
        target = x.clone()
        return info.inplace_variant(target, *rest, **options) is target, target

    def backward():
        leaves = [each.detach().requires_grad_() for each in (x, *rest)]
        result = info.op(*leaves, **options)
        return torch.autograd.grad(result, leaves, torch.full_like(result, 0.75), allow_unused=True)

    def forward():
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(each, torch.full_like(each, 0.75)) for each in (x, *rest)]
            return tuple(forward_ad.unpack_dual(info.op(*duals, **options)))

    yield "function", lambda: info.op(x, *rest, **options)
    yield "method", lambda: info.method_variant(x, *rest, **options)
    yield "in place", in_place
    yield "out", partial(with_out, torch.zeros_like)
    yield "empty out", partial(with_out, lambda result: result.new_empty(0))
    # In narrower dtypes, a gradient's formula can magnify a last-place difference beyond any tolerance.
    if x.dtype in (torch.float64, torch.complex128):
        yield "backward", backward
        yield "forward", forward


def compare_samples(device, amount, names):
    from torch.testing._internal.common_methods_invocations import op_db

    counts, reached, routing = Counter(), set(), partial(overridden, device)

    def compare(label, call):
        try:
            raised, calls = assert_as_torch(call, routing)
        except AssertionError as error:
            counts["failed"] += 1
            print(label, " ".join(str(error).split()))
        else:
            reached.update(calls)
            counts["raised alike" if raised else "ran ours" if calls else "ran torch's"] += 1

    for info in (each for each in op_db if each.name in names):
        dtypes = info.supported_dtypes(device.type)
        if amount == "few":  # These are one dtype that our kernels take, and one that they leave to torch.
            dtypes = dtypes & {torch.float64 if torch.float64 in dtypes else torch.int32, torch.complex128}
        for dtype in sorted(dtypes, key=str):
            samples = list(info.sample_inputs(device, dtype))
            for sample in samples[::4] if (amount, device.type) == ("few", "cpu") else samples:
                counts["samples"] += 1
                for form, call in forms(info, sample):
                    compare(f"{info.full_name} {dtype} {form} {sample.summary()}:", call)
        for each in info.error_inputs(device) if info.error_inputs_func else ():
            counts["error inputs"] += 1
            sample = each.sample_input
            compare(f"{info.full_name}:", partial(info.op, sample.input, *sample.args, **sample.kwargs))
    print(dict(counts), "by our", *sorted(reached))
    return reached >= set(names) and not counts["failed"]


if __name__ == "__main__":
    sys.exit(not compare_samples(torch.device(sys.argv[1]), sys.argv[2], sys.argv[3:] or OVERRIDDEN))
