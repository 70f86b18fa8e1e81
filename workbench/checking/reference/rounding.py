"""Noise in the places where a correct kernel may round, added to a run of the reference in float64."""

from typing import Any

import torch

from workbench.backend.operators import computes, in_float64, name_of
from workbench.backend.torch_compat import pytree
from workbench.checking.judging.aggregate import typical

# These operators choose among their arguments' values or make whole numbers, and so round nothing.
_UNROUNDED = frozenset([
    "abs", "amax", "amin", "aminmax", "cat", "ceil", "clamp", "clamp_max", "clamp_min", "clone",
    "constant_pad_nd", "copy", "copysign", "cummax", "cummin", "diag_embed", "embedding", "fill", "flip",
    "floor", "fmax", "fmin", "full_like", "gather", "hardtanh", "index", "index_copy", "index_fill",
    "index_put", "index_put_impl", "index_select", "kthvalue", "lift_fresh_copy", "masked_fill",
    "masked_scatter", "masked_select", "max", "max_pool2d_with_indices", "max_pool3d_with_indices",
    "maximum", "median", "min", "minimum", "nan_to_num", "neg", "new_full", "new_ones", "ones_like",
    "pixel_shuffle", "relu", "repeat", "repeat_interleave", "roll", "round", "scatter", "select_backward",
    "sgn", "sign", "slice_backward", "sort", "stack", "take", "threshold_backward", "to_copy", "topk",
    "tril", "triu", "trunc", "unsafe_view", "where",
])  # fmt: skip
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_SOFTMAXES = ("softmax", "safe_softmax")
_SCALINGS = ("div", "mul", "to_copy", "clone", "masked_fill")


class Rounding:
    """A handler that moves each computed value by up to `step` of itself.

    narrow: the rounding of a 16-bit float, which computed values get on their way into a matrix product.
    skips_identities: whether an operator that leaves its argument as it is rounds nothing.
    """

    def __init__(self, step: float, seed: int, narrow: float = 0.0, skips_identities: bool = False) -> None:
        self._step, self._narrow, self._skips_identities = step, narrow, skips_identities
        self._seed = 7919 * (seed + 1)
        self._computed: set[torch.UntypedStorage] = set()
        self._probabilities: set[torch.UntypedStorage] = set()
        self._largest_score = 0.0

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(op)
        if name in _PRODUCTS and self._narrow:
            args = (*args[:-2], *map(self._as_operand, args[-2:]))
        result = in_float64(op, args, kwargs)
        given = [x for x in pytree.tree_leaves(args) if is_rounded(x)]
        if not computes(op) or not given:
            return result
        adds = "reduce" in kwargs or (name.startswith("index_put") and any(x is True for x in args))
        rounds = adds or name not in _UNROUNDED
        for x in pytree.tree_leaves(result):
            if not is_rounded(x) or x.layout != torch.strided or 0 in x.stride():
                continue
            self._follow(name, args, x)
            if rounds or any(_is_among(each, self._computed) for each in given):
                self._computed.add(x.untyped_storage())
            if self._skips_identities and any(x is not each and torch.equal(x, each) for each in given):
                continue
            if rounds:
                # A kernel takes the logarithm of the sum from the input, so its error is of the input's size.
                size = x.abs().maximum(given[0].abs()) if name == "log_softmax" else x
                x += self._step * self._noise(x) * size.nan_to_num(0, 0, 0)
        return result

    def recomputed(self, saved: torch.Tensor) -> torch.Tensor:
        """A kernel's backward pass makes its probabilities again, as exp(score - logsumexp).

        So each errs by an epsilon of its score, and a row of them no longer sums to one.
        """
        if not _is_among(saved, self._probabilities):
            return saved
        reach = min(0.5, self._narrow + abs(self._step) / 4 * self._largest_score)
        rows = saved[..., :1] if saved.dim() else saved
        return saved * (1 + reach * (self._noise(saved) + self._noise(rows)))

    def _as_operand(self, x: torch.Tensor) -> torch.Tensor:
        return x * (1 + self._narrow * self._noise(x)) if _is_among(x, self._computed) else x

    def _follow(self, name: str, args: tuple[Any, ...], result: torch.Tensor) -> None:
        """Note which values are probabilities, and how large the scores are that they come from."""
        if name in ("amax", "max", *_SOFTMAXES) and result.numel():
            maxima = args[0].amax(args[1]) if name in _SOFTMAXES else result
            self._largest_score = max(self._largest_score, typical(maxima))
        is_scaled = name in _SCALINGS and _is_among(args[0], self._probabilities)
        if name in ("exp", "exp2", *_SOFTMAXES) or is_scaled:
            self._probabilities.add(result.untyped_storage())

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        self._seed += 101
        return noise(like, self._seed)


def is_rounded(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1


def noise(like: torch.Tensor, seed: int) -> torch.Tensor:
    generator = torch.Generator(like.device).manual_seed(seed)
    values = torch.empty(like.shape, dtype=torch.float64, device=like.device)
    return values.uniform_(-1, 1, generator=generator)


def _is_among(x: Any, storages: set[torch.UntypedStorage]) -> bool:
    return is_rounded(x) and x.layout == torch.strided and x.untyped_storage() in storages
