"""The facts about a machine that are needed to judge, or repeat, a measurement made on it."""

import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
import triton

from workbench.backend.device import platform_of

# NVML's bits for why clocks are held down. Idleness and a user's own clock settings are left out.
_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "thermal (software)",
    0x40: "thermal (hardware)",
    0x80: "power brake",
}


def describe(device: torch.device, logs: Path) -> dict[str, Any]:
    copied_from = os.environ.get("WORKBENCH_COMMIT")  # a copy may lie over another commit's checkout
    return {
        "device": platform_of(device).device,
        "driver": _ask_nvml(device, lambda nvml, _: nvml.nvmlSystemGetDriverVersion()),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "runtime": torch.version.cuda or torch.version.hip,
        "commit": copied_from or _git("rev-parse", "HEAD"),
        "uncommitted_changes": None if copied_from else _has_changes(logs),
    }


def clocks(device: torch.device) -> dict[str, Any] | None:
    """Clocks and throttling at this moment, or None where NVML cannot say."""

    def read(nvml: Any, handle: Any) -> dict[str, Any]:
        reasons = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        return {
            "sm_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
            "memory_mhz": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM),
            "celsius": nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU),
            "throttled_by": [name for bit, name in _THROTTLE_REASONS.items() if reasons & bit],
        }

    return _ask_nvml(device, read)


def _ask_nvml(device: torch.device, question: Any) -> Any:
    if device.type == "cuda":
        with suppress(Exception):  # no package, no library, another vendor, or a query it refuses
            return question(*_nvml(device))
    return None


@cache
def _nvml(device: torch.device) -> tuple[Any, Any]:
    import pynvml

    pynvml.nvmlInit()
    # By UUID, because CUDA_VISIBLE_DEVICES renumbers devices for torch but not for NVML.
    return pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")


def _has_changes(logs: Path) -> bool | None:
    """Whether a tracked file other than the logs differs from the commit."""
    root, changed = _git("rev-parse", "--show-toplevel"), _git("diff", "--name-only", "-z", "HEAD")
    if root is None or changed is None:
        return None
    return any(not Path(root, name).is_relative_to(logs.resolve()) for name in changed.split("\0") if name)


def _git(*arguments: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.run(["git", *arguments], capture_output=True, check=True, timeout=20).stdout
        return os.fsdecode(output).strip()
    return None
