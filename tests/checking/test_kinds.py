"""Each kind of kernel, as a correct one that passes and a subtly wrong twin that does not."""

from functools import partial

import pytest
import torch
import triton.language as tl
from torch import nn
from torch.nn import functional

import workbench as wb
from tests.checking import kernels

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture
def check(device):
    return partial(wb.check, device=device, budget=6)


def assert_twins(check, function, reference, words="", **options):
    right, wrong = (check(partial(function, fault=each), reference, **options) for each in (False, True))
    assert right, right.detail
    assert wrong.status == "wrong" and words in wrong.detail and not wrong, wrong.detail


def test_a_failed_assertion_gives_the_verdict():
    wb.assert_correct(lambda x: x.flip(0).sum(0), lambda x: x.sum(0), example=(torch.randn(9, 4),))
    with pytest.raises(
        AssertionError, match=r"wrong: in the result, 4 of 4 elements exceed .* got .* wanted"
    ):
        wb.assert_correct(lambda x: x[1:].sum(0), lambda x: x.sum(0), example=(torch.randn(9, 4),))


def sgd(weights, gradients, *, rate):
    for w, g in zip(weights, gradients, strict=True):
        w.sub_(rate * g)


def test_lists_and_keywords(check):
    weights, gradients = ([torch.randn(300), torch.randn(20, 7)] for _ in range(2))
    example = wb.Call(weights, gradients, rate=torch.tensor(1e-3))
    assert_twins(check, kernels.sgd, sgd, "weights[0]", example=example)
    assert check(lambda *_, rate: None, sgd, example=example).status == "wrong"


def test_a_pure_reference_stands_for_an_in_place_kernel(check):
    def in_place(w, g, rate, fault=False):
        kernels.sgd([w], [g], rate=rate, fault=fault)

    def pure(w, g, rate):
        return w - rate * g

    example = (torch.randn(300), torch.randn(300), torch.tensor(0.1))
    assert "result_in=" in check(in_place, pure, example=example).detail
    assert_twins(check, in_place, pure, example=example, result_in="w")


def test_a_two_dimensional_kernel_is_given_two_dimensions(check):
    example = torch.randn(2, 8, 100).clone().unbind()
    assert_twins(
        check, kernels.swiglu, lambda a, b: functional.silu(a) * b, example=[x.clone() for x in example]
    )
    assert check(lambda x: x.mT.contiguous(), lambda x: x.mT, example=example[:1])


@pytest.mark.parametrize(("dtype", "slip"), [*zip(FLOATS, [1.001, 1.01, 1.05], strict=True)])
def test_gradients(check, dtype, slip):
    def reference(x, weight):
        return functional.normalize(x, dim=-1, eps=1e-30) * weight

    def function(x, weight, fault):
        return kernels.normalise(x, weight, slip if fault else 1)

    example = (torch.randn(32, 200, dtype=dtype), torch.randn(200, dtype=dtype))
    assert_twins(check, function, reference, "the gradient of weight", example=example, backward=True)


def test_an_input_that_requires_a_gradient_is_enough(check):
    verdict = check(
        lambda x: x.detach().sum(0), lambda x: x.sum(0), example=(torch.randn(4, 9).requires_grad_(),)
    )
    assert verdict.status == "wrong" and "the gradient of x is missing" in verdict.detail


class FusedLinear(nn.Sequential):
    def forward(self, x):
        y = (x.float().flip(-1) @ self[0].weight.float().flip(-1).T + self[0].bias).to(x.dtype)
        return torch.where(y > 0, y, y * self[1].negative_slope)


@pytest.mark.parametrize("dtype", FLOATS)
def test_modules_share_their_parameters_by_name(check, dtype):
    def module(kind, slope=0.1):
        return kind(nn.Linear(64, 48), nn.LeakyReLU(slope)).to(dtype)

    example = (torch.randn(16, 64, dtype=dtype),)
    verdict = check(module(FusedLinear), module(nn.Sequential), example=example, backward=True)
    assert verdict and "the gradient of 0.weight" in verdict.detail, verdict.detail
    assert check(module(FusedLinear, 0.11), module(nn.Sequential), example=example).status == "wrong"


def test_parameters_get_random_values(check):
    class Unweighted(nn.LayerNorm):
        def forward(self, x):
            return functional.layer_norm(x, self.normalized_shape, None, self.bias)

    assert check(nn.LayerNorm(40), nn.LayerNorm(40), example=(torch.randn(8, 40),))
    verdict = check(Unweighted(40), nn.LayerNorm(40), example=(torch.randn(8, 40),))
    assert verdict.status == "wrong" and "random parameters" in verdict.detail


