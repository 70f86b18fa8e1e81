"""The rules for `out=`: casting, resizing, and which overlaps are refused."""

import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from workbench.kernels.elementwise import layout
from workbench.kernels.elementwise.promotion import Result, check_supported, dtype_name, kind


def as_targets(name: str, out: Any, count: int) -> tuple[torch.Tensor, ...]:
    targets = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(targets) != count or not all(isinstance(target, torch.Tensor) for target in targets):
        raise TypeError(f"{name}: out must be " + ("a tensor" if count == 1 else f"{count} tensors"))
    return targets


def prepare(name: str, targets: Sequence[torch.Tensor], result: Result, inputs: Sequence[Any]) -> bool:
    """Refuse an unusable target before any is touched, then resize those that need it. Were there any?"""
    for target, dtype in zip(targets, result.dtypes, strict=True):
        _check(name, target, result, dtype, inputs)
        if _overlaps_itself(target):
            raise RuntimeError(f"{name}: several elements of out share one memory location; clone() it first")
    misshapen = [target for target in targets if target.shape != result.shape]
    for target in misshapen:
        if target.numel():
            warnings.warn(
                f"{name}: out was resized from {tuple(target.shape)} to {result.shape}", stacklevel=4
            )
        target.resize_(result.shape).as_strided_(result.shape, result.strides)
    return bool(misshapen)


def copy_into(
    name: str, targets: Sequence[torch.Tensor], results: Sequence[torch.Tensor], inputs: Sequence[Any]
) -> None:
    """`out=` for a traced call, whose results were computed first."""
    for target, result in zip(targets, results, strict=True):
        described = Result(result.dtype, (result.dtype,), tuple(result.shape), result.stride(), result.device)
        _check(name, target, described, result.dtype, inputs)
        if target.shape != result.shape:
            target.resize_(result.shape)
        target.copy_(result)


def _check(
    name: str, target: torch.Tensor, result: Result, dtype: torch.dtype, inputs: Sequence[Any]
) -> None:
    check_supported(name, target)
    if target.device != result.device:
        raise RuntimeError(f"{name}: out is on {target.device} but the inputs are on {result.device}")
    if kind(dtype) > kind(target.dtype):
        raise RuntimeError(
            f"{name}: a {dtype_name(dtype)} result can't be cast to out's {dtype_name(target.dtype)}"
        )
    if target.shape != result.shape and any(target is each for each in inputs):
        raise RuntimeError(
            f"{name}: out is an input of shape {tuple(target.shape)}, but the result's is {result.shape}"
        )


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    if not tensor.numel():
        return False
    dimensions = sorted(
        (stride, size) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1
    )
    reach = 0
    for stride, size in dimensions:
        if stride <= reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    if layout.span(tensor.shape, tensor.stride()) < tensor.numel() or dimensions[0][0] == 0:
        return True
    # Dimensions that interleave, which only as_strided and unfold make: count the locations.
    offsets = np.zeros(1, np.int64)
    for stride, size in dimensions:
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return len(np.unique(offsets)) < len(offsets)


def is_same_walk(target: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether the two, started at one address, would hold each element in the same place."""
    strides = zip(target.shape, target.stride(), layout.broadcast_strides(other, target.shape), strict=True)
    return target.itemsize == other.itemsize and all(
        size == 1 or ours == theirs for size, ours, theirs in strides
    )


def refuse_shared_memory(name: str, target: torch.Tensor, other: torch.Tensor) -> None:
    """Interleaved views such as x[::2] and x[1::2] pass: only a shared byte is refused."""
    if np.shares_memory(_footprint(target), _footprint(other)):
        raise RuntimeError(
            f"{name}: out overlaps another operand in memory without being the same view; clone() one first"
        )


def _footprint(tensor: torch.Tensor) -> np.ndarray:
    """An array with the tensor's addresses, for NumPy's overlap solver. It is never read."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        "typestr": f"<i{tensor.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
