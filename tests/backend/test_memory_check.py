"""Stray accesses and races, each beside the correct patterns that look like it."""

import inspect

import pytest
import torch
import triton
import triton.language as tl
from packaging.version import Version
from triton.tools.tensor_descriptor import TensorDescriptor

from workbench.calls.call import Call
from workbench.checking.running.run import run


def fault(kernel, grid, *arguments):
    """The reason for which this launch is wrong, without its place, or None."""
    found = run(lambda: kernel[grid](*arguments), Call(), torch.device("cpu")).fault
    assert found is None or found.status == "wrong", found
    return found and found.reason.partition(f"in {kernel.__name__}, ")[2].partition(", with no atomic")[0]


@triton.jit
def copy(x, out, loaded, stored, shift):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    values = tl.load(x + i, mask=i < loaded)
    tl.store(out + i + shift, values, mask=i < stored)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ((6, 6, 0), None),
        ((8, 6, 0), "program 1 reads x at offset 6, out of bounds: its offsets are 0 to 5"),
        ((6, 8, 0), "program 1 writes out at offset 6, out of bounds: its offsets are 0 to 5"),
        ((6, 6, -1), "program 0 writes out at offset -1, out of bounds: its offsets are 0 to 5"),
        ((6, 6, 1 << 40), f"program 0 writes out at offset {1 << 40}, out of bounds: its offsets are 0 to 5"),
    ],
)
def test_bounds_are_the_tensors_and_memory_is_not_touched(limits, reason):
    around = torch.full((10,), 7.0)
    assert fault(copy, (2,), torch.ones(6), around[2:8], *limits) == reason
    assert around[[0, 1, 8, 9]].tolist() == [7] * 4


def test_the_kernels_line_is_named():
    x = torch.ones(3)
    reason = run(lambda: copy[(1,)](x, x, 3, 4, 0), Call(), x.device).fault.reason
    assert reason.startswith(
        f"test_memory_check.py, line {inspect.getsourcelines(copy.fn)[1] + 4}: in copy, "
    )


def test_the_gaps_of_a_view_belong_to_it_only_through_another_argument():
    x, both = torch.ones(4), torch.arange(8.0)
    assert fault(copy, (1,), both[::2], x, 4, 4, 0) is None
    assert fault(copy, (1,), both[1::2], both[::2], 4, 4, 0) is None
    assert fault(copy, (1,), torch.ones(4), both[::2], 4, 4, 0) == (
        "program 0 writes out at offset 1, which lies between the elements of this view, "
        "whose strides are (2,)"
    )


@pytest.mark.parametrize(
    ("shift", "reason"),
    [(0, None), (4, "program 1 reads x at offset 4, which program 0 writes")],
)
def test_working_in_place(shift, reason):
    x = torch.arange(12.0)
    assert fault(copy, (2,), x, x, 8, 8, shift) == reason


@triton.jit
def total(x, out, lock, HOW: tl.constexpr):
    me = tl.program_id(0)
    value = tl.load(x + me)
    if HOW == "atomic":
        tl.atomic_add(out, value)
    elif HOW == "zeroed by the first":
        if me == 0:
            tl.store(out, 0.0)
        tl.atomic_add(out, value)
    elif HOW == "load and store":
        tl.store(out, tl.load(out) + value)
    elif HOW == "store":
        tl.store(out, value)
    elif HOW == "equal values":
        tl.store(out, 6.0)
        tl.store(x + me, tl.load(out))
    elif HOW == "the last one writes":
        tl.store(out, tl.load(out) + 5, mask=me == 2)
    elif HOW == "last block":
        tl.store(x + me, 2 * value)
        if tl.atomic_add(lock, 1) == 2:
            tl.store(out, tl.sum(tl.load(x + tl.arange(0, 4), mask=tl.arange(0, 4) < 3)) / 2)
            tl.store(lock, 0)
    elif HOW == "in turn":
        while tl.load(lock, volatile=True) != me:
            pass
        tl.store(out, tl.load(out) + value)
        tl.atomic_add(lock, 1)
    else:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        if HOW == "unlocked early":
            tl.atomic_xchg(lock, 0)
        tl.store(out, tl.load(out) + value)
        if HOW == "lock":
            tl.atomic_xchg(lock, 0)


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("atomic", None),
        ("equal values", None),
        ("lock", None),
        ("last block", None),
        ("in turn", None),
        ("load and store", "program 1 reads out at offset 0, which program 0 writes"),
        ("unlocked early", "program 1 reads out at offset 0, which program 0 writes"),
        ("the last one writes", "program 2 writes out at offset 0, which program 0 reads"),
        ("store", "program 1 writes out at offset 0, which program 0 gives another value (1 against 2)"),
        ("zeroed by the first", "program 1 atomically updates out at offset 0, which program 0 writes"),
    ],
)
def test_races(how, reason):
    out, lock = torch.ones(1), torch.zeros(1, dtype=torch.int32)
    assert fault(total, (3,), torch.tensor([2.0, 1, 2]), out, lock, how) == reason
    assert reason or out.item() in (5, 6)


