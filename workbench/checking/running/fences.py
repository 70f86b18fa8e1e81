"""Poisoned memory, which shows what a kernel leaves unwritten and where it writes too far."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.checking.judging.exact import bits

POISONS = (0x55, 0xAA)
_GUARD_BYTES = 0 if os.environ.get("WORKBENCH_NO_FENCES") else 1 << 18
_ALLOCATORS = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_FILLERS = (
    torch.zeros,
    torch.zeros_like,
    torch.Tensor.new_zeros,
    torch.full,
    torch.full_like,
    torch.ones_like,
)


def poisoned_like(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    tensors = [torch.empty_like(each) for each in results]
    for tensor in tensors:
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(POISONS[0])
    return tensors


def is_poison(x: torch.Tensor) -> torch.Tensor:
    """Mark the elements that still hold the first poison. A single byte may be that by chance."""
    if x.itemsize == 1 or x.is_complex():
        return torch.zeros_like(x, dtype=torch.bool)
    return bits(x) == int.from_bytes(bytes([POISONS[0]] * x.itemsize))


class Fenced(TorchFunctionMode):
    """A tensor made inside this mode has the poison on both sides, and in it too if it is uninitialised."""

    def __init__(self, poison: int) -> None:
        self._poison = poison
        self._buffers: list[torch.Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = function(*args, **(kwargs or {}))
        if (
            function not in (*_ALLOCATORS, *_FILLERS)
            or made.is_meta
            or not made.numel()
            or made.requires_grad
            or made.layout != torch.strided
        ):
            return made
        size = made.untyped_storage().nbytes() + 2 * _GUARD_BYTES
        self._buffers.append(torch.full((size,), self._poison, dtype=torch.uint8, device=made.device))
        storage = self._buffers[-1].untyped_storage()[_GUARD_BYTES : size - _GUARD_BYTES]
        fenced = made.new_empty(0).set_(storage, 0, made.shape, made.stride())
        return fenced.copy_(made) if function in _FILLERS else fenced

    def overrun(self) -> bool:
        fences = (
            part for each in self._buffers for part in (each[:_GUARD_BYTES], each[len(each) - _GUARD_BYTES :])
        )
        return any((fence != self._poison).any() for fence in fences)
