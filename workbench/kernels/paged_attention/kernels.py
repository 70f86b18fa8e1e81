"""The kernel that attends over a share of the keys, and the one that merges the shares."""

import triton
import triton.language as tl

from workbench.kernels.arithmetic import INFINITY

# The lowest float stands in for -inf as a first maximum, since the difference of two infinities is NaN.
_LOWEST = tl.constexpr(-3.4028234663852886e38)
_SCANNED = tl.constexpr(256)
# A partial result is followed by its maximum and its sum, and padded so that the next one is aligned.
STATISTICS = tl.constexpr(4)


@triton.jit
def _span(lengths: tl.tuple, seq: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Return a sequence's first and end token, and its cost in tiles.

    The cost counts one more tile for starting the sequence, which also gives an empty one to some share.
    """
    seq_lens, seqs, capacity, window = lengths
    end = tl.minimum(tl.maximum(tl.load(seq_lens + seq, seq < seqs, 0), 0), capacity).to(tl.int32)
    start = tl.maximum(end - window, 0)
    return start, end, tl.where(seq < seqs, tl.cdiv(end - start, BLOCK) + 1, 0)


@triton.jit
def _locate(lengths: tl.tuple, share: tl.tensor, shares: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Return the tiles of all shares and of each, and this share's first sequence with its first tile."""
    total = 0
    for first in range(0, lengths[1], _SCANNED):
        total += tl.sum(_span(lengths, first + tl.arange(0, _SCANNED), BLOCK)[2])
    each = tl.cdiv(total, shares)
    seq, base, seen = 0, 0, 0
    for first in range(0, lengths[1], _SCANNED):
        costs = _span(lengths, first + tl.arange(0, _SCANNED), BLOCK)[2]
        is_before = (seen + tl.cumsum(costs, 0) <= share * each) & (costs > 0)
        seq += tl.sum(is_before.to(tl.int32))
        base += tl.sum(tl.where(is_before, costs, 0))
        seen += tl.sum(costs)
    return total, each, seq, base


@triton.jit
def _tile(cache: tl.tuple, page: tl.tensor, token: tl.tensor, stop: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """`cache` is one head's memory, with the strides of a page and of a token in vectors."""
    start, page_stride, token_stride = cache
    slot, dim = (token.to(tl.uint32) % T.page).to(tl.int64), tl.arange(0, T.wide)[None, :]
    rows = start + (page.to(tl.int64) * page_stride + slot * token_stride) * T.vector
    return tl.load(rows[:, None] + dim, (token < stop)[:, None] & (dim < T.dim), 0)


@triton.jit
def _over_keys(
    query: tl.tensor,
    k: tl.tuple,
    v: tl.tuple,
    pages: tl.tensor,
    begin: tl.tensor,
    stop: tl.tensor,
    scale: tl.tensor,
    T: tl.constexpr,
) -> tl.tuple:
    """Return each head's weighted sum of the values, its largest score and the sum of its weights.

    Tensor cores take weights of 16 bits, and at least 16 rows, which few groups fill. So each head has two
    rows: one for its rounded weights, and one for what the rounding lost.
    """
    is_rounded = tl.arange(0, 2 * T.heads) % 2 == 0
    peak = tl.full((2 * T.heads,), _LOWEST, tl.float32)
    if T.transposed:
        sums = tl.zeros((T.block, 2 * T.heads), tl.float32)
        totals = tl.zeros((T.wide, 2 * T.heads), tl.float32)
    else:
        sums = tl.zeros((2 * T.heads, T.block), tl.float32)
        totals = tl.zeros((2 * T.heads, T.wide), tl.float32)
    lanes = tl.arange(0, T.block)
    # Page ids are loaded one tile ahead, so that all of the pipeline's stages go to the keys and values.
    coming = tl.load(pages + (begin + lanes).to(tl.uint32) // T.page, begin + lanes < stop, 0)
    for first in tl.range(begin, stop, T.block, num_stages=3):
        token = first + lanes
        page = coming
        coming = tl.load(pages + (token + T.block).to(tl.uint32) // T.page, token + T.block < stop, 0)
        keys, values = _tile(k, page, token, stop, T), _tile(v, page, token, stop, T)
        if T.transposed:
            scores = tl.where((token < stop)[:, None], tl.dot(keys, query.T) * scale, -INFINITY)
            grown = tl.maximum(peak, tl.max(scores, 0))
            weights, shrink = tl.exp2(scores - grown[None, :]), tl.exp2(peak - grown)[None, :]
            lost = weights - weights.to(keys.dtype).to(tl.float32)
            totals = tl.dot(
                values.T, tl.where(is_rounded[None, :], weights, lost).to(keys.dtype), totals * shrink
            )
        else:
            scores = tl.where((token < stop)[None, :], tl.dot(query, keys.T) * scale, -INFINITY)
            grown = tl.maximum(peak, tl.max(scores, 1))
            weights, shrink = tl.exp2(scores - grown[:, None]), tl.exp2(peak - grown)[:, None]
            lost = weights - weights.to(keys.dtype).to(tl.float32)
            totals = tl.dot(
                tl.where(is_rounded[:, None], weights, lost).to(keys.dtype), values, totals * shrink
            )
        sums, peak = sums * shrink + weights, grown
    if T.transposed:
        result, whole = tl.sum(totals.reshape(T.wide, T.heads, 2), 2).T, tl.sum(sums, 0)
    else:
        result, whole = tl.sum(totals.reshape(T.heads, 2, T.wide), 1), tl.sum(sums, 1)
    return result, tl.max(peak.reshape(T.heads, 2), 1), tl.sum(whole.reshape(T.heads, 2), 1) / 2


@triton.jit(
    do_not_specialize=["seqs", "capacity", "window", "table_stride", "q_stride", "group"],
    do_not_specialize_on_alignment=["block_table", "seq_lens"],
)
def attend(
    q: tl.tensor,
    k: tl.tuple,
    v: tl.tuple,
    block_table: tl.tensor,
    seq_lens: tl.tensor,
    out: tl.tensor,
    partials: tl.tensor,
    owners: tl.tensor,
    scale: tl.tensor,
    seqs: tl.tensor,
    capacity: tl.tensor,
    window: tl.tensor,
    table_stride: tl.tensor,
    q_stride: tl.tensor,
    kv_heads: tl.tensor,
    group: tl.tensor,
    T: tl.constexpr,
) -> None:
    """Neighbouring programs take the heads of one share, so that together they read whole pages.

    A share's first sequence may have begun earlier, and its last may go on. Their partial results go to its
    slots 0 and 1. `owners` names the sequence that goes on, or -1, and the last share that has a part of it.
    """
    parts = tl.cdiv(group, T.heads)
    share, shares = tl.program_id(0) // (kv_heads * parts), tl.num_programs(0) // (kv_heads * parts)
    kv_head, part = tl.program_id(0) // parts % kv_heads, tl.program_id(0) % parts
    if T.early:
        tl.extra.cuda.gdc_launch_dependents()
    lengths = (seq_lens, seqs, capacity, window)
    total, each, seq, base = _locate(lengths, share, shares, T.block)
    low, high = share * each, tl.minimum(share * each + each, total)

    keys = (k[0] + kv_head.to(tl.int64) * k[3] * T.vector, k[1], k[2])
    values = (v[0] + kv_head.to(tl.int64) * v[3] * T.vector, v[1], v[2])
    dim, heads = tl.arange(0, T.wide)[None, :], kv_heads * group
    member, twice = part * T.heads + tl.arange(0, T.heads), part * T.heads + tl.arange(0, 2 * T.heads) // 2
    head, is_real = kv_head * group + member, member < group
    owned, last = -1, 0
    while base < high and low < high:
        start, end, cost = _span(lengths, seq, T.block)
        begin = start + tl.maximum(low - base, 0) * T.block
        stop = tl.minimum(start + tl.minimum(high - base, cost) * T.block, end)
        rows = q + seq.to(tl.int64) * q_stride * T.vector + (kv_head * group + twice) * T.dim
        query = tl.load(rows[:, None] + dim, (twice < group)[:, None] & (dim < T.dim), 0)
        pages = block_table + seq.to(tl.int64) * table_stride
        result, peak, whole = _over_keys(query, keys, values, pages, begin, stop, scale, T)
        if base >= low and base + cost <= high:
            to = out + (seq.to(tl.int64) * heads + head) * T.dim
            result /= tl.where(whole == 0, 1, whole)[:, None]
            tl.store(to[:, None] + dim, result, is_real[:, None] & (dim < T.dim))
        else:
            slot = partials + ((2 * share + (base >= low).to(tl.int32)) * heads + head) * (
                T.wide + STATISTICS
            )
            tl.store(slot[:, None] + dim, result, is_real[:, None])
            tl.store(slot + T.wide, peak, is_real)
            tl.store(slot + T.wide + 1, whole, is_real)
            if base >= low:
                owned, last = seq, (base + cost - 1) // each
        seq, base = seq + 1, base + cost
    if kv_head == 0 and part == 0:
        tl.store(owners + 2 * share, owned)
        tl.store(owners + 2 * share + 1, last)


@triton.jit(do_not_specialize=["turns"])
def merge(
    partials: tl.tensor,
    owners: tl.tensor,
    out: tl.tensor,
    heads: tl.tensor,
    turns: tl.tensor,
    DIM: tl.constexpr,
    WIDE: tl.constexpr,
    SHARES: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A program finishes one head of the sequence that its share began, SHARES partial results at a time.

    Fetching its instructions takes about as long as its work. So a program that starts early first takes a
    turn with every access masked, while the other kernel still runs.
    """
    share, head = tl.program_id(0) // heads, tl.program_id(0) % heads
    for turn in range(turns):
        is_real = turn == turns - 1
        if EARLY and is_real:
            tl.extra.cuda.gdc_wait()
        seq, last = tl.load(owners + 2 * share, is_real, 0), tl.load(owners + 2 * share + 1, is_real, share)
        if seq >= 0:
            dim = tl.arange(0, WIDE)
            peak, whole, total = tl.full((), _LOWEST, tl.float32), 0.0, tl.zeros((WIDE,), tl.float32)
            for first in range(share, last + 1, SHARES):
                other = first + tl.arange(0, SHARES)
                row, live = (
                    (2 * other + (other == share).to(tl.int32)) * heads + head,
                    (other <= last) & is_real,
                )
                slot = partials + row * (WIDE + STATISTICS)
                peaks, sums = tl.load(slot + WIDE, live, _LOWEST), tl.load(slot + WIDE + 1, live, 0)
                results = tl.load(slot[:, None] + dim[None, :], live[:, None], 0)
                grown = tl.maximum(peak, tl.max(peaks))
                weights, shrink = tl.exp2(peaks - grown), tl.exp2(peak - grown)
                total = total * shrink + tl.sum(results * weights[:, None], 0)
                peak, whole = grown, whole * shrink + tl.sum(sums * weights)
            to = out + (seq.to(tl.int64) * heads + head) * DIM
            tl.store(to + dim, total / tl.where(whole == 0, 1, whole), (dim < DIM) & is_real)
