"""Arithmetic on shapes and strides: the result's layout, and the fewest dimensions that walk it."""

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import torch


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One per operand, in elements."""


def broadcast_strides(tensor: torch.Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    if (sizes := tensor.shape) == shape:
        return tensor.stride()
    missing = len(shape) - len(sizes)
    own = zip(sizes, tensor.stride(), shape[missing:], strict=True)
    return (0,) * missing + tuple([stride if size == wanted else 0 for size, stride, wanted in own])


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill one stretch of memory exactly, in any order of dimensions."""
    expected = 1
    for stride, size in sorted(
        (stride, size) for size, stride in zip(shape, strides, strict=True) if size > 1
    ):
        if stride != expected:
            return False
        expected *= size
    return True


def result_strides(
    shape: Sequence[int], tensors: Sequence[torch.Tensor], all_tensors: bool
) -> tuple[int, ...]:
    """The strides that torch gives a new result, down to those of its size-1 dimensions."""
    first = tensors[0]
    # The sort below would find this order too, at several times the cost.
    if (
        type(sum(shape)) is int
        and 1 not in shape
        and all(map(torch.Tensor.is_contiguous, tensors))
        and 0 not in shape
    ):
        return _packed(shape, range(len(shape))[::-1])
    if all_tensors and all(tensor.shape == first.shape for tensor in tensors):
        if all(tensor.is_contiguous() for tensor in tensors):
            return _packed(shape, range(len(shape))[::-1])
        if all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in tensors):
            return _packed(shape, (1, 3, 2, 0))
        if all(tensor.stride() == first.stride() for tensor in tensors) and is_dense(shape, first.stride()):
            return first.stride()
    return _packed(shape, _fastest_first(shape, [broadcast_strides(tensor, shape) for tensor in tensors]))


def _packed(shape: Sequence[int], fastest_first: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in fastest_first:
        strides[axis] = step
        step *= (size or 1) if isinstance(size := shape[axis], int) else torch.sym_max(size, 1)
    return tuple(strides)


def _fastest_first(shape: Sequence[int], operands: Sequence[Sequence[int]]) -> list[int]:
    """The first operand with an opinion orders two axes. That is not transitive, hence insertion."""

    def is_slower(axis: int, other: int) -> bool | None:
        for strides in operands:
            if strides[axis] == 0 or strides[other] == 0:
                continue
            if strides[axis] != strides[other]:
                return bool(strides[axis] > strides[other])
            if shape[axis] > shape[other]:
                return True
        return None

    order = list(range(len(shape)))[::-1]
    for start in range(1, len(order)):
        moving = start
        for earlier in range(start - 1, -1, -1):
            slower = is_slower(order[earlier], order[moving])
            if slower:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
            elif slower is not None:
                break
    return order


def merge(shape: Sequence[int], operands: Sequence[Sequence[int]], lead: int) -> list[Dimension]:
    """Dimensions in operand `lead`'s memory order, fastest first, merged wherever all operands allow."""
    merged: list[Dimension] = []
    following = None
    for _, size, strides in sorted(zip(operands[lead], shape, zip(*operands, strict=True), strict=True)):
        if size > 1:
            if strides == following:
                merged[-1] = Dimension(merged[-1].size * size, merged[-1].strides)
            else:
                merged.append(Dimension(size, strides))
            following = tuple([step * size for step in strides])
    return merged or [Dimension(1, (1,) * len(operands))]


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from the first to the last, both included."""
    if 0 in shape:
        return 0
    return 1 + sum(map(mul, shape, strides)) - sum(strides)
