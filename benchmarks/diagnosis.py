"""Kernels that are built to have one problem each, and whether the diagnosis names it.

Run it on an idle GPU with ncu: python benchmarks/diagnosis.py
"""

import sys
from collections.abc import Callable
from tempfile import TemporaryDirectory

import torch
import triton
import triton.language as tl

import workbench as wb

SIDE = 4096


@triton.jit
def copy(
    source: tl.tensor,
    target: tl.tensor,
    FAULT: tl.constexpr,
    BLOCK: tl.constexpr,
    SHARE: tl.constexpr,
    zero: tl.tensor,
) -> None:
    """The compiler does not know that `zero` is 0, so it keeps the arithmetic whose result is never used."""
    for turn in tl.range(SHARE, loop_unroll_factor=1):
        index = (tl.program_id(0) * SHARE + turn) * BLOCK + tl.arange(0, BLOCK)
        if FAULT == "uncoalesced":
            index = index % 16384 * 4096 + index // 16384
        if FAULT == "scalar":
            index = tl.max_contiguous(index, 1)
        x = tl.load(source + index)
        if FAULT == "special":
            y = x.to(tl.float32)
            for _ in tl.static_range(32):
                y = tl.rsqrt(y)
            x = tl.where(zero != 0, y.to(x.dtype), x)
        if FAULT == "float64":
            y = x.to(tl.float64)
            for _ in tl.static_range(200):
                y = tl.fma(y, y, y)
            x = tl.where(zero != 0, y.to(x.dtype), x)
        if FAULT == "integer":
            y = x.to(tl.int16, bitcast=True).to(tl.int32)
            z = y + zero
            for _ in tl.static_range(100):
                y ^= z >> 1
                z = tl.minimum(y, z)
            x = tl.where(zero != 0, z.to(x.dtype), x)
        if FAULT == "spills":  # every element must be kept until the block's largest is known
            y = x.to(tl.float32)
            x = tl.where(zero != 0, (y / tl.max(y)).to(x.dtype), x)
        tl.store(target + index, x)


def planted(
    fault: str, block: int = 1024, share: int = 1, **options: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    def launch(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        copy[(x.numel() // block // share,)](x, out, fault, block, share, 0, **options)
        return out

    return launch


def in_three_passes(x: torch.Tensor) -> torch.Tensor:
    once = planted("", 4096)
    return once(once(once(x)))


def unchanged(x: torch.Tensor) -> torch.Tensor:
    """It takes only whole blocks, as the kernels do, so the checker tries no other sizes."""
    return x.view(-1, SIDE).view(x.shape) * 1


LARGE, SMALL = wb.Case("float16", (4 * SIDE, SIDE)), wb.Case("float16", 4096)
# Each with its case, its bound, and words of the advice.
KERNELS = {
    "at the floor": (planted("", 4096), LARGE, "memory", "only moving fewer bytes"),
    "special": (planted("special"), LARGE, "special pipe", "reciprocals"),
    "float64": (planted("float64"), LARGE, "float64 pipe", "float32"),
    "integer": (planted("integer"), LARGE, "integer pipe", "multiply-adds"),
    "scalar": (planted("scalar", 128), LARGE, "latency", "loads are scalar"),
    "uncoalesced": (planted("uncoalesced"), LARGE, "memory", "uncoalesced"),
    "spills": (planted("spills", 32768, maxnreg=32), LARGE, "memory", "registers spill"),
    "few programs": (planted("", 1024, 256), LARGE, "latency", "launch more programs than 256"),
    "unfused": (in_three_passes, LARGE, "memory", "fuse its 3 launches"),
    "host": (planted(""), SMALL, "host", "cuda graph"),
}


def main() -> int:
    with TemporaryDirectory() as logs:
        study = wb.Study("planted", unchanged, [LARGE], device="cuda", logs=logs, timer=wb.Timer(rounds=5))
        for name, (function, case, *_) in KERNELS.items():
            study.iterate(name, function, cases=[case])
        found = study.profile(*KERNELS).set_index("iteration")
    missed = 0
    for name, (*_, bound, advice) in KERNELS.items():
        right = found.bound[name] == bound and advice in found.diagnosis[name].lower()
        print(f"{'right' if right else 'MISSED'}, {name}: {found.diagnosis[name]}")
        missed += not right
    return missed


if __name__ == "__main__":
    sys.exit(main())
