"""The cells of `workbench new --template`: a small kernel of each structured kind, with its signature."""

from typing import NamedTuple


class Template(NamedTuple):
    """`setup` defines `reference`, `example`, `sizes` and `signature`."""

    subject: str
    setup: str
    kernel: str


PACKED = Template(
    "the sum of each packed sequence",
    '''

def reference(x, cu_seqlens):
    """Replace this with what your kernel must compute. A slow loop is fine."""
    bounds = cu_seqlens.tolist()
    return torch.stack([x[bounds[i] : bounds[i + 1]].sum(0) for i in range(len(bounds) - 1)])


def example(device, dtype, seqs, tokens, dim):
    cuts = torch.randint(tokens + 1, (seqs - 1,)).sort().values.tolist()
    cu_seqlens = torch.tensor([0, *cuts, tokens], dtype=torch.int32, device=device)
    return torch.randn(tokens, dim, dtype=dtype, device=device), cu_seqlens


sizes = {"seqs": 5, "tokens": 200, "dim": 64}
# The signature says which calls are valid. Add least=1 to the offsets if no sequence is ever empty.
signature = wb.Signature({"x": "tokens dim", "cu_seqlens": wb.Offsets("seqs+1", total="tokens")})
''',
    """\
# YOUR KERNEL. This one is right, so change it step by step, together with the reference above.
@triton.jit
def sums(x, cu_seqlens, out, dim, TOKENS: tl.constexpr, DIM: tl.constexpr):
    seq, columns = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    start, end = tl.load(cu_seqlens + seq), tl.load(cu_seqlens + seq + 1)
    total = tl.zeros([DIM], tl.float32)
    for first in range(start, end, TOKENS):
        tokens = (first + tl.arange(0, TOKENS)).to(tl.int64)[:, None]
        tile = tl.load(x + tokens * dim + columns, (tokens < end) & (columns < dim), 0)
        total += tl.sum(tile.to(tl.float32), 0)
    tl.store(out + seq * dim + columns, total, columns < dim)


def kernel(x, cu_seqlens):
    seqs, dim = len(cu_seqlens) - 1, x.shape[1]
    out = x.new_empty(seqs, dim)
    sums[(seqs,)](x.contiguous(), cu_seqlens.contiguous(), out, dim, 16, triton.next_power_of_2(dim))
    return out
""",
)

PAGED = Template(
    "the sum of each sequence in a paged cache",
    '''

def reference(cache, block_table, seq_lens):
    """Replace this with what your kernel must compute. A slow loop is fine."""
    page, sums = cache.shape[1], []
    for pages, length in zip(block_table, seq_lens.tolist(), strict=True):
        tokens = torch.arange(length, device=cache.device)
        sums.append(cache[pages[tokens // page], tokens % page].sum(0))
    return torch.stack(sums)


def example(device, dtype, seqs, width, page, dim):
    cache = torch.randn(seqs * width, page, dim, dtype=dtype, device=device)
    block_table = torch.randperm(seqs * width, dtype=torch.int32, device=device).view(seqs, width)
    return cache, block_table, torch.randint(1, width * page + 1, (seqs,), dtype=torch.int32, device=device)


sizes = {"seqs": 3, "width": 4, "page": 16, "dim": 64}
# The signature says which calls are valid. Add least=1 to the lengths if no sequence is ever empty.
signature = wb.Signature(
    {
        "cache": "pages page dim",
        "block_table": wb.Ids("seqs width", into="pages"),
        "seq_lens": wb.Lengths("seqs", upto="width*page"),
    },
    layouts="contiguous",
)
''',
    """\
# YOUR KERNEL. This one is right, so change it step by step, together with the reference above.
@triton.jit
def sums(cache, block_table, seq_lens, out, width, page, dim, TOKENS: tl.constexpr, DIM: tl.constexpr):
    seq, columns = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    length, total = tl.load(seq_lens + seq), tl.zeros([DIM], tl.float32)
    for first in range(0, length, TOKENS):
        tokens = first + tl.arange(0, TOKENS)[:, None]
        pages = tl.load(block_table + seq * width + tokens // page, tokens < length, 0).to(tl.int64)
        rows = (pages * page + tokens % page) * dim
        tile = tl.load(cache + rows + columns, (tokens < length) & (columns < dim), 0)
        total += tl.sum(tile.to(tl.float32), 0)
    tl.store(out + seq * dim + columns, total, columns < dim)


def kernel(cache, block_table, seq_lens):
    (seqs, width), (_, page, dim) = block_table.shape, cache.shape
    out = cache.new_empty(seqs, dim)
    sums[(seqs,)](cache, block_table, seq_lens, out, width, page, dim, 16, triton.next_power_of_2(dim))
    return out
""",
)

TEMPLATES = {"packed": PACKED, "paged": PAGED}
CASES = """cases = [
    wb.Case(name=each, build=partial(example, dtype=getattr(torch, each)), sizes=sizes) for each in dtypes
]
"""
