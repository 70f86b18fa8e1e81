"""Writes workbench/kernels/digamma.npz. Run it as `python -m generators.digamma_tables`."""

from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np
import torch

from workbench import mpfr_oracle
from workbench.checking.reference.oracles import from_oracle
from workbench.kernels.digamma import TABLES_FILE


def every_result(function: Callable[[Any], Any], dtype: torch.dtype) -> np.ndarray:
    inputs = torch.arange(1 << 16).to(torch.int16).view(dtype)
    [results] = from_oracle(mpfr_oracle(function), [inputs], [inputs])
    # The bits of a NaN can depend on the machine.
    return torch.where(results.isnan(), 0x7FFF, results.view(torch.int16)).numpy()


def tables() -> dict[str, Any]:
    return {name: every_result(gmpy2.digamma, getattr(torch, name)) for name in ("float16", "bfloat16")}


if __name__ == "__main__":
    np.savez_compressed(TABLES_FILE, **tables())