def test_buffers_are_judged_after_the_call(check):
    class Forgetful(nn.BatchNorm1d):
        def forward(self, x):
            self.num_batches_tracked += 1
            return functional.batch_norm(x, None, None, self.weight, self.bias, training=True)

    reference, example = nn.BatchNorm1d(12), (torch.randn(30, 12),)
    assert check(nn.BatchNorm1d(12), reference, example=example)
    assert "in running_mean" in check(Forgetful(12), reference, example=example).detail
    assert not reference.running_mean.any()


def quantise(x, dtype):
    top = 127 if dtype == torch.int8 else torch.finfo(dtype).max
    scales = x.float().abs().amax(1).clamp(1e-12) / top
    scaled = x.float() / scales[:, None]
    return (scaled.round() if dtype == torch.int8 else scaled).to(dtype), scales


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn, torch.float8_e5m2])
def test_quantisers_may_differ_only_beside_a_tie(check, dtype):
    example = (torch.randn(48, 512, dtype=torch.bfloat16), dtype)
    contract = wb.Quantised() if dtype == torch.int8 else None
    assert_twins(check, kernels.quantise, quantise, "in output 0", example=example, contract=contract)
    assert not contract or "wb.Quantised()" in check(kernels.quantise, quantise, example=example).detail


def test_indices_are_judged_by_the_values_that_they_select(check):
    def top(x, fault=False):
        indices = x.shape[1] - 1 - x.flip(1).sort(descending=True, stable=True).indices[:, :4]
        values = x.gather(1, indices)
        if fault:
            indices = (x[:, None] == values[..., None]).int().argmax(-1)
        return values, indices

    example = (torch.randn(16, 300).mul(4).round().bfloat16(),)
    assert "wb.Indices()" in check(top, lambda x: x.topk(4), example=example).detail
    assert_twins(check, top, lambda x: x.topk(4), "in output 1", example=example, contract=wb.Indices())


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_atomic_sums_in_sixteen_bits(check, dtype):
    def reference(base, index, values):
        return base.float().index_add(0, index, values.float()).to(base.dtype)

    example = (torch.zeros(3, 64, dtype=dtype), torch.randint(3, (120,)), torch.randn(120, 64, dtype=dtype))
    assert_twins(check, kernels.scatter_add, reference, example=example, contract=wb.AtomicSum(), budget=0)


def test_an_input_that_may_be_overwritten(check):
    def thrifty(x, fault=False):
        return x.square_()[:, fault:].sum(1)

    def reference(x):
        return x.square().sum(1)

    assert "declare overwrites=0" in check(thrifty, reference, example=(torch.randn(8, 50),)).detail
    assert_twins(check, thrifty, reference, example=(torch.randn(8, 50),), overwrites=0)


def test_random_results_need_a_predicate(check):
    def holds(result, x, p):
        kept = result != 0
        return torch.allclose(result[kept], x[kept] / (1 - p)) and abs(kept.float().mean() - (1 - p)) < 0.05

    example = (torch.randn(64, 64), 0.25)
    verdict = check(lambda x, p: 0 * x, functional.dropout, example=example)
    assert verdict.status == "not run" and "contract=predicate" in verdict.detail and not verdict
    assert_twins(check, kernels.dropout, functional.dropout, "predicate", example=example, contract=holds)


@wb.elementwise
def relu(x):
    return tl.maximum(x, 0, tl.PropagateNan.ALL) + 0.0


@wb.elementwise
def leaking(x):
    return tl.maximum(x, -1e-30, tl.PropagateNan.ALL)


def test_the_sign_of_a_zero(check):
    def reference(x):
        return torch.where(x < 0, 0, x)

    assert "wb.EitherZero()" in check(relu, reference, "float32").detail
    assert check(relu, reference, "float32", contract=wb.EitherZero())
    assert check(leaking, reference, "float32", contract=wb.EitherZero()).status == "wrong"


def test_a_tolerance_that_would_accept_zeros_is_no_pass():
    def lossy(x):
        return ((x + 1e9) - 1e9).cumsum(1)

    verdict = wb.check(lambda x: 0 * x, lossy, example=(torch.randn(8, 64),))
    assert verdict.status == "not run" and "would accept zeros" in verdict.detail


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"contract": 3}, "a contract is one such as"),
        ({"contract": wb.Indices()}, "fits none of the outputs"),
        ({"contract": lambda result: True}, "a predicate takes the result and then"),
        ({"seed": "a"}, "seed is a whole number"),
        ({"overwrites": "y"}, "has no tensor 'y'"),
        ({"skip": "size"}, "no kind of variation 'size'"),
        ({"pin": "rows"}, "no size 'rows' to pin"),
        ({"budget": -1}, "budget is a number"),
    ],
)
def test_bad_declarations_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        wb.check(torch.sum, torch.sum, example=(torch.randn(9),), **options)
