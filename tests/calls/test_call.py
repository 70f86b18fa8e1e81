import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench.calls.call import Call


@given(st.integers(0, 9), st.integers(1, 3), st.integers(0, 3), st.sampled_from([None, torch.float64]))
def test_a_copy_has_the_same_views_of_new_memory(offset, step, row_stride, floats):
    buffer = torch.arange(64.0)
    a, b = buffer.as_strided((3, 4), (row_stride, step), offset), buffer[offset:]
    copy = Call([a], state={"b": b, "n": 3}).copy(floats=floats)
    (x,), y = copy.args[0], copy.kwargs["state"]["b"]
    assert (x.dtype, x.stride(), x.storage_offset()) == (floats or a.dtype, a.stride(), offset)
    assert x.tolist() == a.tolist() and copy.kwargs["state"]["n"] == 3
    y[0] = -1
    assert (x[0, 0], a[0, 0]) == (-1, offset)


def test_views_of_two_dtypes_still_share_memory_in_a_copy():
    x = torch.zeros(2)
    floats, bits = Call(x, x.view(torch.int32)).copy().args
    floats += 1
    assert bits.tolist() == [0x3F800000] * 2


def test_tensors_are_named_by_their_place():
    x = torch.ones(1)
    assert list(Call(2, [x, x], state={"step": x}).tensors()) == ["input 1[0]", "input 1[1]", "state['step']"]


def test_a_call_cannot_be_changed():
    with pytest.raises(AttributeError):
        Call(1).args = ()
