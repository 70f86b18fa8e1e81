import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def group_norm(x, weight, bias, out, groups, length, pixels, eps, BLOCK: tl.constexpr):
    program, i = tl.program_id(0), tl.arange(0, BLOCK)
    at, inside = program.to(tl.int64) * length + i, i < length
    values = tl.load(x + at, inside, 0)
    centred = tl.where(inside, values - tl.sum(values) / length, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / length + eps)
    channel = program % groups * (length // pixels) + i // pixels
    result = normal * tl.load(weight + channel, inside) + tl.load(bias + channel, inside)
    tl.store(out + at, tl.maximum(result, 0.0, tl.PropagateNan.ALL), inside)


class ModelNew(nn.Module):
    def __init__(self, channels, groups):
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x):
        x, norm = x.cuda().contiguous(), self.norm
        out, length = torch.empty_like(x), x[0].numel() // norm.num_groups
        sizes, block = (norm.num_groups, length, x[0, 0].numel()), triton.next_power_of_2(length)
        launch = group_norm[(len(x) * norm.num_groups,)]
        launch(x, norm.weight, norm.bias, out, *sizes, norm.eps, block, num_warps=16 if block > 4096 else 4)
        return out
