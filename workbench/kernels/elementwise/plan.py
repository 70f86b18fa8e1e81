"""All the decisions for one form of call, made once, so that repeating it only allocates and launches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from workbench.backend import torch_compat
from workbench.kernels.elementwise import layout, targets
from workbench.kernels.elementwise.definition import Constant, Definition
from workbench.kernels.elementwise.program import Prepared, Programs
from workbench.kernels.elementwise.promotion import Result

_NO_WORK = Prepared(lambda *_: None, 0, ())


class Plan:
    """`programs` is None for meta tensors."""

    def __init__(
        self,
        definition: Definition,
        inputs: Sequence[Any],
        outs: Sequence[torch.Tensor],
        result: Result,
        programs: Programs | None,
        constants: Mapping[str, Constant],
    ) -> None:
        self.name, self.common, self.outs = definition.name, result.common, len(outs)
        self.allocators = [
            torch_compat.allocator(result.shape, result.strides, dtype, result.device)
            for dtype in result.dtypes[len(outs) :]
        ]
        self.allocate_one = self.allocators[0] if len(self.allocators) == 1 else None
        self.to_number: Callable[[Any], float] = float if result.common.is_floating_point else _to_int64
        self.numbers, operands = [], [*inputs, *outs]
        for position, each in enumerate(inputs):
            # Numbers and 0-dim CPU tensors go by value. On the CPU too, so both round them alike.
            if not isinstance(each, torch.Tensor) or (each.is_cpu and not each.dim()):
                self.numbers.append(position)
                operands[position] = 0
        self.neighbours: list[tuple[int, int, int, int, bool]] = []
        self.launch, self.grid, self.fixed = _NO_WORK
        if programs and 0 not in result.shape:
            self.launch, self.grid, self.fixed = programs.prepare(operands, result, constants)
            if outs:
                self.neighbours = _neighbours(operands, len(inputs))

    def run(self, operands: Sequence[Any], arguments: list[Any]) -> Any:
        """`arguments` holds the address of each tensor among `operands`, and is consumed."""
        for position in self.numbers:
            number = operands[position]
            arguments[position] = self.to_number(
                number if type(number) in (float, int, bool) else number.item()
            )
        if self.allocate_one:
            result = self.allocate_one()
            self.launch(self.grid, (*arguments, result.data_ptr()), self.fixed)
            return result
        if self.outs:
            results = operands[-self.outs :]
            for target, other, target_bytes, other_bytes, in_place in self.neighbours:
                gap = arguments[other] - arguments[target]
                if -other_bytes < gap < target_bytes and not (in_place and gap == 0):
                    targets.refuse_shared_memory(self.name, operands[target], operands[other])
            torch_compat.mark_written(results)
        else:
            results = [allocate() for allocate in self.allocators]
            arguments += [result.data_ptr() for result in results]
        self.launch(self.grid, tuple(arguments), self.fixed)
        return results[0] if len(results) == 1 else tuple(results)


def _to_int64(number: int) -> int:
    if not -(1 << 63) <= number < 1 << 64:
        raise OverflowError(f"{number} does not fit in 64 bits")
    return int(number) - (number >= 1 << 63) * (1 << 64)


def _neighbours(operands: Sequence[Any], inputs: int) -> list[tuple[int, int, int, int, bool]]:
    """Each target with each earlier tensor: positions, bytes spanned, and whether in place is safe."""

    def extent(position: int) -> int:
        tensor = operands[position]
        return int(layout.span(tensor.shape, tensor.stride()) * tensor.itemsize)

    return [
        (
            target,
            other,
            extent(target),
            extent(other),
            other < inputs and targets.is_same_walk(operands[target], operands[other]),
        )
        for target in range(inputs, len(operands))
        for other in range(target)
        if isinstance(operands[other], torch.Tensor)
    ]
