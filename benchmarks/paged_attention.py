"""Time paged attention over the memory floor, beside torch's fused attention on a dense copy."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from workbench import ops
from workbench.backend.device import platform_of, resolve
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step
from workbench.profiling.floor import Traffic

# Each is seqs, heads, kv_heads, dim, page, and the shortest and the longest length.
CASES = [
    (64, 32, 8, 128, 16, 4096, 4096),
    (256, 32, 8, 128, 16, 128, 2048),
    (1, 32, 8, 128, 16, 131072, 131072),
    (32, 64, 8, 128, 16, 256, 32768),
    (128, 16, 16, 64, 16, 1024, 1024),
    (1, 32, 8, 128, 16, 512, 512),
    (8, 32, 8, 128, 16, 512, 512),
    (48, 28, 4, 128, 1, 1000, 9000),
    (64, 32, 32, 96, 32, 100, 2000),
    (40, 16, 8, 256, 64, 500, 4000),
    (96, 32, 1, 128, 16, 4000, 20000),
    (64, 32, 8, 80, 16, 1000, 6000),
    (64, 64, 8, 64, 16, 500, 6000),
    (128, 32, 8, 32, 16, 1000, 9000),
    (96, 64, 1, 128, 16, 4000, 20000),
]
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
# The GPU idles this long before a call, so that the host's cost is not timed.
LEAD_US = 400


def batch(device: torch.device, *sizes: int, dtype: torch.dtype = torch.bfloat16) -> tuple[Tensor, ...]:
    """Lengths are drawn evenly, and pages are shuffled."""
    seqs, heads, kv_heads, dim, page, shortest, longest = sizes
    lengths = torch.randint(shortest, longest + 1, (seqs,), dtype=torch.int32)
    counts = (lengths + page - 1) // page
    pages, table = int(counts.sum()), torch.zeros(seqs, int(counts.max()), dtype=torch.int32)
    table[torch.arange(table.shape[1]) < counts[:, None]] = torch.randperm(pages, dtype=torch.int32)
    k, v = (torch.randn(pages, page, kv_heads, dim, dtype=dtype, device=device) for _ in "kv")
    return (
        torch.randn(seqs, heads, dim, dtype=dtype, device=device),
        k,
        v,
        table.to(device),
        lengths.to(device),
    )


def on_a_dense_copy(backend: SDPBackend, *given: Tensor) -> Callable[[], Tensor]:
    """All the lengths must be equal."""
    q, k, v, table, lengths = given
    k, v = (x[table].flatten(1, 2)[:, : int(lengths[0])].transpose(1, 2).contiguous() for x in (k, v))

    def attend() -> Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]

    return attend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    clock = Clock(device := resolve(parser.parse_args().device))
    print(f"{platform_of(device).label}, torch {torch.__version__}, bfloat16. Times are in microseconds.\n")
    print(
        "| seqs, heads, kv_heads, dim, page, lengths | MB | Floor | Ours | Over the floor | cuDNN | flash |"
    )
    for sizes in CASES:
        torch.manual_seed(0)
        given = batch(device, *sizes)
        half = int(given[4].sum()) * given[1][0, 0].nbytes
        runs = [clock.floor(Traffic((half,), (half,))), partial(ops.paged_attention, *given)]
        if sizes[-2] == sizes[-1]:
            runs += [on_a_dense_copy(each, *given) for each in BACKENDS.values()]
        for run in runs:
            run()
        batches = clock.event_times_us(([Step(run)] * 21 for run in runs), LEAD_US)
        floor, ours, *rivals = map(statistics.median, batches)
        figures = [f"{2 * half / 1e6:.0f}", f"{floor:.1f}", f"{ours:.1f}", f"{ours / floor:.3f}"]
        print("|", " | ".join([str(sizes), *figures, *(f"{each:.1f}" for each in rivals)]), "|", flush=True)


if __name__ == "__main__":
    main()
