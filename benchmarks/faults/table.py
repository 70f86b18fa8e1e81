"""The faults, each with an ordinary example that is meant to hide it.

The unseen ones were chosen from public reports before the checker ran on any, and without reading the
code of its variations. They stay here whether or not it catches them. The structured ones come with a
signature, and the fault of production size needs a tensor of 2^31 elements to show.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

import workbench as wb
from benchmarks.faults import examples as ex
from benchmarks.faults import indexed, norms, pointwise, products, rows
from benchmarks.faults import references as ref
from benchmarks.faults.structured import causal, decoding, signatures, tokens
from benchmarks.faults.structured import examples as structured_ex
from benchmarks.faults.structured import references as structured_ref


@dataclass(frozen=True)
class Kernel:
    """A correct launcher, with what `wb.check` needs to judge it."""

    twin: Callable[..., Any]
    reference: Callable[..., Any]
    example: Callable[[str], Any]
    options: dict[str, Any] = field(default_factory=dict)
    signature: wb.Signature | None = None

    def on(self, example=None, **options):
        return replace(self, example=example or self.example, options=self.options | options)

    def build(self, device, seed=0):
        torch.manual_seed(seed)
        return self.example(device)

    def check(self, function, device, seed=0, **options):
        example = self.build(device, seed)
        options = {"signature": self.signature} | self.options | options
        return wb.check(function, self.reference, example=example, device=device, seed=seed, **options)


@dataclass(frozen=True)
class Fault:
    """`switch` plants it in the kernel, and `credit` is the public report that it comes from."""

    group: str
    name: str
    kernel: Kernel
    switch: str
    credit: str = ""

    @property
    def candidate(self):
        return partial(self.kernel.twin, fault=self.switch)


SOFTMAX = Kernel(rows.softmax, ref.softmax, ex.matrix)
LAYER_NORM = Kernel(norms.layer_norm, ref.layer_norm, ex.matrix)
RMS_NORM = Kernel(norms.rms_norm, ref.rms_norm, ex.weighted)
MATMUL = Kernel(products.matmul, ref.matmul, ex.normal((64, 64), (64, 64)))
ATTENTION = Kernel(products.attention, ref.attention, ex.heads(128))
CAUSAL = Kernel(partial(products.attention, causal=True), ref.causal_attention, ex.heads(128))
ROPE = Kernel(products.rope, ref.rope, ex.rotation)
CROSS_ENTROPY = Kernel(indexed.cross_entropy, ref.cross_entropy, ex.indexed(ex.ROWS))
INDEX_ADD = Kernel(indexed.index_add, ref.index_add, ex.permuted_rows)
GATHER = Kernel(indexed.gather, ref.gather, ex.indexed(ex.ROWS, 32))
SELECT = Kernel(indexed.select_columns, ref.select_columns, ex.indexed(32))
SUM = Kernel(pointwise.total, torch.sum, ex.matrix)
# torch.relu keeps the sign of -0.0 on the CPU and drops it on a GPU.
RELU = Kernel(pointwise.relu, torch.relu, ex.matrix, {"contract": wb.EitherZero()})
ADAM = Kernel(pointwise.adam, ref.adam, ex.optimiser_state)
SOFTCAP = Kernel(pointwise.softcap, ref.softcap, ex.matrix_and(50.0))
FLOOR_DIVIDE = Kernel(pointwise.floor_divide, torch.floor_divide, ex.positive_integers)
TOP_K = Kernel(rows.top_k, ref.top_k, ex.matrix_and(4), {"contract": wb.Indices()})
ARGMAX = Kernel(rows.argmax, ref.argmax, ex.matrix)
QUANTISE = Kernel(rows.quantise, ref.quantise, ex.matrix)
JENSEN_SHANNON = Kernel(rows.jensen_shannon, ref.jensen_shannon, ex.log_probabilities)


def _structured(twin, name):
    """A structured kernel's reference, example and signature all have this name in their modules."""
    reference, example = getattr(structured_ref, name), getattr(structured_ex, name)
    return Kernel(twin, reference, example, signature=getattr(signatures, name))


TOKEN_SHIFT = _structured(tokens.token_shift, "token_shift")
KEPT_POSITIONS = _structured(tokens.kept_positions, "kept_positions")
PAGED_DECODE = _structured(decoding.paged_decode, "paged_decode")
SPLIT_DECODE = _structured(partial(decoding.paged_decode, splits=4), "paged_decode")
WINDOW_DECODE = _structured(decoding.window_decode, "window_decode")
CONV_STEP = _structured(tokens.conv_step, "conv_step")
MOE_COMBINE = _structured(tokens.moe_combine, "moe_combine")
CAUSAL_WITH_PREFIX = _structured(causal.causal_attention, "causal_attention").on(backward=True)
WRITE_CACHE = _structured(tokens.write_cache, "write_cache")
ROTARY = _structured(tokens.rotary, "rotary")

