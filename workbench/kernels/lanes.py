"""Two 16-bit values to a 32-bit word, for bit arithmetic that never carries between them."""

import triton
import triton.language as tl


@triton.constexpr_function
def repeated(value: int, dtype: tl.dtype) -> int:
    """`value` in each lane of a word."""
    return value * 0x10001 if dtype.primitive_bitwidth == 16 else value


@triton.constexpr_function
def _pairs_up(dtype: tl.dtype, shape: tl.tuple) -> bool:
    return bool(dtype.primitive_bitwidth == 16 and len(shape) and shape[-1] > 1)


@triton.jit
def pack(x: tl.tensor) -> tl.tensor:
    """Unsigned words. Wider values, and 16-bit ones with no neighbour, get one each."""
    if _pairs_up(x.dtype, x.shape):
        low, high = tl.split(tl.reshape(x.to(tl.uint16), x.shape[:-1] + [x.shape[-1] // 2, 2]))
        words = low.to(tl.uint32) | (high.to(tl.uint32) << 16)
    else:
        words = x.to(tl.uint64 if x.dtype.primitive_bitwidth == 64 else tl.uint32)
    return words


@triton.jit
def unpack(words: tl.tensor, like: tl.tensor) -> tl.tensor:
    """The inverse of `pack(like)`."""
    if _pairs_up(like.dtype, like.shape):
        x = tl.interleave(words.to(like.dtype), (words >> 16).to(like.dtype))
    else:
        x = words.to(like.dtype)
    return x
