"""bfloat16 and float8, which NumPy lacks and the interpreter keeps as unsigned integers."""

from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

# Each table holds a format's 256 values, in the order of their bits.
_FLOAT8 = {
    name: torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).float().numpy()
    for name, dtype in (("fp8e4nv", torch.float8_e4m3fn), ("fp8e5", torch.float8_e5m2))
}
NARROW = {"bf16", *_FLOAT8}


def widened(handle: Any) -> Any:
    """Give these formats as float32, and anything else as it is."""
    if not isinstance(handle, TensorHandle) or (name := handle.dtype.scalar.name) not in NARROW:
        return handle
    if name == "bf16":
        return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
    return TensorHandle(_FLOAT8[name][handle.data], tl.float32)


def narrowed(values: np.ndarray, dtype: Any) -> TensorHandle:
    """Round to the nearest value of one of these formats, with ties to even."""
    return TensorHandle(_bfloat16(values) if dtype.name == "bf16" else _float8(values, dtype.name), dtype)


def _bfloat16(values: np.ndarray) -> np.ndarray:
    single = values.astype(np.float32, copy=False)
    bits = single.view(np.uint32)
    if values.dtype == np.float64:
        # An inexact float32 gets an odd last bit, so that rounding it again cannot meet a false tie.
        bits = bits - (np.abs(single) > np.abs(values)) | (single != values)
    return np.where(np.isnan(single), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _float8(values: np.ndarray, name: str) -> np.ndarray:
    """A GPU saturates: whatever is too large, an infinity included, becomes the largest finite value."""
    positive = _FLOAT8[name][:128]
    finite = positive[np.isfinite(positive)]
    ties, size = (finite[:-1] + finite[1:]) / 2, np.abs(values.astype(np.float64))
    down, up = np.searchsorted(ties, size, "left"), np.searchsorted(ties, size, "right")
    bits = np.where(down & 1, up, down) | np.signbit(values) * 0x80
    return np.where(np.isnan(size), 0x7F, bits).astype(np.uint8)
