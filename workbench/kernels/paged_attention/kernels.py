"""The kernel that attends over a share of the keys."""

import triton
import triton.language as tl

from workbench.kernels.arithmetic import INFINITY
from workbench.kernels.paged_attention.merging import LOWEST, STATISTICS

_SCANNED = tl.constexpr(256)


@triton.jit
def _span(lengths: tl.tuple, seq: tl.tensor, TOKENS: tl.constexpr) -> tl.tuple:
    """Return a sequence's first and end token, and its cost in tiles.

    The cost counts one more tile for starting the sequence, which also gives an empty one to some share.
    """
    seq_lens, seqs, capacity, window = lengths
    end = tl.minimum(tl.maximum(tl.load(seq_lens + seq, seq < seqs, 0), 0), capacity).to(tl.int32)
    start = tl.maximum(end - window, 0)
    return start, end, tl.where(seq < seqs, tl.cdiv(end - start, TOKENS) + 1, 0)


@triton.jit
def _locate(lengths: tl.tuple, share: tl.tensor, shares: tl.tensor, TOKENS: tl.constexpr) -> tl.tuple:
    """Return the tiles of all shares and of each, and this share's first sequence with its first tile."""
    total = 0
    for first in range(0, lengths[1], _SCANNED):
        total += tl.sum(_span(lengths, first + tl.arange(0, _SCANNED), TOKENS)[2])
    each = tl.cdiv(total, shares)
    seq, base, seen = 0, 0, 0
    for first in range(0, lengths[1], _SCANNED):
        costs = _span(lengths, first + tl.arange(0, _SCANNED), TOKENS)[2]
        is_before = (seen + tl.cumsum(costs, 0) <= share * each) & (costs > 0)
        seq += tl.sum(is_before.to(tl.int32))
        base += tl.sum(tl.where(is_before, costs, 0))
        seen += tl.sum(costs)
    return total, each, seq, base


