"""The shortest way to a plan: recognising a call on tensors like those of an earlier call.

Reading each tensor's dtype, shape, strides and device in Python costs as much as the launch. One
guard in C++ compares them all, along with the negative bit and whether a gradient is needed.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from torch import Tensor

from workbench.backend import torch_compat
from workbench.kernels.elementwise.geometry import VECTOR_BYTES
from workbench.kernels.elementwise.plan import Plan

_MOST_PER_SHAPE = 8
_address = Tensor.data_ptr


class Repeats:
    def __init__(self) -> None:
        self._by_shape: dict[Any, list[tuple[int, Callable[..., bool], Plan]]] = {}

    def remember(self, operands: Sequence[Any], plan: Plan) -> None:
        """Only for calls whose plan nothing outside the guard could change."""
        plain = all(
            type(x) is Tensor and not x.requires_grad and not x.data_ptr() % VECTOR_BYTES for x in operands
        )
        if plain and (fits := torch_compat.guard(operands)):
            known = self._by_shape.get(operands[0].shape, [])
            self._by_shape[operands[0].shape] = [(len(operands), fits, plan), *known][:_MOST_PER_SHAPE]

    def run(self, operands: Sequence[Any]) -> Any:
        """The call's result, or None if it is no repeat."""
        if type(operands[0]) is Tensor and not operands[0].is_nested:
            for count, fits, plan in self._by_shape.get(operands[0].shape, ()):
                if count == len(operands) and fits(*operands):
                    addresses = [*map(_address, operands)]
                    if not reduce(or_, addresses) % VECTOR_BYTES:
                        return plan.run(operands, addresses)
        return None

    def clear(self) -> None:
        self._by_shape.clear()
