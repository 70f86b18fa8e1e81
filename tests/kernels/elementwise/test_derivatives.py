from functools import partial

import pytest
import torch
import triton.language as tl
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import workbench as wb
from tests.support import assert_same
from workbench import ops
from workbench.backend.launches import watching_engine
from workbench.checking.judging.ulp import distance
from workbench.kernels.division import div_backward


def remainder(x, y):
    return x - (x / y).round().detach() * y


# Each of ours stands beside a function that torch differentiates.
UNARY = {
    name: getattr(torch, name)
    for name in ["log", "log2", "log10", "exp", "exp2", "reciprocal", "rad2deg", "lgamma"]
}
UNARY["exp10"] = partial(torch.pow, 10)
BINARY = {"div": torch.div, "copysign": torch.copysign, "remquo": remainder}


def pair(name):
    ours = getattr(ops, name)
    return (lambda *x: ours(*x)[0]) if name == "remquo" else ours, (UNARY | BINARY)[name]


def inputs_of(name, device, dtype=torch.float64, size=3):
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(2, size, dtype=torch.float64, generator=generator) * 3 + 0.125
    signs = torch.randint(2, values.shape, generator=generator) * 2 - 1 if name in BINARY else 1
    return [x.to(device, dtype).requires_grad_() for x in (values * signs)[: 1 + (name in BINARY)]]


def launched(run):
    names = []
    with watching_engine(lambda function, _, __, go: (names.append(function.op.name()), go())[1]):
        run()
    return names


@wb.elementwise(outputs=2)
def scaled_product_backward(grad, a, b, SCALE: tl.constexpr):
    return grad * b * SCALE, grad * a * SCALE


