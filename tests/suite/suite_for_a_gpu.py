"""A small repository that was written for a GPU. test_plugin.py copies it, and runs it as a suite."""

import pytest
import torch
import triton
import triton.language as tl

assert torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
DEVICE = triton.runtime.driver.active.get_active_torch_device()


@triton.jit
def double(x, y, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FAULT == "reads":
        value = tl.load(x + at)  # the stray read
    else:
        value = tl.load(x + at, at < n)
    tl.store(y + at, 2 * value, at < n + (FAULT == "writes") - 3 * (FAULT == "skips"))


@triton.jit
def gather(table, ids, out, stride, NEGATE: tl.constexpr):
    row = tl.load(ids + tl.program_id(0))
    columns = tl.arange(0, 64)
    value = tl.load(table + row * stride + columns, columns < stride)  # the gather
    if NEGATE:
        value = -value
    tl.store(out + tl.program_id(0).to(tl.int64) * 64 + columns, value)


@triton.jit
def racing(y):
    tl.store(y, tl.program_id(0))  # the race


@triton.autotune([triton.Config({}, num_warps=64), triton.Config({}, num_warps=2)], key=[])
@triton.jit
def tuned(y):
    tl.store(y, 7)


@triton.autotune([triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=[])
@triton.jit
def adding(y):
    tl.atomic_add(y, 1)


def doubled(x, fault="", **options):
    assert x.is_cuda
    y = torch.empty_like(x)
    double[(triton.cdiv(len(x), 128),)](x, y, len(x), fault, 128, **options)
    return y


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.fault = fault
        return doubled(x)

    @staticmethod
    def backward(ctx, gradient):
        return doubled(gradient, ctx.fault), None


@pytest.mark.parametrize("fault", ["", "reads", "writes", "skips"])
def test_double(fault):
    x = torch.randn(300, device="cuda")
    torch.testing.assert_close(doubled(x, fault), 2 * x)


def test_backward():
    x = torch.randn(300).cuda().requires_grad_()
    Doubling.apply(x, "writes").backward(torch.ones(300, device=DEVICE))


def test_swallowed():
    with pytest.raises(Exception):  # noqa: B017
        doubled(torch.randn(300, device="cuda"), "writes")
        raise ValueError


def test_gather():
    table, ids = torch.randn(10, 64, device=DEVICE), torch.tensor([3, 1], dtype=torch.int32).to(DEVICE)
    out = torch.empty(2, 64, device=DEVICE)
    compiled = gather[(2,)](table, ids, out, 64, False)
    assert torch.equal(out, table[ids]) and 0 < compiled.n_regs < 256
    compiled[2, 1, 1](table, ids.flip(0), out, 64, False)
    assert torch.equal(out, table[ids.flip(0)])


def test_race():
    racing[(4,)](torch.zeros(1, dtype=torch.int32, device="cuda"))


@pytest.mark.allow_races
def test_a_race_that_is_meant():
    test_race()


def test_a_forgotten_device():
    tuned[(1,)](torch.zeros(1))


def test_the_default_device_and_pinned_memory():
    with torch.device("cuda"):
        assert doubled(torch.ones(3)).tolist() == [2, 2, 2] and torch.get_default_device().type == "cuda"
    tuned[(1,)](pinned := torch.zeros(1).pin_memory())
    torch.cuda.current_stream().synchronize()
    assert pinned.item() == 7


def test_autocast():
    class Halved(torch.autograd.Function):
        forward = staticmethod(
            torch.amp.custom_fwd(lambda _, x: x + 1, device_type="cuda", cast_inputs=torch.half)
        )

    with torch.autocast("cuda"):
        half = Halved.apply(torch.ones(3, device="cuda"))
        assert (half.dtype, half.softmax(0).dtype) == (torch.half, torch.float)


def test_a_missing_reset():
    adding[(1,)](y := torch.zeros(1, device="cuda"))
    assert y.item() == 1


def test_misspelt_option():
    doubled(torch.randn(128, device="cuda"), num_warp=8)


def test_autotuned():
    tuned[(1,)](y := torch.zeros(1, device="cuda"))
    assert y.item() == 7


def test_a_move_to_the_gpu_copies():
    host = torch.zeros(4)
    host.to("cuda").add_(1)
    assert not host.is_cuda and not host.any()


def test_torchs_own_sums_are_as_exact_as_a_gpus():
    table = torch.zeros(1, 4, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    torch.nn.functional.embedding(torch.zeros(1024, dtype=torch.long, device="cuda"), table).sum().backward()
    assert table.grad.tolist() == [[1024] * 4]


def test_huge():
    doubled(torch.randn(1 << 28, device="cuda"))


def test_slow():
    doubled(torch.randn(1 << 25, device="cuda"))


def test_graph():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        doubled(torch.randn(128, device="cuda"))
