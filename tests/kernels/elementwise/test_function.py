import copy
import pickle
import threading
from itertools import product

import numpy as np
import pytest
import torch
import triton.language as tl

import workbench as wb
from tests.support import FLOATS, INTEGERS, assert_same
from workbench import ops
from workbench.backend.device import Platform
from workbench.kernels.elementwise import settings
from workbench.kernels.rad2deg import rad2deg


@wb.elementwise
def heaviside(x, at_zero):
    return tl.where(x == 0, at_zero, tl.where(x > 0, 1.0, 0.0))


@wb.elementwise
def product_of(a, b):
    return a * b


@wb.elementwise(outputs=[None, torch.bool])
def sum_and_less(a, b):
    return a + b, a < b


@wb.elementwise(tables={"squares": lambda dtype: torch.arange(16, dtype=dtype) ** 2})
def square_plus(x, squares, EXTRA: tl.constexpr = 0, MODE: tl.constexpr = "add"):
    if MODE == "add":
        result = tl.load(squares + x) + EXTRA
    else:
        result = tl.load(squares + x) - EXTRA
    return result


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32])
def test_a_users_function(dtype, device):
    x, at_zero = torch.tensor([[-2, 0, 3], [7, 7, 7]], dtype=dtype, device=device)
    assert_same(heaviside(x, at_zero=at_zero), torch.heaviside(x, at_zero))


def test_several_outputs_with_their_own_dtypes(device):
    a, b = torch.randn(2, 5, 70, device=device)
    outs = (torch.empty(70, 5, device=device).t(), torch.empty(5, 70, dtype=torch.bool, device=device))
    for total, less in (sum_and_less(a, b), sum_and_less(a, b, out=outs), outs):
        assert_same(total, a + b)
        assert_same(less, a < b)


def test_tables_and_constexprs(device):
    x = torch.tensor([1, 3, 15], device=device)
    assert square_plus(x).tolist() == [1, 9, 225]
    assert square_plus(x, EXTRA=2).tolist() == [3, 11, 227]
    assert square_plus.configure(wb.Launch(64, 1), EXTRA=2)(x, MODE="subtract").tolist() == [-1, 7, 223]
    assert square_plus(x).tolist() == [1, 9, 225]


def test_closures_and_default_inputs(device):
    offset = tl.constexpr(2)

    @wb.elementwise
    def scaled(x, by=3):
        return x * by + offset

    x = torch.tensor([1, 2], device=device)
    assert (scaled(x).tolist(), scaled(x, by=10).tolist()) == ([5, 8], [12, 22])


def test_functions_can_be_copied_and_pickled():
    x = torch.tensor([3])
    assert copy.deepcopy(square_plus)(x).item() == 9
    assert pickle.loads(pickle.dumps(rad2deg)) is rad2deg
    tuned = pickle.loads(pickle.dumps(square_plus.configure(EXTRA=1).configure(wb.Launch(warps=2))))
    assert (tuned(x).item(), tuned.settings["launch"]) == (10, {"any": wb.Launch(warps=2)})


@wb.elementwise
def branches_on_a_block(x):
    if x > 0:
        x = x * 2
    return x


@wb.elementwise
def returns_nothing(x):
    x * 2


ALL = [torch.bool, *INTEGERS, *FLOATS]


@pytest.mark.parametrize("first", ALL)
def test_promotion_is_torchs(first):
    a = torch.tensor([0, 1, 1, 3]).to(first)
    others = [torch.tensor([5, 0, 2, 7]).to(dtype) for dtype in ALL]
    for x, y in product([a, a[3]], [*others, *(each[0] for each in others), True, 3, 2.5]):
        assert_same(product_of(x, y), x * y)
        assert_same(ops.copysign(x, y), torch.copysign(x, y))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.bool, torch.int8),
        (torch.int64, torch.float16),
        (torch.bfloat16, torch.float16),
        (torch.uint8, torch.float64),
    ],
)
def test_promotion_on_the_gpu(first, second):
    a, b = (torch.randn(2, 4000, device="cuda") * 40).abs()
    a, b = a.to(first), b.to(second)
    for y in (b, b[0], b[0].cpu(), 3, 2.5):
        assert_same(product_of(a, y), a * y)
    assert_same(ops.copysign(a, -b), torch.copysign(a, -b))


def test_numbers_keep_their_precision(device):
    def one(dtype):
        return torch.ones(1, dtype=dtype, device=device)

    assert product_of(one(torch.float64), 0.1).item() == 0.1
    assert product_of(0.2, one(torch.float64)).item() == 0.2
    assert product_of(one(torch.float64), np.float64(0.3)).item() == 0.3
    assert product_of(one(torch.int64), 2**62 + 1).item() == 2**62 + 1
    assert product_of(one(torch.float16) / 1024, 131072.0).item() == 128  # too large for float16
    with pytest.raises(OverflowError, match="64 bits"):
        product_of(one(torch.int64), 2**64)


