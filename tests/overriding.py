"""Comparing a call under the override with the same call outside it."""

import warnings
from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves

from tests.support import NOT_ELEMENTWISE
from workbench import aten, ops

OVERRIDDEN = set(ops.__all__) - {"exp10", "override", "remquo", *NOT_ELEMENTWISE}


@contextmanager
def overridden(device):
    """Override on any device, and yield a list that names each call that our kernels have completed."""

    def spy(name):
        def call(*inputs, **options):
            result = getattr(ops, name)(*inputs, **options)
            calls.append(name)
            return result

        return call

    calls = []
    with aten.routed({name: spy(name) for name in OVERRIDDEN}, device.type.upper()):
        yield calls


def _outcome(call):
    """Return the results, the error's type and first line, and whether torch warned of a resized `out`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results, error = tree_leaves(call()), None
        except Exception as raised:
            results, error = [], (type(raised), str(raised).partition("\n")[0])
    return results, error, any("elements was resized" in str(each.message) for each in caught)


def assert_as_torch(call, routing, **tolerance):
    """Return the error that both raised, if any, and what `routing` yielded."""
    wanted, *wanted_ending = _outcome(call)
    with routing() as calls:
        got, *ending = _outcome(call)
    assert ending == wanted_ending, f"{ending} where torch has {wanted_ending}"
    for ours, torchs in zip(got, wanted, strict=True):
        if isinstance(torchs, torch.Tensor):
            assert _form(ours) == _form(torchs), f"{_form(ours)} where torch has {_form(torchs)}"
            torch.testing.assert_close(_values(ours), _values(torchs), equal_nan=True, **tolerance)
        else:
            assert ours == torchs
    return ending[0], calls


def _form(x):
    strides = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]
    return type(x), x.dtype, x.device, x.requires_grad, strides


def _values(x):
    """torch cannot compare every dtype on every device."""
    wider = {torch.complex32: torch.complex64, torch.float8_e5m2: torch.float32, torch.uint16: torch.int32}
    return x.detach().cpu().to(wider.get(x.dtype, x.dtype))
