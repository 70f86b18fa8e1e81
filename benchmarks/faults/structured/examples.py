"""Ordinary examples, each built from a device. A keyword changes what makes the example hide its fault."""

from itertools import accumulate

import torch

from benchmarks.faults.examples import normal


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def offsets(lengths, device):
    return integers([0, *accumulate(lengths)], device)


def token_shift(device, lengths=(5, 19, 8)):
    return *normal((sum(lengths), 32), (len(lengths), 32))(device), offsets(lengths, device)


def kept_positions(device, lengths=(5, 12, 7)):
    return offsets(lengths, device), integers([1, 3, 2], device)


def paged_decode(device, lengths=(37, 20, 48)):
    q, k_cache, v_cache = normal((3, 4, 32), (12, 16, 2, 32), (12, 16, 2, 32))(device)
    block_table = torch.randperm(12, dtype=torch.int32, device=device)[:9].view(3, 3)
    return q, k_cache, v_cache, block_table, integers(lengths, device)


def window_decode(device, lengths=(21, 35, 14), window=64):
    keys = (sum(lengths), 2, 32)
    return *normal((len(lengths), 2, 32), keys, keys)(device), offsets(lengths, device), window


def conv_step(device, room=3):
    return normal((2, 64), (2, 64, room), (64, 4))(device)


def moe_combine(device):
    expert_out, logits = normal((6, 2, 32), (6, 8))(device)
    topk_weights, topk_ids = logits.softmax(-1).topk(2)
    return expert_out, topk_weights, topk_ids.int(), integers([0, 1, 2, 3, -1, -1, -1, -1], device)


def causal_attention(device, m=32, n=32):
    return normal((1, 2, m, 16), (1, 2, n, 16), (1, 2, n, 16))(device)


def write_cache(device):
    slot_mapping = torch.randperm(24, dtype=torch.int32, device=device)[:6]
    return *normal((6, 8, 128), (24, 8, 128))(device), slot_mapping


def rotary(device, tables=1):
    q, angles = normal((2, 12, 4, 32), (tables, 12, 16))(device)
    return q, angles.cos(), angles.sin()
