"""`workbench.language` inside a NineToothed application."""

import pickle

import pytest
import torch
import triton

import workbench as wb
from tests.support import assert_same
from workbench.backend.interpreter import running_on
from workbench.interop.ninetoothed import language
from workbench.provenance.source import source_of

ninetoothed = pytest.importorskip("ninetoothed")


def arrangement(*tensors):
    return tuple(each.tile((512,)) for each in tensors)


def application(a, b, output):
    output = language.copysign(language.nextafter(a, b), b)  # noqa: F841


def make():
    tensors = [ninetoothed.Tensor(1) for _ in range(3)]
    with wb.interpreting():
        return ninetoothed.make(arrangement, application, tensors, num_warps=1, num_stages=1)


def test_an_application_calls_the_language(device):
    a, b, out = torch.randn(3, 700, device=device)
    with running_on(device):
        make()(a, b, out)
    assert_same(out, torch.copysign(torch.nextafter(a, b), b))


@pytest.mark.slow
def test_a_changed_function_changes_the_binary_and_makes_logs_stale(monkeypatch):
    def compiled():
        """The generated module is run again, as a new process would, and finds Triton's cache on disk."""
        kernel = triton.jit(generated._kernel.fn)
        monkeypatch.setitem(kernel.fn.__globals__, "application", kernel)
        assembly = wb.inspect(lambda x: generated(x, x, x), torch.empty(4096, device="meta"))
        assert assembly.kernels[0].summary["stores"] == "4 of 16 B"
        return assembly.listing("ptx"), source_of(application).hash, source_of(generated).hash

    generated = make()
    before = compiled()
    monkeypatch.setattr(wb.language, "nextafter", wb.language.div)
    assert [old == new for old, new in zip(before, compiled(), strict=True)] == [False] * 3


def test_it_has_the_names_of_the_language_and_pickles_by_reference():
    assert dir(language) == sorted(wb.language.__all__)
    assert pickle.loads(pickle.dumps(language)) is language
    with pytest.raises(AttributeError, match=r"no 'lgama'; it has .*lgamma"):
        language.lgama  # noqa: B018
