"""A stand-in for InfiniCore, with the behaviour of its Python package at commit 2cec6ce6.

Only what our operators meet is here. A tensor shows nothing of torch: it has an address, lists for its
shape and strides, and a dtype and a device of its own. The stream of each GPU comes as a capsule.
"""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import torch

_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@dataclass(frozen=True)
class device:
    type: str = "cpu"
    index: int = 0


@dataclass(frozen=True)
class dtype:
    name: str

    def __repr__(self):
        return f"infinicore.{self.name}"


for _name in (
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float8",
    "float16",
    "bfloat16",
    "float32",
    "float64",
):
    globals()[_name] = dtype(_name)


class Tensor:
    def __init__(self, address, shape, strides, dtype, device):
        self.shape, self.dtype, self.device = list(shape), dtype, device
        self.data_ptr, self.stride = lambda: address, lambda: list(strides)


memory = {}  # It holds the torch tensor behind each of ours, for the tests to read.
recording, current = False, device()


def over(tensor):
    place = device(tensor.device.type, tensor.device.index or 0)
    kind = dtype(str(tensor.dtype).removeprefix("torch."))
    memory[ours := Tensor(tensor.data_ptr(), tensor.shape, tensor.stride(), kind, place)] = tensor
    return ours


def empty(size, *, dtype, device):
    return over(torch.empty(size, dtype=getattr(torch, dtype.name), device=f"{device.type}:{device.index}"))


def empty_like(input):
    return empty(input.shape, dtype=input.dtype, device=input.device)


def is_graph_recording():
    return recording


def set_device(place):
    global current
    current = place


@cache
def stream_of(place):
    return torch.cuda.Stream(place.index)


def get_stream():
    return None if current.type == "cpu" else _capsule(stream_of(current).cuda_stream, None, None)


def _silu(input, inplace=False, *, out=None):
    if out is None:
        return ntops.torch.silu(input, inplace=inplace)
    memory[out].copy_(torch.nn.functional.silu(memory[input]))
    return out


nn = SimpleNamespace(functional=SimpleNamespace(silu=_silu))

import ntops  # noqa: E402  (InfiniCore does this last.)

for _name in ntops.torch.__all__:
    getattr(ntops.torch, _name).__globals__["torch"] = sys.modules[__name__]
