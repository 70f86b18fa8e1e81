"""Checking the arguments, and giving the loss its gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.compiler import is_compiling

from workbench.backend.device import processors
from workbench.kernels import rows
from workbench.kernels.cross_entropy.launching import checked_options
from workbench.kernels.linear_cross_entropy import kernels
from workbench.kernels.linear_cross_entropy.chunks import linear_cross_entropy

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class _Loss(torch.autograd.Function):
    """The gradients are made in the forward pass if the incoming one can be applied afterwards.

    It cannot be when each token has its own, or in float16, whose small gradients only survive if a loss
    scale has been applied first. The backward pass then makes the logits again.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, target: Tensor, options: Any, wanted: Any) -> Tensor:
        ctx.options, ctx.wanted = options, wanted
        is_early = options[1] != "none" and x.dtype != torch.float16
        asked = wanted if is_early else (False, False)
        loss, *gradients = linear_cross_entropy(x, weight, target, None, *options, *asked)
        ctx.save_for_backward(x, weight, target)
        ctx.gradients = gradients if is_early else None
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, target = ctx.saved_tensors
        gradients = ctx.gradients
        if gradients is None:
            _, *gradients = linear_cross_entropy(x, weight, target, incoming, *ctx.options, *ctx.wanted)
        elif is_compiling():
            gradients = [each * incoming for each in gradients]
        else:
            # They are handed over without a copy, so a second backward pass makes them again.
            ctx.gradients = None
            for each in filter(rows.has_work, gradients):
                programs = 8 * processors(each.device)
                rows.launch(kernels.rescale, programs, 8, each.device, each, incoming, each.numel(), 4096)
        x_gradient, weight_gradient = gradients
        return (
            x_gradient if ctx.wanted[0] else None,
            weight_gradient if ctx.wanted[1] else None,
            None,
            None,
            None,
        )


def loss(
    x: Tensor, weight: Tensor, target: Tensor, ignore_index: Any, reduction: str, smoothing: Any
) -> Tensor:
    rows.require("linear_cross_entropy", x, weight=weight, target=target)
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, weight = (each.to(dtype) if each.dtype in _DTYPES else each for each in (x, weight))
    _require(x, weight, target)
    options = checked_options("linear_cross_entropy", target, ignore_index, reduction, smoothing)
    wanted = (x.requires_grad and torch.is_grad_enabled(), weight.requires_grad and torch.is_grad_enabled())
    result = _Loss.apply(x.reshape(target.numel(), x.shape[-1]), weight, target.reshape(-1), options, wanted)
    return result.view(target.shape) if reduction == "none" else result


def _require(x: Tensor, weight: Tensor, target: Tensor) -> None:
    if x.dtype not in _DTYPES or weight.dtype != x.dtype:
        raise TypeError(
            "linear_cross_entropy takes x and weight in one of float16, bfloat16 and float32, "
            f"not {x.dtype} and {weight.dtype}"
        )
    if weight.dim() != 2 or weight.shape[1] != x.shape[-1] or target.shape != x.shape[:-1]:
        raise ValueError(
            "linear_cross_entropy takes x as [..., width], weight as [classes, width] and target as [...], "
            f"not {list(x.shape)}, {list(weight.shape)} and {list(target.shape)}"
        )
    if weight.shape[0] == 0:
        raise ValueError("linear_cross_entropy needs at least one class")
