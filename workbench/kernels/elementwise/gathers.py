"""The walk for any layout, in which each element locates itself. It has the signature of those in `walks`."""

import triton
import triton.language as tl

from workbench.kernels.elementwise.convert import apply, to_math
from workbench.kernels.elementwise.indexing import moved, unravel


@triton.jit
def gathers(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    geometry: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """The first programs take a block of several periods each, and the others what is left after those."""
    sizes, divisors, strides = geometry
    count, done, periodic = sizes[:3]
    program = tl.program_id(0).to(count.dtype)
    if SPEC.rows > 1 and program < periodic:
        _periods(operands, tables, constants, program, sizes[3:], divisors, strides, MATH, SPEC)
    else:
        index = done + (program - periodic) * SPEC.columns + tl.arange(0, SPEC.columns)
        place = unravel(index, divisors[1:])
        values: tl.tuple = ()
        for i in tl.static_range(SPEC.inputs):
            x = operands[i]
            if SPEC.operands[i].column_step != 0:
                x = tl.load(x + _offsets(index, place, strides[i], SPEC, i), index < count, 0)
            elif not SPEC.operands[i].is_number:
                x = tl.load(x)
            values += (tl.broadcast_to(to_math(x, SPEC, i), index.shape),)
        results = apply(values, tables, constants, MATH, SPEC)
        for i in tl.static_range(SPEC.inputs, SPEC.inputs + SPEC.outputs):
            pointers = operands[i] + _offsets(index, place, strides[i], SPEC, i)
            tl.store(pointers, results[i - SPEC.inputs], index < count)


@triton.jit
def _periods(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    program: tl.tensor,
    period: tl.tuple,
    divisors: tl.tuple,
    strides: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """A period is so many steps of the slowest axis that it fills whole sectors of the output.

    Each starts aligned, and has the same offsets as the first. They are separate tensors here, since
    Triton 3.6 spreads a warp down the columns of a tile whose addresses it cannot follow.
    """
    steps, width = period
    across, down = unravel(program, divisors[:1])
    column = across * SPEC.columns + tl.arange(0, SPEC.columns)
    inside, first = column < width, down * SPEC.rows
    place = unravel(tl.where(inside, column, 0), divisors[1:])  # A mask would cost an instruction a load.
    loaded: tl.tuple = ()
    for i in tl.static_range(SPEC.inputs):
        pieces: tl.tuple = ()
        for row in tl.static_range(SPEC.rows):
            x = operands[i]
            if row > 0 and SPEC.operands[i].row_step == 0:
                x = pieces[0]
            elif SPEC.operands[i].column_step != 0:
                x = _in_period(x, (first + row) * steps, column, place, strides[i], SPEC, i)
                x = tl.load(x, inside, 0) if SPEC.operands[i].column_step == 1 else tl.load(x)
            elif not SPEC.operands[i].is_number:
                x = tl.load(x)
            pieces += (x,)
        loaded += (pieces,)
    for row in tl.static_range(SPEC.rows):
        values: tl.tuple = ()
        for i in tl.static_range(SPEC.inputs):
            values += (tl.broadcast_to(to_math(loaded[i][row], SPEC, i), column.shape),)
        results = apply(values, tables, constants, MATH, SPEC)
        for i in tl.static_range(SPEC.inputs, SPEC.inputs + SPEC.outputs):
            pointers = _in_period(operands[i], (first + row) * steps, column, place, strides[i], SPEC, i)
            tl.store(pointers, results[i - SPEC.inputs], inside)


@triton.jit
def _in_period(
    pointer: tl.tensor,
    step: tl.tensor,
    column: tl.tensor,
    place: tl.tuple,
    strides: tl.tuple,
    SPEC: tl.constexpr,
    POSITION: tl.constexpr,
) -> tl.tensor:
    ALIGNMENT: tl.constexpr = SPEC.operands[POSITION].alignment
    pointer += step * strides[len(strides) - 1]
    return tl.multiple_of(pointer + _offsets(column, place, strides, SPEC, POSITION), ALIGNMENT)


@triton.jit
def _offsets(
    index: tl.tensor, place: tl.tuple, strides: tl.tuple, SPEC: tl.constexpr, POSITION: tl.constexpr
) -> tl.tensor:
    if SPEC.operands[POSITION].column_step != 1:
        index = moved(tl.zeros_like(index), place, strides)
    return index
