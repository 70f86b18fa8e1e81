"""The mutants that no valid input exposes, which the rate leaves out.

These labels are model-labelled: a language model reasoned about each from the kernel's source. A mutant
belongs here only if it gives the right results and stays within its tensors on every valid input, in every
dtype. One that is merely hard to expose does not. Ids count changes in source order, so revisit a kernel's
labels when you edit it.
"""

_REASONS = {
    "The extra block is wholly masked, so it stores nothing.": [
        "softmax/stop_late/2",
        "cumsum/stop_late/1",
        "max_pool/stop_late/1",
        "causal_conv/stop_late/1",
        "grouped_matmul/stop_late/1",
        "window_attention/stop_late/1",
    ],
    "The extra block is wholly masked, so it adds zeros to the sum.": [
        "column_sum/stop_late/1",
        "matmul/stop_late/1",
        "bag_mean/stop_late/1",
        "grouped_matmul/stop_late/2",
    ],
    "Every score in the extra blocks is -inf, so they get a weight of 0 in the softmax.": [
        "softmax/stop_late/1",
        "attention/stop_late/1",
        "window_attention/stop_late/2",
        "window_attention/drop_min_max/3",
        "window_attention/drop_min_max/4",
        "paged_decode/stop_late/1",
    ],
    "Each filled element is multiplied by the other operand's fill of 0, or its result is never stored.": [
        "matmul/fill_one/2",
        "matmul/fill_one/3",
        "moe_combine/fill_one/2",
        "moe_combine/fill_one/3",
        "grouped_matmul/fill_one/2",
        "grouped_matmul/fill_one/3",
        "attention/fill_one/1",
        "window_attention/fill_one/1",
        "paged_decode/fill_one/1",
    ],
    "A filled key has its score replaced by -inf, and a filled column meets the query's fill of 0.": [
        "attention/fill_one/3",
        "window_attention/fill_one/3",
        "paged_decode/fill_one/3",
    ],
    "A filled value has a weight of 0, and a filled column is never stored.": [
        "attention/fill_one/4",
        "window_attention/fill_one/4",
        "paged_decode/fill_one/4",
    ],
    "The filled elements come after the row's last, so no stored sum includes them.": [
        "cumsum/fill_one/2",
        "cumsum/fill_minus_inf/2",
    ],
    "The first block multiplies the starting mass by exp(-inf), which is 0.": ["softmax/fill_one/2"],
    "This shift is only ever subtracted from -inf, so any finite value will do.": ["softmax/fill_one/4"],
    "The rows of the filled ids are masked, and so are never loaded.": ["bag_mean/fill_one/2"],
    "Each use of the value promotes it to float32 anyway.": [
        "softmax/drop_cast/1",
        "max_pool/drop_cast/1",
        "cross_entropy/drop_cast/1",
    ],
}

EQUIVALENT = {mutant: reason for reason, mutants in _REASONS.items() for mutant in mutants}
