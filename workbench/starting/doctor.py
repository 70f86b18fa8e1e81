"""The doctor finds what works on this machine, and how to fix what does not."""

import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import NamedTuple

TESTED = {"torch": ((2, 11), (2, 14)), "triton": ((3, 6), (3, 9))}
"""The oldest and the newest release of each library."""


class Finding(NamedTuple):
    subject: str
    works: bool
    detail: str
    essential: bool


def examine() -> Iterator[Finding]:
    """Each subject is tried for real. torch and Triton are imported late, since they may be broken."""
    yield Finding("Python", True, f"{platform.python_version()} at {sys.executable}", True)
    for name, (least, _) in TESTED.items():
        fix = f"Run: pip install '{name}>={least[0]}.{least[1]}'"
        yield (finding := _try(name, partial(_library, name), fix, True))
        if not finding.works:
            return
    yield _try("Interpreter", partial(_launch, "cpu"), "Reinstall Triton and numpy.", True)
    yield _try("Compiler", _compiler, "Unset TRITON_INTERPRET if it is set, or reinstall Triton.", True)
    yield _try("Launches", _launch_path, "Results are the same, but each call costs the host more.")
    yield (gpu := _try("GPU", _gpu, "Kernels are checked in the interpreter, and not timed."))
    if gpu.works:
        fix = "Triton needs a C compiler and Python's headers: apt install gcc python3-dev."
        yield _try("Triton backend", partial(_launch, "cuda"), fix, True)
        yield _try("NVML", _nvml, "Clocks go unrecorded. On NVIDIA, run: pip install nvidia-ml-py")
    yield _try("ncu", partial(_ncu, gpu.works), "")
    for name in ("jupyterlab", "ipywidgets", "distributed", "ninetoothed"):
        yield _try(name, partial(version, name), f"If you need it, run: pip install {name}")


def _try(subject: str, test: Callable[[], str], fix: str, essential: bool = False) -> Finding:
    try:
        return Finding(subject, True, test(), essential)
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        return Finding(subject, False, f"{cause}. {fix}".strip(), essential)


def _library(name: str) -> str:
    found, (least, newest) = str(import_module(name).__version__), TESTED[name]
    release = tuple(map(int, found.split(".")[:2]))
    if release < least:
        raise RuntimeError(f"{found} is too old")
    if release > newest:
        return f"{found}, which is newer than any that was tested ({newest[0]}.{newest[1]})"
    return found


def _launch_path() -> str:
    from workbench.backend.gpu import has_fast_path

    if not has_fast_path():
        raise RuntimeError("the slow path, through Triton's Python wrapper")
    return "the fast path, straight to Triton's C launcher"


def _launch(device: str) -> str:
    import torch

    from workbench import ops
    from workbench.backend.device import platform_of, resolve

    if (got := ops.lcm(torch.tensor([4, 21], device=device), 6).tolist()) != [12, 42]:
        raise RuntimeError(f"a test kernel gave {got}, not [12, 42]")
    return f"a test kernel is right in the {platform_of(resolve(device)).profile} profile"


def _compiler() -> str:
    import torch

    import workbench as wb

    registers = wb.inspect(wb.ops.rad2deg, torch.empty(4096, device="meta")).kernels[0].summary["registers"]
    return f"a test kernel for sm_90 takes {registers} registers"


def _gpu() -> str:
    import torch

    if torch.cuda.is_available():
        return ", ".join(
            f"cuda:{i} {torch.cuda.get_device_name(i)}" for i in range(torch.cuda.device_count())
        )
    if not (torch.version.cuda or torch.version.hip):
        raise RuntimeError(
            "this torch is built for the CPU alone; for a GPU, install its build from pytorch.org"
        )
    if not shutil.which("nvidia-smi") and not shutil.which("rocm-smi"):
        raise RuntimeError("no driver was found; install it, or give the container --gpus all")
    raise RuntimeError(
        "torch sees none; check CUDA_VISIBLE_DEVICES, and that the driver is new enough for torch"
    )


def _nvml() -> str:
    from workbench.backend import environment
    from workbench.backend.device import resolve

    if not (clocks := environment.clocks(resolve("cuda"))):
        raise RuntimeError("it gives no clocks")
    return f"{clocks['sm_mhz']} MHz"


def _ncu(on_gpu: bool) -> str:
    import torch

    from workbench.profiling import ncu

    command = " ".join(ncu.command())
    if not on_gpu:
        raise RuntimeError(f"{command} is here, but it needs a GPU")

    ncu.profile([lambda: torch.ones(4096, device="cuda").neg], 0, timeout_s=60)
    return f"{command} may read the counters"
