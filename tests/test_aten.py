import itertools
import operator
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from tests.overriding import assert_as_torch, overridden
from tests.support import assert_same
from workbench import aten, ops

NAMES = ["lcm", "gcd", "copysign", "nextafter", "rad2deg", "log", "log2", "log10", "exp", "exp2"]
NAMES += ["lgamma", "digamma"]


@pytest.mark.parametrize("name", NAMES)
def test_every_form_is_routed_and_then_restored(name, device):
    a, b = torch.randint(1, 99, (2, 50), device=device)
    inputs = [a, b] if name in ("lcm", "gcd") else [a.float(), -b.float()][: 2 if name in NAMES[:4] else 1]
    function = getattr(torch, name)
    wanted = getattr(ops, name)(*inputs)
    with overridden(device) as calls:
        in_place, out = inputs[0].clone(), torch.empty_like(wanted)
        getattr(in_place, name + "_")(*inputs[1:])
        function(*inputs, out=out)
        results = [function(*inputs), getattr(inputs[0], name)(*inputs[1:]), in_place, out]
    function(*inputs)
    assert calls == [name] * 4
    for each in results:
        assert_same(each, wanted)


def test_numbers_gradients_and_unsupported_dtypes(device):
    x = torch.tensor([1.0, -2.0], device=device, requires_grad=True)
    with overridden(device) as calls:
        assert torch.copysign(x.half(), -0.0).tolist() == [-1, -2]
        assert torch.copysign(x.half(), -0.0).dtype == torch.float16
        (x * 1).copysign_(x.detach().abs()).sum().backward()
        assert calls.count("copysign") == 3
        with pytest.raises((RuntimeError, NotImplementedError), match="not implemented for"):
            torch.gcd(x.detach(), x.detach())  # torch's own error, so its kernel was reached
    assert x.grad.tolist() == [1, -1]


def values(device, dtype=torch.float32):
    return torch.arange(1, 13, device=device).view(3, 4).to(dtype)


def with_numbers(x):
    """Yield each way for a Python number to reach an overridden operator."""
    numbers = (True, 3, -2.5, 1e5, 2 + 1j)
    for number, mode in itertools.product(numbers, (None, "floor", "trunc")):
        yield lambda n=number, mode=mode: torch.div(x, n, rounding_mode=mode)
        yield lambda n=number, mode=mode: torch.div(n, x, rounding_mode=mode)
        yield lambda n=number, mode=mode: x.clone().div_(n, rounding_mode=mode)
        yield lambda n=number, mode=mode: torch.div(x, n, rounding_mode=mode, out=x.new_empty(0))
    for number in numbers:
        yield partial(torch.copysign, x, number)
        yield partial(torch.ops.aten.div.Scalar, x, number)
        yield partial(operator.truediv, number, x)


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.int8, torch.uint16, torch.half, torch.float8_e5m2, torch.cfloat, torch.cdouble],
    ids=str,
)
@pytest.mark.parametrize("zero_dimensional", [False, True])
def test_numbers_reach_torch_as_numbers(dtype, zero_dimensional, device):
    def refuse(*inputs, **options):
        raise TypeError

    x = values(device, dtype)
    routing = partial(aten.routed, dict.fromkeys(["div", "copysign"], refuse), device.type.upper())
    for call in with_numbers(x[0, 1] if zero_dimensional else x):
        assert_as_torch(call, routing, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32, torch.cfloat], ids=str)
def test_numbers_give_torchs_results(dtype, device):
    for call in with_numbers((2 ** values(device).remainder(4)).to(dtype)):
        assert_as_torch(call, partial(overridden, device))


class Subclass(torch.Tensor):
    pass


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, inputs=(), options=None):
        self.seen.append(str(function))
        return function(*inputs, **options or {})


def recorded(x):
    with Recording() as mode:
        return (x / 2).exp_(), [name for name in mode.seen if "detach" not in name]


def curve(x):
    return ((x / 8).exp() + 1).div_(x.log2() + 1) + x.lgamma() / x.reciprocal()


def dual(function, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))))


