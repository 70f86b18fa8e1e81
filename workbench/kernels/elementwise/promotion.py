"""torch's rules for the dtype, shape and device of an elementwise result."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
import triton.language as tl

from workbench.kernels.elementwise import layout
from workbench.kernels.elementwise.definition import Definition

TRITON_DTYPES = {
    torch.bool: tl.int1,
    torch.uint8: tl.uint8,
    torch.uint16: tl.uint16,
    torch.uint32: tl.uint32,
    torch.uint64: tl.uint64,
    torch.int8: tl.int8,
    torch.int16: tl.int16,
    torch.int32: tl.int32,
    torch.int64: tl.int64,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}


class Result(NamedTuple):
    """What a call will produce. Sizes are symbolic while torch.compile traces."""

    common: torch.dtype
    dtypes: tuple[torch.dtype, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device


def describe(definition: Definition, inputs: Sequence[Any]) -> Result:
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    for tensor in tensors:
        check_supported(definition.name, tensor)
    # Only this much of the inputs decides the dtypes and the device, so a new shape need not repeat that.
    key = (
        torch.get_default_dtype(),
        *[(x.dtype, x.device, not x.ndim) if isinstance(x, torch.Tensor) else type(x) for x in inputs],
    )
    if not (promoted := definition.promotions.get(key)):
        promoted = definition.promotions[key] = _promoted(definition, inputs, tensors)
    common, dtypes, device = promoted
    shape = _broadcast_shape(definition.name, tensors)
    return Result(
        common, dtypes, shape, layout.result_strides(shape, tensors, len(tensors) == len(inputs)), device
    )


def _promoted(
    definition: Definition, inputs: Sequence[Any], tensors: Sequence[torch.Tensor]
) -> tuple[torch.dtype, tuple[torch.dtype, ...], torch.device]:
    name = definition.name
    if not tensors:
        raise TypeError(f"{name} needs at least one tensor among its inputs")
    common = common_dtype(inputs)
    if definition.to_float and not common.is_floating_point:
        common = torch.get_default_dtype()
    if definition.widened and common in (torch.float16, torch.bfloat16):
        common = torch.float32
    if definition.dtypes is not None and common not in definition.dtypes:
        supported = ", ".join(dtype_name(dtype) for dtype in definition.dtypes)
        raise TypeError(f"{name} does not support {dtype_name(common)}; it takes {supported}")
    return (
        common,
        tuple([definition.outputs[each] or common for each in definition.stored]),
        _device(name, tensors),
    )


def check_supported(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in TRITON_DTYPES:
        raise TypeError(f"{name} does not support {dtype_name(tensor.dtype)} tensors")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} takes ordinary strided tensors, not sparse or nested ones")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def common_dtype(inputs: Sequence[Any]) -> torch.dtype:
    """Tensors with dimensions outrank 0-dim ones, which outrank numbers, unless of a lower kind."""
    ranks: tuple[list[torch.dtype], ...] = ([], [], [])
    for each in inputs:
        if isinstance(each, torch.Tensor):
            ranks[0 if each.dim() else 1].append(each.dtype)
        elif isinstance(each, float | torch.SymFloat):
            ranks[2].append(torch.get_default_dtype())
        else:
            ranks[2].append(torch.bool if isinstance(each, bool | torch.SymBool) else torch.int64)
    return max([reduce(torch.promote_types, dict.fromkeys(dtypes)) for dtypes in ranks if dtypes], key=kind)


def kind(dtype: torch.dtype) -> int:
    """bool is 0, the integers 1 and the floats 2."""
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _broadcast_shape(name: str, tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    shapes = [tensor.shape for tensor in tensors]
    shape = [1] * max(map(len, shapes))
    for sizes in shapes:
        for axis, size in enumerate(sizes, len(shape) - len(sizes)):
            if shape[axis] == 1:
                shape[axis] = size
            elif size != 1 and size != shape[axis]:
                named = " and ".join(str(tuple(each)) for each in shapes)
                raise RuntimeError(f"{name}: shapes {named} do not broadcast, at dimension {axis}")
    return tuple(shape)


def _device(name: str, tensors: Sequence[torch.Tensor]) -> torch.device:
    # As in torch, a 0-dim CPU tensor may join tensors of any device.
    devices = {tensor.device for tensor in tensors if tensor.dim() or tensor.device.type != "cpu"}
    if len(devices) > 1:
        raise RuntimeError(
            f"{name}: tensors must share a device, not {' and '.join(sorted(map(str, devices)))}"
        )
    return devices.pop() if devices else torch.device("cpu")
