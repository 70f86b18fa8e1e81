"""What the launchers share."""

import triton


def block(size, least=1):
    """Return the smallest power of two that holds `size`. Each side of a tl.dot must be at least 16."""
    return triton.next_power_of_2(max(size, least))


def unit_stride(x):
    """Copy a tensor only if its last dimension is not dense."""
    return x if x.stride(-1) == 1 else x.contiguous()
