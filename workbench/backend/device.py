"""Naming the devices of this machine."""

from dataclasses import dataclass
from functools import cache

import torch
import triton

from workbench.backend import profile
from workbench.errors import BadInput


@dataclass(frozen=True)
class Platform:
    """A device model and the backend profile that its kernels are built with."""

    device: str
    profile: str


def resolve(device: str | torch.device | None) -> torch.device:
    """The device that a user's name stands for. None and "auto" mean the GPU if there is one."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = str(device).partition(":")
    if kind == "cpu" and not colon:
        return torch.device("cpu")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise BadInput(f"unknown device {str(device)!r}; use cpu or cuda:N")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(index or 0) >= count:
        raise BadInput(f"there is no {device}: torch sees {count} GPUs here; cpu uses the interpreter")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


@cache
def platform_of(device: torch.device) -> Platform:
    if device.type == "cpu":
        return Platform("CPU", "interpreter")
    with torch.cuda.device(device):
        target = triton.runtime.driver.active.get_current_target()
    chosen = profile.select(target.backend, target.arch, target.warp_size)
    return Platform(torch.cuda.get_device_name(device), chosen.name)


def warp_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else getattr(torch.cuda.get_device_properties(device), "warp_size", 32)
