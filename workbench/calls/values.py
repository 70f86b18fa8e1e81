"""A case's value range: `normal`, `full` or `uniform:LOW:HIGH`; or `number:VALUE` for a Python number."""

import math
from collections.abc import Sequence

import torch

from workbench.errors import BadInput


def number_in(values: str, dtype: torch.dtype) -> float | None:
    """Return the Python number that `values` stands for, if it is one."""
    if not values.startswith("number:"):
        return None
    try:
        return (float if dtype.is_floating_point else int)(values.removeprefix("number:"))
    except ValueError:
        raise BadInput(f"{values!r} needs {'a' if dtype.is_floating_point else 'a whole'} number") from None


def bounds(values: str, dtype: torch.dtype) -> tuple[float, float] | None:
    """Return LOW and HIGH, which is excluded. A float's `normal` and `full` have no bounds."""
    kind, *limits = values.split(":")
    number: type[float] | type[int]
    if dtype.is_floating_point:
        least, beyond, number = torch.finfo(dtype).min, torch.finfo(dtype).max, float
    elif dtype == torch.bool:
        least, beyond, number = 0, 2, int
    else:
        least, beyond, number = torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, int
    if values == "full":
        return None if dtype.is_floating_point else (least, beyond)
    if values == "normal":
        if not dtype.is_floating_point:
            raise BadInput(f"values 'normal' need a float dtype; for {dtype} use full or uniform:LOW:HIGH")
        return None
    try:
        low, high = map(number, limits if kind == "uniform" else ())
    except ValueError:
        needs = "" if dtype.is_floating_point else " with whole numbers"
        raise BadInput(f"values must be normal, full or uniform:LOW:HIGH{needs}, not {values!r}") from None
    if not least <= low < high <= beyond:
        raise BadInput(f"values {values!r} must have {least} <= LOW < HIGH <= {beyond} for {dtype}")
    return low, high


def draw(values: str, dtype: torch.dtype, shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
    device, limits = generator.device, bounds(values, dtype)
    if values == "normal":
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        return torch.empty(shape, dtype=wide, device=device).normal_(generator=generator).to(dtype)
    if values == "full" and dtype != torch.bool:  # Random bits include NaNs and subnormals.
        raw = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8, device=device)
        return raw.random_(generator=generator).view(dtype).view(tuple(shape))
    assert limits is not None
    low, high = limits
    if dtype.is_floating_point:
        fraction = torch.empty(shape, dtype=torch.float64, device=device).uniform_(generator=generator)
        drawn = (low * (1 - fraction) + high * fraction).to(dtype)
        below = torch.nextafter(torch.tensor(high, dtype=dtype), torch.tensor(-math.inf, dtype=dtype))
        return drawn.masked_fill_(drawn.double() >= high, below.item())  # Rounding can reach HIGH.
    integers = torch.empty(shape, dtype=torch.int64, device=device)
    return integers.random_(int(low), None if high >= 1 << 63 else int(high), generator=generator).to(dtype)
