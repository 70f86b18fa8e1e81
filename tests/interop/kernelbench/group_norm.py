"""Normalise groups of an image's channels, and clip the result at zero."""

import torch
from torch import nn

images = 64
channels = 128
groups = 32
height = width = 64


class Model(nn.Module):
    def __init__(self, channels, groups):
        super().__init__()
        self.norm = nn.GroupNorm(groups, channels)

    def forward(self, x):
        return self.norm(x).relu()


def get_inputs():
    return [torch.rand(images, channels, height, width)]


def get_init_inputs():
    return [channels, groups]