@wb.elementwise(outputs=[None, torch.bool], backward=scaled_product_backward)
def scaled_product(a, b, SCALE: tl.constexpr = 2.0, UNUSED: tl.constexpr = 0):
    return a * b * SCALE, a > b


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_a_gradient_is_one_launch_and_near_the_exact_one(name, dtype, device):
    (ours, theirs), inputs = pair(name), inputs_of(name, device, dtype, 200)
    result, incoming, found = ours(*inputs), torch.linspace(-2, 2, 200, device=device).to(dtype), []
    assert len(launched(lambda: found.extend(torch.autograd.grad(result, inputs, incoming)))) == 1
    wide = [x.detach().double().requires_grad_() for x in inputs]
    exact = torch.autograd.grad(theirs(*wide), wide, incoming.double())
    for got, wanted in zip(found, exact, strict=True):
        assert distance(got, wanted.to(dtype)).max() <= (3 if dtype == torch.float32 else 1)


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_second_derivatives_are_torchs(name, device):
    inputs, found = inputs_of(name, device), []
    for function in pair(name):
        # The square makes the incoming gradient depend on the inputs.
        first = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
        total = sum((each * weight).sum() for each, weight in zip(first, (1, 3), strict=False))
        found.append((first, torch.autograd.grad(total, inputs, materialize_grads=True)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", ["div", "copysign", "nextafter", "reciprocal", "log", "exp"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_gradients_at_special_values_are_torchs(name, dtype, device):
    special = torch.tensor([0.0, -0.0, 1, -2, torch.inf, -torch.inf, torch.nan], dtype=dtype, device=device)
    grid = torch.cartesian_prod(special, special).t()[: 1 if name in UNARY else 2]
    inputs = [each.clone().requires_grad_() for each in grid]
    # torch 2.11 has no derivative of nextafter.
    reference = (lambda a, b: torch.where(a != b, a, 0)) if name == "nextafter" else getattr(torch, name)
    ours, theirs = (
        torch.autograd.grad(each(*inputs).sum(), inputs, materialize_grads=True)
        for each in (getattr(ops, name), reference)
    )
    torch.testing.assert_close(ours, theirs, equal_nan=True)


def test_remquos_multiple_is_exact_where_the_quotient_rounds_onto_a_half():
    y = torch.tensor([0.1, 0.1, 0.7, 2, 2, torch.inf], requires_grad=True)
    x = torch.tensor([0.45, -0.55, 1.05, 5, -7, 3])
    rest, multiple = ops.remquo(x, y)
    assert (x / y % 1 == 0.5).sum() > 2 and (multiple != (x / y).round()).any()
    assert torch.autograd.grad(rest.sum(), y)[0].tolist() == (-multiple).tolist()


def test_a_users_derivative_gets_the_calls_constexprs_and_computes_only_what_is_needed(device):
    a, b = inputs_of("div", device, torch.float32)
    found = torch.autograd.grad(scaled_product(a, b[:1], SCALE=3.0)[0].sum(), (a, b))
    torch.testing.assert_close(found, torch.autograd.grad((3 * a * b[:1]).sum(), (a, b)))
    result = scaled_product(5.0, b)[0].sum()
    assert launched(result.backward) == ["workbench::user_scaled_product_backward_1"]
    assert b.grad.tolist() == [10] * 3
    with pytest.raises(TypeError, match=r"must take 2 inputs \(a gradient .* then x\) and have outputs=1"):

        @wb.elementwise(backward=scaled_product_backward)
        def lone(x):
            return x


def test_a_constexpr_with_another_name_in_the_backward_pass_is_refused():
    @wb.elementwise
    def stretch_backward(grad, x, SCALE: tl.constexpr = 1.0):
        return grad * SCALE

    def stretch(x, scale: tl.constexpr = 3.0):
        return x * scale

    with pytest.raises(TypeError, match="has the constexpr 'scale' where its backward has 'SCALE'"):
        wb.elementwise(stretch, backward=stretch_backward)
    fixed = wb.elementwise(stretch, backward=stretch_backward.configure(SCALE=3.0))
    assert func.grad(fixed)(torch.tensor(1.0)) == 3


def test_a_fused_backward_pass_returns_zero_and_not_none():
    @wb.elementwise(outputs=2)
    def with_none(grad, a, b):
        return grad, None

    @wb.elementwise(outputs=2)
    def with_zero(grad, a, b):
        return grad, 0.0

    x = torch.ones(2)
    with pytest.raises(AssertionError, match=r"for no gradient, return 0\.0"):
        with_none(x, x, x)
    assert [each.tolist() for each in with_zero(x, x, x)] == [[1, 1], [0, 0]]
    assert with_zero.compile_for("sm_90", x, x, x).asm["cubin"]


def test_an_unwanted_gradient_costs_no_load_or_store():
    x = torch.empty(1 << 20, dtype=torch.float16, device="meta")
    both, one = (div_backward.only(kept).compile_for("sm_90", x, x, x).asm["ttir"] for kept in ((0, 1), (0,)))
    assert [(each.count("tt.load"), each.count("tt.store")) for each in (both, one)] == [(3, 2), (2, 1)]


TRANSFORMS = {
    "grad": lambda f: func.grad(lambda *x: f(*x).sum(), argnums=(0, 1)),
    "jvp": lambda f: lambda *x: func.jvp(f, x, x[::-1]),
    "jacfwd": lambda f: func.jacfwd(f, argnums=1),
    "hessian": lambda f: func.hessian(lambda *x: f(*x).sum(), argnums=1),
    "reverse twice": lambda f: func.jacrev(func.jacrev(f, argnums=1), argnums=1),
    "forward twice": lambda f: func.jacfwd(func.jacfwd(f, argnums=1), argnums=1),
    "vmap of grad": lambda f: func.vmap(func.grad(f, argnums=1)),
    "grad of vmap": lambda f: func.grad(lambda *x: func.vmap(f, in_dims=(0, None))(*x).sum()),
    "functionalize": func.functionalize,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_torch_func(transform, device):
    def function(module):
        return TRANSFORMS[transform](lambda a, b: module.div(module.exp(a * b), module.div(b, 3.0)))

    inputs = [x.detach() for x in inputs_of("div", device, size=2)]
    torch.testing.assert_close(function(ops)(*inputs), function(torch)(*inputs))


def test_forward_mode_broadcasts_promotes_and_skips_other_outputs(device):
    a, b = torch.tensor([[1.0], [2.0]], device=device).half(), torch.tensor([3.0, 4.0], device=device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(a, torch.ones_like(a))
        product, above = map(forward_ad.unpack_dual, scaled_product(dual, b))
        assert_same(product.tangent, 2 * b.expand(2, 2))
        assert above.tangent is None
        with pytest.raises(RuntimeError, match="out= does not support gradients"):
            ops.exp(dual, out=torch.empty_like(a))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", BINARY)
def test_tangents_are_summed_before_they_are_rounded(name, dtype, device):
    """The two shares of a quotient's tangent nearly cancel here, and in float16 most of them overflow."""
    a, b = torch.rand(2, 256, device=device) + 1
    inputs = (a * 30).to(dtype), (b / 64).to(dtype)
    moved = (a * 3000).to(dtype), (b * 99 / 64).to(dtype)
    ours = (lambda x, y: ops.remquo(x, y)[0]) if name == "remquo" else getattr(ops, name)
    _, got = func.jvp(ours, inputs, moved)
    _, right = func.jvp(BINARY[name], *(tuple(x.double() for x in each) for each in (inputs, moved)))
    torch.testing.assert_close(got, right.to(dtype), rtol=torch.finfo(dtype).eps, atol=0.1)


@wb.elementwise(outputs=2, dtypes=[torch.float16])
def half_product_backward(grad, a, b):
    return grad * b, grad * a


@wb.elementwise(backward=half_product_backward)
def half_product(a, b):
    return a * b


def test_forward_mode_keeps_to_the_dtypes_of_the_backward_pass(device):
    a, b = torch.tensor([[2.0], [3.0]], device=device).half()
    assert_same(func.jvp(half_product, (a, b), (a, b))[1], 2 * a * b)


def test_vmap_is_one_launch_and_promotes_as_each_sample_would(device, monkeypatch):
    from workbench.kernels.elementwise.plan import Plan

    runs, run = [], Plan.run
    monkeypatch.setattr(Plan, "run", lambda *arguments: (runs.append(1), run(*arguments))[1])
    rows, scalars = torch.randn(4, 3, device=device).half(), torch.randn(3, device=device).double()
    wanted = torch.stack([torch.copysign(row, scalar) for row, scalar in zip(rows.t(), scalars, strict=True)])
    assert_same(torch.vmap(ops.copysign, in_dims=(1, 0))(rows, scalars), wanted)
    assert len(runs) == 1


WIDENED = {"exp": True, "log": True, "log2": True, "log10": True, "reciprocal": True, "exp2": False}


def test_autocast_widens_gpu_tensors_alone():
    torch.set_autocast_enabled("cuda", True)
    try:
        assert ops.exp(torch.ones(2).half()).dtype == torch.float16
        with FakeTensorMode():
            x = torch.empty(2, dtype=torch.float16, device="cuda")
            assert {name: getattr(ops, name)(x).dtype == torch.float32 for name in WIDENED} == WIDENED
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.gpu
@pytest.mark.parametrize("name", WIDENED)
def test_autocast_gives_what_torchs_does(name):
    x = torch.linspace(0.5, 15, 1000, device="cuda").half().requires_grad_()
    with torch.autocast("cuda"):
        results = [f(x) for f in (getattr(ops, name), getattr(torch, name))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, torch.full_like(y, 2**-10)) for y in results))


def test_torchs_keywords(device):
    a, b = (x.detach() for x in inputs_of("div", device))
    assert_same(ops.div(other=b, input=a, rounding_mode="floor"), a // b)
    assert_same(ops.copysign(a, other=-1), -a.abs())
    assert_same(ops.reciprocal(input=a), 1 / a)
    for wrong in (lambda: ops.div(a, input=b), lambda: ops.exp(a, other=b)):
        with pytest.raises(TypeError, match=r"multiple values|unexpected keyword"):
            wrong()


@pytest.mark.parametrize("needed", [(1,), (0, 3), (0, 1, 3)])
def test_any_set_of_gradients_is_registered_before_its_first_use(needed):
    @wb.elementwise(outputs=4)
    def weights(grad, a, b, c, d):
        return grad, 2 * grad, 3 * grad, 4 * grad

    @wb.elementwise(backward=weights)
    def weighted(a, b, c, d):
        return a + 2 * b + 3 * c + 4 * d

    registered = set(torch._C._dispatch_get_all_op_names())
    inputs = [torch.ones(1, requires_grad=position in needed) for position in range(4)]
    assert {*launched(weighted(*inputs).backward)} <= registered
    assert [x.grad and x.grad.item() for x in inputs] == [i + 1 if i in needed else None for i in range(4)]
