"""Time a step of the language-model head over its three matrix products alone, with its memory and error."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from workbench import ops
from workbench.backend.device import platform_of, resolve
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step

# Each is tokens, width and classes.
CASES = [
    (16384, 768, 50257),
    (16384, 768, 50304),
    (8192, 4096, 128256),
    (8192, 2304, 256000),
    (4096, 4096, 32000),
]
ROUNDS = 5
# The GPU idles this long before a call, so that autograd's host cost is not timed.
LEAD_US = 2000


def reference(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy((x @ weight.T).float(), target)


def step(function: Callable[..., Tensor], x: Tensor, weight: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(function(x, weight, target), (x, weight))


def products(x: Tensor, weight: Tensor) -> None:
    logits = x @ weight.T
    torch.mm(logits, weight)
    torch.mm(logits.T, x)


def peak_mb(run: Callable[[], object]) -> float:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    run()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    clock = Clock(device := resolve(parser.parse_args().device))
    print(f"{platform_of(device).label}, torch {torch.__version__}, bfloat16\n")
    print("| tokens, width, classes | Floor, ms | Ours and torch's over it | Their MB beyond the gradients |")
    for tokens, width, classes in CASES:
        x = torch.randn(tokens, width, dtype=torch.bfloat16, device=device)
        weight = torch.randn(classes, width, dtype=torch.bfloat16, device=device) * width**-0.5
        target = torch.randint(classes, (tokens,), device=device)
        # The floor's classes are padded to whole tiles, where cuBLAS is at its best.
        floor = partial(products, x.detach(), functional.pad(weight, (0, 0, 0, -classes % 64)))
        given = (x.requires_grad_(), weight.requires_grad_(), target)
        steps = [partial(step, each, *given) for each in (ops.linear_cross_entropy, reference)]
        extra = [peak_mb(each) - (x.nbytes + weight.nbytes) / 1e6 for each in steps]
        # The contenders take turns, since the card slows down as it heats up.
        times = list(clock.event_times_us(([Step(run)] for run in (floor, *steps) * ROUNDS), LEAD_US))
        least, *both = (statistics.median(each[0] for each in times[i::3]) for i in range(3))
        ratios, sizes = ", ".join(f"{t / least:.3f}" for t in both), ", ".join(f"{mb:.0f}" for mb in extra)
        print(f"| {tokens}, {width}, {classes} | {least / 1e3:.2f} | {ratios} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