_REPORTED = [
    ("layer_norm_padding", LAYER_NORM, "padding in variance"),
    ("matmul_even_k", MATMUL, "no mask when even"),
    ("softmax_strides", SOFTMAX, "assumed dense"),
    ("rms_norm_float16", RMS_NORM.on(ex.normal((64, 256), 256, dtype=torch.float16)), "narrow squares"),
    ("cross_entropy_infinity", CROSS_ENTROPY, "inf minus inf"),
    ("index_add_race", INDEX_ADD, "not atomic"),
    ("sum_into_empty", SUM, "empty"),
    ("rms_norm_gradient_stride", RMS_NORM.on(backward=True), "unit stride"),
]
_LISTED = [
    ("softmax_no_maximum", SOFTMAX, "no maximum"),
    ("attention_tail", ATTENTION.on(ex.heads(250, torch.bfloat16)), "padded keys count"),
    ("matmul_k_tail", MATMUL.on(ex.large_case), "drops the tail"),
    ("relu_identity", RELU.on(ex.uniform), "identity"),
    ("top_k_duplicates", TOP_K, "drops duplicates"),
    ("argmax_padding", ARGMAX, "padded with 0"),
    ("adam_no_epsilon", ADAM, "no epsilon"),
    ("matmul_second_config", MATMUL.on(ex.normal((128, 128), (128, 128))), "fixed step"),
    ("relu_store_mask", RELU, "no store mask"),
    ("relu_read_past_end", RELU, "no load mask"),
]
_UNSEEN = [
    ("softcap_overflow", SOFTCAP, "ratio of exponentials", "vllm-project/vllm/issues/56578"),
    ("relu_nan", RELU, "drops NaN", "NVIDIA/TensorRT-LLM/pull/18082"),
    ("floor_divide_signs", FLOOR_DIVIDE, "truncates", "triton-lang/triton/issues/619"),
    ("sum_autotune_reset", SUM, "no reset", "triton-lang/triton/issues/4217"),
    ("quantise_zero_row", QUANTISE, "zero scale", "ROCm/aiter/issues/4288"),
    ("jsd_underflow", JENSEN_SHANNON, "mixture underflows", "linkedin/Liger-Kernel/issues/1453"),
    ("layer_norm_one_pass", LAYER_NORM.on(ex.affine), "one pass", "triton-lang/triton/pull/6413"),
    (
        "layer_norm_parts",
        LAYER_NORM.on(ex.affine, backward=True),
        "too few parts",
        "BobMcDear/attorch/issues/18",
    ),
    (
        "rms_norm_frozen_weight",
        RMS_NORM.on(ex.frozen_weight, backward=True),
        "no weight gradient",
        "unslothai/unsloth/issues/4533",
    ),
    ("cross_entropy_ignored", CROSS_ENTROPY, "ignores nothing", "open-lm-engine/lm-engine/pull/505"),
    (
        "cross_entropy_in_place",
        CROSS_ENTROPY.on(backward=True),
        "overwrites logits",
        "linkedin/Liger-Kernel/issues/272",
    ),
    ("gather_index_strides", GATHER, "index assumed dense", "flagos-ai/FlagGems/issues/5746"),
    ("index_select_block", SELECT, "unscaled block", "flagos-ai/FlagGems/issues/265"),
    ("matmul_store_mask", MATMUL, "no store mask", "Dao-AILab/flash-attention/pull/2822"),
    ("attention_batch_offset", CAUSAL, "batch offset", "triton-lang/triton/issues/6242"),
    ("attention_one_length", ATTENTION, "one length", "triton-lang/triton/pull/2033"),
    (
        "attention_bias_base",
        ATTENTION.on(ex.zero_bias),
        "bias in base e",
        "meta-pytorch/segment-anything-fast/pull/71",
    ),
    ("rope_head_mask", ROPE, "local mask", "NVIDIA/Megatron-LM/issues/7103"),
    ("rope_head_count", ROPE, "heads as block", "vllm-project/vllm/issues/49157"),
    ("rope_style", ROPE, "one style", "vllm-project/vllm/issues/49290"),
]
_STRUCTURED = [
    ("token_shift_one_step", TOKEN_SHIFT, "longest equals count", "fla-org/flash-linear-attention/pull/1194"),
    ("positions_later_blocks", KEPT_POSITIONS, "first block repeats", "vllm-project/vllm/issues/15908"),
    ("paged_page_stride", PAGED_DECODE, "derived page stride", "ROCm/aiter/pull/3498"),
    ("paged_empty_split", SPLIT_DECODE, "empty split", "ROCm/aiter/pull/3641"),
    ("conv_state_room", CONV_STEP, "oldest entries", "sgl-project/sglang/issues/38622"),
    ("moe_padding_id", MOE_COMBINE, "padding indexes the map", "vllm-project/vllm/pull/48371"),
    ("causal_backward_mask", CAUSAL_WITH_PREFIX, "top left", "xlite-dev/ffpa-attn/pull/300"),
    ("decode_short_window", WINDOW_DECODE, "short window", "sgl-project/sglang/pull/32087"),
    ("rotary_batch_tables", ROTARY, "first table", "linkedin/Liger-Kernel/pull/477"),
]
_PRODUCTION_SIZE = [
    ("cache_write_int32", WRITE_CACHE, "int32 offset", "lightseekorg/tokenspeed/pull/748"),
]


def _credited(group, table):
    return [Fault(group, *row, f"https://github.com/{report}") for *row, report in table]


FAULTS = {
    fault.name: fault
    for fault in (
        *(Fault("reported", *row) for row in _REPORTED),
        *(Fault("listed", *row) for row in _LISTED),
        *_credited("unseen", _UNSEEN),
        *_credited("structured", _STRUCTURED),
        *_credited("production size", _PRODUCTION_SIZE),
    )
}
GROUPS = list(dict.fromkeys(fault.group for fault in FAULTS.values()))
