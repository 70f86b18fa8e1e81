"""An argument's values at other sizes, such that its role still holds."""

from collections.abc import Sequence
from itertools import accumulate, cycle, islice

import torch

from workbench.calls.roles import Data, Ids, Role

_DISTINCT_SLICES = 7


def resampled(x: torch.Tensor, shape: Sequence[int], role: Role) -> torch.Tensor:
    """Cut each axis short, or lengthen it with slices drawn from itself."""
    x = x.detach()
    for dim, (old, new) in sorted(
        enumerate(zip(x.shape, shape, strict=True)), key=lambda each: each[1][1] > each[1][0]
    ):
        if old == 1 < new and isinstance(role, Data) and x.is_floating_point() and x.itemsize > 1:
            # Copies of one slice would hide a kernel that reads only the first.
            x = torch.cat(
                [x.roll(shift) * (1 - shift / 16) for shift in range(min(new, _DISTINCT_SLICES))], dim
            )
            x = x.index_select(dim, torch.arange(new, device=x.device) % _DISTINCT_SLICES)
        elif old == 0 < new:
            x = x.new_zeros((*x.shape[:dim], new, *x.shape[dim + 1 :]))
        elif new != old:
            drawn = torch.randint(old, (max(new - old, 0),), generator=torch.Generator().manual_seed(new))
            x = x[(slice(None),) * dim + (torch.cat([torch.arange(min(old, new)), drawn]).to(x.device),)]
            if new > old and isinstance(role, Data) and x.is_floating_point() and x.itemsize > 1:
                _set_apart(x.narrow(dim, old, new - old))
    return x


def _set_apart(copies: torch.Tensor) -> None:
    """Change repeated floats a little, since equal terms round alike in a sum and hide a wrong index.

    Whole numbers may be counts, so they are left as they are.
    """
    factors = 1 - torch.rand(copies.shape, generator=torch.Generator().manual_seed(0)) / 8
    copies.copy_(torch.where(copies == copies.round(), copies, copies * factors.to(copies.device)))


def laid_like(x: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Give values the dtype and the device of `x`, and the order of its dimensions in memory."""
    strides, order = x.stride(), [*range(x.dim())]
    if not x.is_contiguous() and 0 not in strides:
        order.sort(key=lambda dim: -strides[dim])
    return torch.empty_permuted(values.shape, order, dtype=x.dtype, device=x.device).copy_(values)


def cycled(lengths: Sequence[int], count: int) -> list[int]:
    return [*islice(cycle(lengths or [1]), count)]


def offsets(lengths: Sequence[int], total: int, least: int) -> torch.Tensor:
    """Return offsets that end at `total`, with steps of at least `least` in proportion to these lengths."""
    weights = [max(0, each - least) for each in lengths]
    weights = weights if any(weights) else [1] * len(weights)
    spare, whole = total - least * len(weights), sum(weights)
    ends = [spare * each // whole + least * (i + 1) for i, each in enumerate(accumulate(weights))]
    return torch.tensor([0, *ends])


def rescaled_ids(ids: torch.Tensor, example: torch.Tensor, role: Ids, old: int, new: int) -> torch.Tensor:
    """Move ids from a range of `old` to one of `new`. They stay distinct if the example's are, and can."""
    live = example[role.live(example)]
    if role.distinct or (len(live.unique()) == len(live) and ids.numel() <= new):
        fresh = drawn_ids(ids.shape, new, role.distinct or True, new).to(ids.device)
    else:
        fresh = ids.long() * new // max(old, 1)
    return torch.where(role.live(ids), fresh, ids.long())


def drawn_ids(shape: Sequence[int], into: int, distinct: bool | str, seed: int) -> torch.Tensor:
    """Draw ids in no order.

    Where there are too few to be distinct they repeat, which the role then refuses.
    """
    generator, count = torch.Generator().manual_seed(seed), torch.Size(shape).numel()
    if not distinct or not count:
        return torch.randint(max(into, 1), tuple(shape), generator=generator)
    width = shape[-1] if distinct == "rows" else count
    rows = [
        torch.randperm(into, generator=generator)[torch.arange(width) % into] for _ in range(count // width)
    ]
    return torch.stack(rows).view(tuple(shape))
