import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax(scores, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(scores + at, columns < width, -float("inf"))
    powers = tl.exp(x - tl.max(x))
    tl.store(out + at, powers / tl.sum(powers), columns < width)


class ModelNew(nn.Module):
    def forward(self, scores):
        assert scores.is_cuda, "it needs a GPU"
        rows, width = scores.shape
        out, block = torch.empty(rows, width, device="cuda"), triton.next_power_of_2(width)
        with torch.cuda.device(scores.device):
            softmax[(rows,)](scores.contiguous(), out, width, block, num_warps=16 if block > 4096 else 4)
        return out