def gradient(x):
    return torch.autograd.grad(curve(x.requires_grad_()).sum(), x)


def inside(context, function, x):
    with context:
        return function(x)


def zeros(x):
    return torch._efficientzerotensor(x.shape, device=x.device)


OURS = {
    "forward AD": partial(dual, curve),
    "jvp": lambda x: torch.func.jvp(curve, (x,), (x,)),
    "jacfwd": torch.func.jacfwd(torch.exp),
    "jacrev": torch.func.jacrev(curve),
    "hessian": lambda x: torch.func.hessian(lambda x: curve(x).sum())(x[0]),
    "func.grad": torch.func.grad(lambda x: curve(x).sum()),
    "backward": gradient,
    "vmap": torch.vmap(curve),
    "functionalize": torch.func.functionalize(curve),
    "inference mode": lambda x: inside(torch.inference_mode(), curve, x),
    "autocast": lambda x: inside(torch.autocast(x.device.type), lambda x: (x.exp(), x.exp2()), x.bfloat16()),
    "dispatch mode": recorded,
    "function mode": lambda x: inside(torch.device("meta"), curve, x),
    "parameter": lambda x: inside(torch.no_grad(), lambda x: x.div_(2), torch.nn.Parameter(x)),
    "bool": lambda x: (x > 3).exp(),
    "negative view": lambda x: torch._neg_view(x).exp(),
    "negative view as out": lambda x: torch.exp(x, out=torch._neg_view(torch.empty_like(x))),
    "zero tensor": lambda x: zeros(x).exp(),
    "divisor on the CPU": lambda x: x / torch.tensor(3.0, dtype=torch.float64),
    "dividend on the CPU": lambda x: torch.tensor(3.0) / x,
    "rows of one tensor": lambda x: x[0].div_(x[1]),
    "the same view as out": lambda x: torch.exp(x[1], out=x[1]),
    "empty out": lambda x: torch.div(x.t(), x[:, 0], out=x.new_empty(0)),
    "wider out": lambda x: torch.div(x, x[0], out=torch.empty_like(x, dtype=torch.float64)),
}
OTHERS = {
    # The first column is divided by one, so the order of the writes does not matter.
    "overlap that torch allows": lambda x: x.index_fill_(1, x.new_zeros(1).long(), 1).div_(x[:, :1]),
    "overlap that torch refuses": lambda x: torch.exp(x.view(-1)[1:], out=x.view(-1)[:-1]),
    "overlap under forward AD": partial(dual, lambda x: x[1:].div_(x[:-1])),
    "interleaved views": lambda x: x[:, ::2].div_(x[:, 1::2]),
    "expanded out": lambda x: torch.exp(x, out=x.new_empty(1).expand(3, 4)),
    "empty view as out": lambda x: torch.exp(x[2], out=x[0, :0]),
    "resized out": lambda x: torch.exp(x, out=x.new_empty(5)),
    "integer out": lambda x: torch.exp(x, out=x.long()),
    "complex out": lambda x: torch.div(x, 2, out=x.cfloat()),
    "out on the CPU": lambda x: torch.exp(x, out=torch.empty(3, 4)),
    "in place, too small": lambda x: x[0].clone().div_(x),
    "in place on integers": lambda x: x.long().div_(2),
    "shapes that do not broadcast": lambda x: x / x.t(),
    "out that does not broadcast": lambda x: torch.div(x, x.t(), out=torch.empty_like(x)),
    "unknown rounding mode": lambda x: torch.div(x, 2, rounding_mode="up"),
    "two numbers": lambda x: torch.div(7, 2, rounding_mode="floor"),
    "huge integer": lambda x: x / (2**63 + 1),
    "conjugate view": lambda x: (x * (1 + 2j)).conj() / 2,
    "complex under jvp": lambda x: torch.func.jvp(lambda z: z.log() / 2, (x * 1j,), (x * 1j,)),
    "complex in inference mode": lambda x: inside(torch.inference_mode(), lambda z: z / 2, x * 1j),
    "complex in a dispatch mode": lambda x: recorded(x * 1j),
    "float8": lambda x: x.to(torch.float8_e4m3fn).exp(),
    "unsigned": lambda x: torch.gcd(x.to(torch.uint32), x.to(torch.uint32)),
    "gcd of bools": lambda x: torch.gcd(x > 1, x > 2),
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.5, 0, torch.qint8).exp(),
    "sparse": lambda x: (x.to_sparse() / 2).rad2deg().to_dense(),
    "compressed": lambda x: x.to_sparse_csr().rad2deg().to_dense(),
    "nested": lambda x: (torch.nested.as_nested_tensor([x[0], x[1, :2]]) / 2).unbind(),
    "zero tensors divided": lambda x: (zeros(x) / x + 0, x / zeros(x)),
    "subclass": lambda x: x.as_subclass(Subclass).exp_() / 2,
}


