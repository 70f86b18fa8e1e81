import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import workbench as wb
from tests.kernels.rows.support import assert_rounded, errors, step
from tests.support import FLOATS, assert_same
from workbench import ops


def reference(x, weight=None, eps=None):
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


def exact(x, weight=None, eps=1e-6):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * (1 if weight is None else weight)


def assert_right(x, weight, incoming=None):
    incoming = torch.randn(x.shape, device=x.device).to(x.dtype) if incoming is None else incoming
    got = step(lambda *given: ops.rms_norm(*given, 1e-6), (x, weight), incoming)
    wanted = step(exact, (x, weight), incoming, torch.float64)
    assert [each.dtype for each in got] == [x.dtype, x.dtype, *([] if weight is None else [weight.dtype])]
    # The two terms of dx cancel in a short row, and each is as large as dy times the scale.
    terms = incoming.abs().max() * (x.double().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    for ours, true, size in zip(
        got, wanted, (None, terms, len(x.view(-1) if x.dim() == 1 else x) ** 0.5), strict=False
    ):
        assert_rounded(ours, true, size, x.dtype)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        *[(torch.bfloat16, (37, width)) for width in (1, 3, 128, 768)],
        *[(torch.bfloat16, (5, width)) for width in (1001, 5120, 16384, 18432, 22528, 24577)],
        *[(torch.float32, shape) for shape in ((600, 2), (2100, 64), (9, 4096), (3, 16384), (1, 70000))],
        *[(torch.bfloat16, (6, 24576)), (torch.float32, (5, 30001)), (torch.float64, (2, 16384))],
        *[(torch.float16, shape) for shape in ((70,), (2, 3, 4, 50))],
        *[(torch.float64, shape) for shape in ((9, 100), (3, 12288), (3, 20001))],
    ],
    ids=str,
)
def test_values_and_gradients_are_the_exact_ones_rounded(dtype, shape, device):
    assert_right(torch.randn(shape, device=device).to(dtype), torch.randn(shape[-1], device=device).to(dtype))


LAYOUTS = {
    "transposed": lambda x: x.mT.contiguous().mT,
    "permuted": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "padded": lambda x: functional.pad(x, (0, 8, 0, 1))[..., :-1, :-8],
    "offset": lambda x: functional.pad(x, (1, 2))[..., 1:-2],
    "stepped": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "broadcast": lambda x: x[:1].expand(x.shape),
    "negated": torch._neg_view,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_argument_may_have_any_layout(layout, device):
    x, incoming, weight = (LAYOUTS[layout](torch.randn(3, 5, 96, device=device).half()) for _ in range(3))
    assert_right(x, weight[0, 0], incoming.contiguous())
    assert_right(x.contiguous(), weight[0, 0], incoming)


@settings(max_examples=25)
@given(st.sampled_from(FLOATS), st.integers(1, 40), st.integers(1, 3000), st.sampled_from(sorted(LAYOUTS)))
def test_any_shape(dtype, count, width, layout):
    torch.manual_seed(width)
    assert_right(LAYOUTS[layout](torch.randn(2, count, width).to(dtype)), torch.randn(width).to(dtype))


def test_the_weight_may_be_absent_wider_or_frozen(device):
    x, weight = torch.randn(9, 200, device=device).bfloat16(), torch.randn(200, device=device)
    assert_right(x, None)
    assert_right(x, weight)
    [both, _] = step(ops.rms_norm, (x, weight), x)[1:]
    assert_same(step(lambda x: ops.rms_norm(x, weight), (x,), x)[1], both)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_default_eps_is_that_of_the_arithmetic(dtype, device):
    eps = 2.0**-52 if dtype == torch.float64 else 2.0**-23
    x = torch.full((2, 8), eps**0.5, dtype=dtype, device=device)
    assert_rounded(ops.rms_norm(x), exact(x.double(), eps=eps))
    torch.testing.assert_close(ops.rms_norm(x), reference(x))


def test_zeros_infinities_and_nan_stay_in_their_rows(device):
    x = torch.randn(4, 10, device=device)
    x[0], x[1, 3], x[2, 9] = 0, torch.inf, torch.nan
    torch.testing.assert_close(ops.rms_norm(x, None, 1e-6), exact(x), equal_nan=True)


@pytest.mark.parametrize("shape", [(0, 8), (3, 0, 8), (4, 0)])
def test_an_empty_batch_gives_the_weight_a_gradient_of_zero(shape, device):
    x, weight = torch.ones(shape, device=device), torch.ones(shape[-1], device=device)
    y, dx, dw = step(ops.rms_norm, (x, weight), x)
    assert (y.shape, dx.shape, dw.tolist()) == (shape, shape, [0] * shape[-1])


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((torch.ones(2, 3), torch.ones(4)), ValueError, r"weight of shape \(3,\), not \(4,\)"),
        ((torch.ones(2, 3), (3,)), TypeError, "no normalized_shape"),
        ((None,), TypeError, "tensor as its input, not NoneType"),
        ((torch.ones(2, 3), None, torch.ones(3)), TypeError, "number as eps"),
        ((torch.ones(2, 3).to_sparse(),), TypeError, "not sparse"),
        ((torch.ones(2, 3), torch.ones(3).int()), TypeError, "weight of floats"),
        ((torch.ones(2, 3), torch.ones(3, device="meta")), ValueError, "weight on meta"),
        ((torch.ones(2, 3).int(),), TypeError, "not torch.int32"),
        ((torch.tensor(1.0),), ValueError, "at least one dimension"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        ops.rms_norm(*arguments)


@pytest.mark.slow
def test_the_checker_finds_no_fault():
    example = (torch.randn(8, 96).bfloat16(), torch.randn(96).bfloat16(), 1e-6)
    wb.assert_correct(ops.rms_norm, reference, example=example, backward=True)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("shape", [(4099, 128), (2048, 4096)], ids=str)
def test_the_error_is_no_larger_than_torchs(dtype, shape):
    x, incoming = torch.randn(2, *shape, device="cuda").to(dtype)
    arguments = (x, torch.randn(shape[1], device="cuda").to(dtype), 1e-6)
    for ours, theirs in zip(*errors(ops.rms_norm, reference, arguments, incoming), strict=True):
        assert ours <= theirs * 1.001


@pytest.mark.gpu
@pytest.mark.xdist_group("large")
def test_more_than_two_billion_elements():
    x = torch.randn(4096, device="cuda").bfloat16().repeat((1 << 19) + 3, 1)
    x[-3:], incoming, weight = torch.randn_like(x[-3:]), torch.zeros_like(x), torch.randn_like(x[0])
    incoming[-3:] = torch.randn_like(x[-3:])
    y, dx, dw = step(ops.rms_norm, (x, weight), incoming)
    for got, wanted in zip(
        (y[-3:], dx[-3:], dw), step(ops.rms_norm, (x[-3:], weight), incoming[-3:]), strict=True
    ):
        torch.testing.assert_close(got, wanted)
