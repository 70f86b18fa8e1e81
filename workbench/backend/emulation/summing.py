"""torch's operators that sum 16-bit floats in float32 on a GPU. On a CPU some do not, and some are very slow.

A test that holds its kernel to such an operator would fail for the CPU's error, so they are widened here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.backend.torch_compat import pytree

_NAMES = "layer_norm group_norm embedding linear conv1d conv2d conv3d matmul __matmul__ mm bmm addmm einsum"
_SUMMING = {
    getattr(home, name)
    for home in (torch, functional, Tensor)
    for name in _NAMES.split()
    if hasattr(home, name)
}


def as_on_a_gpu(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_widened, function) if function in _SUMMING else function


def _widened(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    leaves = pytree.tree_leaves((args, kwargs))
    dtypes = {x.dtype for x in leaves if isinstance(x, Tensor) and x.is_floating_point()}
    writes = kwargs.get("out") is not None or kwargs.get("max_norm") is not None
    if dtypes not in ({torch.float16}, {torch.bfloat16}) or writes or torch.is_autocast_enabled("cpu"):
        return function(*args, **kwargs)
    args, kwargs = pytree.tree_map_only(
        Tensor, lambda x: x.float() if x.dtype in dtypes else x, (args, kwargs)
    )
    return function(*args, **kwargs).to(*dtypes)
