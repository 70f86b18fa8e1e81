"""From a position in a walk to coordinates, and from those to addresses."""

import triton
import triton.language as tl


@triton.jit
def unravel(index: tl.tensor, divisors: tl.tuple) -> tl.tuple:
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
def moved(origin: tl.tensor, place: tl.tuple, strides: tl.tuple) -> tl.tensor:
    for axis in tl.static_range(len(place)):
        origin = origin + place[axis] * strides[axis]
    return origin
