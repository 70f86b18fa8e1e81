"""Turn each row of scores into probabilities."""

import torch
from torch import nn

rows = 2048
width = 1 << 14


class Model(nn.Module):
    def forward(self, scores):
        return scores.softmax(1)


def get_inputs():
    return [torch.randn(rows, width)]


def get_init_inputs():
    return []
