"""Telling whether a reference is one function of a math library, however it is spelt.

Such a function is held to each element's own ULPs. A formula of several may be rounded in other places by a
correct kernel, and so may an activation, which is a formula that torch happens to have a name for.
"""

from contextlib import suppress
from itertools import cycle
from typing import Any

import torch

from workbench.backend.operators import Intercepting, computes, name_of
from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Function

_ACTIVATIONS = frozenset(
    ["celu", "elu", "gelu", "hardswish", "log_sigmoid_forward", "mish", "sigmoid", "silu", "softplus"]
)
_CASTS = ("to_copy", "clone", "copy")
_PROBES = (0.3, -0.7, 1.9, -2.6, 0.011, 5.2, 43.0, -0.0004)


def library_function(reference: Function, inputs: int, device: torch.device) -> str | None:
    """Name the operator of torch that the reference calls, if that by itself gives the same results."""
    probes = [torch.tensor(_PROBES, device=device).roll(3 * i) * (1 + i / 7) for i in range(inputs)]
    called: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []

    def note(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if computes(op) and not op._schema.is_mutable:
            called.append((op, args, kwargs))
        return op(*args, **kwargs)

    try:
        with Intercepting(note), uncompiled():
            wanted = pytree.tree_leaves(reference(*(x.clone() for x in probes)))
    except Exception:  # It takes no float32.
        return None
    for op, args, kwargs in sorted(called, key=lambda each: name_of(each[0]) in _CASTS):
        given = cycle(probes)
        args = tuple(next(given).to(x.dtype) if isinstance(x, torch.Tensor) and x.dim() else x for x in args)
        with suppress(RuntimeError, AssertionError):
            got = pytree.tree_leaves(op(*args, **kwargs))
            torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True, check_dtype=False)
            return None if name_of(op) in _ACTIVATIONS else name_of(op).removeprefix("special_")
    return None
