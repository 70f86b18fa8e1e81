"""The valid calls of each structured kernel, as its author would declare them."""

import workbench as wb

token_shift = wb.Signature(
    {"x": "tokens dim", "cache": "seqs dim", "cu_seqlens": wb.Offsets("seqs+1", total="tokens")}
)

kept_positions = wb.Signature(
    {"cu_seqlens": wb.Offsets("seqs+1", total="tokens"), "num_rejected": wb.Lengths("seqs", upto="tokens")},
    requires=lambda cu_seqlens, num_rejected: (num_rejected <= cu_seqlens.diff()).all(),
)

paged_decode = wb.Signature(
    {
        "q": "seqs kv_heads*group dim",
        "k_cache": "pages page kv_heads dim",
        "v_cache": "pages page kv_heads dim",
        "block_table": wb.Ids("seqs width", into="pages"),
        "seq_lens": wb.Lengths("seqs", upto="width*page"),
    }
)

window_decode = wb.Signature(
    {
        "q": "seqs heads dim",
        "k": "tokens heads dim",
        "v": "tokens heads dim",
        "cu_seqlens": wb.Offsets("seqs+1", total="tokens"),
        "window": wb.Between(0, 4096),
    }
)

conv_step = wb.Signature(
    {"x": "batch dim", "conv_state": "batch dim room", "weight": "dim taps"},
    requires=lambda room, taps: room >= taps - 1,
)

moe_combine = wb.Signature(
    {
        "expert_out": "tokens k dim",
        "topk_weights": "tokens k",
        "topk_ids": wb.Ids("tokens k", into="experts", padding=-1),
        "expert_map": wb.Ids("experts", into="experts", padding=-1),
    }
)

causal_attention = wb.Signature(
    {"q": "batch heads m dim", "k": "batch heads n dim", "v": "batch heads n dim"},
    requires=lambda m, n: m <= n,
)

write_cache = wb.Signature(
    {
        "k": "tokens heads dim",
        "k_cache": "slots heads dim",
        "slot_mapping": wb.Ids("tokens", into="slots", distinct=True, padding=-1),
    },
    largest={"slots": 2**22},
)

rotary = wb.Signature(
    {"q": "batch length heads 2*half", "cos": "#batch length half", "sin": "#batch length half"}
)
