"""Poisoned memory, which shows what a kernel leaves unwritten and where it writes too far."""

import os
from collections.abc import MutableMapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch

from workbench.backend.modes import LastingMode
from workbench.checking.judging.exact import bits

POISONS = (0x55, 0xAA)
_GUARD_BYTES = 0 if os.environ.get("WORKBENCH_NO_FENCES") else 1 << 18
ALLOCATORS = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_FILLERS = (
    torch.zeros,
    torch.zeros_like,
    torch.Tensor.new_zeros,
    torch.full,
    torch.full_like,
    torch.ones,
    torch.ones_like,
    torch.rand,
    torch.rand_like,
    torch.randn,
    torch.randn_like,
    torch.randint,
)
_MAKERS = {*ALLOCATORS, *_FILLERS}


def poisoned_like(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    tensors = [torch.empty_like(each) for each in results]
    for tensor in tensors:
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(POISONS[0])
    return tensors


def is_poison(x: torch.Tensor) -> torch.Tensor:
    """Mark the elements that still hold the first poison. A single byte may be that by chance."""
    if x.itemsize == 1 or x.is_complex():
        return torch.zeros_like(x, dtype=torch.bool)
    return bits(x) == poison_bits(x.itemsize)


def poison_bits(itemsize: int) -> int:
    return int.from_bytes(bytes([POISONS[0]] * itemsize))


class Fenced(LastingMode):
    """A tensor made inside this mode has the poison on both sides, and in it too if it is uninitialised.

    keeps: whether the tensors are kept alive, so that `overrun` also judges those that were temporary.
    """

    def __init__(self, poison: int, keeps: bool = True) -> None:
        self._poison = poison
        self._buffers: MutableMapping[torch.UntypedStorage, torch.Tensor] = (
            {} if keeps else WeakKeyDictionary()
        )

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = function(*args, **(kwargs := kwargs or {}))
        is_new = function in _MAKERS and kwargs.get("out") is None and not kwargs.get("pin_memory")
        if not is_new or not self.applies_to(made):
            return made
        size = made.untyped_storage().nbytes() + 2 * _GUARD_BYTES
        buffer = torch.full((size,), self._poison, dtype=torch.uint8, device=made.device)
        storage = buffer.untyped_storage()[_GUARD_BYTES : size - _GUARD_BYTES]
        self._buffers[storage] = buffer
        fenced = made.new_empty(0).set_(storage, 0, made.shape, made.stride())
        if function in _FILLERS:
            fenced.copy_(made.detach())
        return fenced.requires_grad_(made.requires_grad)

    def applies_to(self, x: torch.Tensor) -> bool:
        return is_dense(x)

    def overrun(self) -> bool:
        return any(map(self.is_overrun, self._buffers))

    def is_overrun(self, storage: torch.UntypedStorage) -> bool:
        """Say whether something was written beside this storage. One that has no fences never is."""
        if (buffer := self._buffers.get(storage)) is None:
            return False
        fences = buffer[:_GUARD_BYTES], buffer[len(buffer) - _GUARD_BYTES :]
        return any((fence != self._poison).any() for fence in fences)


def is_dense(x: torch.Tensor) -> bool:
    """Say whether it is an ordinary tensor with memory of its own."""
    return type(x) is torch.Tensor and x.layout == torch.strided and not x.is_meta and x.numel() > 0
