import pytest
import torch
import triton.language as tl
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import workbench as wb
from tests.support import assert_same
from workbench import ops
from workbench.backend import interpreter
from workbench.kernels.division import div
from workbench.kernels.elementwise import function
from workbench.kernels.rad2deg import rad2deg


@wb.elementwise(outputs=2, backward=lambda grads, a, b, LIMIT: (grads[0] * b + grads[1], grads[0] * a))
def product_and_clamp(a, b, LIMIT: tl.constexpr = 100.0):
    return a * b, tl.minimum(a, LIMIT)


@wb.elementwise
def doubled(x):
    return x + x


def leaves(device, *shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("name", ["lcm", "gcd", "rad2deg", "copysign", "nextafter"])
def test_opcheck(name, device):
    inputs = leaves(device, (5, 4), (4,), dtype=torch.float32)[: 1 if name == "rad2deg" else 2]
    if name in ("lcm", "gcd"):
        inputs = [(each * 20).int() for each in inputs]
    report = torch.library.opcheck(getattr(torch.ops.workbench, name).default, inputs)
    assert set(report.values()) == {"SUCCESS"}


def test_gradients_match_finite_differences(device):
    a, b = leaves(device, (2, 3), (3,))
    assert torch.autograd.gradcheck(ops.copysign, (a, b))
    assert torch.autograd.gradcheck(lambda x: ops.copysign(x, -1.0), (a,))
    assert torch.autograd.gradcheck(ops.rad2deg, (b,))
    assert torch.autograd.gradgradcheck(ops.rad2deg, (b,))
    assert torch.autograd.gradcheck(lambda x, y: product_and_clamp(x, y, LIMIT=float("inf")), (a, b))


def test_gradients_at_the_corners_are_torchs():
    a = torch.tensor([0.0, -0.0, 2.0, -3.0], dtype=torch.float16, requires_grad=True)
    b = torch.tensor([-1.0, 1.0, 2.0, 0.0], requires_grad=True)
    ours, theirs = (torch.autograd.grad(f(a, b).sum(), (a, b)) for f in (ops.copysign, torch.copysign))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert torch.autograd.grad(ops.nextafter(a, b).sum(), a)[0].tolist() == [1, 1, 0, 1]


def test_a_gradient_is_never_silently_dropped():
    [x] = leaves("cpu", 3)
    with pytest.raises(NotImplementedError, match="doubled has no gradient"):
        doubled(x).sum().backward()
    with pytest.raises(RuntimeError, match="out= does not support gradients"):
        ops.rad2deg(x, out=torch.empty(3, dtype=torch.float64))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="doubled has no gradient"):
        doubled(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
    with torch.no_grad():
        assert_same(doubled(x), x + x)


def test_compile_in_one_graph(device):
    def model(a, b, n):
        signed = ops.copysign(ops.rad2deg(a), b)
        first, second = product_and_clamp(signed, -2.0, LIMIT=3.0)
        return first + second, ops.lcm(n, 6, out=torch.empty_like(n))

    compiled = torch.compile(
        model, fullgraph=True, backend="aot_eager" if device.type == "cpu" else "inductor"
    )
    for size in (4, 7):  # the second makes the size symbolic
        a, b = leaves(device, (3, size), (size,))
        n = torch.arange(size, device=device)
        got, wanted = compiled(a, b, n), model(a, b, n)
        torch.testing.assert_close(got, wanted)
        torch.testing.assert_close(*(torch.autograd.grad(each[0].sum(), a) for each in (got, wanted)))


def test_meta_tensors_get_torchs_form():
    a = torch.empty(2, 3, 4, 5, dtype=torch.int32).contiguous(memory_format=torch.channels_last)
    got, wanted = ops.copysign(a.to("meta"), 1.0), torch.copysign(a, 1.0)
    assert (got.device.type, got.dtype, got.stride()) == ("meta", wanted.dtype, wanted.stride())


def test_tracers_and_vmap_see_the_operator():
    x = torch.randn(3, 4)
    assert_same(make_fx(lambda y: ops.rad2deg(y))(x)(x + 1), torch.rad2deg(x + 1))
    assert_same(torch.vmap(ops.copysign, in_dims=(1, None))(x, x[:, 0]), torch.copysign(x.t(), x[:, 0]))


def test_a_repeated_form_is_not_mistaken_for_a_call_that_differs(device):
    buffer, fresh = torch.randn(2, 256, device=device), rad2deg.configure()
    x = buffer[0, :128]
    for _ in range(2):
        assert_same(fresh(x), torch.rad2deg(x))
    for other in (buffer[1, :128], buffer[0, 1:129], buffer[0, ::2], x.double(), torch._neg_view(x), x.cpu()):
        assert_same(fresh(other), torch.rad2deg(other))
    assert fresh(x.clone().requires_grad_()).requires_grad
    assert "workbench.rad2deg" in make_fx(lambda y: fresh(y))(x).code
    with forward_ad.dual_level():
        assert_same(
            forward_ad.unpack_dual(fresh(forward_ad.make_dual(x.clone(), x))).tangent, torch.rad2deg(x)
        )


def test_repeats_with_numbers_offsets_and_gradients_keep_apart(device):
    buffer, fresh = torch.arange(1.0, 41, device=device), div.configure()
    leaf = buffer[:8].clone().requires_grad_()
    operands = [
        buffer[:8],
        buffer[1:9],
        buffer[5:13],
        buffer[2:10],
        buffer[:8].int(),
        leaf,
        2,
        3.0,
        buffer[4],
    ]
    calls = [(a, b) for a in operands[::2] for b in operands if torch.is_tensor(a) or torch.is_tensor(b)]
    # The second call of a form leaves a guard, and the third passes through it.
    for enabled in (False, True, True):
        with torch.set_grad_enabled(enabled):
            for a, b in calls:
                got, wanted = fresh(a, b), torch.div(a, b)
                torch.testing.assert_close((got, got.requires_grad), (wanted, wanted.requires_grad))


def test_new_shapes_share_a_program_and_the_plans_stay_bounded(monkeypatch):
    fresh, loads, load = rad2deg.configure(), [], interpreter.launcher
    monkeypatch.setattr(function, "_MOST_PLANS", 4)
    monkeypatch.setattr(interpreter, "launcher", lambda program: (loads.append(program), load(program))[1])
    for size in [*range(132, 180, 4)] * 2:
        for x in torch.randn(2, size):
            assert_same(fresh(x), torch.rad2deg(x))
    assert len(loads) == 1 and len(fresh._plans) <= 4 and 0 < len(fresh._repeats) <= 4


def test_a_redefined_function_does_not_replace_the_first():
    def define():
        @wb.elementwise
        def shifted(x, BY: tl.constexpr):
            return x + BY

        return shifted

    x = torch.zeros(1, requires_grad=True)
    first, second = define().configure(BY=1), define().configure(BY=2)
    assert (first(x).item(), second(x).item()) == (1, 2)


@pytest.mark.gpu
def test_cuda_graph_capture():
    a, b = torch.randn(2, 5000, device="cuda")
    ops.nextafter(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ops.nextafter(a, b)
    a.normal_()
    graph.replay()
    assert_same(result, torch.nextafter(a, b))


def test_a_tensor_that_is_passed_twice_is_one_form_of_its_shape(device):
    @wb.elementwise
    def minus_double(a, b):
        return a - 2 * b

    x, y = torch.randn(2, 32, device=device)
    for _ in range(12):
        assert torch.equal(minus_double(x, x), -x) and torch.equal(minus_double(x, y), x - 2 * y)
        assert torch.equal(minus_double(x, copy := y.clone(), out=copy), x - 2 * y)
    assert len(minus_double._repeats[x.shape]) == 3
