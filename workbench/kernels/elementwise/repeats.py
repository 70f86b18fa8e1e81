"""The shortest way to a plan: recognising a call on operands like those of an earlier call.

Reading each tensor's dtype, shape, strides and device in Python costs as much as the launch. One
guard in C++ compares them all, along with the type, the negative bit and whether a gradient is needed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from math import gcd
from typing import Any

from torch import Tensor

from workbench.backend import torch_compat
from workbench.kernels.elementwise.geometry import VECTOR_BYTES
from workbench.kernels.elementwise.plan import Plan

Matcher = Callable[[Sequence[Any]], list[Any] | None]
"""It returns the addresses and numbers of operands that fit."""

Repeats = dict[Any, list[tuple[Matcher, Plan, bool]]]
"""By the first operand's shape: a matcher, its plan, and whether an input requires a gradient."""

_MOST_PER_SHAPE = 8
_address = Tensor.data_ptr


def remember(repeats: Repeats, operands: Sequence[Any], plan: Plan) -> None:
    # A dtype that no input has may be torch's default, which can change between calls.
    if any(getattr(x, "dtype", None) == plan.common for x in operands[: len(operands) - plan.outs]):
        known = repeats.setdefault(getattr(operands[0], "shape", None), [])
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if len(known) < _MOST_PER_SHAPE and (fits := torch_compat.guard(tensors)):
            known.append((_matcher(operands, fits), plan, any(x.requires_grad for x in tensors)))


def _matcher(operands: Sequence[Any], fits: Callable[..., bool]) -> Matcher:
    is_tensor = [isinstance(x, Tensor) for x in operands]
    offsets = [(i, _address(x) % VECTOR_BYTES) for i, x in enumerate(operands) if is_tensor[i]]
    if all(is_tensor) and not any(offset for _, offset in offsets):
        return partial(_aligned_tensors, len(operands), fits)
    return partial(_any_operands, [*map(type, operands)], is_tensor, offsets, fits)


def _aligned_tensors(count: int, fits: Callable[..., bool], operands: Sequence[Any]) -> list[Any] | None:
    if len(operands) == count and fits(*operands):
        addresses = [*map(_address, operands)]
        if gcd(VECTOR_BYTES, *addresses) == VECTOR_BYTES:
            return addresses
    return None


def _any_operands(
    types: list[type],
    is_tensor: list[bool],
    offsets: list[tuple[int, int]],
    fits: Callable[..., bool],
    operands: Sequence[Any],
) -> list[Any] | None:
    if [*map(type, operands)] != types or not fits(*compress(operands, is_tensor)):
        return None
    arguments = [*operands]
    for position, offset in offsets:
        arguments[position] = address = _address(operands[position])
        if address % VECTOR_BYTES != offset:
            return None
    return arguments
