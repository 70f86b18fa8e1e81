"""Time each elementwise operator's backward pass at 2^25 elements, over its memory floor and torch's."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from workbench import ops
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step
from workbench.profiling.floor import Traffic

ELEMENTS = 1 << 25
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# The GPU idles this long before a call, so that autograd's host cost is not timed.
LEAD_US = 1000
# Each has its number of inputs, and how many tensors the gradient for the first of them must read.
OPERATORS = {
    **dict.fromkeys(("log", "log2", "log10", "exp", "exp2", "exp10", "reciprocal", "lgamma"), (1, 2)),
    "rad2deg": (1, 1),
    "copysign": (2, 3),
    "nextafter": (2, 3),
    "div": (2, 2),
    "remquo": (2, 1),
}
# torch has no remquo, and not every release has a derivative of nextafter.
BASELINES = {"exp10": partial(torch.pow, 10), "nextafter": None, "remquo": None}


def backward(function: Callable[..., Any], inputs: list[torch.Tensor]) -> Step:
    result, wanted = function(*inputs), [x for x in inputs if x.requires_grad]
    result = result[0] if isinstance(result, tuple) else result
    return Step(partial(torch.autograd.grad, result, wanted, torch.randn_like(result), retain_graph=True))


def cell(clock: Clock, name: str, dtype: torch.dtype, count: int, reads: int, writes: int) -> str:
    inputs = [4 * torch.randn(ELEMENTS, device="cuda", dtype=dtype) for _ in range(count)]
    for x in inputs[:writes]:
        x.requires_grad_()
    floor = Step(clock.floor(Traffic((inputs[0].nbytes,) * reads, (inputs[0].nbytes,) * writes)))
    baseline = BASELINES.get(name, getattr(torch, name, None))
    steps = [floor, *(backward(each, inputs) for each in (getattr(ops, name), baseline) if each)]
    least, ours, *theirs = map(statistics.median, clock.event_times_us(([x] * 11 for x in steps), LEAD_US))
    return ", ".join([f"{ours / least:.2f}", *(f"{each / ours:.2f}x" for each in theirs)])


if __name__ == "__main__":
    clock = Clock(torch.device("cuda", 0))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: over the floor, and the ratio\n")
    print("| Operator | bfloat16 | float16 | float32 |\n|---|---|---|---|")
    rows = [(name, name, *counts, 1) for name, counts in OPERATORS.items()]
    rows += [(f"{name}, both inputs", name, 2, 3, 2) for name in ("div", "remquo")]
    with clock.current():
        for label, name, *counts in rows:
            print(f"| {label} | {' | '.join(cell(clock, name, dtype, *counts) for dtype in DTYPES)} |")
