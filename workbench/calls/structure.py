"""What an example's values say about a tensor's purpose, which a variation must respect."""

from collections.abc import Iterable
from itertools import permutations
from typing import Literal

import torch

from workbench.calls.call import Call
from workbench.kernels.elementwise.layout import span


def entangled(tensors: Iterable[torch.Tensor]) -> set[torch.Tensor]:
    """Find the views that alias or interleave with another. Separate stretches of one buffer do neither."""

    def stretch(x: torch.Tensor) -> range:
        first = int(x.storage_offset())
        return range(first * x.itemsize, (first + span(x.shape, x.stride())) * x.itemsize)

    strided = [(x, x.untyped_storage(), stretch(x)) for x in tensors if x.layout == torch.strided]
    return {
        x
        for (x, storage, own), (_, other_storage, other) in permutations(strided, 2)
        if storage is other_storage and own.start < other.stop and other.start < own.stop
    }


def is_index(x: torch.Tensor) -> bool:
    """It may hold special negative values, such as a class to ignore, but no ordinary ones."""
    return x.dtype in (torch.int32, torch.int64) and x.numel() > 0 and len(x[x < 0].unique()) <= 1


def index_bound(x: torch.Tensor, call: Call) -> int:
    """Return the least size of the call that these indices, or lengths, can refer to."""
    largest = int(x.max())
    return min(
        (n for each in call.tensors().values() for n in each.shape if n >= largest), default=largest + 1
    )


def is_offsets(x: torch.Tensor) -> bool:
    """Sorted integers mark segments or groups, and lose their meaning when they are changed."""
    return is_index(x) and x.dim() == 1 and len(x) > 2 and bool((x.diff() >= 0).all() and x[-1] > x[0])


def patterned_axes(x: torch.Tensor) -> list[int]:
    """List the axes along which values repeat, as in a rotary table, or make a distribution."""
    if is_offsets(x):
        return [0]
    if not x.is_floating_point() or x.itemsize == 1:
        return []
    found, x = [], x.detach()
    for dim, size in enumerate(x.shape):
        # A corner is enough to tell, however large the tensor is.
        lines = (
            x[tuple(slice(None if each == dim else 8) for each in range(x.dim()))].movedim(dim, -1).float()
        )
        if size < 2 or (lines == lines[..., :1]).all():
            continue
        repeats = size % 2 == 0 and (
            torch.equal(*lines.chunk(2, -1)) or torch.equal(lines[..., ::2], lines[..., 1::2])
        )
        sums = [each.sum(-1) for each in (lines, lines.exp())]
        if repeats or any(((each - 1).abs() < 0.02).all() for each in sums):
            found.append(dim)
    return found


def is_half_matrix(x: torch.Tensor) -> bool:
    """A kernel may read only one half of a triangular or symmetric matrix."""
    if not x.is_floating_point() or x.itemsize == 1 or x.dim() < 2 or not 2 < x.shape[-1] == x.shape[-2]:
        return False
    x = x.detach()[..., :64, :64]  # A corner is enough to tell.
    halves = (x.triu(), x.tril(), x.mT)
    return len(x.unique()) > 2 and any(torch.equal(x, each) for each in halves)


def is_data(x: torch.Tensor) -> bool:
    """Say whether a float tensor holds free values, and no mask, table, zeroed buffer or lone setting."""
    if not x.is_floating_point() or x.itemsize == 1 or x.numel() < 2 or x.layout != torch.strided:
        return False
    mask = bool((x == 0).any()) and len(x.detach().flatten()[:4096].unique()) <= 2
    # Floats with NaNs among them may be the bits of something else.
    return not (mask or x.isnan().any() or patterned_axes(x) or is_half_matrix(x))


def distribution(x: torch.Tensor) -> Literal["probabilities", "logarithms"] | None:
    """Say in which form a tensor holds a distribution along its last dimension, if it does."""
    if x.dim() - 1 not in patterned_axes(x):
        return None
    line = x.detach()[(0,) * (x.dim() - 1)].float()
    if abs(line.sum() - 1) < 0.02 and line.min() >= 0:
        return "probabilities"
    return "logarithms" if abs(line.exp().sum() - 1) < 0.02 else None
