"""A launcher as a `torch.library` operator, and two of them as one function with a gradient."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from workbench.backend.torch_compat import has_storage, is_watched, takes_functional_gradient
from workbench.kernels.rows.replaying import PLAIN, replaying

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_LIBRARY = torch.library.Library("workbench", "FRAGMENT")


def require(name: str, x: Tensor, **others: Tensor) -> None:
    """Refuse a first argument that is no matrix of floats, and other tensors that are on another device."""
    for label, each in {"its input": x, **others}.items():
        if not isinstance(each, Tensor):
            raise TypeError(f"{name} needs a tensor as {label}, not {type(each).__name__}")
        if each.layout != torch.strided or each.is_nested:
            raise TypeError(f"{name} takes ordinary strided tensors, not sparse or nested ones")
        if each.device != x.device:
            raise ValueError(f"{name} got its input on {x.device} and {label} on {each.device}")
    if x.dtype not in FLOATS:
        raise TypeError(f"{name} takes float16, bfloat16, float32 or float64, not {x.dtype}")
    if x.dim() == 0:
        raise ValueError(f"{name} needs an input with at least one dimension")


def operator(launcher: Callable[..., Any]) -> Any:
    """Register a launcher by its name and annotations. It launches only where `has_work` says so.

    An eager call that needs no gradient bypasses the dispatcher, and is replayed if it has come before.
    """
    name = launcher.__name__
    schema = torch.library.infer_schema(launcher, mutates_args=(), op_name=name)
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    eager = replaying(launcher)
    _LIBRARY.impl(name, launcher, "CompositeExplicitAutograd")
    torch.library.register_fake(f"workbench::{name}", launcher, lib=_LIBRARY)
    op = getattr(torch.ops.workbench, name).default

    @wraps(launcher)
    def call(*arguments: Any) -> Any:
        return (op if is_traced(arguments) or _needs_gradient(arguments) else eager)(*arguments)

    call.eager = eager  # type: ignore[attr-defined]
    return call


def differentiable(
    forward: Any, backward: Any, gradients: Callable[..., Any], saves_result: bool = False
) -> Callable[..., Tensor]:
    """Join two operators. `forward` returns its result, or a tuple of it and the statistics that it saves.

    `gradients(needed, grad, *arguments, *statistics)` calls `backward`, and returns a gradient or None for
    each of the first arguments. `needed` says for each argument whether it needs one. With `saves_result`,
    the result comes before the statistics.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        keep(ctx, inputs, output := _as_tuple(output))
        ctx.mark_non_differentiable(*output[1:])

    def keep(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        every = (*inputs, *outputs[not saves_result :])
        tensors = [each if isinstance(each, Tensor) else None for each in every]
        ctx.others = [each if x is None else None for x, each in zip(tensors, every, strict=True)]
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        tensors = _saved_tensors(ctx, forward.__name__)
        saved = [other if x is None else x for x, other in zip(tensors, ctx.others, strict=True)]
        found = () if grad is None else gradients(ctx.needs_input_grad, grad, *saved)
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))

    def refuse(ctx: Any, *_: Any) -> None:
        raise NotImplementedError(f"{forward.__name__} has no second derivative")

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            keep(ctx, arguments, outputs := _as_tuple(forward.eager(*arguments)))
            return outputs[0]

        backward = staticmethod(differentiate)

    # `Function.apply` only adds work for torch.func, whose calls never come this way.
    eager: Any = super(torch.autograd.Function, Eager)

    torch.library.register_autograd(
        f"workbench::{forward.__name__}", differentiate, setup_context=save, lib=_LIBRARY
    )
    torch.library.register_autograd(f"workbench::{backward.__name__}", refuse, lib=_LIBRARY)

    def call(forward: Any, _gradients: Any, *arguments: Any) -> Tensor:
        if not is_traced(arguments):
            return _as_tuple((eager.apply if _needs_gradient(arguments) else forward.eager)(*arguments))[0]
        refuse_transforms(forward.__name__, arguments)
        return _as_tuple(forward(*arguments))[0]

    # A source hash leaves this file out, and finds both passes among the bound arguments.
    return partial(call, forward, gradients)


def refuse_transforms(name: str, arguments: tuple[Any, ...]) -> None:
    """An operator's registered gradient serves neither forward mode nor torch.func."""
    if not is_compiling() and any(map(_has_tangent, arguments)):
        raise NotImplementedError(f"{name} does not support forward-mode differentiation")
    if not is_compiling() and takes_functional_gradient() and _needs_gradient(arguments):
        raise NotImplementedError(f"{name} does not support torch.func.grad; use torch.autograd")


def _saved_tensors(ctx: Any, name: str) -> tuple[Tensor | None, ...]:
    try:
        return tuple(ctx.saved_tensors)
    except RuntimeError as error:
        if "inplace operation" not in str(error):
            raise
        raise RuntimeError(
            f"{name} keeps no copy of its inputs, to save memory, and one of them was modified by an "
            "inplace operation before the backward pass. Change it after backward(), or change a copy, "
            "as in z = z / 2"
        ) from error


def _as_tuple(output: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (output,) if isinstance(output, Tensor) else output


def is_traced(arguments: tuple[Any, ...]) -> bool:
    """Say whether a call must go through the dispatcher, for a compiler, a transform or a subclass."""
    if is_compiling() or is_watched():
        return True
    for x in arguments:
        kind = type(x)
        if not has_storage(x) if kind in PLAIN else issubclass(kind, Tensor):
            return True
    return False


def _has_tangent(x: Any) -> bool:
    return isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None


def _needs_gradient(arguments: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arguments)
