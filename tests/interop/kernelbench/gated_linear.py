"""A linear layer, SiLU, and a gain for each output."""

import torch
from torch import nn

tokens, inputs, outputs = 4096, 1024, 2048
gain_shape = (1, outputs)


class Model(nn.Module):
    def __init__(self, inputs, outputs, gain_shape):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)
        self.gain = nn.Parameter(torch.ones(gain_shape))

    def forward(self, x):
        return nn.functional.silu(self.layer(x)) * self.gain


def get_inputs():
    return [torch.rand(tokens, inputs)]


def get_init_inputs():
    return [inputs, outputs, gain_shape]
