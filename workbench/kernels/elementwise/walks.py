"""The three kernels that carry any per-element math over any layout.

They share one signature. `operands` holds a pointer or a number for each input, then a pointer for
each output. `geometry` is the walk's own, built by its namesake in `geometry.py`. Lanes outside the
tensor read zero.
"""

import triton
import triton.language as tl

from workbench.kernels.elementwise.convert import to_math, to_memory
from workbench.kernels.elementwise.realign import load_unaligned


@triton.jit
def flat(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    geometry: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """Operands that are dense in one order, or a single value."""
    start = tl.program_id(0).to(geometry[0].dtype) * SPEC.columns
    index = start + tl.arange(0, SPEC.columns)
    # A mask that may change inside a vector makes every access scalar, so only the last block has one.
    if SPEC.ragged and geometry[0] - start >= SPEC.columns:
        _flat_block(operands, tables, constants, index, tl.full(index.shape, 1, tl.int1), MATH, SPEC)
    else:
        _flat_block(operands, tables, constants, index, index < geometry[0], MATH, SPEC)


@triton.jit
def _flat_block(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    index: tl.tensor,
    inside: tl.tensor,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    values: tl.tuple = ()
    for i in tl.static_range(SPEC.inputs):
        if SPEC.operands[i].is_number:
            x = operands[i]
        elif SPEC.operands[i].column_step == 0:
            x = tl.load(operands[i])
        else:
            x = tl.load(operands[i] + index, inside, 0)
        values += (tl.broadcast_to(to_math(x, SPEC, i), index.shape),)
    results = _apply(values, tables, constants, MATH, SPEC)
    for i in tl.static_range(SPEC.outputs):
        tl.store(operands[SPEC.inputs + i] + index, results[i], inside)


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
    place = _unravel(tl.program_id(0).to(sizes[0].dtype), divisors)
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
    results = _apply(values, tables, constants, MATH, SPEC)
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
    for axis in tl.static_range(2, len(strides)):
        pointer += place[axis] * strides[axis]
    offset = tl.zeros((), row.dtype)
    if operand.row_step != 0:
        offset += row if operand.row_step == 1 else row * strides[1]
        inside &= row < sizes[1]
    if operand.column_step != 0:
        offset += column if operand.column_step == 1 else column * strides[0]
        inside &= column < sizes[0]
    return pointer + offset, inside


@triton.jit
def chunks(
    operands: tl.tuple,
    tables: tl.tuple,
    constants: tl.tuple,
    geometry: tl.tuple,
    MATH: tl.constexpr,
    SPEC: tl.constexpr,
) -> None:
    """Any layout. Each row is cut into chunks of one vector, or of one element, that locate themselves."""
    sizes, divisors, strides = geometry
    width, count = sizes
    chunk = tl.program_id(0).to(count.dtype) * SPEC.rows + tl.arange(0, SPEC.rows)
    place = _unravel(chunk, divisors)
    first = place[0] * SPEC.columns
    if SPEC.ragged:  # cut where the output's vectors begin: a load can be shifted, a store cannot
        start = _row_start(operands[SPEC.inputs], place, strides[SPEC.inputs]).to(tl.int64)
        first -= (start & 15).to(first.dtype) * SPEC.columns >> 4
    live = (chunk < count) & (first < width)
    lane = tl.arange(0, SPEC.columns)[None, :]
    inside = live[:, None]
    if SPEC.ragged:
        UNSIGNED: tl.constexpr = tl.uint64 if width.dtype == tl.int64 else tl.uint32
        inside &= (first[:, None] + lane).to(UNSIGNED) < width.to(UNSIGNED)

    values: tl.tuple = ()
    for i in tl.static_range(SPEC.inputs):
        if SPEC.operands[i].is_number:
            x = operands[i]
        else:
            row = _row_start(operands[i], place, strides[i])
            if SPEC.operands[i].column_step == 0:
                x = tl.load(row, live, 0)[:, None]
            elif SPEC.operands[i].column_step != 1:
                x = tl.load(row[:, None] + (first[:, None] + lane) * strides[i][0], inside, 0)
            elif SPEC.ragged:
                x = load_unaligned(row, first, width, live)
                x = tl.where(inside, x, tl.zeros_like(x))  # the math must not see a neighbour's data
            else:
                x = tl.load((row + first)[:, None] + lane, inside, 0)
        values += (tl.broadcast_to(to_math(x, SPEC, i), (SPEC.rows, SPEC.columns)),)
    results = _apply(values, tables, constants, MATH, SPEC)

    for i in tl.static_range(SPEC.inputs, SPEC.inputs + SPEC.outputs):
        row = _row_start(operands[i], place, strides[i])
        if SPEC.operands[i].column_step != 1:
            tl.store(row[:, None] + (first[:, None] + lane) * strides[i][0], results[i - SPEC.inputs], inside)
        elif SPEC.ragged:
            pointer = tl.multiple_of((row + first)[:, None] + lane, (1, 16))
            whole = (live & (first >= 0) & (first + SPEC.columns <= width))[:, None]
            tl.store(pointer, results[i - SPEC.inputs], whole)
            tl.store(pointer, results[i - SPEC.inputs], inside & ~whole)
        else:
            tl.store((row + first)[:, None] + lane, results[i - SPEC.inputs], inside)


@triton.jit
def _row_start(pointer: tl.tensor, place: tl.tuple, strides: tl.tuple) -> tl.tensor:
    offset = tl.zeros_like(place[0])
    for axis in tl.static_range(1, len(strides)):
        offset += place[axis] * strides[axis]
    return pointer + offset


@triton.jit
def _unravel(index: tl.tensor, divisors: tl.tuple) -> tl.tuple:
    """Coordinates, fastest first. Each divisor is a size with its multiplier and shift."""
    place: tl.tuple = ()
    for axis in tl.static_range(len(divisors)):
        size, multiplier, shift = divisors[axis]
        if index.dtype == tl.int64:
            rest = index // size
        else:
            unsigned = index.to(tl.uint32)
            high = tl.umulhi(unsigned, tl.full(index.shape, multiplier.to(tl.uint32), tl.uint32))
            rest = ((high + unsigned) >> shift.to(tl.uint32)).to(tl.int32)
        place += (index - rest * size,)
        index = rest
    return place + (index,)


@triton.jit
def _apply(
    values: tl.tuple, tables: tl.tuple, constants: tl.tuple, MATH: tl.constexpr, SPEC: tl.constexpr
) -> tl.tuple:
    results = MATH(*values, *tables, *constants)
    tl.static_assert(results is not None, "the function returned nothing; so does libdevice on the CPU")
    if isinstance(results, tl.tensor):
        results = (results,)
    tl.static_assert(
        len(results) == SPEC.returned, "the function must return as many values as `outputs` says"
    )
    stored: tl.tuple = ()
    for i in tl.static_range(SPEC.outputs):
        stored += (to_memory(results[SPEC.stored[i]], SPEC, SPEC.inputs + i),)
    return stored
