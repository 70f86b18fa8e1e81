"""The default tolerance: what it must reject, and the correct twins that it must accept."""

import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import workbench as wb


def blocked_matmul(a, b, accumulator):
    total = torch.zeros(len(a), b.shape[1], dtype=accumulator)
    for start in range(0, a.shape[1], 64):
        part = a[:, start : start + 64].float() @ b[start : start + 64].float()
        total = (total.float() + part).to(accumulator)
    return total.to(a.dtype)


@pytest.mark.parametrize("depth", [512, 1024])
@pytest.mark.parametrize(("accumulator", "status"), [(torch.float32, "passed"), (torch.bfloat16, "wrong")])
def test_a_matmul_must_not_round_its_accumulator(depth, accumulator, status):
    example = torch.randn(64, depth).bfloat16(), torch.randn(depth, 48).bfloat16()
    verdict = wb.check(partial(blocked_matmul, accumulator=accumulator), torch.matmul, example=example)
    assert verdict.status == status, verdict.detail


def layer_norm(x, weight, accumulator):
    class LayerNorm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            centred = x.float() - x.float().mean(1, keepdim=True)
            scale = (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
            context.save_for_backward(centred * scale, scale, weight)
            return (centred * scale * weight).to(x.dtype)

        @staticmethod
        def backward(context, incoming):
            unit, scale, weight = context.saved_tensors
            scaled = incoming.float() * weight
            across = scaled - scaled.mean(1, keepdim=True) - unit * (scaled * unit).mean(1, keepdim=True)
            total = torch.zeros(len(weight), dtype=accumulator)
            for rows in (incoming * unit).split(4):
                total = (total.float() + rows.sum(0)).to(accumulator)
            return (across * scale).to(weight.dtype), total.to(weight.dtype)

    return LayerNorm.apply(x, weight)


@pytest.mark.parametrize(("accumulator", "status"), [(torch.float32, "passed"), (torch.bfloat16, "wrong")])
def test_a_weights_gradient_must_not_be_summed_in_16_bits(accumulator, status):
    verdict = wb.check(
        partial(layer_norm, accumulator=accumulator),
        lambda x, weight: F.layer_norm(x, weight.shape, weight),
        example=(torch.randn(64, 256).bfloat16(), torch.randn(256).bfloat16()),
        backward=True,
    )
    assert verdict.status == status, verdict.detail


def softmax(x, first=-torch.inf, fill=-torch.inf, clamp=-torch.inf, least=0.0):
    padded = F.pad(x.float(), (0, triton.next_power_of_2(x.shape[1]) - x.shape[1]), value=fill)
    terms = (padded - padded.amax(1, keepdim=True).clamp(min=first)).clamp(min=clamp).exp()
    result = (terms / terms.sum(1, keepdim=True))[:, : x.shape[1]]
    return result.masked_fill(result < least, 0).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "fault", [{}, {"first": 0}, {"fill": -1e4}, {"clamp": -20}, {"least": 1e-6}], ids=str
)
def test_a_softmax_is_judged_far_below_zero_and_in_its_small_results(fault, dtype):
    example = (torch.randn(16, 256).to(dtype),)
    verdict = wb.check(partial(softmax, **fault), lambda x: x.softmax(1), example=example)
    assert verdict.status == ("wrong" if fault else "passed"), verdict.detail


@triton.jit
def _row_maximum(x, y, width, KEEPS_NAN: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * width + columns, columns < width, float("-inf"))
    largest = tl.max(values)
    if KEEPS_NAN:
        largest = tl.where(tl.sum((values != values).to(tl.int32)) > 0, float("nan"), largest)
    tl.store(y + tl.program_id(0), largest)


def row_maximum(x, keeps_nan=False):
    y = x.new_empty(len(x))
    _row_maximum[(len(x),)](x.contiguous(), y, x.shape[1], keeps_nan, triton.next_power_of_2(x.shape[1]))
    return y


