"""Time RMSNorm and cross entropy over the memory floor, at real models' widths and with odd row counts."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from workbench import ops
from workbench.backend.device import platform_of, resolve
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step
from workbench.profiling.floor import Traffic

WIDTHS = [64, 96, 256, 576, 896, 1152, 1536, 2048, 2304, 2560, 2880, 3072, 5376, 7168, 12288, 14336]
WIDTHS += [18432, 20480, 24576, 32768]
CLASSES = [256, 512, 2048, 4096, 8192, 21843, 30522, 32064, 49152, 50304, 100277, 200019, 256000]
FEW_ROWS = [(1, 262144), (8, 262144), (64, 128256)]
WITH_OPTIONS = [(4096, 50257), (2048, 128256)]
# The GPU idles this long before a call, so that autograd's host cost is not timed.
LEAD_US = 4000


def passes(
    clock: Clock, function: Callable[..., Tensor], given: tuple[Tensor, ...], moves: list[tuple[int, int]]
) -> list[float]:
    """`moves` says how often the forward pass and the step must read and write the first argument."""
    size, wanted = given[0].nbytes, [x.requires_grad_() for x in given if x.is_floating_point()]
    incoming = torch.randn_like(function(*given))
    ours = (lambda: function(*given), lambda: torch.autograd.grad(function(*given), wanted, incoming))
    floors = [clock.floor(Traffic((size,) * reads, (size,) * writes or (1,))) for reads, writes in moves]
    batches = clock.event_times_us(([Step(run)] * 11 for run in (*ours, *floors)), LEAD_US)
    forward, step, *least = map(statistics.median, batches)
    return [forward / least[0], step / least[1]]


def variants(device: torch.device) -> Iterator[tuple[str, Callable[..., Tensor], tuple[Tensor, Tensor]]]:
    """Yield cross entropy with its options beside the plain call, and on few rows beside torch's."""
    for count, classes in (*WITH_OPTIONS, *FEW_ROWS):
        logits = torch.randn(count, classes, dtype=torch.bfloat16, device=device)
        weight, functions = torch.rand_like(logits[0]), {"cross_entropy": ops.cross_entropy}
        if (count, classes) in FEW_ROWS:
            functions["torch's"] = functional.cross_entropy
        else:
            functions["with weights"] = partial(ops.cross_entropy, weight=weight)
            functions["with smoothing"] = partial(ops.cross_entropy, label_smoothing=0.1)
            functions["with both"] = partial(ops.cross_entropy, weight=weight, label_smoothing=0.1)
        for name, function in functions.items():
            yield name, function, (logits, torch.randint(classes, (count,), device=device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    clock = Clock(device := resolve(parser.parse_args().device))
    print(f"{platform_of(device).label}, torch {torch.__version__}, bfloat16\n")
    print("| Operator | Shape | Forward | Forward and backward |\n|---|---|---|---|")
    with clock.current():
        for width in WIDTHS:
            x = torch.randn((1 << 26) // width | 1, width, dtype=torch.bfloat16, device=device)
            forward, step = passes(clock, ops.rms_norm, (x, torch.randn_like(x[0])), [(1, 1), (3, 2)])
            print(f"| rms_norm | {len(x)}x{width} | {forward:.3f} | {step:.3f} |")
        for classes in CLASSES:
            x = torch.randn((1 << 28) // classes | 1, classes, dtype=torch.bfloat16, device=device)
            target = torch.randint(classes, x.shape[:1], device=device)
            forward, step = passes(clock, ops.cross_entropy, (x, target), [(1, 0), (2, 1)])
            print(f"| cross_entropy | {len(x)}x{classes} | {forward:.3f} | {step:.3f} |")
        for name, function, (x, target) in variants(device):
            forward, step = passes(clock, function, (x, target), [(1, 0), (2, 1)])
            print(f"| {name} | {len(x)}x{x.shape[1]} | {forward:.3f} | {step:.3f} |")


if __name__ == "__main__":
    main()
