"""On the host: cutting matrices into tiles, and launching a kernel over them."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from math import gcd
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.backend.ahead_of_time import is_dry_run
from workbench.backend.device import overlaps_launches, processors, warp_size
from workbench.backend.interpreter import is_interpreting, running_on
from workbench.backend.torch_compat import is_fake
from workbench.kernels.rows.tilings import VECTOR_BYTES, Tiling


@dataclass(frozen=True, eq=False)
class Constants:
    """A kernel's `T`. `split` is 0, or a power of two that the tiles across a row do not exceed.

    vector: so many elements divide the width, and every row's address.
    flat: every matrix is contiguous, and starts at a whole vector.
    reductions: how many the kernel takes along a row. So many of them as are `known` have been gathered.
    """

    rows: int
    block: int
    chunks: int
    stages: int
    reverse: bool
    real: tl.dtype
    vector: int
    flat: bool
    split: int
    reductions: int
    known: int
    gathering: bool


def kernel(function: Callable[..., None]) -> Any:
    """Jit a function whose parameters end in `count, width, shares, T`."""
    return triton.jit(function, do_not_specialize=["count", "width"])


def real(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def dense(x: Tensor) -> Tensor:
    return x.resolve_neg().contiguous()


def has_work(x: Tensor) -> bool:
    """Say whether there is anything to launch.

    A tracer wants only the form of the results, and so does a meta tensor outside a dry run.
    """
    return not is_fake(x) and x.numel() > 0 and (not x.is_meta or is_dry_run())


class Grid:
    """The tiles of matrices of one shape, whose rows lie along the last dimension."""

    def __init__(self, tiling: Tiling, *matrices: Tensor) -> None:
        x, self.tiling = matrices[0], tiling
        if any(each.shape != x.shape for each in matrices):
            raise ValueError(f"a Grid takes matrices of one shape, not {[tuple(m.shape) for m in matrices]}")
        self.device, self.dtype, self.width = x.device, real(x.dtype), x.shape[-1]
        self.count = x.numel() // self.width
        self.matrices = [_matrix(each) for each in matrices]
        self.spans = 1 if tiling.walks else -(-self.width // (tiling.block * tiling.chunks))
        self.groups = -(-self.count // tiling.rows)
        if tiling.stages:
            self.groups = min(self.groups, max(1, processors(x.device) // self.spans))
        self.vector = gcd(*(vector_of(data, *steps[::2]) for data, *steps in self.matrices))
        self.flat = all(m[0].is_contiguous() and address(m[0]) % VECTOR_BYTES == 0 for m in self.matrices)

    def partials(self, width: int) -> Tensor:
        """Allocate a row for each program down the matrix."""
        return torch.empty(self.groups, width, dtype=self.dtype, device=self.device)

    def launch(self, kernel: Any, *arguments: Any, reductions: int) -> None:
        """The kernel gets the matrices first. `reductions` counts its calls of `dot` and `reduce`."""
        gathers = reductions > 0 and self.spans > 1
        shape = (self.count, reductions, self.spans)
        shares = torch.empty(shape, dtype=self.dtype, device=self.device) if gathers else None
        split = triton.next_power_of_2(self.spans) if gathers else int(self.spans > 1)
        facts = (self.vector, self.flat, split, reductions)
        for known in range(0 if gathers else reductions, reductions + 1):
            tiling, groups = self.tiling, self.groups
            if known < reductions:
                # Triton 3.7 gives each thread the whole tile of a pipelined loop that stores no tile.
                tiling, groups = tiling._replace(stages=0), -(-self.count // tiling.rows)
            each = _constants(tiling, self.dtype, *facts, known, known < reductions)
            given = (*self.matrices, *arguments, self.count, self.width, shares, each)
            launch(kernel, groups * self.spans, tiling.warps, self.device, *given)


def follow(kernel: Any, programs: int, warps: int, partials: Tensor, *arguments: Any) -> None:
    """Launch a small kernel that finishes the last one's work. Its last parameter says if it must wait."""
    early = overlaps_launches(partials.device)
    options = {"launch_pdl": True} if early else {}
    launch(kernel, programs, warps, partials.device, partials, *arguments, early, **options)


def launch(kernel: Any, programs: int, warps: int, device: torch.device, *given: Any, **options: Any) -> None:
    """Launch on a grid of one axis, on that GPU or in the interpreter."""
    # Warps are counted in 32 threads, so that a program never exceeds 1,024 where they are wider.
    warps = max(1, warps * 32 // warp_size(device))
    # A dry run or a check has already routed launches, and watches them.
    routed = device.type == "meta" or (device.type == "cpu" and is_interpreting())
    with nullcontext() if routed else running_on(device):
        kernel[(programs,)](*given, num_warps=warps, **options)


@cache
def _constants(tiling: Tiling, dtype: torch.dtype, *facts: int) -> Constants:
    """Triton hashes these at each launch, which is quick because equal ones are the same object."""
    arithmetic = tl.float64 if dtype == torch.float64 else tl.float32
    return Constants(*map(tl.constexpr, (*tiling[:3], tiling.stages, tiling.reverse, arithmetic, *facts)))


def _matrix(x: Tensor) -> tuple[Any, ...]:
    """Return the data, and then stride, size, ..., stride of the leading dimensions, fastest first."""
    if x.is_neg() or (x.stride(-1) != 1 and x.shape[-1] > 1):
        # The rows are copied, since reading them where they lie would fetch a whole sector for each element.
        x = dense(x)
    steps: list[int] = []
    for size, stride in zip(x.shape[-2::-1], x.stride()[-2::-1], strict=True):
        if steps and stride == steps[-2] * steps[-1]:
            steps[-1] *= size
        elif size > 1:
            steps += (stride, size)
    return (x, *(steps[:-1] or [0]))


def vector_of(x: Tensor, *strides: int) -> int:
    """Return the most elements, up to a vector's, that divide the width of these rows and their addresses."""
    return gcd(VECTOR_BYTES // x.itemsize, x.shape[-1], address(x) // x.itemsize, *strides)


def address(x: Tensor) -> int:
    """Return where a tensor starts. A meta tensor has no address, so its storage is taken to be aligned."""
    return int(x.storage_offset()) * x.itemsize if x.is_meta else x.data_ptr()
