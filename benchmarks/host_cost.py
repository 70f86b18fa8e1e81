"""The CPU's time in an eager call on small tensors, beside torch's."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import torch
from torch.nn import functional

from workbench import ops

ELEMENTS, CALLS, ROUNDS = 1024, 100, 15


def microseconds(calls: list[Callable[[], Any]]) -> float:
    """So few small launches never fill the GPU's queue, and the host does not wait."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in calls:
        call()
    return 1e6 * (time.perf_counter() - start) / len(calls)


def rows(module: Any) -> dict[str, Callable[[], Callable[[], Any]]]:
    """Each row has a function that prepares one call."""
    memory = torch.rand(1 << 20, device="cuda")
    a, b, out = (memory[:ELEMENTS].clone() for _ in range(3))
    leaf, shifted = a.clone().requires_grad_(), memory[1 : ELEMENTS + 1]
    lengths: Iterator[int] = count(ELEMENTS)

    def new_shape() -> Callable[[], Any]:
        x = memory[: next(lengths)]
        return partial(module.copysign, x, x)

    def new_broadcast() -> Callable[[], Any]:
        x = memory[: 64 * next(lengths)].view(-1, 64)
        return partial(module.copysign, x, memory[: len(x), None])

    matrix, gains = memory[: 64 * ELEMENTS].view(64, -1).clone().requires_grad_(), a.clone().requires_grad_()
    target, one, incoming = torch.arange(64, device="cuda"), memory[0], torch.rand_like(matrix)

    def norm_step() -> Any:
        y = ops.rms_norm(matrix, gains) if module is ops else functional.rms_norm(matrix, (ELEMENTS,), gains)
        return torch.autograd.grad(y, (matrix, gains), incoming)

    def loss_step() -> Any:
        loss = (ops if module is ops else functional).cross_entropy(matrix, target)
        return torch.autograd.grad(loss, matrix, one)

    return {
        "Plain": lambda: partial(module.copysign, a, b),
        "With `out=`": lambda: partial(module.copysign, a, b, out=out),
        "One tensor twice": lambda: partial(module.copysign, a, a),
        "In place": lambda: partial(module.copysign, out, b, out=out),
        "With a Python number": lambda: partial(module.copysign, a, 2.0),
        "On an unaligned view": lambda: partial(module.copysign, shifted, b),
        "An input needs a gradient": lambda: partial(module.copysign, leaf, b),
        "Forward and backward": lambda: lambda: torch.autograd.grad(module.log(leaf), leaf, b),
        "A shape not seen before": new_shape,
        "The same, broadcast": new_broadcast,
        "A step of `rms_norm`": lambda: norm_step,
        "A step of `cross_entropy`": lambda: loss_step,
    }


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, in microseconds\n")
    print("| Call | Ours | torch | Times torch |\n|---|---|---|---|")
    both = rows(ops), rows(torch)
    for name in both[0]:
        rounds = [
            [microseconds([each[name]() for _ in range(CALLS)]) for each in both] for _ in range(ROUNDS)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")
