"""The arguments of timed calls: restored before each call, and at a new address each time."""

from collections.abc import Callable
from itertools import count

import torch

from workbench.calls.call import Call

# torch's allocator aligns to this many bytes, so a shifted tensor is as well aligned as a new one.
_ALIGNMENT = 512
_SHIFTS = 1 << 14


class Buffers:
    """Each copy lies a little further into one arena, so no launcher can know a tensor or its address.

    apart: how many copies may be in use at once. By default a copy overwrites the one before it.
    """

    def __init__(self, call: Call, apart: int = 0) -> None:
        self._leaves, self._rebuild = call.flatten()
        self._turns, self._places = count(), apart or _SHIFTS
        self._arenas: dict[torch.UntypedStorage, tuple[torch.UntypedStorage, int]] = {}
        for storage in {x.untyped_storage() for x in self._leaves if _is_strided(x)}:
            step = storage.nbytes() + -storage.nbytes() % _ALIGNMENT if apart else _ALIGNMENT
            size = storage.nbytes() + step * (self._places - 1)
            self._arenas[storage] = (
                torch.empty(size, dtype=torch.uint8, device=storage.device).untyped_storage(),
                step,
            )

    def next(self) -> tuple[Call, Callable[[], None]]:
        """Return the next copy, and the function that gives it its values."""
        place = next(self._turns) % self._places
        copies = {
            storage: arena[place * step : place * step + storage.nbytes()]
            for storage, (arena, step) in self._arenas.items()
        }
        views = {
            id(x): x.new_empty(0)
            .set_(copies[x.untyped_storage()], x.storage_offset(), x.shape, x.stride())
            .requires_grad_(x.requires_grad)
            for x in self._leaves
            if _is_strided(x)
        }

        def restore() -> None:
            for storage, copy in copies.items():
                copy.copy_(storage, non_blocking=True)

        return self._rebuild([views.get(id(x), x) for x in self._leaves]), restore


def _is_strided(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested
