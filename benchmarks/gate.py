"""`workbench compare` on two runs of the same code, and on a kernel that is about 5% slower.

Large cases are timed by do_bench, and cases of about 10 us by the kernel timer.

Run it on an idle GPU: python benchmarks/gate.py
"""

import multiprocessing
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import triton
import triton.language as tl

import workbench as wb

_BLOCK = 1024
# A fifth of a 10 us kernel is its start and its end, so 5% more time takes this much more than 5% of work.
_FIXED_SHARE = 1.25
_EXTRA_WORK = {"base": 0.0, "same": 0.0, "slowed": 0.05}


@triton.jit
def _add(a: tl.tensor, b: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Programs past the end do the first blocks again, which by then have left the cache."""
    i = tl.program_id(0) % tl.cdiv(count, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, i < count) + tl.load(b + i, i < count), i < count)


@triton.jit
def _add_and_waste(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, spare: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Programs past the end add two thirds of the spare buffer into its last third."""
    past = tl.program_id(0) - tl.cdiv(count, BLOCK)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if past < 0:
        tl.store(out + i, tl.load(a + i, i < count) + tl.load(b + i, i < count), i < count)
    else:
        at = spare + past * BLOCK + tl.arange(0, BLOCK)
        tl.store(at + (2 << 20), tl.load(at) + tl.load(at + (1 << 20)))


def _run(logs: Path, extra_work: float) -> None:
    def add(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        programs = int(triton.cdiv(a.numel(), _BLOCK) * (1 + extra_work))
        _add[(programs,)](a, b, out := torch.empty_like(a), a.numel(), _BLOCK)
        return out

    def add_small(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """A small case fits in the cache, so its extra work is on a spare buffer that has left it."""
        extra = int(triton.cdiv(a.numel(), _BLOCK) * extra_work * _FIXED_SHARE)
        out = torch.empty_like(a)
        _add_and_waste[(triton.cdiv(a.numel(), _BLOCK) + extra,)](
            a, b, out, spare[a.dtype], a.numel(), _BLOCK
        )
        return out

    spare = {
        dtype: torch.ones(3 << 20, dtype=dtype, device="cuda") for dtype in (torch.float16, torch.float32)
    }
    large = [wb.Case(dtype, 1 << power) for dtype in ("float16", "float32") for power in (25, 26, 27)]
    small = [wb.Case("float16", size << 18) for size in (14, 16)] + [
        wb.Case("float32", size << 18) for size in (7, 8)
    ]
    for name, function, cases, method in (
        ("large", add, large, "do_bench"),
        ("small", add_small, small, "kernel"),
    ):
        options: dict[str, Any] = {"logs": logs, "timer": wb.Timer(method), "skip": ("sizes", "layouts")}
        wb.Study(name, lambda a, b: a + b, cases, device="cuda", **options).iterate("add", function)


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
