from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from benchmarks.faults.structured.signatures import paged_decode
from benchmarks.paged_attention import BACKENDS, batch, on_a_dense_copy
from workbench import ops
from workbench.backend.ahead_of_time import compile_call
from workbench.backend.device import chip_named
from workbench.kernels.paged_attention import kernels, launching

CPU = torch.device("cpu")


def reference(q, k_cache, v_cache, block_table, seq_lens, scale=None, window=None):
    out, page = torch.zeros_like(q), k_cache.shape[1]
    for seq, length in enumerate(seq_lens.tolist()):
        tokens = torch.arange(max(0, length - (window or length)), length, device=q.device)
        k, v = (x[block_table[seq, tokens // page], tokens % page].double() for x in (k_cache, v_cache))
        scores = torch.einsum("hgd,nhd->hgn", q[seq].double().unflatten(0, (k.shape[1], -1)), k)
        weights = (scores * (q.shape[2] ** -0.5 if scale is None else scale)).softmax(-1)
        out[seq] = torch.einsum("hgn,nhd->hgd", weights, v).flatten(0, 1)
    return out


def assert_right(q, *rest, **options):
    """Each element is the exact one rounded, but for float32's error in a sum of values of size 1."""
    got, exact = ops.paged_attention(q, *rest, **options), reference(q.double(), *rest, **options)
    torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(q.dtype).eps / 2, atol=2e-5)


def with_garbage(q, k, v, table, lengths):
    """Put K and V into one buffer, NaN past each length, and wild ids into the rest of the table."""
    page, both = k.shape[1], torch.stack([k, v], 1)
    for seq, length in enumerate(lengths.tolist()):
        if length % page:
            both[table[seq, length // page], :, length % page :] = torch.nan
        table[seq, -(-length // page) :] = 2**30
    return q, both[:, 0], both[:, 1], table, lengths


@pytest.mark.parametrize(
    ("sizes", "dtype", "options"),
    [
        ((5, 8, 2, 64, 16, 0, 300), torch.bfloat16, {}),
        ((1, 2, 2, 128, 16, 700, 700), torch.float16, {}),
        ((4, 7, 1, 80, 1, 0, 150), torch.float16, {"scale": -0.3}),
        ((3, 40, 1, 96, 5, 100, 200), torch.bfloat16, {"window": 70}),
        ((2, 40, 2, 256, 48, 1, 100), torch.bfloat16, {}),
        ((3, 8, 8, 80, 3, 0, 40), torch.bfloat16, {"window": 29}),
        ((2, 18, 6, 96, 16, 30, 100), torch.float16, {}),
        ((2, 71, 1, 64, 16, 60, 140), torch.bfloat16, {}),
        ((2, 24, 2, 32, 16, 60, 140), torch.bfloat16, {}),
        ((3, 3, 3, 36, 7, 1, 90), torch.float16, {"window": 1}),
    ],
    ids=str,
)
def test_results_are_the_exact_ones_rounded(sizes, dtype, options, device):
    assert_right(*with_garbage(*batch(device, *sizes, dtype=dtype)), **options)


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from([0, 1, 63, 64, 65, 400]), min_size=1, max_size=6),
    st.sampled_from([None, 64, 99]),
)
def test_every_cut_of_the_batch_into_shares(lengths, window):
    q, k, v, table, _ = batch(CPU, len(lengths), 4, 2, 32, 16, 400, 400)
    assert_right(q, k, v, table.long(), torch.tensor(lengths), window=window)


@pytest.mark.parametrize("shares", [2, 4, 6, 16, 18, 66])
def test_a_sequence_is_merged_from_any_number_of_shares(shares, device, monkeypatch):
    monkeypatch.setattr(launching, "processors", lambda _: shares // 2)
    for length in (64 * shares - 70, max(1, 64 * shares - 134)):
        assert_right(*batch(device, 1, 5, 1, 128, 16, length, length))


@pytest.mark.parametrize("group", [1, 17])
def test_small_weights_beside_a_sink_token_count_in_float16(group, device):
    q, k, v, table, lengths = batch(device, 1, group, 1, 32, 64, 64, 64, dtype=torch.float16)
    q.fill_(1), k.zero_(), v.fill_(1000)
    k[0, 0, 0, 0], v[0, 0] = 17, 0
    got = ops.paged_attention(q, k, v, table, lengths, scale=1)
    torch.testing.assert_close(got, reference(q, k, v, table, lengths, scale=1), rtol=1e-3, atol=0)


@pytest.mark.parametrize(("value", "group"), [(torch.nan, 2), (torch.inf, 2), (-torch.inf, 17)])
def test_a_value_that_is_not_finite_reaches_only_its_own_heads(value, group, device):
    q, k, v, table, lengths = batch(device, 3, 4 * group, 4, 96, 16, 20, 60)
    want = ops.paged_attention(q, k, v, table, lengths)
    v[table[1, 0], 3, 2, 7] = value
    want[1, 2 * group : 3 * group, 7] = value
    got = ops.paged_attention(q, k, v, table, lengths)
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
def test_the_checker_finds_no_fault(device):
    signature = replace(
        paged_decode,
        sizes={"dim": [32, 80]},
        largest={"pages": 2**24},
        layouts={"k_cache": "dense", "v_cache": "dense"},
    )
    example = batch(device, 3, 4, 2, 32, 8, 0, 70)
    wb.assert_correct(ops.paged_attention, reference, example=example, signature=signature, budget=8)


@pytest.mark.parametrize(
    ("position", "change", "error", "words"),
    [
        (0, lambda q: q.float(), TypeError, "float16 or in bfloat16"),
        (0, lambda q: q[:, :3], ValueError, "multiple of kv_heads"),
        (0, lambda q: q.requires_grad_(), NotImplementedError, "no gradient"),
        (1, lambda k: k[:, :4], ValueError, "both caches as"),
        (2, lambda v: v.mT.contiguous().mT, ValueError, "stride of 1"),
        (3, lambda table: table[:1], ValueError, r"block_table of \[2, width\]"),
        (4, lambda lengths: lengths.short(), TypeError, "seq_lens in int32 or int64"),
    ],
)
def test_bad_arguments_are_named(position, change, error, words):
    arguments = list(batch(CPU, 2, 4, 2, 32, 8, 9, 9))
    arguments[position] = change(arguments[position])
    with pytest.raises(error, match=words):
        ops.paged_attention(*arguments)


def test_it_compiles_as_one_graph(device):
    arguments = batch(device, 2, 4, 2, 64, 16, 0, 90)
    compiled = torch.compile(ops.paged_attention, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*arguments, window=50), ops.paged_attention(*arguments, window=50))


@pytest.mark.gpu
def test_one_graph_and_one_binary_serve_any_batch():
    q, k, v, table, lengths = batch(torch.device("cuda"), 600, 8, 2, 64, 16, 500, 500)
    ops.paged_attention(q, k, v, table, lengths)
    binaries = len(kernels.attend.device_caches[0][0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.paged_attention(q, k, v, table, lengths)
    lengths.random_(501)
    graph.replay()
    assert torch.equal(out, ops.paged_attention(q, k, v, table, lengths))
    for seqs, width in ((1, 32), (17, 1), (599, 19)):
        assert_right(
            q[-seqs:], k, v, table[-seqs:, :width].contiguous(), lengths[-seqs:].clamp(max=16 * width)
        )
    assert len(kernels.attend.device_caches[0][0]) == binaries


@pytest.mark.gpu
def test_a_cache_may_pass_two_to_the_31_elements():
    q, k, v, table, lengths = batch(torch.device("cuda"), 2, 8, 2, 64, 16, 100, 200)
    large = k.new_empty(2**20 + 100, 2, *k.shape[1:])
    large[-len(k) :] = torch.stack([k, v], 1)
    assert_right(q, large[:, 0], large[:, 1], table + len(large) - len(k), lengths)


@pytest.mark.gpu
def test_its_error_is_below_that_of_flash_attention():
    q, *rest = batch(torch.device("cuda"), 4, 8, 2, 64, 16, 5000, 5000)
    exact = reference(q.double(), *rest)
    ours, flash = ops.paged_attention(q, *rest), on_a_dense_copy(BACKENDS["flash"], q, *rest)()
    assert (ours - exact).norm() <= (flash - exact).norm()


def test_a_check_of_it_is_varied_as_any_kernels_is():
    example = batch(CPU, 2, 2, 1, 32, 16, 5, 20)
    verdict = wb.check(ops.paged_attention, reference, example=example, budget=2)
    assert verdict and sum(verdict.variations.values()) == 2


def shifted(x):
    return torch.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape)


@pytest.mark.parametrize(("position", "group", "dim"), [(0, 4, 128), (1, 4, 128), (2, 32, 128), (1, 2, 33)])
def test_tensors_may_start_inside_a_vector(position, group, dim, device):
    given = list(batch(device, 2, group, 1, dim, 16, 70, 150))
    given[position] = shifted(given[position])
    assert_right(*given)


@pytest.mark.slow
@pytest.mark.parametrize(("position", "has_wgmma"), [(0, True), (1, False)])
def test_only_caches_in_whole_vectors_get_wgmma(position, has_wgmma):
    given = [x.to("meta") for x in batch(CPU, 2, 32, 1, 128, 16, 16, 16)]
    given[position] = shifted(given[position])
    (_, attend), _ = compile_call(lambda: ops.paged_attention(*given), chip_named("sm_90"))[1]
    assert ("wgmma" in attend.kernel.asm["ptx"]) == has_wgmma
