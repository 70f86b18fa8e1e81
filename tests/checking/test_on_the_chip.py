"""With no GPU, a launch is held to what the target would compile, launch and compute."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import _allocation

import workbench as wb


@triton.jit
def _sums(x, out, width, BLOCK: tl.constexpr, BRANCHES: tl.constexpr = False):
    columns = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * width + columns, columns < width, 0)
    if BRANCHES:
        for _ in range(width // width):
            values = tl.sum(values)
    tl.store(out + tl.program_id(0), tl.sum(values) if len(values.shape) else values)


def sums(x, grid=None, **options):
    assert x.isfinite().all().item()
    out = x.new_empty(len(x))
    _sums[grid or (len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]), **options)
    return out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, None),
        ({"BRANCHES": True}, "Loop-carried variable"),
        ({"num_warp": 8}, "num_warp was specified but unrecognised"),
        ({"num_warps": 64}, "threads, Required: 2048, Hardware limit: 1024"),
        ({"grid": (4.0,)}, "holds a float"),
        ({"grid": (1, 70000)}, "axis 1 of a grid has 0 to 65,535 programs"),
    ],
)
def test_a_launch_that_a_gpu_refuses_fails(options, words, device):
    example = (torch.randn(4, 32, device=device),)
    verdict = wb.check(partial(sums, **options), lambda x: x.sum(1), example=example, budget=0)
    assert verdict.status == ("failed" if words else "passed"), verdict.detail
    assert device.type != "cpu" or (words or "") in verdict.detail


@triton.jit
def _product(a, b, c, K, M: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr = None):
    rows, terms = tl.arange(0, M), tl.arange(0, DEPTH)
    total = tl.zeros((M, M), tl.float32)
    for start in range(0, K, DEPTH):
        left = tl.load(a + rows[:, None] * K + start + terms)
        right = tl.load(b + (start + terms[:, None]) * M + rows)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + rows[:, None] * M + rows, total)


def checked_product(kernel, device, size=128, dtype=torch.float16, check=None, **options):
    def product(a, b):
        kernel[(1,)](a, b, c := a.new_empty(size, size), a.shape[1], size, **options)
        return c

    example = [torch.randn(shape, device=device).to(dtype) for shape in ((size, 512), (512, size))]
    return wb.check(product, torch.matmul, example=example, budget=0, **check or {})


@pytest.mark.slow
def test_shared_memory_is_that_of_the_target(device):
    too_much = checked_product(_product, device, DEPTH=256, num_stages=5)
    assert too_much.status == "failed" and "Hardware limit: 232448" in too_much.detail
    assert checked_product(_product, device, DEPTH=128, num_stages=3)
    if device.type == "cpu":
        smaller = checked_product(_product, device, check={"target": "sm_86"}, DEPTH=128, num_stages=3)
        assert "does not launch on sm_86" in smaller.detail


@pytest.mark.slow
def test_a_configuration_that_does_not_fit_is_dropped(device):
    configurations = [
        triton.Config({"DEPTH": 256}, num_stages=5),
        triton.Config({"DEPTH": 128}, num_stages=3),
    ]
    assert checked_product(triton.autotune(configurations, [])(_product), device)


def test_a_product_of_float32_is_rounded_to_tf32(device):
    check = partial(checked_product, _product, device, 16, torch.float32, DEPTH=32)
    verdict = check()
    assert verdict.status == "wrong" and "input_precision" in verdict.detail and "Within" in verdict.detail
    assert check(PRECISION="ieee") and check(check={"contract": wb.Within(0.01)})


@triton.jit
def _described(x, out):
    source = tl.make_tensor_descriptor(x, [8, 16], [16, 1], [8, 16])
    tl.store(out + tl.arange(0, 8), tl.sum(source.load([0, 0]), 1))


@pytest.mark.parametrize("has_allocator", [False, True])
def test_a_descriptor_needs_an_allocator(has_allocator, device):
    def described(x):
        _described[(1,)](x, out := x.new_empty(8))
        return out

    def allocate(size, *_):
        return torch.empty(size, dtype=torch.int8, device=device)

    before = _allocation._allocator.set(allocate if has_allocator else _allocation.NullAllocator())
    try:
        verdict = wb.check(
            described, lambda x: x.sum(1), example=(torch.randn(8, 16, device=device),), budget=0
        )
    finally:
        _allocation._allocator.reset(before)
    assert bool(verdict) == has_allocator and (has_allocator or "set_allocator" in verdict.detail)


@triton.jit
def _previous(x, out, N: tl.constexpr):
    for j in range(N):
        tl.store(out + j, tl.load(x + (j - 1) % N))


def test_a_loops_counter_truncates():
    def rolled(x):
        _previous[(1,)](x, out := torch.empty_like(x), len(x))
        return out

    verdict = wb.check(rolled, lambda x: x.roll(1), example=(torch.randn(8),), budget=0)
    assert verdict.status == "wrong" and "reads x at offset -1" in verdict.detail


@triton.jit
def _hinted(x, out, stride, count, ALONG: tl.constexpr):
    rows, columns = tl.arange(0, 8), tl.arange(0, 256)
    if ALONG:
        starts = tl.multiple_of(rows * stride, 16)
    else:
        starts = tl.max_contiguous(tl.multiple_of(rows % count, 8), 8) * stride
    tl.store(out + rows, tl.sum(tl.load(x + starts[:, None] + columns), 1))


@pytest.mark.parametrize(
    ("width", "along", "status"), [(272, True, "passed"), (259, True, "wrong"), (272, False, "passed")]
)
def test_a_false_hint_is_wrong_where_it_widens_an_access(width, along, status):
    count = 8 if along else 5

    def hinted(x):
        _hinted[(1,)](x, out := x.new_empty(8), width, count, along)
        return out[:count]

    verdict = wb.check(hinted, lambda x: x[:count, :256].sum(1), example=(torch.randn(8, width),), budget=0)
    assert verdict.status == status and (verdict or "take 16 bytes at once" in verdict.detail), verdict.detail


@triton.jit
def _root(x, out, count):
    at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(out + at, tl.sqrt(tl.load(x + at, at < count)), at < count)


def test_an_approximate_instruction_gets_no_exact_verdict(device):
    def root(x):
        _root[(triton.cdiv(x.numel(), 4096),)](x, out := torch.empty_like(x), x.numel())
        return out

    verdict = wb.check(root, torch.sqrt, "float32", device=device)
    assert verdict.status == "wrong" and verdict.candidate.worst == 1 and verdict.candidate.special > 0
    assert ("only a check there gives its true ULPs" in verdict.detail) == (device.type == "cpu")


@triton.jit
def _total(x, out, BLOCK: tl.constexpr):
    tl.atomic_add(out, tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


@pytest.mark.parametrize("reset", [None, ["out"]])
def test_an_autotuner_runs_a_kernel_before_its_real_launch(reset, device):
    kernel = triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64)], [], reset_to_zero=reset)(_total)

    def total(x):
        kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, out := x.new_zeros(()))
        return out

    verdict = wb.check(total, torch.sum, example=(torch.rand(128, device=device),), budget=0)
    assert verdict.status == ("passed" if reset else "wrong")
    assert reset or device.type != "cpu" or "reset_to_zero" in verdict.detail
