"""Running Nsight Compute on any callables."""

import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench import processes
from workbench.backend import pickling
from workbench.errors import BadInput
from workbench.profiling import counters

Job = Callable[[], Callable[[], Any]]
"""A job prepares a call, and returns the function to profile. It must be picklable.

It builds fresh arguments each time, and does any work that is not to be profiled, such as a forward pass.
"""

_CHILD = Path(__file__).with_name("ncu_child.py")
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "WORKBENCH_PROFILE")  # sudo would drop these.


class Unavailable(BadInput):
    """ncu gave no profile. The message has the cause and the fix."""


def command() -> list[str]:
    try:
        words = shlex.split(os.environ.get("WORKBENCH_NCU", "")) or ["ncu"]
    except ValueError as error:
        raise Unavailable(f"WORKBENCH_NCU is not a command: {error}") from None
    if not shutil.which(words[0]):
        raise Unavailable(
            f"{words[0]} was not found. Install Nsight Compute and put ncu on PATH (the CUDA toolkit has it "
            "in /usr/local/cuda/bin), or set WORKBENCH_NCU to its command."
        )
    return words


def profile(
    calls: Sequence[Job], gpu: int, timeout_s: float, keep: Path | None = None
) -> list[list[dict[str, Any]]]:
    """Return the figures of each launch of each warmed-up call. `keep` names a .ncu-rep file to write."""
    options = ["--metrics", ",".join(counters.METRICS)]
    if keep:
        keep.parent.mkdir(parents=True, exist_ok=True)
        # In ncu a percent sign starts a macro.
        options += ["--force-overwrite", "--export", str(keep.resolve()).replace("%", "%%")]
    found = launches(_watch(dict(enumerate(calls)), options, gpu, timeout_s), len(calls))
    # ncu empties the caches before each launch, though a call's later launches would find them warm.
    if several := {number: job for number, job in enumerate(calls) if len(found[number]) > 1}:
        options = ["--cache-control", "none", "--metrics", ",".join(counters.ONE_PASS_METRICS)]
        again = launches(_watch(several, options, gpu, timeout_s), len(calls))
        for number in several:
            found[number] = _with_warm_figures(found[number], again[number])
    return found


def _with_warm_figures(cold: list[dict[str, Any]], warm: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A call that launched other kernels the second time keeps its first figures."""
    if [each["kernel"] for each in cold] != [each["kernel"] for each in warm]:
        return cold
    return [
        first | {name: second[name] for name in counters.ONE_PASS_FIGURES if second[name] is not None}
        for first, second in zip(cold, warm, strict=True)
    ]


def _watch(calls: dict[int, Job], options: list[str], gpu: int, timeout_s: float) -> str:
    """Run these calls in a new process under ncu, and return what ncu printed."""
    words = [
        *command(),
        *("--clock-control", "none", "--profile-from-start", "off", "--nvtx"),
        *("--csv", "--page", "raw", "--print-units", "base", *options),
    ]
    try:
        payload = pickling.dumps(calls)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise Unavailable(
            f"ncu needs another process, and the function cannot be sent there: {error}. "
            "Create that object inside the function, or move the function to a module."
        ) from None
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    with TemporaryDirectory() as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps(([os.path.abspath(each) for each in sys.path], variables, gpu, payload)))
        # -P keeps the child's own folder off the path, where its neighbours would hide standard modules.
        return _run([*words, sys.executable, "-P", str(_CHILD), str(job)], timeout_s)


def launches(output: str, calls: int) -> list[list[dict[str, Any]]]:
    found: list[list[dict[str, Any]]] = [[] for _ in range(calls)]
    for row in counters.rows(output):
        if call := re.search(r"workbench-call-(\d+)", " ".join(map(str, row.values()))):
            found[int(call[1])].append(counters.figures(row))
    if not any(found):
        raise Unavailable(f"ncu saw no kernel launch. It said: {_last_words(output)}")
    return found


def _run(words: list[str], timeout_s: float) -> str:
    # The C locale fixes the form of numbers.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    process, killed = processes.run(words, timeout_s, env={**os.environ, "LC_ALL": "C"}, **pipes)
    if killed:
        raise Unavailable(
            f"ncu did not finish in {timeout_s:g} s. It replays every launch, so profile fewer or "
            "smaller cases, or raise the timeout."
        )
    output, errors = process.stdout, process.stderr
    if "ERR_NVGPUCTRPERM" in output + errors:
        raise Unavailable(
            "this user may not read the GPU's counters (ERR_NVGPUCTRPERM). Set WORKBENCH_NCU='sudo -n "
            "/path/to/ncu', or have the nvidia module loaded with NVreg_RestrictProfilingToAdminUsers=0; "
            "a container needs --cap-add SYS_ADMIN."
        )
    if process.returncode:
        raise Unavailable(f"ncu failed: {_last_words(errors)} {_last_words(output)}".replace(":  ", ": "))
    return output


def _last_words(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith('"')]
    return " ".join([line for line in lines if line.startswith("==ERROR==")][:2] or lines[-1:])[:500]
