"""Running the reference in float64, and measuring how far rounding moves its results.

A correct kernel may round in other places than the reference does. So the float64 run is repeated with noise
of the size of a rounding: on each input in its own dtype, and on each computed value as in float32.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from workbench.backend.operators import Handler, Intercepting, in_float64, name_of
from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Call
from workbench.checking.judging import exact
from workbench.checking.reference.expected import Expected
from workbench.checking.reference.rounding import Rounding, is_rounded, noise
from workbench.checking.running.outcome import evaluate

Named = Mapping[str, torch.Tensor]

# A float32 sum of n terms in sequence errs by about the root of n epsilons, and a fast function by a few.
_LEAST_EPSILONS = 32
_SUMMED_IN_16_BITS = ("native_layer_norm_backward", "native_group_norm_backward", "embedding_dense_backward")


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


def gradients_as_on_a_gpu(expected: Expected) -> Named:
    """On the CPU some of torch's backward operators sum in 16 bits, which must not excuse a kernel."""

    def summing_widely(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if name_of(op) not in _SUMMED_IN_16_BITS:
            return result
        wide = in_float64(op, args, kwargs)
        return pytree.tree_map(lambda x, like: x if x is None else x.to(like.dtype), wide, result)

    gradients = [x.reference for x in expected.outputs if x.role == "gradient"]
    if not any(x.is_cpu and x.itemsize == 2 for x in gradients):
        return {}
    with Intercepting(summing_widely), uncompiled():
        found = evaluate(expected.operator.reference, expected.call.copy()).gradients
    return {name: x.to_dense() for name, x in found.items() if x is not None}


def accumulator_step(call: Call, dtype: torch.dtype) -> float:
    """Return the relative error that a kernel may make in each value that it computes for this dtype."""
    tensors = [x for x in call.tensors().values() if x.numel()]
    axis = max((n for x in tensors for n in x.shape), default=1)
    # A sequence in a paged cache is longer than any axis. Its length is a number that a block table can span.
    integers = [x for x in tensors if x.dtype in (torch.int32, torch.int64) and not x.is_sparse]
    spanned = axis * max((x.shape[1] for x in integers if x.dim() == 2), default=0)
    lengths = [n for x in integers if spanned and x.dim() == 1 and (n := int(x.max())) <= spanned]
    longest = max([axis, *lengths])
    return (
        max(_LEAST_EPSILONS, math.sqrt(longest)) * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    )


def only_moved(expected: Expected, precise: Named) -> set[str]:
    """Name the outputs that no arithmetic reaches, which noise on every computed value leaves as they are."""
    noisy = outputs_in_float64(
        expected, expected.call.widened(), Rounding(2.0**-20, 0, skips_identities=True)
    )
    return {name for name, x in noisy.items() if exact.same([x], [precise[name]])}


def disturbed(expected: Expected, dtype: torch.dtype, seeds: range) -> Iterator[tuple[float, Named]]:
    """For each seed, yield the outputs of two runs with opposite noise, and its size in roundings.

    Some runs have more noise, which finds the places where a result jumps, as at the kink of a ReLU.
    """
    step = accumulator_step(expected.call, dtype)
    narrow = torch.finfo(dtype).eps / 2 if dtype.itemsize == 2 else 0.0
    for seed in seeds:
        amplitude = 4.0 if seed % 4 == 3 else 1.0
        for sign in (amplitude, -amplitude):
            call = _with_noise(expected.call, expected.whole_numbers, sign, step, seed)
            rounding = Rounding(sign * step, seed, amplitude * narrow)
            with saved_tensors_hooks(torch.Tensor.detach, rounding.recomputed):
                found = outputs_in_float64(expected, call, rounding)
            yield amplitude, found


def whole_numbers(call: Call) -> frozenset[str]:
    """Name the floats that hold positions, counts or masks, which no kernel would round."""
    floats = {name: x.detach().to_dense() for name, x in call.tensors().items() if is_rounded(x)}
    return frozenset(name for name, x in floats.items() if x.any() and torch.equal(x, x.round()))


def _with_noise(call: Call, kept: Collection[str], amplitude: float, step: float, seed: int) -> Call:
    """The noise goes on each storage, so that views which share an element still agree."""
    wide = call.widened()
    done = {x.untyped_storage() for name, x in wide.tensors().items() if name in kept and not x.is_sparse}
    for position, (given, x) in enumerate(zip(call.tensors().values(), wide.tensors().values(), strict=True)):
        if is_rounded(given) and x.layout == torch.strided and x.untyped_storage() not in done:
            done.add(x.untyped_storage())
            values = x.detach().new_empty(0).set_(x.untyped_storage())
            sizes = values.abs().nan_to_num(0, 0, 0)
            if given.itemsize == 2:
                reach = torch.finfo(given.dtype).eps / 2 * sizes.log2().floor().exp2()
            else:
                reach = step * sizes
            # A zero moves just off its kink, where the choice of a gradient is free.
            values += amplitude * noise(values, 1000 * seed + position) * (reach + 1e-30 * (sizes == 0))
    return wide
