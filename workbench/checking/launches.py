"""Faults of launching, which show whatever the arithmetic: sizes, layouts, stray writes and races."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.checking import exact
from workbench.checking.answers import picked

_GUARD_BYTES = 1 << 18
_SIZES = (1, 17, 1023, 4099)
_ALLOCATORS = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_FILLERS = (
    torch.zeros,
    torch.zeros_like,
    torch.Tensor.new_zeros,
    torch.full,
    torch.full_like,
    torch.ones_like,
)

View = Callable[[torch.Tensor], torch.Tensor]
Judge = Callable[[Sequence[Any], torch.Tensor, Sequence[torch.Tensor]], str | None]
"""Given outputs, each element's position in the flat inputs, and the inputs as laid out, a fault or None."""


class Fenced(TorchFunctionMode):
    """Puts one byte on both sides of each tensor made inside it, and in it too if it is uninitialised."""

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
        ):
            return made
        size = made.untyped_storage().nbytes() + 2 * _GUARD_BYTES
        self._buffers.append(torch.full((size,), self._poison, dtype=torch.uint8, device=made.device))
        storage = self._buffers[-1].untyped_storage()
        fenced = made.new_empty(0).set_(storage, _GUARD_BYTES // made.itemsize, made.shape, made.stride())
        return fenced.copy_(made) if function in _FILLERS else fenced

    def overrun(self) -> bool:
        fences = (part for each in self._buffers for part in (each[:_GUARD_BYTES], each[-_GUARD_BYTES:]))
        return any((fence != self._poison).any() for fence in fences)


def run_fenced(
    function: Callable[..., Any], inputs: Sequence[torch.Tensor]
) -> tuple[tuple[Any, ...], str | None]:
    """The outputs of a call, and any fault that two runs on poisoned memory show."""
    runs = []
    for poison in (0x55, 0xAA):
        with Fenced(poison) as fences:
            copies = [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device) for x in inputs
            ]
            outputs = exact.as_outputs(
                function(*(copy.copy_(x) for copy, x in zip(copies, inputs, strict=True)))
            )
        if fences.overrun():
            return outputs, "it wrote outside a tensor"
        if changed := exact.input_fault(copies, inputs):
            return outputs, changed
        runs.append(outputs)
    for first, second in zip(*runs, strict=True):
        if isinstance(first, torch.Tensor) and (count := int(exact.differing(first, second).sum())):
            return outputs, f"{count} elements were left unwritten, or differ between runs"
    return outputs, None


def fault(function: Callable[..., Any], inputs: Sequence[torch.Tensor], judge: Judge) -> str | None:
    """The first fault on awkward sizes and layouts, filled with elements of these flat inputs."""
    generator = torch.Generator().manual_seed(0)
    for name, shape, views in _arrangements(len(inputs)):
        picks = torch.randint(len(inputs[0]), (prod(shape),), generator=generator).view(shape)
        arranged = [view(x) for view, x in zip(views, picked(inputs, inputs[0].shape, picks), strict=True)]
        try:
            got, found = run_fenced(function, arranged)
        except Exception as error:
            refused = isinstance(error.__cause__ or error, AssertionError | ValueError | NotImplementedError)
            if not refused or all(x.is_contiguous() for x in arranged):
                raise
            continue  # refusing a layout is no fault; misreading it is
        if found := found or judge(got, picks, arranged):
            return f"{name}: {found}"
    return None


def _arrangements(count: int) -> Iterator[tuple[str, tuple[int, ...], list[View]]]:
    def same(x: torch.Tensor) -> torch.Tensor:
        return x

    def transposed(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    for size in _SIZES:
        yield f"length {size}", (size,), [same] * count
    yield "shape (3, 5, 7)", (3, 5, 7), [same] * count
    yield "last input transposed", (33, 65), [*[same] * (count - 1), transposed]
    if count > 1:
        yield "all inputs transposed", (33, 65), [transposed] * count
    yield "every second element", (515,), [lambda x: x.repeat_interleave(2)[::2]] * count
    yield "padded rows", (9, 70), [lambda x: torch.cat([x, x[:, :31]], 1)[:, :70]] * count
