import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import workbench as wb
from tests.kernels.rows.support import assert_rounded, errors, step
from tests.support import FLOATS
from workbench import ops
from workbench.checking.running.run import run

REDUCTIONS = ["mean", "sum", "none"]


def batch(count, width, dtype, device="cpu"):
    """The first targets are the last class, the first class and an ignored one."""
    target = torch.randint(width, (count,), device=device)
    target[:3] = torch.tensor([width - 1, 0, -100])[:count]
    return (3 * torch.randn(count, width, device=device)).to(dtype), target


def assert_right(logits, target, reduction="none", **options):
    incoming = torch.randn(target.shape if reduction == "none" else (), device=logits.device).to(logits.dtype)
    options["reduction"] = reduction
    loss, gradient = step(partial(ops.cross_entropy, **options), (logits, target), incoming)
    options |= {"weight": options["weight"].double()} if options.get("weight") is not None else {}
    exact = step(
        partial(functional.cross_entropy, **options), (logits, target.long()), incoming, torch.float64
    )
    assert loss.dtype == gradient.dtype == logits.dtype
    assert_rounded(loss, exact[0], 1)
    # The target's gradient is the difference of two terms that may each be as large as the incoming one.
    chosen = exact[1].abs() > 0.5 * exact[1].abs().amax(min(1, logits.dim() - 1), keepdim=True)
    # The exponential magnifies the rounding of its argument, which is up to 30 in size.
    # Smoothing takes an even share off each class, which may cancel its probability.
    share = 10 * options.get("label_smoothing", 0) / logits.shape[-1]
    assert_rounded(gradient, exact[1], exact[1].abs() * 4 + (chosen + share) * incoming.abs().max())


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        *[(torch.bfloat16, (37, width)) for width in (1, 2, 10, 129, 1000, 1001)],
        *[(torch.bfloat16, (9, width)) for width in (4099, 32000, 50257)],
        *[(torch.float32, shape) for shape in ((1100, 3), (5, 8193), (4, 262144))],
        *[(torch.float16, (9, 777)), (torch.float64, (9, 100)), (torch.float64, (4, 20001))],
    ],
    ids=str,
)
def test_losses_and_gradients_are_the_exact_ones_rounded(dtype, shape, device):
    assert_right(*batch(*shape, dtype, device))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_reduction_leaves_out_ignored_rows(dtype, reduction, device):
    logits, target = batch(150, 300, dtype, device)
    assert_right(logits, target, reduction)
    assert_right(logits, target.clamp(min=0), reduction, ignore_index=np.int64(0))


@pytest.mark.parametrize(("weighted", "smoothing"), [(True, 0), (False, 0.1), (True, 0.3), (False, 1)])
@pytest.mark.parametrize(
    ("dtype", "shape", "reduction"),
    [
        (torch.bfloat16, (37, 129), "mean"),
        (torch.float32, (9, 4100), "none"),
        (torch.float64, (5, 7), "sum"),
        (torch.float32, (3, 20001), "mean"),
    ],
    ids=str,
)
def test_class_weights_and_label_smoothing_are_torchs(dtype, shape, reduction, weighted, smoothing, device):
    logits, target = batch(*shape, dtype, device)
    weight = torch.rand(2 * shape[1], device=device)[::2] if weighted else None
    assert_right(logits + 100, target, reduction, weight=weight, label_smoothing=smoothing)


def test_class_weights_may_stand_in_third_place_as_in_torch(device):
    logits, target = batch(6, 5, torch.float32, device)
    for weight in (torch.tensor([0, 1, 2, 0, 3.0], device=device), None):
        got, wanted = (
            step(lambda x, f=f, w=weight: f(x, target, w), (logits,), torch.ones((), device=device))
            for f in (ops.cross_entropy, functional.cross_entropy)
        )
        torch.testing.assert_close(got, wanted)


def test_a_mean_over_targets_of_no_weight_is_nan(device):
    logits, weight = torch.randn(1, 3, device=device), torch.tensor([0, 1, 1.0], device=device)
    assert ops.cross_entropy(logits, weight[:1].long(), weight=weight, label_smoothing=0.1).isnan()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_few_long_rows_are_split_among_many_programs(reduction, device):
    logits, target = batch(3, 50257, torch.bfloat16, device)
    assert_right(logits, target, reduction)
    outcome = run(partial(ops.cross_entropy, reduction=reduction), wb.Call(logits, target), logits.device)
    assert [each.programs for each in outcome.launches[:2]] == [3 * 7, 3]


def test_changing_the_logits_before_the_backward_pass_is_explained(device):
    logits = torch.randn(3, 5, device=device, requires_grad=True) * 2
    loss = ops.cross_entropy(logits, torch.tensor([0, 1, 2], device=device))
    logits.div_(2)
    with pytest.raises(RuntimeError, match="cross_entropy keeps no copy of its inputs"):
        loss.backward()


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "padded": lambda x: functional.pad(x, (0, 3))[:, :-3],
    "offset": lambda x: functional.pad(x.flatten(), (1, 0))[1:].view(x.shape),
    "broadcast": lambda x: x[:1].expand(x.shape),
    "negated": torch._neg_view,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logits_and_targets_may_have_any_layout(layout, device):
    logits, target = batch(11, 1301, torch.float16, device)
    assert_right(LAYOUTS[layout](logits), target.repeat_interleave(2)[::2])