@pytest.mark.parametrize("name", [*OURS, *OTHERS])
def test_a_call_ends_as_it_does_in_torch(name, device):
    def call():
        x = values(device)
        return (OURS | OTHERS)[name](x), x

    raised, calls = assert_as_torch(call, partial(overridden, device), rtol=1e-4, atol=1e-4)
    if name in OURS:
        assert calls and not raised


@pytest.mark.parametrize("name", ["integer out", "overlap that torch refuses", "in place, too small"])
def test_a_refused_call_writes_nothing(name, device):
    x = values(device)
    with overridden(device), pytest.raises(RuntimeError):
        OTHERS[name](x)
    assert_same(x, values(device))


def test_our_functions_see_no_autograd_or_autocast(device):
    def exp2(x, out):
        tangent = forward_ad.unpack_dual(x).tangent
        seen.append((torch.is_grad_enabled(), torch.is_autocast_enabled(device.type), tangent))
        return ops.exp2(x, out=out)

    seen = []
    with aten.routed({"exp2": exp2}, device.type.upper()), torch.autocast(device.type):
        dual(torch.exp2, values(device).requires_grad_())
        assert torch.is_grad_enabled() and torch.is_autocast_enabled(device.type)
    assert seen == [(False, False, None)]


def test_compiled_code_reaches_our_kernels_without_tracing_them(device):
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return x.exp2()

    def backend(graph, inputs):
        traced.extend(str(node.target) for node in graph.graph.nodes if node.op.startswith("call"))
        return graph

    traced, x = [], values(device)
    with overridden(device) as calls:
        result = torch.compile(lambda x: eager(x.log2()), backend=backend)(x)
    torch.testing.assert_close(result, x)
    assert (traced, calls) == (["log2"], ["log2", "exp2"])


@pytest.mark.gpu
def test_inductor_compiles_under_the_override():
    x = values("cuda").requires_grad_()
    wanted = curve(x)
    with ops.override():
        got = torch.compile(curve, fullgraph=True)(x)
        gradients = torch.autograd.grad(got.sum(), x)
    torch.testing.assert_close(
        (got, gradients), (wanted, torch.autograd.grad(wanted.sum(), x)), rtol=1e-4, atol=1e-4
    )


def test_override_leaves_cpu_tensors_to_torch():
    a, b = torch.tensor([[-128], [24]], dtype=torch.int8)
    own = torch.gcd(a, b).item()
    with ops.override():
        assert torch.gcd(a, b).item() == own != ops.gcd(a, b).item()
    decorated = ops.override()(torch.gcd)
    assert [decorated(a, b).item(), decorated(a, b).item()] == [own, own]


@pytest.mark.gpu
def test_override_nests_and_is_undone_by_an_exception():
    a, b = torch.tensor([[-128], [24]], dtype=torch.int8, device="cuda")
    own, own_on_cpu = torch.gcd(a, b).item(), torch.gcd(a.cpu(), b.cpu()).item()
    assert own == -8  # which tells torch's kernel from ours
    with pytest.raises(KeyError), ops.override():
        with ops.override():
            assert torch.gcd(a, b).item() == 8
        assert torch.gcd(a, b).item() == 8
        assert torch.gcd(a.cpu(), b.cpu()).item() == own_on_cpu
        raise KeyError
    assert torch.gcd(a, b).item() == own
