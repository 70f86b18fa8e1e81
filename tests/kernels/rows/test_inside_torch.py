"""Both row-wise operators under autograd, autocast, torch.compile and CUDA graphs."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional

from tests.kernels.rows.support import step
from tests.support import assert_same, python
from workbench import ops


def ours(x, weight, target):
    return ops.cross_entropy(ops.rms_norm(x, weight), target)


def theirs(x, weight, target):
    return functional.cross_entropy(functional.rms_norm(x, x.shape[-1:], weight), target)


def batch(device, count=6, width=40, dtype=torch.float32):
    x, weight = torch.randn(count, width, device=device), torch.randn(width, device=device)
    return (x.to(dtype), weight.to(dtype), torch.randint(width, (count,), device=device)), x.new_ones(())


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_opcheck(reduction, device):
    (x, weight, target), _ = batch(device)
    calls = {
        "rms_norm": (
            x.requires_grad_(),
            weight.requires_grad_() if reduction == "mean" else None,
            1e-6,
            x.dtype,
        ),
        "cross_entropy": (x, target, -100, reduction, x.dtype),
    }
    for name, arguments in calls.items():
        found = torch.library.opcheck(getattr(torch.ops.workbench, name).default, arguments)
        assert set(found.values()) == {"SUCCESS"}


@pytest.mark.slow
def test_compiled_whole_it_gives_the_same_bits_as_sizes_change(device):
    compiled = torch.compile(
        ours, fullgraph=True, backend="inductor" if device.type == "cuda" else "aot_eager"
    )
    for count in (6, 9, 12):
        arguments, one = batch(device, count)
        for got, wanted in zip(step(compiled, arguments, one), step(ours, arguments, one), strict=True):
            assert_same(got, wanted)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast_gives_the_dtypes_that_torch_gives(device):
    (x, weight, target), one = batch(device)
    x = x.bfloat16()
    with torch.autocast(device.type, torch.bfloat16):
        assert ops.rms_norm(x, weight).dtype == functional.rms_norm(x, (40,), weight).dtype
        got, wanted = (step(each, (x, weight, target), one) for each in (ours, theirs))
    torch.testing.assert_close(got, wanted, rtol=0.02, atol=0.01)
    assert got[0].dtype == torch.float32


def test_inputs_are_kept_and_every_run_gives_the_same_bits(device):
    arguments, one = batch(device, 5000 if device.type == "cuda" else 50, 1024)
    copies = [each.clone() for each in arguments]
    first, second = (step(ours, arguments, one) for _ in range(2))
    assert all(map(torch.equal, (*first, *arguments), (*second, *copies)))


def test_a_graph_can_be_kept_and_checkpointed():
    (x, weight, target), one = batch("cpu")
    wanted = step(ours, (x, weight, target), one)[1]
    loss = torch.utils.checkpoint.checkpoint(ours, x.requires_grad_(), weight, target, use_reentrant=False)
    for _ in range(2):
        assert_same(torch.autograd.grad(loss, x, retain_graph=True)[0], wanted)


def test_derivatives_that_it_lacks_raise():
    (x, weight, target), _ = batch("cpu")
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ops.rms_norm(forward_ad.make_dual(x, x))
    with pytest.raises(NotImplementedError, match=r"rms_norm does not support torch\.func\.grad"):
        torch.func.grad(ours)(x, weight, target)
    [gradient] = torch.autograd.grad(ours(x.requires_grad_(), weight, target), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.sum().backward()


def test_meta_tensors_give_the_form():
    arguments, one = batch("meta")
    assert [each.shape for each in step(ours, arguments, one)] == [(), (6, 40), (40,)]


@pytest.mark.gpu
def test_a_step_never_waits_and_replays_from_a_cuda_graph():
    arguments, one = batch("cuda", 300, 1024, torch.bfloat16)
    step(ours, arguments, one)
    # A capture fails if anything in it waits for the GPU.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step(ours, arguments, one)
    arguments[0].normal_()
    graph.replay()
    assert all(map(torch.equal, captured, step(ours, arguments, one)))


@pytest.mark.slow
def test_a_decoder_learns_as_it_does_with_torchs_functions():
    sizes = "--steps 8 --vocabulary 300 --width 64 --layers 1 --batch 2 --length 32"
    printed = python("benchmarks/decoder.py", "--device", "cpu", *sizes.split()).stdout
    ours = [line.split("|") for line in printed.splitlines() if line.startswith("| ours")]
    assert len(ours) == 2
    for row in ours:
        first, last = map(float, row[4].split(","))
        assert float(row[5]) < 0.01 < first - last


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_batch_of_incoming_gradients_gives_a_batch_of_gradients(device):
    (x, weight, target), _ = batch(device)
    incoming = torch.randn(3, device=device)
    got, wanted = (
        torch.autograd.grad(each(x.requires_grad_(), weight, target), x, incoming, is_grads_batched=True)
        for each in (ours, theirs)
    )
    torch.testing.assert_close(got, wanted)
