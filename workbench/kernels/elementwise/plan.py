"""All the decisions for one form of call, made once, so that repeating it only allocates and launches."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from workbench.backend import gpu, interpreter, torch_compat
from workbench.backend.device import platform_of, warp_size
from workbench.kernels.elementwise import layout, program, targets
from workbench.kernels.elementwise.definition import Constant, Definition
from workbench.kernels.elementwise.promotion import Result


class Plan:
    def __init__(
        self,
        definition: Definition,
        inputs: Sequence[Any],
        outs: Sequence[torch.Tensor],
        result: Result,
        tables: Sequence[torch.Tensor],
        constants: Mapping[str, Constant],
    ) -> None:
        device = result.device
        if device.type not in ("cpu", "cuda", "meta"):
            raise RuntimeError(f"{definition.name} runs on cuda and cpu tensors, not on {device.type}")
        self.name = definition.name
        self.allocators = [
            torch_compat.allocator(result.shape, result.strides, d, device) for d in result.dtypes
        ]
        # Numbers and 0-dim CPU tensors go by value. On the CPU too, so both round them alike.
        on_host = [not isinstance(each, torch.Tensor) or (each.is_cpu and not each.dim()) for each in inputs]
        self.numbers = [position for position, by_value in enumerate(on_host) if by_value]
        self.to_number: Callable[[Any], float] = float if result.common.is_floating_point else _to_int64
        operands = [0 if by_value else each for each, by_value in zip(inputs, on_host, strict=True)]
        operands += outs or [
            torch.empty_strided(result.shape, result.strides, dtype=dtype, device="meta")
            for dtype in result.dtypes
        ]

        self.allocate_one = self.allocators[0] if len(self.allocators) == 1 and not outs else None
        self.has_out = bool(outs)

        self.launch: Callable[[tuple[Any, ...]], None] = lambda arguments: None
        self.neighbours: list[tuple[int, int, int, int, bool]] = []
        if device.type != "meta" and 0 not in result.shape:
            prepared = program.prepare(
                definition, operands, result, tables, constants, platform_of(device), warp_size(device)
            )
            launcher = (
                interpreter.launcher if device.type == "cpu" else partial(gpu.launcher, device=device.index)
            )
            self.launch = launcher(prepared.program, prepared.grid, prepared.fixed_arguments)
            if outs:
                self.neighbours = _neighbours(operands, len(inputs))

    def run(self, operands: Sequence[Any], arguments: list[Any]) -> Any:
        """`arguments` holds the address of each tensor among `operands`, and is consumed."""
        for position in self.numbers:
            number = operands[position]
            arguments[position] = self.to_number(
                number.item() if isinstance(number, torch.Tensor) else number
            )
        if self.allocate_one:
            result = self.allocate_one()
            arguments.append(result.data_ptr())
            self.launch(tuple(arguments))
            return result
        if self.has_out:
            results = operands[-len(self.allocators) :]
            for target, other, target_bytes, other_bytes, in_place in self.neighbours:
                gap = arguments[other] - arguments[target]
                if -other_bytes < gap < target_bytes and not (in_place and gap == 0):
                    targets.refuse_shared_memory(self.name, operands[target], operands[other])
            torch_compat.mark_written(results)
        else:
            results = [allocate() for allocate in self.allocators]
            arguments += [result.data_ptr() for result in results]
        self.launch(tuple(arguments))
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
