"""Train a small decoder from one seed with torch's RMSNorm and loss, and with ours.

torch runs twice, since attention's backward pass adds in no fixed order, and the gap between its own two
loss curves is the yardstick for ours.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench import ops
from workbench.backend.device import platform_of, resolve

HEAD = 64


class Functions(NamedTuple):
    rms_norm: Callable[[Tensor, Tensor, float], Tensor]
    loss: Callable[[Tensor, Tensor, Tensor], Tensor]


class Run(NamedTuple):
    losses: list[float]
    step_ms: float
    peak_mb: float


TORCH = Functions(
    lambda x, weight, eps: functional.rms_norm(x, x.shape[-1:], weight, eps),
    lambda x, weight, target: functional.cross_entropy(x @ weight.T, target),
)
RUNS = {
    "torch": TORCH,
    "ours, with logits": Functions(ops.rms_norm, lambda x, w, target: ops.cross_entropy(x @ w.T, target)),
    "ours": Functions(ops.rms_norm, ops.linear_cross_entropy),
    "torch again": TORCH,
}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gains = nn.ParameterList(torch.ones(width) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.up, self.down = nn.Linear(width, 4 * width, False), nn.Linear(4 * width, width, False)

    def forward(self, x: Tensor, using: Functions) -> Tensor:
        heads = self.qkv(using.rms_norm(x, self.gains[0], 1e-6)).unflatten(-1, (3, -1, HEAD))
        mixed = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(using.rms_norm(x, self.gains[1], 1e-6))))


class Decoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, False)
        self.blocks, self.gain = (
            nn.ModuleList(Block(width) for _ in range(layers)),
            nn.Parameter(torch.ones(width)),
        )

    def forward(self, tokens: Tensor, using: Functions) -> Tensor:
        x = self.embedding(tokens[:, :-1])
        for block in self.blocks:
            x = block(x, using)
        x = using.rms_norm(x, self.gain, 1e-6)
        return using.loss(x.flatten(0, 1), self.head.weight, tokens[:, 1:].flatten())


def text(vocabulary: int, shape: tuple[int, int, int], device: torch.device) -> Tensor:
    """Tokens follow Zipf's law, and every second one follows from the one before."""
    tokens = (vocabulary ** torch.rand(shape, device=device)).long().clamp(max=vocabulary) - 1
    tokens[..., 1::2] = torch.randperm(vocabulary, device=device)[tokens[..., :-1:2]]
    return tokens


def train(using: Functions, options: argparse.Namespace, device: torch.device) -> Run:
    """The weights are float32, under bfloat16 autocast."""
    torch.manual_seed(0)
    with device:
        model = Decoder(options.vocabulary, options.width, options.layers)
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    batches = text(options.vocabulary, (options.steps, options.batch, options.length + 1), device)
    if on_gpu := device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    losses, seconds = [], []
    for tokens in batches:
        start = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(tokens, using)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())  # This waits for the whole step.
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated(device) if on_gpu else float("nan")
    return Run(losses, 1000 * statistics.median(seconds) if on_gpu else float("nan"), peak / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    sizes = {"steps": 50, "vocabulary": 50304, "width": 768, "layers": 12, "batch": 16, "length": 1024}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()
    device = resolve(options.device)
    runs = {name: train(using, options, device) for name, using in RUNS.items()}
    print(f"{platform_of(device).label}, torch {torch.__version__}\n")
    print("| | Median step, ms | Peak memory, MB | Loss: first, every tenth, last | Largest gap to torch's |")
    print("|---|---|---|---|---|")
    for name, (losses, step_ms, peak_mb) in runs.items():
        gap = max(abs(a - b) for a, b in zip(losses, runs["torch"].losses, strict=True))
        curve = ", ".join(f"{each:.4f}" for each in (*losses[:-1:10], losses[-1]))
        print(f"| {name} | {step_ms:.1f} | {peak_mb:.0f} | {curve} | {gap:.4f} |")


if __name__ == "__main__":
    main()