@triton.jit
def routes(x, pair, table, descriptor, shift, HOW: tl.constexpr):
    i = tl.arange(0, 4)
    if HOW == "block pointer":
        tl.load(tl.make_block_ptr(x, (8,), (1,), (shift,), (4,), (0,)), boundary_check=(0,))
    elif HOW == "own descriptor":
        tl.make_tensor_descriptor(x, [8], [1], [4]).load([shift])
    elif HOW == "descriptor":
        descriptor.store([shift], descriptor.load([0]))
    elif HOW == "tuple":
        tl.load(pair[1] + i + shift)
    elif HOW == "cast":
        tl.store(x.to(tl.pointer_type(tl.int8)) + 4 * shift + i, 1)
    elif HOW == "atomic":
        tl.atomic_max(x + i + shift, 1.0)
    elif HOW == "table":
        tl.store(tl.load(table).to(x.dtype) + i + shift, 1.0)
    else:
        tl.load(tl.where(i < 2, x, pair[0]) + i)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("block pointer", "reads x"),
        ("own descriptor", "reads x"),
        ("descriptor", "writes descriptor"),
        ("tuple", "reads pair[1]"),
        ("cast", "writes x"),
        ("atomic", "atomically updates x"),
        ("table", None),
        ("either", None),
    ],
)
def test_every_route_to_memory(how, words):
    if how == "block pointer" and Version(triton.__version__) >= Version("3.9"):
        pytest.skip("Triton 3.9 has no block pointers")
    elsewhere = torch.zeros(8)
    pair = torch.zeros(4), triton.reinterpret(torch.zeros(4, dtype=torch.int32), tl.float32)
    arguments = torch.zeros(4), pair, torch.tensor([elsewhere.data_ptr()])
    descriptor = TensorDescriptor(torch.zeros(4), [8], [1], [4])
    assert fault(routes, (1, 1), *arguments, descriptor, 0, how) is None
    assert fault(routes, (1, 1), *arguments, descriptor, 4, how) == (
        words and f"program (0, 0) {words} at offset 4, out of bounds: its offsets are 0 to 3"
    )


@triton.jit
def handing_on(data, flag, out):
    if tl.program_id(0) == 0:
        tl.store(data, 5.0)
        tl.atomic_store(flag, 1)
    elif tl.atomic_load(flag) == 1:
        tl.store(out, tl.load(data))


@pytest.mark.skipif(not hasattr(tl, "atomic_store"), reason="needs Triton 3.9")
def test_an_atomic_store_and_load_order_two_programs():
    data, flag, out = torch.zeros(1), torch.zeros(1, dtype=torch.int32), torch.zeros(1)
    assert fault(handing_on, (2,), data, flag, out) is None and out.item() == 5


@triton.jit
def size_in_bytes(dtype):
    return dtype.value.primitive_bitwidth // 8


@triton.jit
def own_index(x, out, at):
    tl.store(out, tl.load(x + at) * size_in_bytes(x.dtype.element_ty))


def test_a_view_with_a_stride_of_zero_may_reach_its_whole_storage_and_no_further():
    view, out = torch.arange(8.0).as_strided((2,), (0,)), torch.zeros(1)
    assert fault(own_index, (1,), view, out, 7) is None and out.item() == 28
    assert "out of bounds" in fault(own_index, (1,), view, out, 8)
