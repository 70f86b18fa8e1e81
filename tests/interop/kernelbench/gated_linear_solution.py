import torch
import triton
import triton.language as tl
from torch import nn

TILE, STEP = 128, 16


@triton.jit
def gated(x, w, bias, gain, out, tokens, inputs, outputs, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, inputs, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(x + rows * inputs + k[None, :], (rows < tokens) & (k[None, :] < inputs), 0)
        right = tl.load(w + columns * inputs + k[:, None], (columns < outputs) & (k[:, None] < inputs), 0)
        total = tl.dot(left, right, total, input_precision="tf32x3")
    total += tl.load(bias + columns, columns < outputs)
    result = total * tl.sigmoid(total) * tl.load(gain + columns, columns < outputs)
    tl.store(out + rows * outputs + columns, result, (rows < tokens) & (columns < outputs))


class ModelNew(nn.Module):
    """Its weights have other names than the problem's, and other values."""

    def __init__(self, inputs, outputs, gain_shape):
        super().__init__()
        self.w = nn.Parameter(torch.randn(outputs, inputs))
        self.b = nn.Parameter(torch.zeros(outputs))
        self.g = nn.Parameter(torch.ones(gain_shape))

    def forward(self, x):
        (tokens, inputs), outputs = x.shape, len(self.w)
        out, grid = x.new_empty(tokens, outputs), (triton.cdiv(tokens, TILE), triton.cdiv(outputs, TILE))
        tensors = x.contiguous(), self.w, self.b, self.g, out
        gated[grid](*tensors, tokens, inputs, outputs, TILE, STEP, num_warps=8)
        return out
