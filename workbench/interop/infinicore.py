"""Running an operator on InfiniCore's tensors: in their own memory, and on InfiniCore's stream."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from workbench.kernels.elementwise.promotion import dtype_name

_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def owns_any(*values: Any) -> bool:
    kind = getattr(sys.modules.get("infinicore"), "Tensor", None)
    return kind is not None and any(isinstance(each, kind) for each in values)


def call(name: str, operator: Callable[..., torch.Tensor], inputs: Sequence[Any], out: Any) -> Any:
    """Give `operator` torch's views of the tensors. A new result is InfiniCore's, and contiguous."""
    infinicore = sys.modules["infinicore"]
    if any(isinstance(each, torch.Tensor) for each in inputs) or not (out is None or owns_any(out)):
        raise TypeError(f"{name}: if one tensor is InfiniCore's, all must be; see infinicore.from_torch")
    if infinicore.is_graph_recording():
        raise RuntimeError(f"{name} cannot be recorded in an InfiniCore graph, whose replay would skip it")
    device, *others = (each.device for each in (*inputs, out) if owns_any(each))
    if other := next((each for each in others if each != device), None):
        raise RuntimeError(f"{name}: tensors must share a device, not {device} and {other}")
    if device.type not in ("cpu", "cuda"):
        raise RuntimeError(f"{name} runs on cuda and cpu tensors, not on {device.type}")

    result = operator(*(_form(name, each) if owns_any(each) else each for each in inputs), out=None)
    if out is None:
        dtype = getattr(infinicore, dtype_name(result.dtype))
        out = infinicore.empty(list(result.shape), dtype=dtype, device=device)
    elif tuple(out.shape) != result.shape:
        raise RuntimeError(
            f"{name}: out has shape {tuple(out.shape)} and the result {tuple(result.shape)}, "
            "and InfiniCore's tensors cannot be resized"
        )
    with _its_stream(infinicore, device):
        operator(*(_view(name, each) if owns_any(each) else each for each in inputs), out=_view(name, out))
    return out


def own_silu(input: Any, inplace: bool = False) -> Any:
    """Run InfiniCore's silu in InfiniCore's kernel, which it chooses whenever it is given `out`."""
    if not owns_any(input):
        raise NotImplementedError("silu of torch's tensors needs the ntops package, which is not installed")
    infinicore = sys.modules["infinicore"]
    return infinicore.nn.functional.silu(input, out=input if inplace else infinicore.empty_like(input))


def _its_stream(infinicore: Any, device: Any) -> AbstractContextManager[Any]:
    if device.type == "cpu":
        return nullcontext()
    infinicore.set_device(device)  # It has a stream for each device, and tells only the current one's.
    address = _capsule_address(infinicore.get_stream(), None)
    return torch.cuda.stream(torch.cuda.ExternalStream(address, torch.device("cuda", device.index)))


def _form(name: str, tensor: Any) -> torch.Tensor:
    """Return a meta tensor with the same dtype, shape and strides."""
    dtype = getattr(torch, repr(tensor.dtype).removeprefix("infinicore."), None)
    if dtype is None:
        raise NotImplementedError(f"{name} does not support {tensor.dtype} tensors")
    if min(strides := tensor.stride(), default=0) < 0:
        raise NotImplementedError(f"{name} does not support negative strides, such as {tuple(strides)}")
    return torch.empty_strided(tensor.shape, strides, dtype=dtype, device="meta")


def _view(name: str, tensor: Any) -> torch.Tensor:
    """Return a torch tensor over the same memory, which it does not keep alive."""
    form, address = _form(name, tensor), tensor.data_ptr()
    device = torch.device(tensor.device.type, tensor.device.index)
    if not (size := form.untyped_storage().nbytes()):
        return torch.empty_like(form, device=device)
    # The memory is taken as bytes, since the array interface has no bfloat16.
    if device.type == "cpu":
        memory = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
    else:
        interface = {"version": 2, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
    return memory.view(form.dtype).as_strided(form.shape, form.stride())
