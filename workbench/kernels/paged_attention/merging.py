"""The kernel that merges the partial results of the sequences that were cut between shares.

A cut sequence has a matrix of partial results, with a row for each of its shares and a column for each
element of its output. Every share that continues the sequence lends programs to reduce that matrix. So a
sequence with more rows also has more programs, each takes fewer columns, and one tile is usually enough.

    rows       tile         programs for 512 columns
    2 to 4     4 x 512      1
    5 to 16    16 x 128     4
    more       64 x 32      16
"""

import triton
import triton.language as tl

# The lowest float stands in for -inf as a first maximum, since the difference of two infinities is NaN.
LOWEST = tl.constexpr(-3.4028234663852886e38)
# A partial result is followed by its maximum and its sum, and padded so that the next one is aligned.
STATISTICS = tl.constexpr(4)
COLUMNS = tl.constexpr(512)
_TILE_SHAPES = tl.constexpr(3)


@triton.jit
def _reduce(
    partials: tl.tensor,
    out: tl.tensor,
    cut: tl.tuple,
    column: tl.tensor,
    heads: tl.tensor,
    PROGRAMS: tl.constexpr,
    T: tl.constexpr,
) -> None:
    """Finish COLUMNS / PROGRAMS columns of one sequence. The tile's axes are share, head and dimension."""
    ROWS: tl.constexpr = 4 * PROGRAMS
    DIMS: tl.constexpr = min(COLUMNS // PROGRAMS, T.wide)
    HEADS: tl.constexpr = COLUMNS // PROGRAMS // DIMS
    seq, first, last = cut
    head = column // T.wide + tl.arange(0, HEADS)
    dim = tl.multiple_of(column % T.wide, DIMS) + tl.arange(0, DIMS)
    peak, whole = tl.full((HEADS,), LOWEST, tl.float32), tl.zeros((HEADS,), tl.float32)
    total = tl.zeros((HEADS, DIMS), tl.float32)
    for top in range(first, last + 1, ROWS):
        share = top + tl.arange(0, ROWS)[:, None]
        row = (2 * share + (share == first).to(tl.int32)) * heads + head[None, :]
        slot, live = partials + row * (T.wide + STATISTICS), (share <= last) & (head < heads)[None, :]
        peaks, sums = tl.load(slot + T.wide, live, LOWEST), tl.load(slot + T.wide + 1, live, 0)
        results = tl.load(slot[:, :, None] + dim[None, None, :], live[:, :, None], 0)
        grown = tl.maximum(peak, tl.max(peaks, 0))
        weights, shrink = tl.exp2(peaks - grown[None, :]), tl.exp2(peak - grown)
        total = total * shrink[:, None] + tl.sum(results * weights[:, :, None], 0)
        peak, whole = grown, whole * shrink + tl.sum(sums * weights, 0)
    to = out + (seq.to(tl.int64) * heads + head) * T.dim
    total *= (1 / tl.where(whole == 0, 1, whole))[:, None]
    tl.store(to[:, None] + dim[None, :], total, (head < heads)[:, None] & (dim < T.dim)[None, :])


@triton.jit
def merge(
    partials: tl.tensor,
    cuts: tl.tensor,
    out: tl.tensor,
    heads: tl.tensor,
    T: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Each share has a program for every COLUMNS columns, which works on the sequence that it continues."""
    spans = tl.cdiv(heads * T.wide, COLUMNS)
    share, span = tl.program_id(0) // spans, tl.program_id(0) % spans
    if EARLY:
        tl.extra.cuda.gdc_wait()
    seq, first, last = tl.load(cuts + 3 * share), tl.load(cuts + 3 * share + 1), tl.load(cuts + 3 * share + 2)
    rank, lenders = share - first - 1, last - first
    for shape in tl.static_range(_TILE_SHAPES):
        programs = 4**shape
        suits = (lenders >= programs) & ((lenders < 4 * programs) | (shape == _TILE_SHAPES - 1))
        if suits & (rank < programs):
            column = span * COLUMNS + rank * (COLUMNS // programs)
            _reduce(partials, out, (seq, first, last), column, heads, 4**shape, T)
