"""A recorded call makes the launches that its launcher would."""

import gc
import weakref
from functools import partial

import pytest
import torch

from tests.kernels.rows.support import step
from workbench import ops
from workbench.backend import gpu
from workbench.backend.interpreter import interpreting
from workbench.backend.launches import observing
from workbench.kernels.cross_entropy.launching import cross_entropy, cross_entropy_backward
from workbench.kernels.rms_norm import rms_norm, rms_norm_backward
from workbench.kernels.rows.replaying import recorded

LAUNCHER = rms_norm.__wrapped__


def test_a_replay_launches_on_the_new_tensors(monkeypatch):
    replayed, launched = [], []
    monkeypatch.setattr(gpu, "direct", lambda *_: lambda *launch: replayed.append(launch))
    x, weight, other = torch.randn(5, 40)[:, :32], torch.randn(32), torch.randn(5, 40)[:, :32]
    with interpreting(), observing(lambda launch, proceed: (launched.append(launch), proceed())[1]):
        _, replay = recorded(LAUNCHER, (x, weight, 0.5, torch.float16))
    y, scales = replay(other, weight, 0.5, torch.float16)
    assert (y.shape, y.dtype, scales.shape) == ((5, 32), torch.float16, (5,))
    pointers = (weight.data_ptr(), y.data_ptr(), scales.data_ptr())
    [launch] = launched
    assert replayed == [(launch.programs, (other.data_ptr(), 40), (*pointers, *launch.args[4:]))]


def test_a_recording_keeps_no_tensor_alive(monkeypatch):
    monkeypatch.setattr(gpu, "direct", lambda *_: None)
    x = torch.randn(5, 32)
    with interpreting(), observing(lambda *_: None):
        gc.disable()
        try:
            (y, _), replay = recorded(LAUNCHER, (x, None, 0.5, x.dtype))
            references = [weakref.ref(x), weakref.ref(y)]
            del x, y
            assert replay and [each() for each in references] == [None, None]
        finally:
            gc.enable()


def test_both_passes_of_both_operators_can_be_replayed(monkeypatch):
    monkeypatch.setattr(gpu, "direct", lambda *_: None)
    x, weight, target = torch.randn(5, 32), torch.randn(32), torch.arange(5)
    with interpreting():
        (y, scales), first = recorded(LAUNCHER, (x, weight, 0.5, x.dtype))
        _, second = recorded(rms_norm_backward.__wrapped__, (y, x, weight, scales, True))
        (loss, *saved), third = recorded(cross_entropy.__wrapped__, (x, target, -100, "mean", x.dtype))
        _, fourth = recorded(cross_entropy_backward.__wrapped__, (loss, x, target, *saved, -100))
    assert None not in (first, second, third, fourth)


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.randn(8, 4).T, None),  # The launcher copies it with torch.
        (torch.randn(8),) * 2,  # The launch cannot tell which of the two it was given.
    ],
)
def test_a_call_that_does_more_than_allocate_and_launch_is_not_replayed(arguments, monkeypatch):
    monkeypatch.setattr(gpu, "direct", lambda *_: None)
    with interpreting():
        (y, _), replay = recorded(LAUNCHER, (*arguments, 0.5, torch.float32))
    assert replay is None
    torch.testing.assert_close(y, torch.rms_norm(arguments[0], [8], arguments[1], 0.5))


@pytest.mark.gpu
@pytest.mark.parametrize("width", [96, 4099, 50257])
def test_repeated_calls_give_the_bits_of_watched_ones(width):
    def loss(x, weight, target):
        return ops.cross_entropy(ops.rms_norm(x, weight), target, label_smoothing=0.1)

    for turn in range(12):
        memory = torch.randn(7 * width + 1, device="cuda").bfloat16()
        x = memory[turn % 2 :][: 7 * width].view(7, width)
        given = (x, torch.randn_like(x[0]), torch.randint(width, (7,), device="cuda"))
        run = partial(step, loss, given, torch.rand((), device="cuda"))
        with observing(lambda _, proceed: proceed()):
            wanted = run()
        torch.testing.assert_close(run(), wanted, rtol=0, atol=0)