@settings(max_examples=30)
@given(
    st.sampled_from(FLOATS),
    st.integers(1, 20),
    st.integers(1, 5000),
    st.sampled_from(sorted(LAYOUTS)),
    st.sampled_from(REDUCTIONS),
)
def test_any_shape(dtype, count, width, layout, reduction):
    torch.manual_seed(width)
    logits, target = batch(count, width, dtype)
    assert_right(LAYOUTS[layout](logits), target, reduction)


def test_the_classes_are_where_torch_has_them(device):
    assert_right(torch.randn(7, device=device), torch.tensor(3, device=device))
    assert_right(torch.randn(2, 7, 3, 4, device=device), torch.randint(7, (2, 3, 4), device=device))
    assert_right(torch.randn(2, 5, 7, device=device)[:, :-1].mT, torch.randint(7, (2, 4), device=device))
    assert_right(torch.randn(2, 200, device=device), torch.tensor([156, 3], dtype=torch.uint8, device=device))


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize(("width", "smoothing"), [(12, 0), (9001, 0), (300, 0.1)])
def test_extreme_logits_give_what_torch_gives(dtype, width, smoothing, device):
    logits, target = (
        torch.randn(8, width, device=device).to(dtype),
        torch.full((8,), width - 1, device=device),
    )
    logits[0, :-2] = logits[1] = logits[2, -1] = -math.inf
    logits[3, 1], logits[4, 1], logits[5], logits[6, 1] = math.inf, math.nan, -1e30, 1e30
    logits[7] += 10000
    incoming = torch.ones(8, device=device)
    options = {"reduction": "none", "label_smoothing": smoothing}
    got = step(partial(ops.cross_entropy, **options), (logits, target), incoming)
    exact = step(partial(functional.cross_entropy, **options), (logits, target), incoming, torch.float64)
    torch.testing.assert_close(got, [each.to(dtype) for each in exact], equal_nan=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("count", [0, 3])
def test_with_no_row_to_count_the_mean_is_nan_and_the_gradient_zero(count, reduction, device):
    logits, target = (
        torch.full((count, 9), math.nan, device=device),
        torch.full((count,), -100, device=device),
    )
    wanted = torch.tensor({"mean": math.nan, "sum": 0.0, "none": [0.0] * count}[reduction], device=device)
    loss, gradient = step(
        partial(ops.cross_entropy, reduction=reduction), (logits, target), torch.ones_like(wanted)
    )
    torch.testing.assert_close(loss, wanted, equal_nan=True)
    assert gradient.tolist() == [[0] * 9] * count


@pytest.mark.parametrize("bad", [-1, 9, (1 << 32) + 2, -(1 << 62)])
def test_a_target_out_of_range_gives_nan_in_its_row(bad, device):
    logits, target = torch.randn(3, 9, device=device), torch.tensor([1, bad, 2], device=device)
    loss, gradient = step(
        partial(ops.cross_entropy, reduction="none"), (logits, target), torch.ones_like(target)
    )
    assert loss.isnan().tolist() == [False, True, False]
    assert gradient.isnan().sum(1).tolist() == [0, 9, 0]
    assert ops.cross_entropy(logits, target).isnan()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"weight": torch.ones(4)}, ValueError, "each of its 3 classes"),
        ({"weight": torch.ones(3).long()}, TypeError, "weight of floats"),
        ({"weight": torch.ones(3, requires_grad=True)}, NotImplementedError, "class weights"),
        ({"ignore_index": "sum"}, TypeError, "ignore_index an integer, not 'sum'"),
        ({"ignore_index": 2.5}, TypeError, "an integer"),
        ({"target": None}, TypeError, "tensor as target"),
        ({"label_smoothing": 1.1}, ValueError, "label_smoothing is a number from 0 to 1"),
        ({"target": torch.ones(2, 3)}, NotImplementedError, "probabilities"),
        ({"target": torch.ones(2).bool()}, TypeError, "not torch.bool"),
        ({"target": torch.ones(3).long()}, ValueError, r"target of shape \(2,\), not \(3,\)"),
        ({"reduction": "max"}, ValueError, "not 'max'"),
        ({"logits": torch.ones(2, 0)}, ValueError, "at least one class"),
    ],
)
def test_what_it_does_not_take_is_named(options, error, words):
    with pytest.raises(error, match=words):
        ops.cross_entropy(**{"logits": torch.ones(2, 3), "target": torch.tensor([0, 1]), **options})


@pytest.mark.slow
def test_the_checker_finds_no_fault():
    example = (torch.randn(8, 300).bfloat16(), torch.randint(300, (8,)))
    wb.assert_correct(ops.cross_entropy, functional.cross_entropy, example=example, backward=True)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("shape", [(4099, 1000), (512, 50257)], ids=str)
def test_the_error_is_no_larger_than_torchs(dtype, shape):
    both = (partial(each, reduction="none") for each in (ops.cross_entropy, functional.cross_entropy))
    incoming = torch.randn(shape[0], device="cuda").to(dtype)
    for ours, theirs in zip(*errors(*both, batch(*shape, dtype, "cuda"), incoming), strict=True):
        assert ours <= theirs * 1.001


@pytest.mark.gpu
@pytest.mark.xdist_group("large")
def test_more_than_two_billion_elements():
    last = batch(2, 50257, torch.bfloat16, "cuda")
    logits, target = last[0].repeat(21400, 1), last[1].repeat(21400)
    each, incoming = partial(ops.cross_entropy, reduction="none"), torch.ones_like(target)
    for got, wanted in zip(
        step(each, (logits, target), incoming), step(each, last, incoming[:2]), strict=True
    ):
        torch.testing.assert_close(got[-2:], wanted)
