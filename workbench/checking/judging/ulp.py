"""Error in units in the last place: the number of floats between a result and the correctly rounded one."""

import math

import torch

from workbench.checking.judging.exact import bits, differing


def round_once(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """float64 to a narrower float. torch's own 16-bit casts go through float32, and so round twice."""
    if dtype.itemsize >= 4:
        return x.to(dtype)
    # Round to odd first: an inexact value then never sits on a tie of the narrower format.
    near = x.float()
    toward_zero = bits(near) - (near.double().abs() > x.abs()).int()
    return (toward_zero | ((near.double() != x) & ~x.isnan()).int()).view(torch.float32).to(dtype)


def distance(got: torch.Tensor, wanted: torch.Tensor, nan_sign: bool = False) -> torch.Tensor:
    """The error of each element, as float64.

    It is infinite, so that no tolerance excuses it, for a wrong integer, a wrong sign (a zero's too),
    a NaN or an infinity on one side only, and a zero in place of anything but the smallest subnormal.
    """
    different = differing(got, wanted, nan_sign)
    if not got.is_floating_point() or not different.any():
        return torch.where(different, math.inf, 0).double()
    ours, theirs = bits(got).long(), bits(wanted).long()
    if got.itemsize == 1:  # torch has few operators for float8.
        got, wanted = got.float(), wanted.float()
    # Among floats of one sign, the bits are ordered as the magnitudes are.
    steps = (ours - theirs).abs().double()
    special = ((ours < 0) != (theirs < 0)) | ~got.isfinite() | ~wanted.isfinite() | ((got == 0) & (steps > 1))
    return torch.where(different, torch.where(special, math.inf, steps), 0)
