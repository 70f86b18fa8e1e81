"""Vector loads from addresses that are not multiples of 16 bytes."""

import triton
import triton.language as tl


@triton.jit
def load_unaligned(row: tl.tensor, first: tl.tensor, width: tl.tensor, live: tl.tensor) -> tl.tensor:
    """For each row pointer, the 16 bytes from element `first` on, cut out of two aligned vectors.

    A vector is read only if it holds an element of the row, so no read leaves the row's pages. The
    second of one chunk is the first of the next, and comes from the L1 cache.
    """
    DTYPE: tl.constexpr = row.dtype.element_ty
    BITS: tl.constexpr = DTYPE.primitive_bitwidth
    LANES: tl.constexpr = 128 // BITS
    skipped = ((row + first).to(tl.int64) & 15).to(tl.int32) // (BITS // 8)
    start = first - skipped
    words = (row + start).to(tl.pointer_type(tl.uint64))[:, None] + tl.arange(0, 2)[None, :]
    words = tl.multiple_of(words, (1, 16))
    needs_low = live & (start + LANES > 0)
    needs_high = live & (skipped > 0) & (start + LANES < width)
    word0, word1 = tl.split(tl.load(words, needs_low[:, None], 0))
    word2, word3 = tl.split(tl.load(words + 2, needs_high[:, None], 0))

    whole_word = skipped >= LANES // 2
    word0 = tl.where(whole_word, word1, word0)
    word1 = tl.where(whole_word, word2, word1)
    word2 = tl.where(whole_word, word3, word2)
    shift = (skipped * BITS & 63).to(tl.uint64)
    x = tl.join(_funnel(word0, word1, shift), _funnel(word1, word2, shift))
    if BITS <= 32:
        x = tl.interleave(x.to(tl.uint32), (x >> 32).to(tl.uint32))
    if BITS <= 16:
        x = tl.interleave(x.to(tl.uint16), (x >> 16).to(tl.uint16))
    if BITS <= 8:
        x = tl.interleave(x.to(tl.uint8), (x >> 8).to(tl.uint8))
    return x.to(DTYPE, bitcast=True)


@triton.jit
def _funnel(low: tl.tensor, high: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return (low >> shift) | (high << 1 << (63 - shift))  # a single shift by 64 is undefined
