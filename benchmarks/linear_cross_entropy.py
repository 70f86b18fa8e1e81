"""Time a step of the language-model head over its three matrix products alone, with its memory and error.

Liger and cut-cross-entropy take part where they are installed.
"""

import argparse
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional

from workbench import ops
from workbench.backend.device import platform_of, resolve
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]

# Each is tokens, width and classes.
CASES = [
    (16384, 768, 50257),
    (16384, 768, 50304),
    (8192, 4096, 128256),
    (8192, 2304, 256000),
    (4096, 4096, 32000),
]
# These are within a few percent of each other, so they get more rounds.
CLOSE = ("floor", "ours", "torch.compile")
# The GPU idles this long before a call, so that autograd's host cost is not timed.
LEAD_US = 2000


def reference(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return functional.cross_entropy((x @ weight.T).float(), target)


def losses() -> dict[str, Loss]:
    found = {
        "ours": ops.linear_cross_entropy,
        "torch.compile": torch.compile(reference, dynamic=False),
        "torch": reference,
    }
    if find_spec("liger_kernel"):
        from liger_kernel.transformers.functional import liger_fused_linear_cross_entropy

        found["Liger"] = liger_fused_linear_cross_entropy
    if find_spec("cut_cross_entropy"):
        from cut_cross_entropy import linear_cross_entropy

        # By default it drops the gradient's small terms.
        found["cut-cross-entropy"] = partial(linear_cross_entropy, filter_eps=None)
    return found


def batch(device: torch.device, tokens: int, width: int, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    x = torch.randn(tokens, width, dtype=torch.bfloat16, device=device)
    weight = torch.randn(classes, width, dtype=torch.bfloat16, device=device) * width**-0.5
    return x.requires_grad_(), weight.requires_grad_(), torch.randint(classes, (tokens,), device=device)


def step(function: Loss, x: Tensor, weight: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(function(x, weight, target), (x, weight))


def products(x: Tensor, weight: Tensor) -> None:
    logits = x @ weight.T
    torch.mm(logits, weight)
    torch.mm(logits.T, x)


def exact_gradients(x: Tensor, weight: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Compute them in float64, a few tokens at a time."""
    x, weight = x.detach().double().requires_grad_(), weight.detach().double().requires_grad_()
    for rows, labels in zip(x.split(1024), target.split(1024), strict=True):
        (functional.cross_entropy(rows @ weight.T, labels, reduction="sum") / len(x)).backward()
    return x.grad, weight.grad


def memory_and_errors(run: Callable[[], tuple[Tensor, ...]], exact: tuple[Tensor, Tensor]) -> list[str]:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    gradients = run()
    beyond = torch.cuda.max_memory_allocated() - before - sum(each.nbytes for each in gradients)
    errors = ((got - right).norm() / right.norm() for got, right in zip(gradients, exact, strict=True))
    return [f"{beyond / 1e6:.0f}", *(f"{each:.4f}" for each in errors)]


def times_us(clock: Clock, runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The contenders take turns, in a changing order, since the card slows down as it heats up."""
    names = list(runs)
    order = [names[(turn + place) % len(names)] for turn in range(rounds) for place in range(len(names))]
    times = list(zip(order, clock.event_times_us(([Step(runs[x])] for x in order), LEAD_US), strict=True))
    return {name: statistics.median(each[0] for whose, each in times if whose == name) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    clock, functions = Clock(device := resolve(parser.parse_args().device)), losses()
    print(f"{platform_of(device).label}, torch {torch.__version__}, bfloat16\n")
    print("| Tokens, width, classes | Whose | ms | Over the floor | MB beyond the gradients | Their errors |")
    for sizes in CASES:
        torch.manual_seed(0)
        x, weight, target = given = batch(device, *sizes)
        runs = {name: partial(step, each, *given) for name, each in functions.items()}
        exact = exact_gradients(x, weight, target)
        figures = {name: memory_and_errors(run, exact) for name, run in runs.items()}
        del exact
        # The floor's classes are padded to whole tiles, where cuBLAS is at its best.
        runs["floor"] = partial(
            products, x.detach(), functional.pad(weight.detach(), (0, 0, 0, -sizes[2] % 64))
        )
        times = times_us(clock, {name: runs[name] for name in CLOSE}, 15)
        times |= times_us(clock, {name: run for name, run in runs.items() if name not in CLOSE}, 3)
        for name, each in times.items():
            cells = [str(sizes), name, f"{each / 1e3:.2f}", f"{each / times['floor']:.3f}"]
            print("|", " | ".join([*cells, *figures.get(name, ())]), "|", flush=True)


if __name__ == "__main__":
    main()