@triton.jit
def _tile(cache: tl.tuple, page: tl.tensor, token: tl.tensor, live: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """`cache` is the first KV head's memory, with the strides of a page, a token and a head in vectors."""
    start, page_stride, token_stride, head_stride = cache
    slot, dim = (token.to(tl.uint32) % T.page).to(tl.int64), tl.arange(0, T.wide)[None, :]
    kv_head = (tl.arange(0, T.block) % T.kv_heads).to(tl.int64)
    rows = start + (page.to(tl.int64) * page_stride + slot * token_stride + kv_head * head_stride) * T.vector
    return tl.load(rows[:, None] + dim, live[:, None] & (dim < T.dim), 0)


@triton.jit
def _weights(below_peak: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    """Return the softmax's weights, and a high and a low part of each, which `dtype` holds to twice its bits.

    Both parts are positive, so that an infinite value gives an infinite sum and not NaN.
    """
    weights = tl.exp2(below_peak)
    if dtype == tl.float16:
        # The largest weight goes to the top of float16's range, so that small ones do not underflow.
        weights *= 2.0**15
    just_below = tl.maximum(weights.to(tl.int32, bitcast=True) - 1, 0)
    high = (just_below & -(1 << (23 - dtype.fp_mantissa_width))).to(tl.float32, bitcast=True)
    return weights, high, weights - high


@triton.jit
def _over_keys(
    query: tl.tensor,
    pairs: tl.tensor,
    is_read: tl.tensor,
    k: tl.tuple,
    v: tl.tuple,
    pages: tl.tensor,
    begin: tl.tensor,
    stop: tl.tensor,
    scale: tl.tensor,
    T: tl.constexpr,
) -> tl.tuple:
    """Return each head's weighted sum of the values, its largest score and the sum of its weights.

    A tile of keys has a row for each token and KV head. `is_read` says which of those rows to load, and
    `pairs` which of them belong to each row of the query.

    Tensor cores take weights of 16 bits, so the values are multiplied by a high and a low part of each. A few
    heads leave the product room for both, and each head is in the query twice. Many heads take a second
    product.
    """
    ROWS: tl.constexpr = query.shape[0]
    peak = tl.full((ROWS,), LOWEST, tl.float32)
    if T.transposed:
        # The keys are spread over the warps, so their weights are only summed after the loop.
        sums, totals = tl.zeros((T.block, ROWS), tl.float32), tl.zeros((T.wide, ROWS), tl.float32)
    else:
        sums, totals = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, T.wide), tl.float32)
    lanes = tl.arange(0, T.block) // T.kv_heads
    # Page ids are loaded one tile ahead, so that all of the pipeline's stages go to the keys and values.
    coming = tl.load(pages + (begin + lanes).to(tl.uint32) // T.page, begin + lanes < stop, 0)
    for first in tl.range(begin, stop, T.tokens, num_stages=3):
        token = first + lanes
        page = coming
        coming = tl.load(pages + (token + T.tokens).to(tl.uint32) // T.page, token + T.tokens < stop, 0)
        live = (token < stop) & is_read
        keys, values = _tile(k, page, token, live, T), _tile(v, page, token, live, T)
        if T.transposed:
            scores = tl.where((token < stop)[:, None] & pairs, tl.dot(keys, query.T) * scale, -INFINITY)
            grown = tl.maximum(peak, tl.max(scores, 0))
            weights, high, low = _weights(scores - grown[None, :], keys.dtype)
            shrink = tl.exp2(peak - grown)[None, :]
            both = tl.where(tl.arange(0, ROWS)[None, :] % 2 == 0, high, low).to(keys.dtype)
            totals, sums = tl.dot(values.T, both, totals * shrink), sums * shrink + weights
        else:
            scores = tl.where((token < stop)[None, :], tl.dot(query, keys.T) * scale, -INFINITY)
            grown = tl.maximum(peak, tl.max(scores, 1))
            weights, high, low = _weights(scores - grown[:, None], keys.dtype)
            shrink = tl.exp2(peak - grown)
            totals = tl.dot(low.to(keys.dtype), values, totals * shrink[:, None])
            totals, sums = tl.dot(high.to(keys.dtype), values, totals), sums * shrink + tl.sum(weights, 1)
        peak = grown
    if T.transposed:
        totals = tl.sum(totals.reshape(T.wide, T.heads, 2), 2).T
        peak = tl.max(peak.reshape(T.heads, 2), 1)
        sums = tl.sum(tl.sum(sums, 0).reshape(T.heads, 2), 1) / 2
    return totals, peak, sums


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
    cuts: tl.tensor,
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
    slots 0 and 1. Its row of `cuts` names the one that began earlier, with that one's first and last share.
    The row is all zeros if there is none.
    """
    parts = tl.cdiv(group, T.heads)
    across = kv_heads // T.kv_heads * parts
    share, shares = tl.program_id(0) // across, tl.num_programs(0) // across
    kv_head, part = tl.program_id(0) % across // parts * T.kv_heads, tl.program_id(0) % parts
    if T.early:
        tl.extra.cuda.gdc_launch_dependents()
    lengths = (seq_lens, seqs, capacity, window)
    total, each, seq, base = _locate(lengths, share, shares, T.tokens)
    low, high = share * each, tl.minimum(share * each + each, total)

    keys = (k[0] + kv_head.to(tl.int64) * k[3] * T.vector, k[1], k[2], k[3])
    values = (v[0] + kv_head.to(tl.int64) * v[3] * T.vector, v[1], v[2], v[3])
    dim, heads = tl.arange(0, T.wide)[None, :], kv_heads * group
    COPIES: tl.constexpr = 2 if T.transposed else 1
    member = part * T.heads + tl.arange(0, T.heads)
    in_query = part * T.heads + tl.arange(0, COPIES * T.heads) // COPIES
    head, members = kv_head * group + member, T.kv_heads * group
    of_row = tl.arange(0, T.block) % T.kv_heads
    pairs = (of_row[:, None] == (in_query // group)[None, :]) | (T.kv_heads == 1)
    cut_seq, first_share, last_share, alone = 0, 0, 0, -1
    while base < high and low < high:
        start, end, cost = _span(lengths, seq, T.tokens)
        begin = start + tl.maximum(low - base, 0) * T.tokens
        stop = tl.minimum(start + tl.minimum(high - base, cost) * T.tokens, end)
        rows = q + seq.to(tl.int64) * q_stride * T.vector + (kv_head * group + in_query) * T.dim
        query = tl.load(rows[:, None] + dim, (in_query < members)[:, None] & (dim < T.dim), 0)
        pages = block_table + seq.to(tl.int64) * table_stride
        is_read = (alone < 0) | (of_row == alone)
        result, peak, whole = _over_keys(query, pairs, is_read, keys, values, pages, begin, stop, scale, T)
        is_real = (member < members) & ((alone < 0) | (member // group == alone))
        if base >= low and base + cost <= high:
            to = out + (seq.to(tl.int64) * heads + head) * T.dim
            mean = result / tl.where(whole == 0, 1, whole)[:, None]
            tl.store(to[:, None] + dim, mean, is_real[:, None] & (dim < T.dim))
        else:
            row = (2 * share + (base >= low).to(tl.int32)) * heads + head
            slot = partials + row * (T.wide + STATISTICS)
            tl.store(slot[:, None] + dim, result, is_real[:, None])
            tl.store(slot + T.wide, peak, is_real)
            tl.store(slot + T.wide + 1, whole, is_real)
            if base < low:
                cut_seq, first_share, last_share = seq, base // each, (base + cost - 1) // each
        if T.kv_heads > 1:
            # A weight of zero does not hide another KV head's NaN or infinity. So if a NaN comes out, the
            # same keys are taken again, with each KV head alone.
            is_spoilt = (alone >= 0) | (tl.max((result != result).to(tl.int32)) > 0)
            alone = tl.where(is_spoilt & (alone < T.kv_heads - 1), alone + 1, -1)
        if alone < 0:
            seq, base = seq + 1, base + cost
    if kv_head == 0 and part == 0:
        tl.store(cuts + 3 * share, cut_seq)
        tl.store(cuts + 3 * share + 1, first_share)
        tl.store(cuts + 3 * share + 2, last_share)
