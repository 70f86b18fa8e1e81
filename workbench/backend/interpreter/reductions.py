"""The interpreter's reductions and scans, repaired for bfloat16, for NaN, and for speed."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, ScanOps

from workbench.backend.interpreter.floats import widened

_TRITONS_REDUCE, _ONE_BY_ONE, _TRITONS_SCAN = (
    ReduceOps.apply_impl,
    ReduceOps.generic_reduce,
    ScanOps.apply_impl,
)


def _in_float32(apply: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter would add up the bits of bfloat16 values as integers."""

    def through_float32(operation: Any, inputs: Any) -> Any:
        if not any(x.dtype.is_bf16() for x in inputs):
            return apply(operation, inputs)
        wide = [
            operation.to_tensor(widened(x.handle).data, tl.float32) if x.dtype.is_bf16() else x
            for x in inputs
        ]
        results = apply(operation, tuple(wide))
        return [
            y.to(x.dtype) if x.dtype.is_bf16() else y
            for x, y in zip(inputs, results if isinstance(results, list | tuple) else [results], strict=True)
        ]

    return through_float32


def _reduce_as_given(operation: Any, inputs: Any) -> Any:
    """A GPU sums 16-bit floats in their own type, and NumPy would sum them in float32."""
    if operation.combine_fn is tl.standard._sum_combine and inputs[0].dtype in (tl.float16, tl.bfloat16):
        return _by_pairs(operation, inputs)
    return _in_float32(_reduce)(operation, inputs)


def _reduce(operation: Any, inputs: Any) -> Any:
    combine, data, standard = operation.combine_fn, inputs[0].handle.data, tl.standard
    if combine is standard._elementwise_max or combine is standard._elementwise_min:
        # These skip NaN, as a GPU does, and do not warn of a row that holds nothing else.
        return operation.min_max(
            inputs[0], (np.fmax if combine is standard._elementwise_max else np.fmin).reduce
        )
    indexed = (standard._argmax_combine_tie_break_left, standard._argmin_combine_tie_break_left)
    if any(combine is each for each in indexed) and np.isnan(data).any():
        # NumPy would always choose the NaN. On a GPU the answer depends on where the NaN lies.
        return _by_pairs(operation, inputs)
    return _TRITONS_REDUCE(operation, inputs)


def _by_pairs(operation: Any, inputs: Any) -> Any:
    """Combine neighbours a whole block at a time. The interpreter would make a call for each element."""
    axis, combine = operation.axis, operation.combine_fn
    arrays = [x.handle.data.ravel() if axis is None else np.moveaxis(x.handle.data, axis, 0) for x in inputs]
    # A function that branches on its arguments cannot take blocks.
    with suppress(TypeError):
        while len(arrays[0]) > 1:
            pairs = [
                operation.to_tensor(array[start::2], x.dtype)
                for start in (0, 1)
                for array, x in zip(arrays, inputs, strict=True)
            ]
            results = combine(*pairs)
            arrays = [
                np.broadcast_to(y.handle.data, pairs[0].handle.data.shape)
                for y in (results if len(inputs) > 1 else [results])
            ]
        arrays = [each[0] for each in arrays]
        if operation.keep_dims:
            axes = tuple(range(len(inputs[0].shape))) if axis is None else axis
            arrays = [np.expand_dims(each, axes) for each in arrays]
        return [operation.to_tensor(array, x.dtype) for array, x in zip(arrays, inputs, strict=True)]
    return _ONE_BY_ONE(ReduceOps(axis, SimpleNamespace(fn=combine), operation.keep_dims), inputs)


def _scan(operation: Any, inputs: Any) -> Any:
    combine = operation.combine_fn
    if combine is not tl.standard._sum_combine and combine is not tl.standard._prod_combine:
        operation.combine_fn = SimpleNamespace(fn=combine)  # Its own `fn` has not been rewritten.
    return _TRITONS_SCAN(operation, inputs)


REDUCTIONS = [
    (ReduceOps, "apply_impl", _reduce_as_given),
    (ReduceOps, "generic_reduce", _by_pairs),
    (ScanOps, "apply_impl", _in_float32(_scan)),
]
