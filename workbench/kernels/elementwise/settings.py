"""Launch settings, and the choice among them by platform and dtype."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from workbench.backend.device import Platform


@dataclass(frozen=True)
class Launch:
    """Elements per program, warps and stages. None lets the engine choose by layout and dtype.

    registers: the most that a thread may use on NVIDIA, so that a long rare path does not cost occupancy.
    """

    block: int | None = None
    warps: int | None = None
    stages: int = 1
    registers: int | None = None

    def __post_init__(self) -> None:
        if self.block is not None and not _is_power_of_two(self.block, 16, 1 << 20):
            raise ValueError(f"block must be a power of two from 16 to 2^20, not {self.block!r}")
        if self.warps is not None and not _is_power_of_two(self.warps, 1, 32):
            raise ValueError(f"warps must be a power of two from 1 to 32, not {self.warps!r}")
        if not isinstance(self.stages, int) or self.stages < 1:
            raise ValueError(f"stages must be a positive integer, not {self.stages!r}")
        if self.registers is not None and self.registers not in range(24, 256):
            raise ValueError(f"registers must be an integer from 24 to 255, not {self.registers!r}")


def _is_power_of_two(value: object, low: int, high: int) -> bool:
    return isinstance(value, int) and low <= value <= high and value & (value - 1) == 0


LaunchTable = dict[tuple[str | None, torch.dtype | None], Launch]


def launch_table(launch: Launch | Mapping[Any, Launch] | None) -> LaunchTable:
    """Normalise settings keyed by dtype, by platform, by (platform, dtype), or by None for the rest."""
    entries = launch if isinstance(launch, Mapping) else {None: launch or Launch()}
    table: LaunchTable = {}
    for key, settings in entries.items():
        if not isinstance(settings, Launch):
            raise TypeError(f"launch settings must be a workbench.Launch, not {settings!r}")
        match key:
            case str() if isinstance(vars(torch).get(key), torch.dtype):
                raise TypeError(f"the launch key {key!r} would name a platform; write torch.{key}")
            case None | str():
                table[key, None] = settings
            case torch.dtype():
                table[None, key] = settings
            case (None | str() as platform, None | torch.dtype() as dtype):
                table[platform, dtype] = settings
            case _:
                raise TypeError(f"a launch key is a dtype, a platform, both in a tuple or None, not {key!r}")
    return table


def choose(table: LaunchTable, platform: Platform, dtype: torch.dtype) -> Launch:
    """The most specific entry. A platform key is a profile's name or part of a device's."""

    def specificity(key: tuple[str | None, torch.dtype | None]) -> tuple[bool, bool]:
        return key[0] is not None, key[1] is not None

    matching = [
        (where, what)
        for where, what in table
        if what in (None, dtype) and (where is None or where == platform.profile or where in platform.device)
    ]
    return table[max(matching, key=specificity)] if matching else Launch()
