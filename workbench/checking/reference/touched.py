"""The rows that a call with ids or lengths really reads and writes, which are all that its floor counts.

A row is the last dimension of a tensor. It is read if the reference's outputs depend on it, and written if
the reference changes it.
"""

from contextlib import suppress

import torch

from workbench.checking.judging import exact
from workbench.checking.reference.expected import Expected
from workbench.checking.running.outcome import Outcome, evaluate

# Gradients of float16 are scaled up by this, so that a small one is not taken for none.
_GRADIENT_SCALE = 256


def touched(expected: Expected) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Return the inputs and the outputs. One that is touched only in part is replaced by that many rows."""
    inputs = expected.call.tensors()
    outputs = [each for each in expected.outputs if each.role != "gradient"]
    if not any(x.dtype in (torch.int32, torch.int64) for x in inputs.values()):
        return [*inputs.values()], [each.reference for each in outputs]
    written = [None if x.before is None else _differing_rows(x.reference, x.before) for x in outputs]
    read: dict[str, torch.Tensor] = {}
    with suppress(RuntimeError):  # Where the reference has no gradient or no room, all of an input counts.
        if (guess := _rows_with_a_gradient(expected, written)) and _needs_only(guess, expected, written):
            read = guess
    return (
        [_only(x, read.get(name)) for name, x in inputs.items()],
        [_only(each.reference, rows) for each, rows in zip(outputs, written, strict=True)],
    )


def _differing_rows(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor | None:
    return exact.differing(x, y).any(-1) if x.dim() > 1 and x.shape == y.shape else None


def _only(x: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    return x if rows is None or rows.all() else x.new_empty(int(rows.sum()), x.shape[-1], device="meta")


def _written_parts(
    expected: Expected, outcome: Outcome, written: list[torch.Tensor | None]
) -> list[torch.Tensor]:
    pairs = zip(expected.outputs_of(outcome), written, strict=False)
    return [x if rows is None else x[rows] for x, rows in pairs]


def _rows_with_a_gradient(expected: Expected, written: list[torch.Tensor | None]) -> dict[str, torch.Tensor]:
    """Mark the rows that the outputs depend on, for each input that has unused rows."""
    call = expected.call.changed(incoming=None)
    leaves = {
        name: x.detach().requires_grad_()
        for name, x in call.tensors().items()
        if x.is_floating_point() and x.itemsize > 1 and x.dim() > 1 and 0 not in x.stride()
    }
    with torch.enable_grad():
        # The reference may write to its arguments, which it could not do to a leaf.
        copies = {call.tensors()[name]: x.clone() for name, x in leaves.items()}
        given = call.map(lambda x: copies[x] if x in copies else x.detach().clone())
        parts = [
            x
            for x in _written_parts(expected, evaluate(expected.operator.reference, given), written)
            if x.grad_fn
        ]
        if not parts:
            return {}
        weights = [(torch.rand_like(x) + 0.5) * _GRADIENT_SCALE for x in parts]
        gradients = torch.autograd.grad(parts, [*leaves.values()], weights, materialize_grads=True)
    rows = {name: each.ne(0).any(-1) for name, each in zip(leaves, gradients, strict=True)}
    return {name: each for name, each in rows.items() if not each.all()}


def _needs_only(
    read: dict[str, torch.Tensor], expected: Expected, written: list[torch.Tensor | None]
) -> bool:
    """Confirm that the unmarked rows do not matter, by giving them other values.

    A gradient is also zero behind a rounding or a comparison, so it is no proof by itself.
    """
    call = expected.call.changed(incoming=None).copy().map(torch.Tensor.detach)
    for name, rows in read.items():
        x = call.tensors()[name]
        x.copy_(torch.where(rows[..., None], x, 4 * torch.randn_like(x)))
    got = _written_parts(expected, evaluate(expected.operator.reference, call), written)
    return exact.same(got, _written_parts(expected, expected.reference, written))
