import pytest
import torch

from tests.support import assert_same
from workbench import aten, ops

NAMES = ["lcm", "gcd", "copysign", "nextafter", "rad2deg", "log", "log2", "log10", "exp", "exp2", "lgamma"]


def spied(calls):
    def spy(name):
        def call(*inputs, out):
            result = getattr(ops, name)(*inputs, out=out)
            calls.append(name)
            return result

        return call

    return {name: spy(name) for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_every_form_is_routed_and_then_restored(name, device):
    a, b = torch.randint(1, 99, (2, 50), device=device)
    inputs = [a, b] if name in ("lcm", "gcd") else [a.float(), -b.float()][: 2 if name in NAMES[:4] else 1]
    function, calls = getattr(torch, name), []
    wanted = getattr(ops, name)(*inputs)
    with aten.routed(spied(calls), device.type.upper()):
        in_place, out = inputs[0].clone(), torch.empty_like(wanted)
        getattr(in_place, name + "_")(*inputs[1:])
        function(*inputs, out=out)
        results = [function(*inputs), getattr(inputs[0], name)(*inputs[1:]), in_place, out]
    function(*inputs)
    assert calls == [name] * 4
    for each in results:
        assert_same(each, wanted)


def test_numbers_gradients_and_unsupported_dtypes(device):
    x, calls = torch.tensor([1.0, -2.0], device=device, requires_grad=True), []
    with aten.routed(spied(calls), device.type.upper()):
        assert torch.copysign(x.half(), -0.0).tolist() == [-1, -2]
        assert torch.copysign(x.half(), -0.0).dtype == torch.float16
        (x * 1).copysign_(x.detach().abs()).sum().backward()
        assert calls == ["copysign"] * 3
        with pytest.raises((RuntimeError, NotImplementedError), match="not implemented for"):
            torch.gcd(x.detach(), x.detach())  # torch's own error, so its kernel was reached
    assert x.grad.tolist() == [1, -1]


def test_override_leaves_cpu_tensors_to_torch():
    a, b = torch.tensor([[-128], [24]], dtype=torch.int8)
    own = torch.gcd(a, b).item()
    with ops.override():
        assert torch.gcd(a, b).item() == own != ops.gcd(a, b).item()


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
