"""Checking the arguments, and giving the loss its gradient."""

from typing import Any

import torch
from torch import Tensor

from workbench.backend.device import processors
from workbench.kernels import rows
from workbench.kernels.cross_entropy.launching import checked_options
from workbench.kernels.linear_cross_entropy import kernels
from workbench.kernels.linear_cross_entropy.chunks import linear_cross_entropy

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def _is_early(x: Tensor, reduction: str) -> bool:
    """Say whether the forward pass can make the gradients, and the incoming one be applied afterwards.

    It cannot be when each token has its own, or in float16, whose small gradients only survive if a loss
    scale has been applied first. The backward pass then makes the logits again.
    """
    return reduction != "none" and x.dtype != torch.float16


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    x, weight, target, incoming, *ctx.options, wants_x, wants_weight = inputs
    ctx.is_backward, ctx.made, ctx.gradients = incoming is not None, (wants_x, wants_weight), output[1:]
    if ctx.is_backward:
        ctx.gradients = None
    else:
        ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(x, weight, target)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, incoming: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if ctx.is_backward:
        raise NotImplementedError("linear_cross_entropy has no second derivative")
    wanted, gradients, given = ctx.needs_input_grad[:2], ctx.gradients, ctx.saved_tensors
    if incoming is None:
        gradients = None, None
    # With create_graph the gradients must come from the operator, so that a second derivative is refused.
    elif gradients is None or ctx.made != wanted or torch.is_grad_enabled():
        _, *gradients = linear_cross_entropy(*given, incoming, *ctx.options, *wanted)
    elif rows.is_traced((*given, incoming)):
        gradients = [each * incoming for each in gradients]
    else:
        # They are handed over without a copy, so a second backward pass makes them again.
        ctx.gradients = None
        for each in filter(rows.has_work, gradients):
            programs = 8 * processors(each.device)
            rows.launch(kernels.rescale, programs, 8, each.device, each, incoming, each.numel(), 4096)
    found = [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]
    return (*found, *[None] * (len(ctx.needs_input_grad) - 2))


torch.library.register_autograd("workbench::linear_cross_entropy", _backward, setup_context=_save)


def loss(
    x: Tensor, weight: Tensor, target: Tensor, ignore_index: Any, reduction: str, smoothing: Any
) -> Tensor:
    rows.require("linear_cross_entropy", x, weight=weight, target=target)
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, weight = (each.to(dtype) if each.dtype in _DTYPES else each for each in (x, weight))
    _require(x, weight, target)
    options = checked_options("linear_cross_entropy", target, ignore_index, reduction, smoothing)
    rows.refuse_transforms("linear_cross_entropy", (x, weight))
    is_early = torch.is_grad_enabled() and _is_early(x, reduction)
    flat = x.reshape(target.numel(), x.shape[-1]), weight, target.reshape(-1)
    wanted = is_early and x.requires_grad, is_early and weight.requires_grad
    result, _, _ = linear_cross_entropy(*flat, None, *options, *wanted)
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
