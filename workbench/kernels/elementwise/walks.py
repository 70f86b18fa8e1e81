"""The kernels that carry any per-element math over regular layouts.

They share one signature. `operands` holds a pointer or a number for each input, then a pointer for
each output. `geometry` has sizes, a divisor for each axis but the last, and each operand's strides. Its
namesake in `geometry.py` builds it.
"""

import triton
import triton.language as tl

from workbench.kernels.elementwise.convert import apply, to_math
from workbench.kernels.elementwise.indexing import moved, unravel
from workbench.kernels.elementwise.realign import load_unaligned

LINE_BYTES = tl.constexpr(128)


@triton.jit
def flat(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    geometry: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """Long rows, a block of one at a time. Operands that are dense in one order make a single row."""
    sizes, divisors, strides = geometry
    width = sizes[0]
    place = _place(width.dtype, divisors, SPEC)
    rows: tl.tuple = ()
    for i in tl.static_range(len(operands)):
        rows += (
            operands[i] if SPEC.operands[i].is_number else moved(operands[i], place[1:], strides[i][1:]),
        )
    start = place[0] * SPEC.columns
    if SPEC.shifted:  # Blocks begin where the output's cache lines do, since a store cannot be shifted.
        ITEMSIZE: tl.constexpr = rows[SPEC.inputs].dtype.element_ty.primitive_bitwidth // 8
        start -= (rows[SPEC.inputs].to(tl.int64) % LINE_BYTES // ITEMSIZE).to(start.dtype)
    index = start + tl.arange(0, SPEC.columns)
    # A mask that may change inside a vector makes every access scalar, so only a row's ends have one.
    if SPEC.ragged and (start >= 0) & (width - start >= SPEC.columns):
        _flat_block(rows, tables, constants, start, tl.full((), 1, tl.int1), strides, MATH, SPEC)
    else:
        inside = (index >= 0) & (index < width) if SPEC.shifted else index < width
        _flat_block(rows, tables, constants, start, inside, strides, MATH, SPEC)


@triton.jit
def _flat_block(
    rows: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    start: tl.tensor,
    inside: tl.tensor,
    strides: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    values: tl.tuple = ()
    for i in tl.static_range(SPEC.inputs):
        if SPEC.operands[i].is_number:
            x = rows[i]
        elif SPEC.operands[i].column_step == 0:
            x = tl.load(rows[i])
        elif SPEC.operands[i].realigned and len(inside.shape) == 0:
            x = load_unaligned(rows[i] + start, SPEC.columns)
        else:
            x = tl.load(_run(rows[i], start, strides[i], SPEC, i), inside, 0)
        values += (tl.broadcast_to(to_math(x, SPEC, i), (SPEC.columns,)),)
    results = apply(values, tables, constants, MATH, SPEC)
    for i in tl.static_range(SPEC.inputs, SPEC.inputs + SPEC.outputs):
        tl.store(_run(rows[i], start, strides[i], SPEC, i), results[i - SPEC.inputs], inside)


@triton.jit
def _run(
    row: tl.tensor, start: tl.tensor, strides: tl.tuple, SPEC: tl.constexpr, POSITION: tl.constexpr
) -> tl.tensor:
    """An operand's pointers for one block of a row."""
    operand: tl.constexpr = SPEC.operands[POSITION]
    if operand.column_step != 1:
        pointers = row + (start + tl.arange(0, SPEC.columns)) * strides[0]
    else:
        ALIGNMENT: tl.constexpr = operand.alignment
        pointers = tl.multiple_of(row + start + tl.arange(0, SPEC.columns), ALIGNMENT)
    return pointers


@triton.jit
def tiles(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    geometry: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """Two-dimensional tiles: each operand is read along its own fast axis, a broadcast one once."""
    sizes, divisors, strides = geometry
    place = _place(sizes[0].dtype, divisors, SPEC)
    column = place[0] * SPEC.columns + tl.arange(0, SPEC.columns)[None, :]
    row = place[1] * SPEC.rows + tl.arange(0, SPEC.rows)[:, None]
    values: tl.tuple = ()
    for i in tl.static_range(SPEC.inputs):
        if SPEC.operands[i].is_number:
            x = operands[i]
        else:
            pointer, inside = _tile(operands[i], place, column, row, sizes, strides[i], SPEC, i)
            x = tl.load(pointer, inside, 0)
        values += (tl.broadcast_to(to_math(x, SPEC, i), (SPEC.rows, SPEC.columns)),)
    results = apply(values, tables, constants, MATH, SPEC)
    for i in tl.static_range(SPEC.inputs, SPEC.inputs + SPEC.outputs):
        pointer, inside = _tile(operands[i], place, column, row, sizes, strides[i], SPEC, i)
        tl.store(pointer, results[i - SPEC.inputs], inside)


@triton.jit
def _tile(
    pointer: tl.tensor,
    place: tl.tuple,
    column: tl.tensor,
    row: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    SPEC: tl.constexpr,
    POSITION: tl.constexpr,
) -> tl.tuple:
    """An operand's pointers and mask, one wide along each axis that it is broadcast on."""
    operand: tl.constexpr = SPEC.operands[POSITION]
    inside = tl.full((), 1, tl.int1)
    offset = tl.zeros((), row.dtype)
    if operand.row_step != 0:
        offset += row if operand.row_step == 1 else row * strides[1]
        inside &= row < sizes[1]
    if operand.column_step != 0:
        offset += column if operand.column_step == 1 else column * strides[0]
        inside &= column < sizes[0]
    return moved(pointer, place[2:], strides[2:]) + offset, inside


@triton.jit
def chunks(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    geometry: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """Rows of whole vectors, however short. Each vector locates itself."""
    sizes, divisors, strides = geometry
    count = sizes[0]
    chunk = tl.program_id(0).to(count.dtype) * SPEC.rows + tl.arange(0, SPEC.rows)[:, None]
    place = unravel(chunk, divisors)
    column = place[0] * SPEC.columns + tl.arange(0, SPEC.columns)[None, :]
    values: tl.tuple = ()
    for i in tl.static_range(SPEC.inputs):
        if SPEC.operands[i].is_number:
            x = operands[i]
        else:
            pointers = moved(operands[i], place[1:], strides[i][1:])
            pointers += tl.zeros_like(chunk) if SPEC.operands[i].column_step == 0 else column
            x = tl.load(pointers, chunk < count, 0)
        values += (tl.broadcast_to(to_math(x, SPEC, i), column.shape),)
    results = apply(values, tables, constants, MATH, SPEC)
    for i in tl.static_range(SPEC.inputs, SPEC.inputs + SPEC.outputs):
        pointers = moved(operands[i], place[1:], strides[i][1:]) + column
        tl.store(pointers, results[i - SPEC.inputs], chunk < count)


@triton.jit
def _place(INDEX: tl.constexpr, divisors: tl.tuple, SPEC: tl.constexpr) -> tl.tuple:
    place = unravel(tl.program_id(0).to(INDEX), divisors)
    if SPEC.downward:
        place = (place[1], place[0]) + place[2:]
    return place
