"""Running a command under compute-sanitizer, and reading what that found."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench import processes
from workbench.errors import BadInput

_OPTIONS = (
    "--tool=memcheck --target-processes=all --destroy-on-device-error=kernel --report-api-errors=no "
    "--show-backtrace=no --print-limit=1 --kernel-name-exclude=regex=^_ZN2at"
)
# The sanitizer knows only whole allocations, so each tensor must be one, with no fence around it.
_ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "WORKBENCH_NO_FENCES": "1"}
# Without padding, an overrun that lands in the next allocation is a valid access. This is as wide as a fence.
_PADDING_BYTES = 1 << 18


def sanitized(command: Sequence[str]) -> tuple[str, str, str]:
    """Return what the command printed, and the sanitizer's verdict with its detail."""
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if tool is None:
        raise BadInput("compute-sanitizer was not found; it comes with the CUDA toolkit, in its bin folder")
    with TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        log.touch()
        words = [tool, *_OPTIONS.split(), f"--padding={_PADDING_BYTES}", f"--log-file={log}", *command]
        with (printed := Path(folder) / "printed").open("w") as file:
            processes.run(words, env=os.environ | _ENVIRONMENT, stdout=file)
        return printed.read_text(), *verdict_in(log.read_text(errors="replace"))


def verdict_in(log: str) -> tuple[str, str]:
    lines = [" ".join(line.removeprefix("=========").split()) for line in log.splitlines()]
    text = "\n".join(line for line in lines if line != "COMPUTE-SANITIZER").strip()
    first = ", ".join(text.partition("\n\n")[0].splitlines()[:6])
    count = re.search(r"ERROR SUMMARY: (\d+) error", text)
    if first.startswith(("Invalid", "Misaligned", "Illegal", "Out-of-range", "Stack overflow")):
        return "wrong", first + (f" ({count[1]} in all)" if count else "")
    if count and count[1] == "0" and first.startswith("ERROR SUMMARY"):
        return "passed", "no invalid access"
    return "not run", first or "it wrote no report"
