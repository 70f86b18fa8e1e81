"""`workbench compare` on two runs of the same code, and on a kernel that moves 5% more bytes.

Run it on an idle GPU: python benchmarks/gate.py
"""

import multiprocessing
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import triton
import triton.language as tl

import workbench as wb

_BLOCK = 1024
_EXTRA_WORK = {"base": 0.0, "same": 0.0, "slowed": 0.05}


@triton.jit
def _add(a: tl.tensor, b: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Programs past the end do the first blocks again, which by then have left the cache."""
    i = tl.program_id(0) % tl.cdiv(count, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, i < count) + tl.load(b + i, i < count), i < count)


def _run(logs: Path, extra_work: float) -> None:
    def add(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        programs = int(triton.cdiv(a.numel(), _BLOCK) * (1 + extra_work))
        _add[(programs,)](a, b, out := torch.empty_like(a), a.numel(), _BLOCK)
        return out

    cases = [wb.Case(dtype, 1 << power) for dtype in ("float16", "float32") for power in (25, 26, 27)]
    study = wb.Study("gate", lambda a, b: a + b, cases, device="cuda", logs=logs, other_layouts=False)
    study.iterate("add", add)


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        for side, extra_work in _EXTRA_WORK.items():
            process = multiprocessing.get_context("spawn").Process(
                target=_run, args=(folder / side, extra_work)
            )
            process.start()
            process.join()
        for side in ("same", "slowed"):
            command = [sys.executable, "-m", "workbench", "compare", str(folder / "base"), str(folder / side)]
            status = subprocess.run(command, check=False).returncode
            print(f"base against {side}: exit status {status}\n", flush=True)


if __name__ == "__main__":
    main()
