"""Noting false hints of alignment.

A false `tl.multiple_of` or `tl.max_contiguous` is common and harmless on an axis that is not loaded in
vectors. So it is a fault only where the compiled kernel uses a wider vector than the addresses allow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from workbench.backend.interpreter import trace


def _hint(holds: Callable[[np.ndarray, int, int], bool]) -> Callable[..., Any]:
    def hint(input: Any, values: Any, **_: Any) -> Any:
        if not isinstance(input, tl.tensor):
            return input
        claims = [int(each) for each in (values if isinstance(values, list | tuple | tl.tuple) else [values])]
        if len(claims) != max(1, len(input.shape)):
            raise ValueError("a hint needs one value for each dimension")
        step = max(1, input.dtype.element_ty.primitive_bitwidth // 8) if input.dtype.is_ptr() else 1
        data = input.handle.data.astype(np.int64)
        if not all(holds(np.moveaxis(data, axis, -1), n, step) for axis, n in enumerate(claims)):
            trace.note("false hint")
        return input

    return hint


def _runs_start_at_multiples(x: np.ndarray, n: int, step: int) -> bool:
    starts = np.diff(x, prepend=x[..., :1]) != step
    return not (x[starts] % n).any()


def _runs_are_as_long(x: np.ndarray, n: int, step: int) -> bool:
    n = min(n, x.shape[-1])
    return x.shape[-1] % n != 0 or bool((np.diff(x.reshape(-1, n)) == step).all())


HINTS = [
    (module, name, _hint(holds))
    for module in (tl, tl.core)
    for name, holds in (("multiple_of", _runs_start_at_multiples), ("max_contiguous", _runs_are_as_long))
]