def test_a_result_that_depends_on_a_nan_must_be_nan(device):
    check = partial(wb.check, reference=lambda x: x.amax(1), example=(torch.randn(4, 32, device=device),))
    verdict = check(row_maximum, skip="sizes")
    assert verdict.status == "wrong" and "a NaN in x" in verdict.detail and "FiniteInputs" in verdict.detail
    assert check(row_maximum, skip="sizes", contract=wb.FiniteInputs())
    assert check(partial(row_maximum, keeps_nan=True), skip="sizes")


def test_a_nan_that_the_reference_only_multiplies_by_zero_is_not_judged():
    def mask(x):
        return torch.arange(x.shape[1]) == 0

    example = (torch.randn(4, 32),)
    assert wb.check(lambda x: x[:, 0].clone(), lambda x: (x * mask(x)).sum(1), example=example)


def write(k, cache, slots, through=torch.float16):
    cache[slots] = k.to(through).to(cache.dtype)


def test_values_that_are_only_moved_must_be_exact():
    example = torch.randn(5, 128).half(), torch.randn(24, 128).half(), torch.randperm(24)[:5]
    verdict = wb.check(partial(write, through=torch.bfloat16), write, example=example, budget=0)
    assert verdict.status == "wrong" and "only moves" in verdict.detail
    assert wb.check(partial(write, through=torch.float32), write, example=example)


def causal_attention(q, k, v):
    future = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).triu(1)
    scores = (q.float() @ k.float().mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torchs_fused_attention_passes_with_its_gradients(dtype):
    fused = partial(F.scaled_dot_product_attention, is_causal=True)
    example = [torch.randn(2, 2, 64, 32).to(dtype) for _ in range(3)]
    verdict = wb.check(fused, causal_attention, example=example, backward=True, skip=("sizes", "layouts"))
    assert verdict, verdict.detail


@triton.jit
def _written_twice(x, y, nudge):
    at = tl.arange(0, 64)
    tl.store(y + at, tl.exp(tl.load(x + at)) * (1 + tl.program_id(0) * nudge))


@pytest.mark.parametrize(("nudge", "status"), [(2.0**-23, "passed"), (1e-3, "wrong")])
def test_a_race_between_two_values_within_the_tolerance_is_no_fault(nudge, status):
    def twice(x):
        _written_twice[(2,)](x, y := torch.empty_like(x), nudge)
        return y.view(8, 8).sum(0)

    example = (torch.rand(64),)
    verdict = wb.check(twice, lambda x: x.exp().view(8, 8).sum(0), example=example, budget=0)
    assert verdict.status == status, verdict.detail
    if status == "wrong":
        values = re.search(r"offset (\d+), .* another value \((\S+) against (\S+)\)", verdict.detail)
        right = float(example[0][int(values[1])].exp())
        assert [float(values[2]), float(values[3])] == pytest.approx([right * (1 + nudge), right], rel=1e-6)


@pytest.mark.parametrize(
    ("function", "spellings"),
    [
        (
            lambda x: 1 / (1 + (-x).exp()),
            [torch.sigmoid, torch.special.expit, lambda x: 1 / (1 + (-x).exp())],
        ),
        (lambda x: 2 * (2 * x).sigmoid() - 1, [torch.tanh, lambda x: torch.tanh(x) * 1]),
        (lambda x: x.double().tanh().float(), [torch.tanh, lambda x: torch.tanh(x) * 1]),
    ],
)
def test_a_verdict_does_not_depend_on_how_the_reference_is_spelt(function, spellings):
    example = (torch.randn(16, 64),)
    assert len({wb.check(function, each, example=example).status for each in spellings}) == 1


def test_variations_print_no_warnings(recwarn):
    assert wb.check(lambda x: x.var(1), lambda x: x.var(1), example=(torch.randn(8, 32),))
    assert [str(each.message) for each in recwarn] == []
