"""Both modes of differentiation, from the one `backward` that a function declares.

Each result depends on one element of each input, so the Jacobian is diagonal and equals its transpose.
`backward` applied to an input's tangent therefore gives that input's share of the result's tangent.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from workbench.backend.torch_compat import forward_mode
from workbench.kernels.elementwise import promotion
from workbench.kernels.elementwise.definition import Definition

Gradients = Sequence[Tensor | None]


def gradients(
    definition: Definition,
    grads: Gradients,
    inputs: Sequence[Any],
    constants: Mapping[str, Any],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """`grads` has a gradient or None for each output. Autograd sums and casts what this returns."""
    backward: Any = definition.backward
    if backward is None:
        raise NotImplementedError(f"{definition.name} has no gradient: give @elementwise a backward=")
    if definition.has_plain_backward and all(needed) and grads[0] is not None:
        results = backward(grads[0], *inputs)
        return [*results] if len(inputs) > 1 else [results]
    given = {place: grad for place, grad in zip(definition.stored, grads, strict=True) if grad is not None}
    wanted = tuple([position for position, needs in enumerate(needed) if needs])
    found: list[Tensor | None] = [None] * len(inputs)
    if not (given and wanted):
        return found
    if definition.fused:
        incoming = [given.get(place, 0.0) for place in definition.float_outputs]
        shared = definition.constants(constants) if definition.shared_constants else {}
        fused = backward.only(wanted)
        results = fused(*incoming, *inputs, **{name: shared[name] for name in definition.shared_constants})
        stored = fused.definition.stored
        for position, result in zip(stored, results if len(stored) > 1 else (results,), strict=True):
            found[position] = result if needed[position] else None
        return found
    every = [
        given[place] if place in given else torch.zeros_like(next(iter(given.values())), dtype=dtype)
        for place, dtype in enumerate(definition.outputs)
    ]
    results = backward(
        every[0] if len(every) == 1 else tuple(every), *inputs, **definition.constants(constants)
    )
    results = results if isinstance(results, tuple | list) else (results,)
    if len(results) != len(inputs):
        raise TypeError(
            f"{definition.name}'s backward must return {len(inputs)} gradients, not {len(results)}"
        )
    return [result if needs else None for result, needs in zip(results, needed, strict=True)]


def tangents(
    definition: Definition, moved: Gradients, inputs: Sequence[Any], constants: Mapping[str, Any]
) -> Any:
    """`moved` has a tangent or None for each input."""
    result = promotion.describe(definition, inputs)
    # Shares may cancel, so rounding each to 16 bits would lose their sum, or overflow where it does not.
    widen = definition.has_float32_backward and sum(each is not None for each in moved) > 1

    def share(output: int, position: int, tangent: Tensor) -> Tensor | None:
        grads: list[Tensor | None] = [None] * len(result.dtypes)
        dtype = torch.promote_types(result.dtypes[output], torch.float32) if widen else result.dtypes[output]
        grads[output] = tangent.to(result.device, dtype).expand(result.shape)
        return gradients(definition, grads, inputs, constants, [i == position for i in range(len(inputs))])[
            position
        ]

    def total(output: int, dtype: torch.dtype) -> Tensor | None:
        if not dtype.is_floating_point:
            return None
        shares = [share(output, i, tangent) for i, tangent in enumerate(moved) if tangent is not None]
        present = [each for each in shares if each is not None]
        return (
            reduce(add, present).to(dtype)
            if present
            else torch.zeros(result.shape, dtype=dtype, device=result.device)
        )

    found = tuple(total(*each) for each in enumerate(result.dtypes))
    return found if len(found) > 1 else found[0]


def batched(
    definition: Definition, call: Callable[..., Any], dimensions: Sequence[int | None], inputs: Sequence[Any]
) -> tuple[Any, Any]:
    """vmap's rule: the batch is one more leading dimension, so one launch serves it all."""
    pairs = [*zip(inputs, dimensions, strict=True)]
    ranks = [x.dim() - (axis is not None) if isinstance(x, Tensor) else 0 for x, axis in pairs]
    samples = [
        torch.empty((1,) * rank, dtype=x.dtype, device="meta") if isinstance(x, Tensor) else x
        for x, rank in zip(inputs, ranks, strict=True)
    ]
    # A batch of 0-dim tensors must not gain the say in promotion that a dimension gives.
    common, moved = promotion.common_dtype(samples), []
    for (x, axis), rank in zip(pairs, ranks, strict=True):
        if axis is not None:
            x = x.movedim(axis, 0)[(slice(None),) + (None,) * (max(ranks) - rank)]
        moved.append(x.to(common) if axis is not None and not rank else x)
    results = call(*moved)
    return results, (0,) * len(results) if len(definition.stored) > 1 else 0


def eager_function(definition: Definition) -> Any:
    """Autograd without the dispatcher. It takes a plan, its arguments and the constexprs, then the inputs."""

    def forward(ctx: Any, call: tuple[Any, list[Any], Mapping[str, Any]], *inputs: Any) -> Any:
        plan, arguments, constants = call
        save(definition, ctx, inputs, constants)
        return plan.run(inputs, arguments)

    # `Function.apply` only adds work for torch.func, whose calls never come this way.
    function: Any = super(torch.autograd.Function, _function(definition, forward=forward))
    return function.apply


def transformed_function(definition: Definition, op: Callable[..., Any], call: Callable[..., Any]) -> Any:
    """The form that torch.func and forward mode need. `apply` takes the constexprs' pairs and the inputs."""

    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Any) -> None:
        constants, *inputs = arguments
        save(definition, ctx, inputs, dict(constants))
        ctx.save_for_forward(*[x if isinstance(x, Tensor) else None for x in inputs])

    def jvp(ctx: Any, _: Any, *moved: Tensor | None) -> Any:
        # torch switches forward mode off here, which would make a second forward derivative zero.
        with forward_mode(True):
            primals = [unpack_dual(x).primal if isinstance(x, Tensor) else x for x in saved(ctx)]
            return tangents(definition, moved, primals, ctx.constants)

    def vmap(_: Any, dimensions: Sequence[Any], constants: Any, *inputs: Any) -> tuple[Any, Any]:
        return batched(definition, lambda *moved: call(*moved, **dict(constants)), dimensions[1:], inputs)

    def forward(constants: Any, *inputs: Any) -> Any:
        return op(inputs, dict(constants))

    return _function(definition, forward=forward, setup_context=setup_context, jvp=jvp, vmap=vmap)


def save(definition: Definition, ctx: Any, inputs: Sequence[Any], constants: Mapping[str, Any]) -> None:
    ctx.set_materialize_grads(False)
    tensors = [x if isinstance(x, Tensor) else None for x in inputs]
    ctx.constants = constants
    ctx.numbers = {i: inputs[i] for i, x in enumerate(tensors) if x is None}
    if definition.backward is not None:
        ctx.save_for_backward(*tensors)


def saved(ctx: Any) -> Sequence[Any]:
    tensors, numbers = ctx.saved_tensors, ctx.numbers
    return [numbers.get(i, x) for i, x in enumerate(tensors)] if numbers else tensors


def _function(definition: Definition, **methods: Callable[..., Any]) -> Any:
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *gradients(definition, grads, saved(ctx), ctx.constants, ctx.needs_input_grad[1:])

    members = {name: staticmethod(each) for name, each in (methods | {"backward": backward}).items()}
    return type(definition.name, (torch.autograd.Function,), members)
