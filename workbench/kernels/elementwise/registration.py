"""Each function as a `torch.library` operator, for autograd, torch.compile and meta tensors.

Every input has two places in the schema, `Tensor? x` and `Scalar? x_number`, because a Python
number promotes differently from a 0-dim tensor. Constexprs travel as the text of their (name, value) pairs.
"""

import ast
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from workbench.kernels.elementwise import derivatives, promotion
from workbench.kernels.elementwise.definition import Definition

_LIBRARY = torch.library.Library("workbench", "FRAGMENT")
_USES: Counter[str] = Counter()


def register(definition: Definition, run: Callable[..., Any], call: Callable[..., Any]) -> Any:
    """Define the operator, whose real work is `run(inputs, constants)`. `call` is the whole function."""
    count = len(definition.inputs)
    name = _free_name(definition)
    tensors = ", ".join(f"Tensor? x{i}" for i in range(count))
    numbers = ", ".join(f"Scalar? x{i}_number=None" for i in range(count))
    returns = ", ".join(["Tensor"] * len(definition.stored))
    schema = f"{name}({tensors}, {numbers}, str? constants=None) -> ({returns})"
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))

    def unpack(arguments: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        padded = [*arguments, *[None] * (count + 1)]  # the dispatcher drops trailing defaults
        inputs = tuple(padded[count + i] if padded[i] is None else padded[i] for i in range(count))
        return inputs, _constants(padded[2 * count])

    def fake(*arguments: Any) -> Any:
        inputs, constants = unpack(arguments)
        definition.constants(constants)
        result = promotion.describe(definition, inputs)
        outputs = [
            torch.empty_strided(result.shape, result.strides, dtype=d, device=result.device)
            for d in result.dtypes
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        derivatives.save(definition, ctx, *unpack(inputs))

    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        needed = [*ctx.needs_input_grad]
        found = derivatives.gradients(
            definition, grads, derivatives.saved(ctx), ctx.constants, needed[:count]
        )
        return (*found, *[None] * (len(needed) - count))

    def vmap(_: Any, dimensions: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        inputs, constants = unpack(arguments)
        return derivatives.batched(definition, partial(call, **constants), dimensions[:count], inputs)

    _LIBRARY.impl(name, lambda *arguments: run(*unpack(arguments)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"workbench::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(f"workbench::{name}", backward, setup_context=save, lib=_LIBRARY)
    torch.library.register_vmap(f"workbench::{name}", vmap, lib=_LIBRARY)
    return getattr(torch.ops.workbench, name).default


def _constants(text: str | None) -> dict[str, Any]:
    if not text:
        return {}
    pairs = ast.parse(text, mode="eval")
    return dict(ast.literal_eval(_NonFinite().visit(pairs)))


class _NonFinite(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(float(node.id))  # repr writes inf and nan as bare names


def _free_name(definition: Definition) -> str:
    """Built-in operators own their plain names. A redefinition, as in a rerun cell, gets a number."""
    name = definition.name.encode("ascii", "ignore").decode()
    if not (definition.math.fn.__module__ or "").startswith("workbench.kernels."):
        name = f"user_{name}"
    # torch.compile's cache knows an operator by its name, which must not depend on the order of use.
    name += "_widened" * definition.widened + "".join(f"_{each}" for each in definition.kept or ())
    _USES[name] += 1
    return name if _USES[name] == 1 else f"{name}__{_USES[name]}"
