"""Which calls the reference takes, and can answer meaningfully."""

from contextlib import suppress
from typing import Any

import torch

from workbench.backend.operators import Intercepting, name_of
from workbench.backend.torch_compat import pytree, uncompiled
from workbench.calls.call import Call, Function
from workbench.calls.structure import is_index
from workbench.checking.reference.expected import Expected
from workbench.checking.running.outcome import evaluate

# The CPU takes a moment for this many elements.
SMALL = 1 << 21
_STORES_BY_INDEX = ("index_put", "index_put_impl", "index_copy", "scatter", "put")


class Legality:
    """The reference is asked on the CPU, since on a GPU it answers a bad index by ending the context."""

    def __init__(self, reference: Function, example: Call) -> None:
        self._reference = reference
        self._has_indices = any(map(is_index, example.tensors().values()))
        self._repeats = _has_repeats(example)
        self._devices = [
            each for each in ("cpu", "meta") if self._applies(each, example) and self._runs(example, each)
        ]

    def accepts(self, call: Call) -> bool:
        if "cpu" in self._devices or "meta" in self._devices:
            device = (
                "cpu"
                if elements(call) <= SMALL or self._has_indices or "meta" not in self._devices
                else "meta"
            )
            return self._runs(call, device)
        return not self._has_indices and self._runs(call, None)

    def largest(self, call: Call) -> int:
        """Count the elements of the largest tensor that the reference makes, or 0 if it refuses."""
        with suppress(Exception):
            return max(size for _, size in self._operators(call, "cpu" if "cpu" in self._devices else None))
        return 0

    def _applies(self, device: str, example: Call) -> bool:
        return device == "cpu" or elements(example) > SMALL

    def _runs(self, call: Call, device: str | None) -> bool:
        with suppress(Exception):
            stores = any(name in _STORES_BY_INDEX for name, _ in self._operators(call, device))
            # Where repeated indices store to one place, any of their values may stay.
            return not (stores and not self._repeats and _has_repeats(call))
        return False

    def _operators(self, call: Call, device: str | None) -> list[tuple[str, int]]:
        seen = [("", max((x.numel() for x in call.tensors().values()), default=0))]

        def note(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = op(*args, **kwargs)
            adds = "reduce" in kwargs or any(each is True for each in args)
            seen.extend(
                ("" if adds else name_of(op), x.numel())
                for x in pytree.tree_leaves(result)
                if isinstance(x, torch.Tensor)
            )
            return result

        copy = call.changed(incoming=None).copy(device)
        with Intercepting(note), uncompiled(), torch.no_grad():
            evaluate(self._reference, copy)
        return seen


def is_meaningful(expected: Expected) -> bool:
    """The reference must give numbers, and overflow only where it does so in float64 too."""
    floats = [
        each for each in expected.outputs if each.reference.is_floating_point() and each.reference.numel()
    ]
    for output in floats:
        narrow, exact = (
            x.double() for x in (output.reference, output.reference if output.exact is None else output.exact)
        )
        if (
            narrow.isnan().any()
            or exact.isnan().any()
            or not torch.equal(narrow.isinf(), exact.isinf())
            or narrow.isinf().all()
        ):
            return False
    return bool(expected.outputs)


def elements(call: Call) -> int:
    return sum(x.numel() for x in call.tensors().values())


def _has_repeats(call: Call) -> bool:
    return any(is_index(x) and len(x.unique()) < x.numel() for x in call.tensors().values())
