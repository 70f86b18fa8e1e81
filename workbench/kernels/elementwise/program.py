"""From the operands of one call to the program that serves it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton.language as tl

from workbench.backend.device import Platform
from workbench.backend.program import Program, Slot
from workbench.kernels.elementwise import geometry, layout, settings, winners
from workbench.kernels.elementwise.definition import Constant, Definition
from workbench.kernels.elementwise.geometry import VECTOR_BYTES, Memory, Multiple
from workbench.kernels.elementwise.promotion import TRITON_DTYPES, Result
from workbench.kernels.elementwise.spec import Operand, Spec

# Indices are 32-bit while every offset, with a block's overhang, stays below 2^31.
NARROW_LIMIT = (1 << 31) - (1 << 21)


@dataclass(frozen=True)
class Prepared:
    program: Program
    grid: int
    fixed_arguments: tuple[Any, ...]
    """What follows the operands in every launch."""


def prepare(
    definition: Definition,
    operands: Sequence[Any],
    result: Result,
    tables: Sequence[torch.Tensor],
    constants: Mapping[str, Constant],
    platform: Platform,
    warp_size: int,
) -> Prepared:
    """`operands` are the inputs and then the outputs. Only their metadata is read."""
    inputs = len(definition.inputs)
    tensors = [each if isinstance(each, torch.Tensor) else None for each in operands]
    strides = [
        (0,) * len(result.shape) if each is None else layout.broadcast_strides(each, result.shape)
        for each in tensors
    ]
    dimensions = layout.merge(result.shape, strides, lead=inputs)
    if dimensions[0].size == 1:  # a single element, which is all that a number is
        dimensions = [layout.Dimension(1, tuple(int(each is not None) for each in tensors))]
    memory = [Memory(4, 0) if each is None else Memory(each.itemsize, misalignment(each)) for each in tensors]
    dense = all(
        each is not None and each.dtype == result.common and not misalignment(each)
        for each in tensors[:inputs]
    ) and [set(each.strides) for each in dimensions] == [{1}]
    if dense and (winner := winners.find(definition, platform, result.common)):
        definition = definition.varied(winner)
    launch = settings.choose(definition.launch, platform, result.common)
    walk = geometry.Planner(dimensions, memory, inputs, launch, warp_size, platform).walk()

    slots, described = [], []
    for position, (tensor, computed) in enumerate(
        zip(tensors, [result.common] * inputs + [*result.dtypes], strict=True)
    ):
        if tensor is None:
            dtype = _number_dtype(computed)
            slots.append(Slot(_type_name(TRITON_DTYPES[dtype])))
        else:
            dtype = tensor.dtype
            as_bits = definition.bits and (position < inputs or dtype == computed)
            slots.append(
                _pointer(dtype, as_bits, VECTOR_BYTES if walk.vectorised[position] else tensor.itemsize)
            )
        steps = [step if (step := each.strides[position]) < 2 else None for each in walk.axes]
        negated = tensor is not None and tensor.is_neg()
        described.append(
            Operand(TRITON_DTYPES[dtype], TRITON_DTYPES[computed], tensor is None, negated, *steps)
        )
    spec = Spec(
        tuple(described), inputs, len(result.dtypes), definition.bits, walk.rows, walk.columns, walk.ragged
    )

    reach = max(walk.grid * walk.rows * walk.columns, *(layout.span(result.shape, each) for each in strides))
    index_type = "i32" if reach < NARROW_LIMIT else "i64"
    values = {**definition.constants(constants), "dtype": TRITON_DTYPES[result.common]}
    constexprs = tuple(values[name] for name in definition.constant_names)
    parameters = (
        tuple(slots),
        tuple(Slot("*" + _type_name(TRITON_DTYPES[table.dtype])) for table in tables),
        constexprs,
        _map(lambda each: Slot(index_type, each.of), walk.arguments),
        definition.math,
        spec,
    )
    addresses = tuple(table.data_ptr() for table in tables)
    fixed = (addresses, constexprs, _map(lambda each: each.value, walk.arguments), None, None)
    return Prepared(
        Program(walk.kernel, parameters, walk.warps, launch.stages, launch.registers), walk.grid, fixed
    )


def misalignment(tensor: torch.Tensor) -> int:
    address = tensor.storage_offset() * tensor.itemsize if tensor.is_meta else tensor.data_ptr()
    return int(address) % VECTOR_BYTES


def _number_dtype(common: torch.dtype) -> torch.dtype:
    if not common.is_floating_point:
        return torch.int64
    return torch.float64 if common == torch.float64 else torch.float32


def _pointer(dtype: torch.dtype, as_bits: bool, alignment: int) -> Slot:
    if dtype in (torch.bfloat16, torch.bool) or (as_bits and dtype.is_floating_point):
        return Slot(f"*i{8 * dtype.itemsize}", alignment)
    return Slot("*" + _type_name(TRITON_DTYPES[dtype]), alignment)


def _type_name(dtype: tl.dtype) -> str:
    return str(dtype).replace("uint", "u").replace("int", "i")


def _map(function: Any, node: Any) -> Any:
    return function(node) if isinstance(node, Multiple) else tuple(_map(function, child) for child in node)
