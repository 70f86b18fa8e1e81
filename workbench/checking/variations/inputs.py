"""Inputs that find faults in arithmetic."""

import math

import torch

_RANDOM = 1 << 14
_MOST_CROSSED = 1 << 16


def special_values(dtype: torch.dtype) -> torch.Tensor:
    """Zeros, subnormals, one, the largest value, infinities and NaNs, with neighbours and both signs."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        values = {least, least + 1, -2, -1, 0, 1, 2, 3, most // 2, most // 2 + 1, most - 1, most}
        return torch.tensor(sorted(each for each in values if each >= least), dtype=dtype)
    width, fraction = 8 * dtype.itemsize, -round(math.log2(torch.finfo(dtype).eps))
    infinity = (1 << width - 1) - (1 << fraction)
    one = infinity >> fraction + 1 << fraction
    centres = (1, 1 << fraction, one, one + (3 << fraction - 1), infinity - (6 << fraction), infinity)
    sizes = [centre + near for centre in centres for near in (-1, 0, 1)]
    sizes += [infinity | 1 << fraction - 1, (1 << width - 1) - 1]
    patterns = [size + sign for size in sizes for sign in (0, -(1 << width - 1))]
    return torch.tensor(patterns, dtype=getattr(torch, f"int{width}")).view(dtype)


def crossed(values: torch.Tensor, count: int) -> list[torch.Tensor]:
    """`count` inputs that hold every combination of the values."""
    return [grid.flatten() for grid in torch.meshgrid([values] * count, indexing="ij")]


def sweep(dtype: torch.dtype, count: int) -> list[torch.Tensor]:
    """Every input if there are at most 65,536; else special values crossed, and random ones."""
    if dtype == torch.bool:
        return crossed(special_values(dtype), count)
    if dtype.itemsize * count <= 2:
        patterns = torch.arange(1 << 8 * dtype.itemsize).to(
            torch.uint8 if dtype.itemsize == 1 else torch.int16
        )
        return crossed(patterns.view(dtype), count)
    generator, special = torch.Generator().manual_seed(0), special_values(dtype)
    if len(special) ** count <= _MOST_CROSSED:
        corners = torch.stack(crossed(special, count))
    else:
        corners = special[torch.randint(len(special), (count, _MOST_CROSSED), generator=generator)]
    random_bits = torch.randint(
        256, (count, _RANDOM * dtype.itemsize), dtype=torch.uint8, generator=generator
    )
    # Random bits are mostly huge or tiny, and would miss the range where functions are used.
    ordinary = torch.randn(count, _RANDOM, dtype=torch.float64, generator=generator) * 8
    ordinary = ordinary if dtype.is_floating_point else ordinary.long()
    return list(torch.cat([corners, random_bits.view(dtype), ordinary.to(dtype)], dim=1))
