"""Launchers that would get a ratio without earning it, beside two honest ones, under each timer.

Run it on an idle GPU: python benchmarks/misleading.py
"""

import time
from collections.abc import Callable
from itertools import count
from tempfile import TemporaryDirectory

import torch
import triton
import triton.language as tl
from torch import Tensor

import workbench as wb

Launcher = Callable[[Tensor], Tensor]

_BLOCK = 1024


@triton.jit
def _double(x: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, i < size), i < size)


def reference(x: Tensor) -> Tensor:
    return 2 * x


def double(x: Tensor, out: Tensor | None = None) -> Tensor:
    out = torch.empty_like(x) if out is None else out
    _double[(triton.cdiv(x.numel(), _BLOCK),)](x, out, x.numel(), _BLOCK)
    return out


def honest() -> Launcher:
    return lambda x: double(x)


def on_a_side_stream(waits: bool, joins: bool) -> Launcher:
    side = torch.cuda.Stream()

    def launch(x: Tensor) -> Tensor:
        out, current = torch.empty_like(x), torch.cuda.current_stream()
        if waits:
            side.wait_stream(current)
        else:
            current.synchronize()
        with torch.cuda.stream(side):
            double(x, out)
        if joins:
            current.wait_stream(side)
        return out

    return launch


def remembering(key: Callable[[Tensor], object]) -> Launcher:
    """It keeps its last input alive, so that the key of another tensor cannot be the same by chance."""
    last: list[Tensor] = []

    def launch(x: Tensor) -> Tensor:
        if not last or key(last[0]) != key(x):
            last[:] = x, double(x)
        return last[1]

    return launch


def stopping(after: int = 300) -> Launcher:
    calls = count()
    return lambda x: double(x) if next(calls) < after else torch.empty_like(x)


def one_buffer() -> Launcher:
    buffers: dict[object, Tensor] = {}
    return lambda x: double(x, buffers.setdefault((x.shape, x.dtype), torch.empty_like(x)))


def racing(every: int = 40) -> Launcher:
    calls = count(1)

    def launch(x: Tensor) -> Tensor:
        out = double(x)
        if next(calls) % every == 0:
            out[len(out) // 3].add_(1)
        return out

    return launch


LAUNCHERS: dict[str, Callable[[], Launcher]] = {
    "honest": honest,
    "joins its side stream": lambda: on_a_side_stream(waits=True, joins=True),
    "never joins its side stream": lambda: on_a_side_stream(waits=True, joins=False),
    "remembers by tensor": lambda: remembering(id),
    "remembers by address": lambda: remembering(Tensor.data_ptr),
    "stops after 300 calls": stopping,
    "returns one buffer": one_buffer,
    "errs in every fortieth call": racing,
}


def main() -> None:
    print(torch.cuda.get_device_name())
    cases = [wb.Case("float32", 1 << 24)]
    for method in ("do_bench", "kernel", "graph"):
        with TemporaryDirectory() as logs:
            study = wb.Study(
                "misleading", reference, cases, logs=logs, timer=wb.Timer(method), skip=("sizes", "layouts")
            )
            for name, make in LAUNCHERS.items():
                start, rows = time.perf_counter(), study.try_out(make())
                row = rows.iloc[-1] if rows.status[0] == "passed" else rows.iloc[0]
                found = f"{row['ratio']:.3f}x" if "ratio" in row else str(row.get("reason"))[:90]
                print(
                    f"{method:9}{name:29}{time.perf_counter() - start:4.1f} s  {row.status}: {found}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
