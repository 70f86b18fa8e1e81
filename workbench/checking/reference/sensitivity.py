"""Running the reference in float64, and measuring how far rounding moves its results.

A correct kernel may round in other places than the reference does. So the float64 run is repeated with noise
of the size of a rounding: on each input in its own dtype, and on each computed value as in float32.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from workbench.backend.operators import Handler, Intercepting, computes, in_float64, name_of
from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Call
from workbench.checking.judging import exact
from workbench.checking.reference.expected import Expected
from workbench.checking.running.outcome import evaluate

Named = Mapping[str, torch.Tensor]

# A float32 sum of n terms in sequence errs by about the root of n epsilons, and a fast function by a few.
_LEAST_EPSILONS = 32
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


def outputs_in_float64(expected: Expected, call: Call, handler: Handler = in_float64) -> Named:
    """Return the reference's outputs by name, or none if it does not run in float64."""
    try:
        with Intercepting(handler), uncompiled():
            outcome = evaluate(expected.operator.reference, call)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return {}
    pairs = zip(expected.outputs, expected.as_pure().outputs_of(outcome), strict=True)
    return {x.name: y.detach().to_dense() for x, y in pairs if y is not None and y.shape == x.reference.shape}


def accumulator_step(call: Call, dtype: torch.dtype) -> float:
    """Return the relative error that a kernel may make in each value that it computes for this dtype."""
    longest = max((n for x in call.tensors().values() for n in x.shape), default=1)
    return (
        max(_LEAST_EPSILONS, math.sqrt(longest)) * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    )


def only_moved(expected: Expected, precise: Named) -> set[str]:
    """Name the outputs that no arithmetic reaches, which noise on every computed value leaves as they are."""
    noisy = outputs_in_float64(
        expected, expected.call.widened(), _Rounding(2.0**-20, 0, skips_identities=True)
    )
    return {name for name, x in noisy.items() if exact.same([x], [precise[name]])}


def disturbed(expected: Expected, dtype: torch.dtype, seeds: range) -> Iterator[tuple[float, Named]]:
    """For each seed, yield the outputs of two runs with opposite noise, and its size in roundings.

    Some runs have more noise, which finds the places where a result jumps, as at the kink of a ReLU.
    """
    step = accumulator_step(expected.call, dtype)
    for seed in seeds:
        amplitude = 4.0 if seed % 4 == 3 else 1.0
        for sign in (amplitude, -amplitude):
            call = _with_noise(expected.call, expected.whole_numbers, sign, step, seed)
            yield amplitude, outputs_in_float64(expected, call, _Rounding(sign * step, seed))


def whole_numbers(call: Call) -> frozenset[str]:
    """Name the floats that hold positions, counts or masks, which no kernel would round."""
    floats = {name: x.detach().to_dense() for name, x in call.tensors().items() if _is_rounded(x)}
    return frozenset(name for name, x in floats.items() if x.any() and torch.equal(x, x.round()))


def _is_rounded(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.itemsize > 1


def _with_noise(call: Call, kept: Collection[str], amplitude: float, step: float, seed: int) -> Call:
    """The noise goes on each storage, so that views which share an element still agree."""
    wide = call.widened()
    done = {x.untyped_storage() for name, x in wide.tensors().items() if name in kept and not x.is_sparse}
    for position, (given, x) in enumerate(zip(call.flatten()[0], wide.flatten()[0], strict=True)):
        if _is_rounded(given) and x.layout == torch.strided and x.untyped_storage() not in done:
            done.add(x.untyped_storage())
            values = x.detach().new_empty(0).set_(x.untyped_storage())
            sizes = values.abs().nan_to_num(0, 0, 0)
            if given.itemsize == 2:
                reach = torch.finfo(given.dtype).eps / 2 * sizes.log2().floor().exp2()
            else:
                reach = step * sizes
            # A zero moves just off its kink, where the choice of a gradient is free.
            values += amplitude * _noise(values, 1000 * seed + position) * (reach + 1e-30 * (sizes == 0))
    return wide


class _Rounding:
    """A handler that moves each computed value by up to `step` of itself."""

    def __init__(self, step: float, seed: int, skips_identities: bool = False) -> None:
        self._step, self._seed, self._skips_identities = step, 7919 * (seed + 1), skips_identities

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = in_float64(op, args, kwargs)
        adds = "reduce" in kwargs or (name_of(op).startswith("index_put") and any(x is True for x in args))
        if not computes(op) or (name_of(op) in _UNROUNDED and not adds):
            return result
        given = [x for x in pytree.tree_leaves(args) if _is_rounded(x)]
        for x in pytree.tree_leaves(result) if given else ():
            if _is_rounded(x) and x.layout == torch.strided and 0 not in x.stride():
                if self._skips_identities and any(x is not each and torch.equal(x, each) for each in given):
                    continue
                self._seed += 101
                # A kernel takes the logarithm of the sum from the input, so its error is of the input's size.
                size = x.abs().maximum(given[0].abs()) if name_of(op) == "log_softmax" else x
                x += self._step * _noise(x, self._seed) * size.nan_to_num(0, 0, 0)
        return result


def _noise(like: torch.Tensor, seed: int) -> torch.Tensor:
    generator = torch.Generator(like.device).manual_seed(seed)
    noise = torch.empty(like.shape, dtype=torch.float64, device=like.device)
    return noise.uniform_(-1, 1, generator=generator)
