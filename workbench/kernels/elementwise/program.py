"""From the operands of one call to the program that serves it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import triton.language as tl

from workbench.backend.device import Platform
from workbench.backend.program import Program, Slot
from workbench.kernels.elementwise import geometry, layout, settings, walks, winners
from workbench.kernels.elementwise.definition import Constant, Definition
from workbench.kernels.elementwise.gathers import gathers
from workbench.kernels.elementwise.geometry import VECTOR_BYTES, Walk
from workbench.kernels.elementwise.promotion import TRITON_DTYPES, Result
from workbench.kernels.elementwise.spec import Operand, Spec

# Indices are 32-bit while every offset, with a block's overhang, stays below 2^31.
NARROW_LIMIT = (1 << 31) - (1 << 21)
_KERNELS = {"flat": walks.flat, "tiles": walks.tiles, "chunks": walks.chunks, "gathers": gathers}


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
                dtype = each.dtype
                strides.append(layout.broadcast_strides(each, shape))
                memory.append((dtype.itemsize, misalignment(each)))
                kinds.append((dtype, each.is_neg()))
            else:
                strides.append((0,) * len(shape))
                memory.append((4, 0))
                kinds.append((None, False))
        for dtype in result.dtypes[len(operands) - inputs :]:
            strides.append(result.strides)
            memory.append((dtype.itemsize, 0))
            kinds.append((dtype, False))
        dimensions = layout.merge(shape, strides, lead=inputs)
        if dimensions[0].size == 1:  # a single element, which is all that a number is
            dimensions = [layout.Dimension(1, tuple(int(dtype is not None) for dtype, _ in kinds))]
        dense = (
            len(dimensions) == 1
            and set(dimensions[0].strides) == {1}
            and all(kinds[i][0] == common and not memory[i][1] for i in range(inputs))
        )
        # 1, 1.0 and True are equal keys, and their texts are not.
        if not (fixed := self._fixed.get(key := (common, dense, repr(constants)))):
            fixed = self._fixed[key] = self._fix(common, dense, constants)
        walk = geometry.Planner(
            dimensions, memory, inputs, fixed.launch, self._warp_size, self._platform
        ).walk()

        form = walk.form
        reach = max(
            walk.grid * form.rows * form.columns, sum([size * max(steps) for size, steps in dimensions])
        )
        index_type = "i32" if reach < NARROW_LIMIT else "i64"
        if not (loaded := fixed.loaded.get(compiled_for := (form, index_type, *kinds))):
            loaded = fixed.loaded[compiled_for] = self._load(
                self._program(fixed, walk, kinds, result, index_type)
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
        result: Result,
        index_type: str,
    ) -> Program:
        definition, inputs = self._definition, len(self._definition.inputs)
        form, (_, divisors, strides) = walk.form, walk.arguments
        slots, described = [], []
        for position, computed in enumerate([result.common] * inputs + [*result.dtypes]):
            (given, negated), own_steps = kinds[position], [each[position] for each in form.steps]
            dtype = given or _number_dtype(computed)
            alignment = form.lanes[position] * dtype.itemsize
            if given is None:
                slots.append(Slot(_type_name(TRITON_DTYPES[dtype])))
            else:
                as_bits = definition.bits and (position < inputs or dtype == computed)
                slots.append(_pointer(dtype, as_bits, dtype.itemsize if form.shifted else alignment))
            described.append(
                Operand(
                    TRITON_DTYPES[dtype],
                    TRITON_DTYPES[computed],
                    given is None,
                    negated,
                    alignment,
                    position in form.realigned,
                    *own_steps,
                )
            )
        spec = Spec(
            tuple(described),
            inputs,
            len(result.dtypes),
            len(definition.outputs),
            definition.stored,
            definition.bits,
            form.rows,
            form.columns,
            form.ragged,
            form.shifted,
            form.downward,
        )
        # Where a walk is shifted, it tells the compiler itself which addresses are aligned.
        steps = [
            (1 if form.shifted else lanes,) * len(each)
            for lanes, each in zip(form.lanes, strides, strict=True)
        ]
        parameters = (
            tuple(slots),
            tuple(Slot("*" + _type_name(TRITON_DTYPES[table.dtype])) for table in fixed.tables),
            fixed.constexprs,
            _slots(index_type, (form.multiples, ((1, 1, 1),) * len(divisors), tuple(steps))),
            definition.math,
            spec,
        )
        return Program(
            _KERNELS[form.kernel], parameters, form.warps, fixed.launch.stages, fixed.launch.registers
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


def _slots(kind: str, factors: Any) -> Any:
    return Slot(kind, factors) if isinstance(factors, int) else tuple(_slots(kind, each) for each in factors)
