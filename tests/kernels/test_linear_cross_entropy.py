import pytest
import torch
from torch.nn import functional

from workbench import ops
from workbench.kernels.linear_cross_entropy import chunks


def reference(x, weight, target, **options):
    logits = x @ weight.T
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).reshape(-1, len(weight))
    loss = functional.cross_entropy(logits, target.reshape(-1).long(), **options)
    return loss.view(target.shape) if loss.dim() else loss


def batch(device, dtype, tokens=(12,), width=16, classes=203):
    x, weight = torch.randn(*tokens, width), torch.randn(classes, width) * width**-0.5
    target = torch.randint(classes, tokens)
    target.view(-1)[:3] = torch.tensor([classes - 1, -100, 0])[: target.numel()]
    return x.to(device, dtype), weight.to(device, dtype), target.to(device)


def step(function, x, weight, target, incoming, **options):
    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    loss = function(*leaves, target, **options)
    return loss, *torch.autograd.grad(loss, leaves, incoming.to(loss))


def assert_as_good_as_torch(x, weight, target, incoming=1.0, **options):
    incoming = torch.as_tensor(incoming)
    kept = x.clone(), weight.clone()
    ours, torchs = (
        step(each, x, weight, target, incoming, **options) for each in (ops.linear_cross_entropy, reference)
    )
    exact = step(reference, x.double(), weight.double(), target, incoming, **options)
    for got, theirs, right in zip(ours, torchs, exact, strict=True):
        assert (got.dtype, got.shape) == (theirs.dtype, theirs.shape)
        # float32 errors are a few roundings, whose ratio is mostly chance.
        assert (got - right).norm() <= 1.5 * (theirs - right).norm() + 3e-7 * right.norm()
    assert torch.equal(x, kept[0]) and torch.equal(weight, kept[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("reduction", "smoothing"), [("mean", 0), ("sum", 0.1), ("none", 0.2)])
def test_the_loss_and_gradients_are_as_good_as_torchs(dtype, reduction, smoothing, device):
    incoming = torch.randn(2, 5) if reduction == "none" else 0.3
    given = batch(device, dtype, (2, 5))
    assert_as_good_as_torch(*given, incoming, reduction=reduction, label_smoothing=smoothing)


@pytest.mark.parametrize("classes", [2, 8, 40000])
def test_any_number_of_classes(classes, device):
    assert_as_good_as_torch(*batch(device, torch.float32, (4,), 5, classes))


@pytest.mark.parametrize("count", [4, 32])
def test_the_error_does_not_grow_with_the_chunks(count, device, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64 // count * 128 * 2)
    assert_as_good_as_torch(*batch(device, torch.bfloat16, (64,), 32, 100))


def test_a_loss_scale_saves_small_float16_gradients(device):
    assert_as_good_as_torch(*batch(device, torch.float16, (8,), 16, 9000), 65536.0)


def test_a_second_backward_pass_and_a_frozen_input(device):
    x, weight, target = batch(device, torch.bfloat16)
    _, _, wanted = step(ops.linear_cross_entropy, x, weight, target, torch.tensor(2.0))
    loss = ops.linear_cross_entropy(x, weight.requires_grad_(), target)
    first, second = (torch.autograd.grad(2 * loss, weight, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, wanted) and torch.equal(second, wanted)


def test_autocast_gives_float32_weights_a_float32_gradient(device):
    x, weight, target = batch(device, torch.float32)
    with torch.autocast(device.type, torch.bfloat16):
        got = step(ops.linear_cross_entropy, x, weight, target, torch.tensor(1.0))
    wanted = step(ops.linear_cross_entropy, x.bfloat16(), weight.bfloat16(), target, torch.tensor(1.0))
    assert all(
        a.dtype == torch.float32 and torch.equal(a, b.float()) for a, b in zip(got, wanted, strict=True)
    )


@pytest.mark.parametrize("tokens", [0, 3])
def test_with_nothing_counted_the_mean_is_nan_and_the_gradients_zero(tokens):
    x, weight, target = batch("cpu", torch.float32, (tokens,))
    loss, *gradients = step(ops.linear_cross_entropy, x, weight, target.fill_(-100), torch.tensor(1.0))
    assert loss.isnan() and not any(each.any() for each in gradients)


def test_with_no_gradient_it_does_one_product(monkeypatch):
    products, mm = [], torch.mm
    monkeypatch.setattr(torch, "mm", lambda *given, **options: products.append(mm(*given, **options)))
    monkeypatch.delattr(torch, "addmm")
    x, weight, target = batch("cpu", torch.float32, classes=64)
    with torch.no_grad():
        loss = ops.linear_cross_entropy(x, weight.requires_grad_(), target)
    assert len(products) == 1 and loss.item() == pytest.approx(reference(x, weight, target).item())


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_it_compiles_as_one_graph(reduction, device):
    given = *batch(device, torch.bfloat16), torch.tensor(2.0) if reduction == "mean" else torch.randn(12)
    compiled = torch.compile(ops.linear_cross_entropy, fullgraph=True, backend="aot_eager")
    got, wanted = (step(each, *given, reduction=reduction) for each in (compiled, ops.linear_cross_entropy))
    assert all(map(torch.equal, got, wanted))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda x, w, t: (x, w.half(), t), TypeError, "not torch.float32 and torch.float16"),
        (lambda x, w, t: (x, w.T, t), ValueError, r"weight as \[classes, width\]"),
        (lambda x, w, t: (x, w, t.float()), TypeError, "a target of int64"),
        (lambda x, w, t: (x, w, t, -100, "mean", 2), ValueError, "label_smoothing"),
    ],
)
def test_bad_arguments_are_named(change, error, words):
    with pytest.raises(error, match=words):
        ops.linear_cross_entropy(*change(*batch("cpu", torch.float32)))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [4096, 20000])
def test_at_a_models_size(tokens, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 27)
    assert_as_good_as_torch(*batch("cuda", torch.bfloat16, (tokens,), 256, 50257), 0.3)


@pytest.mark.gpu
def test_a_step_replays_as_a_cuda_graph():
    given = *batch("cuda", torch.bfloat16), torch.tensor(0.5, device="cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        step(ops.linear_cross_entropy, *given)
    side.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = step(ops.linear_cross_entropy, *given)
    given[0].normal_()
    graph.replay()
    assert all(map(torch.equal, got, step(ops.linear_cross_entropy, *given)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_second_derivative_is_refused(reduction, device):
    x, weight, target = batch(device, torch.float32)
    loss = ops.linear_cross_entropy(x.requires_grad_(), weight, target, reduction=reduction).sum()
    [gradient] = torch.autograd.grad(loss, x, create_graph=True)
    torch.testing.assert_close(gradient, torch.autograd.grad(loss, x)[0])
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.square().sum().backward()
    with pytest.raises(NotImplementedError, match=r"torch\.func\.grad"):
        torch.func.grad(ops.linear_cross_entropy)(x, weight, target)


def test_an_exported_program_trains(device):
    class Head(torch.nn.Module):
        def forward(self, x, weight, target):
            return ops.linear_cross_entropy(x, weight, target)

    given = batch(device, torch.float32)
    got, wanted = (
        step(each, *given, torch.tensor(0.5))
        for each in (torch.export.export(Head(), given).module(), reference)
    )
    torch.testing.assert_close(got, wanted)
