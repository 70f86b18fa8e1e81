"""Vector loads from addresses that are not multiples of 16 bytes."""

import triton
import triton.language as tl


@triton.jit
def load_unaligned(first: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """COUNT elements of one or two bytes from `first` on. Each 16 bytes are cut out of two aligned vectors.

    A vector is read only if it holds one of the elements, so no read leaves their pages. The second of
    one pair is the first of the next, and comes from the L1 cache.
    """
    DTYPE: tl.constexpr = first.dtype.element_ty
    ITEMSIZE: tl.constexpr = DTYPE.primitive_bitwidth // 8
    skipped = first.to(tl.int64).to(tl.int32) & 15
    words = (first - skipped // ITEMSIZE).to(tl.pointer_type(tl.uint32))
    words += 4 * tl.arange(0, COUNT * ITEMSIZE // 16)[:, None] + tl.arange(0, 4)[None, :]
    words = tl.multiple_of(words, (1, 16))
    eight = _apart(tl.load(words)) + _apart(tl.load(words + 4, skipped > 0))
    five = _dropped(_dropped(eight, (skipped & 8) != 0, 2), (skipped & 4) != 0, 1)
    four: tl.tuple = ()
    shift = ((skipped & 3) * 8).to(tl.uint32)
    for i in tl.static_range(4):  # A single shift by 32 would be undefined.
        four += ((five[i] >> shift) | (five[i + 1] << 1 << (shift ^ 31)),)
    x = tl.join(tl.join(four[0], four[2]), tl.join(four[1], four[3]))
    x = tl.join(x.to(tl.uint16), (x >> 16).to(tl.uint16))
    if ITEMSIZE == 1:
        x = tl.join(x.to(tl.uint8), (x >> 8).to(tl.uint8))
    return tl.reshape(x, (COUNT,)).to(DTYPE, bitcast=True)


@triton.jit
def _apart(vectors: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(vectors, (vectors.shape[0], 2, 2)))
    word0, word2 = tl.split(even)
    word1, word3 = tl.split(odd)
    return word0, word1, word2, word3


@triton.jit
def _dropped(words: tl.tuple, drop: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Without the first COUNT words if `drop`, and otherwise without the last."""
    kept: tl.tuple = ()
    for i in tl.static_range(len(words) - COUNT):
        kept += (tl.where(drop, words[i + COUNT], words[i]),)
    return kept
