"""From the operands of one call to the program that serves it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import triton.language as tl

from workbench.backend.device import Platform
from workbench.backend.program import Program, Slot
from workbench.kernels.elementwise import geometry, layout, settings, winners
from workbench.kernels.elementwise.definition import Constant, Definition
from workbench.kernels.elementwise.geometry import VECTOR_BYTES, Memory, Walk
from workbench.kernels.elementwise.promotion import TRITON_DTYPES, Result
from workbench.kernels.elementwise.spec import Operand, Spec

# Indices are 32-bit while every offset, with a block's overhang, stays below 2^31.
NARROW_LIMIT = (1 << 31) - (1 << 21)


class Prepared(NamedTuple):
    loaded: Any
    grid: int
    fixed_arguments: tuple[Any, ...]
    """What follows the operands in every launch."""


class _Fixed(NamedTuple):
    """What calls of one dtype and the same constexprs share, whatever their shapes."""

    launch: settings.Launch
    constexprs: tuple[Any, ...]
    tables: Sequence[torch.Tensor]
    loaded: dict[tuple[Any, ...], Any]


class Programs:
    """A function's programs on one device. A new shape seldom needs a new one, and then only finds its walk.

    load: turns a Program into what `prepare` returns for it.
    """

    def __init__(
        self,
        definition: Definition,
        platform: Platform,
        warp_size: int,
        tables: Callable[[torch.dtype], Sequence[torch.Tensor]],
        load: Callable[[Program], Any],
    ) -> None:
        self._definition, self._platform, self._warp_size = definition, platform, warp_size
        self._tables, self._load = tables, load
        self._fixed: dict[tuple[Any, ...], _Fixed] = {}

    def prepare(self, operands: Sequence[Any], result: Result, constants: Mapping[str, Constant]) -> Prepared:
        """`operands` are the inputs and then any targets. Only their metadata is read."""
        inputs, shape, common = len(self._definition.inputs), result.shape, result.common
        strides, memory = [], []
        # A dtype of None stands for a number.
        kinds: list[tuple[torch.dtype | None, bool]] = []
        for each in operands:
            if isinstance(each, torch.Tensor):
                strides.append(layout.broadcast_strides(each, shape))
                memory.append(Memory(each.itemsize, misalignment(each)))
                kinds.append((each.dtype, each.is_neg()))
            else:
                strides.append((0,) * len(shape))
                memory.append(Memory(4, 0))
                kinds.append((None, False))
        for dtype in result.dtypes[len(operands) - inputs :]:
            strides.append(result.strides)
            memory.append(Memory(dtype.itemsize, 0))
            kinds.append((dtype, False))
        dimensions = layout.merge(shape, strides, lead=inputs)
        if dimensions[0].size == 1:  # a single element, which is all that a number is
            dimensions = [layout.Dimension(1, tuple(int(dtype is not None) for dtype, _ in kinds))]
        dense = (
            len(dimensions) == 1
            and set(dimensions[0].strides) == {1}
            and all(kinds[i][0] == common and not memory[i].misalignment for i in range(inputs))
        )
        # 1, 1.0 and True are equal keys, and their texts are not.
        if not (fixed := self._fixed.get(key := (common, dense, repr(constants)))):
            fixed = self._fixed[key] = self._fix(common, dense, constants)
        walk = geometry.Planner(
            dimensions, memory, inputs, fixed.launch, self._warp_size, self._platform
        ).walk()

        reach = max(walk.grid * walk.rows * walk.columns, *[layout.span(shape, each) for each in strides])
        index_type = "i32" if reach < NARROW_LIMIT else "i64"
        steps = [tuple([step if step < 2 else None for step in each.strides]) for each in walk.axes]
        block = walk.warps, walk.rows, walk.columns, walk.ragged
        form = (id(walk.kernel), block, *walk.vectorised, walk.factors, index_type, *kinds, *steps)
        if not (loaded := fixed.loaded.get(form)):
            loaded = fixed.loaded[form] = self._load(
                self._program(fixed, walk, kinds, steps, result, index_type)
            )
        addresses = tuple(map(torch.Tensor.data_ptr, fixed.tables))
        return Prepared(loaded, walk.grid, (addresses, fixed.constexprs, walk.arguments, None, None))

    def _fix(self, common: torch.dtype, dense: bool, constants: Mapping[str, Constant]) -> _Fixed:
        definition = self._definition
        if dense and (winner := winners.find(definition, self._platform, common)):
            definition = definition.varied(winner)
        values = {**definition.constants(constants), "dtype": TRITON_DTYPES[common]}
        constexprs = tuple(values[name] for name in definition.constant_names)
        return _Fixed(
            settings.choose(definition.launch, self._platform, common), constexprs, self._tables(common), {}
        )

    def _program(
        self,
        fixed: _Fixed,
        walk: Walk,
        kinds: Sequence[tuple[torch.dtype | None, bool]],
        steps: Sequence[tuple[int | None, ...]],
        result: Result,
        index_type: str,
    ) -> Program:
        definition, inputs = self._definition, len(self._definition.inputs)
        slots, described = [], []
        for position, computed in enumerate([result.common] * inputs + [*result.dtypes]):
            (given, negated), own_steps = kinds[position], [each[position] for each in steps]
            dtype = given or _number_dtype(computed)
            if given is None:
                slots.append(Slot(_type_name(TRITON_DTYPES[dtype])))
            else:
                as_bits = definition.bits and (position < inputs or dtype == computed)
                slots.append(
                    _pointer(dtype, as_bits, VECTOR_BYTES if walk.vectorised[position] else dtype.itemsize)
                )
            described.append(
                Operand(TRITON_DTYPES[dtype], TRITON_DTYPES[computed], given is None, negated, *own_steps)
            )
        spec = Spec(
            tuple(described),
            inputs,
            len(result.dtypes),
            len(definition.outputs),
            definition.stored,
            definition.bits,
            walk.rows,
            walk.columns,
            walk.ragged,
        )
        parameters = (
            tuple(slots),
            tuple(Slot("*" + _type_name(TRITON_DTYPES[table.dtype])) for table in fixed.tables),
            fixed.constexprs,
            _slots(index_type, walk.factors),
            definition.math,
            spec,
        )
        return Program(walk.kernel, parameters, walk.warps, fixed.launch.stages, fixed.launch.registers)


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


def _slots(kind: str, factors: Any) -> Any:
    return Slot(kind, factors) if isinstance(factors, int) else tuple(_slots(kind, each) for each in factors)