def test_the_default_dtype_is_followed():
    x = torch.tensor([1])
    assert ops.rad2deg(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(ops.rad2deg(x), torch.rad2deg(x))
    finally:
        torch.set_default_dtype(torch.float32)


def test_out_casts_after_rounding_to_the_results_dtype(device):
    a, b = torch.randn(2, 100, device=device).half()
    assert_same(product_of(a, b, out=torch.empty(100, device=device)), (a * b).float())
    assert_same(
        ops.nextafter(a, b, out=torch.empty(100, device=device).double()), ops.nextafter(a, b).double()
    )
    x = torch.tensor([15], dtype=torch.int8, device=device)
    assert ops.lcm(x, x - 1, out=torch.empty(1, device=device)).item() == -46
    with pytest.raises(RuntimeError, match="float16 result can't be cast to out's int32"):
        product_of(a, b, out=torch.empty(100, dtype=torch.int32, device=device))


def test_out_is_resized_with_torchs_strides(device):
    a = torch.randn(4, 6, device=device).t()
    out = product_of(a, a, out=torch.empty(0, device=device))
    assert_same(out, a * a)
    assert out.stride() == (1, 6)
    with pytest.warns(UserWarning, match="resized"):
        assert_same(product_of(a, a, out=torch.empty(3, device=device)), a * a)


def test_in_place_and_interleaved_views(device):
    x = torch.arange(1.0, 201, device=device)
    wanted = x.clone()
    for apply, y in ((product_of, x), (torch.mul, wanted)):
        apply(y, y, out=y)
        apply(y[::2], 2, out=y[1::2])
        apply(y[1:], 0.5, out=y[1:])
        apply(y.view(10, 20)[:, :10], 3, out=y.view(10, 20)[:, 10:])
    assert_same(x, wanted)


def test_overlapping_and_expanded_targets_are_refused_untouched(device):
    x = torch.arange(16.0, device=device)
    square = x.view(4, 4)
    product_of(x.clone()[:8], 2, out=x.clone()[:8])  # a plan for the same form must not excuse the next call
    for source, target, message in [
        (x[:8], x[4:12], "overlaps another operand"),
        (square.t(), square, "overlaps another operand"),
        (square[0], square, "overlaps another operand"),
        (x[0:12:2], x[2:14:2], "overlaps another operand"),
        (square, x[:4].expand(4, 4), "share one memory location"),
        (square, x[:7].unfold(0, 4, 1), "share one memory location"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            product_of(source, torch.ones(target.shape, device=device), out=target)
    with pytest.raises(RuntimeError, match="out is an input of shape"):
        product_of(x, x[:, None], out=x)
    assert x.tolist() == list(range(16))


def test_out_tells_autograd_that_a_saved_tensor_changed():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    ops.rad2deg(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: product_of(x), TypeError, r"takes the inputs \(a, b\) but got 1"),
        (lambda x: product_of(x, other=x), TypeError, "but got 1; it has no parameter 'other'"),
        (lambda x: square_plus(x.int(), 1), TypeError, "but got 2; pass its constexprs by keyword"),
        (lambda x: product_of(x, "2"), TypeError, "tensors and real numbers, not str"),
        (lambda x: product_of(x, None), TypeError, "tensors and real numbers, not NoneType"),
        (lambda x: product_of(1, 2), TypeError, "at least one tensor"),
        (lambda x: product_of(x, x[:2]), RuntimeError, r"shapes \(3,\) and \(2,\) do not broadcast"),
        (lambda x: product_of(x, x.to("meta")), RuntimeError, "must share a device"),
        (lambda x: product_of(x, x.cfloat()), TypeError, "does not support complex64"),
        (lambda x: product_of(x, x.to_sparse()), TypeError, "not sparse"),
        (lambda x: product_of(x, x, out=[1]), TypeError, "out must be a tensor"),
        (lambda x: square_plus(x.int(), EXTR=1), TypeError, "no constexpr parameter 'EXTR'"),
        (lambda x: branches_on_a_block(x), TypeError, "tl.where"),
        (lambda x: returns_nothing(x), AssertionError, "returned nothing"),
        (lambda x: wb.elementwise(bits=True)(heaviside.math)(x, x), AssertionError, "must return integers"),
        (lambda x: wb.elementwise(lambda y: y), TypeError, "made with def"),
        (
            lambda x: wb.elementwise(dtypes=["float32"])(product_of.math),
            TypeError,
            "dtypes must be a sequence",
        ),
        (lambda x: product_of.configure({"int64": wb.Launch()}), TypeError, "write torch.int64"),
        (lambda x: wb.Launch(block=100), ValueError, "power of two"),
        (lambda x: wb.elementwise(outputs=2)(product_of.math)(x, x), AssertionError, "as many values"),
        (lambda x: wb.elementwise(tables={"t": x})(product_of.math), TypeError, "no parameter for the table"),
    ],
)
def test_bad_calls_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3))


def test_the_most_specific_launch_settings_win():
    keys = [None, torch.int8, "H200", ("portable", torch.int8)]
    table = settings.launch_table({key: wb.Launch(stages=i + 1) for i, key in enumerate(keys)})
    platforms = [
        Platform("NVIDIA H100", "nvidia"),
        Platform("NVIDIA H200", "nvidia"),
        Platform("X", "portable"),
    ]
    chosen = [
        settings.choose(table, p, dtype).stages for p in platforms for dtype in (torch.int8, torch.int16)
    ]
    assert chosen == [2, 1, 3, 3, 4, 1]


def test_threads_may_call_at_once(device):
    x, results = torch.arange(100, device=device), {}
    threads = [threading.Thread(target=lambda k=k: results.update({k: ops.gcd(x, k)})) for k in range(2, 8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k in range(2, 8):
        assert_same(results[k], torch.gcd(x, torch.tensor(k, device=device)))


@pytest.mark.gpu
def test_work_goes_to_the_current_stream():
    x = torch.zeros(1 << 20, device="cuda")
    ops.rad2deg(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # on any other stream, the kernel would run before the fill
        result = ops.rad2deg(x.fill_(1))
    torch.cuda.synchronize()
    assert_same(result, torch.rad2deg(x))


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_goes_to_the_tensors_device():
    x = torch.randn(1000, device="cuda:1")
    assert_same(ops.rad2deg(x), torch.rad2deg(x))
    assert torch.cuda.current_device() == 0
