"""Naming the devices of this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from workbench.backend import profile
from workbench.backend.program import target_named
from workbench.errors import BadInput
from workbench.records.format import Platform

# The processors and the KiB of shared memory for a program, on the usual card of each kind.
_RESOURCES = {
    "sm_70": (80, 96),
    "sm_75": (40, 64),
    "sm_80": (108, 163),
    "sm_90": (132, 227),
    "sm_100": (148, 227),
    "sm_103": (148, 227),
    "gfx90a": (104, 64),
    "gfx942": (304, 64),
    "gfx950": (256, 160),
}
_OTHERS = (84, 99)
TARGET = "sm_90"
_TARGETS = [TARGET]
HAS_STAND_IN = False
"""It is true while the CPU answers to the name of a GPU."""


class Chip(NamedTuple):
    """A chip is the target to compile for, and the platform whose launch settings apply."""

    target: GPUTarget
    platform: Platform

    @property
    def name(self) -> str:
        return f"sm_{self.target.arch}" if self.target.backend == "cuda" else str(self.target.arch)

    @property
    def processors(self) -> int:
        return _RESOURCES.get(self.name, _OTHERS)[0]

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one program may have."""
        return _RESOURCES.get(self.name, _OTHERS)[1] << 10


def resolve(device: str | torch.device | None) -> torch.device:
    """Return the device that a user's name stands for. None and "auto" mean the GPU if there is one."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = str(device).partition(":")
    if kind == "cpu" and not colon:
        return torch.device("cpu")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise BadInput(f"unknown device {str(device)!r}; use cpu or cuda:N")
    if HAS_STAND_IN:
        return torch.device("cpu")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(index or 0) >= count:
        raise BadInput(f"there is no {device}: torch sees {count} GPUs here; cpu uses the interpreter")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def platform_of(device: torch.device) -> Platform:
    return Platform("CPU", "interpreter") if device.type == "cpu" else chip_of(device).platform


def chip_of(device: torch.device) -> Chip:
    """With no GPU, kernels are compiled for the target, which is Hopper unless `targeting` names another."""
    return chip_named(_TARGETS[-1]) if device.type == "cpu" else _chip_of_gpu(device)


@contextmanager
def targeting(name: str) -> Iterator[None]:
    _TARGETS.append(name)
    try:
        yield
    finally:
        _TARGETS.pop()


@cache
def _chip_of_gpu(device: torch.device) -> Chip:
    with torch.cuda.device(device):
        return _chip(triton.runtime.driver.active.get_current_target(), torch.cuda.get_device_name(device))


def chip_named(name: str) -> Chip:
    return _chip(target_named(name), name)


def _chip(target: GPUTarget, model: str) -> Chip:
    return Chip(target, Platform(model, profile.select(target.backend, target.arch, target.warp_size).name))


def memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def warp_size(device: torch.device) -> int:
    return getattr(_properties(device), "warp_size", 32)


def processors(device: torch.device) -> int:
    """Return the number of multiprocessors. The interpreter is told of 4, so that persistent kernels loop."""
    return getattr(_properties(device), "multi_processor_count", 4)


def shared_bytes(device: torch.device) -> int:
    """The most shared memory that one program may have. With no GPU it is Hopper's."""
    properties = _properties(device)
    usual = getattr(properties, "shared_memory_per_block", 227 << 10)
    return getattr(properties, "shared_memory_per_block_optin", usual)


@cache
def overlaps_launches(device: torch.device) -> bool:
    """From Hopper on, a kernel may start before the one ahead of it has ended, and wait for it inside."""
    if device.type != "cuda":
        return False
    chip = chip_of(device)
    return profile.PROFILES[chip.platform.profile].ptx and int(chip.target.arch) >= 90


@cache
def _properties(device: torch.device) -> object:
    return torch.cuda.get_device_properties(device) if device.type == "cuda" else None


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch's generators for the block, and give them back their state after it."""
    fork = ExitStack()
    fork.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
    torch.manual_seed(seed)
    try:
        yield
    finally:
        # A GPU that a kernel has crashed refuses this, and its error would replace the verdict.
        with suppress(RuntimeError):
            fork.close()
