"""torch's operators that compute in float32 on a GPU, and not on a CPU.

Some always sum 16-bit floats so, and others are widened by autocast. A test that holds its kernel to such an
operator would otherwise fail for the CPU's error.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.backend.torch_compat import pytree


def _named(names: str) -> set[Any]:
    homes = (torch, functional, Tensor)
    return {getattr(home, name) for home in homes for name in names.split() if hasattr(home, name)}


_SUMMING = _named("embedding linear conv1d conv2d conv3d matmul __matmul__ mm bmm addmm einsum")
_NORMS = _named("layer_norm group_norm")
_AUTOCAST = _named(
    "softmax log_softmax sum prod cumsum cumprod logsumexp norm normalize layer_norm group_norm softplus "
    "exp expm1 log log2 log10 log1p pow __pow__ reciprocal rsqrt"
)


def as_on_a_gpu(function: Callable[..., Any]) -> Callable[..., Any]:
    if function in _AUTOCAST and torch.is_autocast_enabled("cpu"):
        return partial(_in_float32, function)
    if function in _NORMS:
        return partial(_widened, partial(_in_float64, function))
    return partial(_widened, function) if function in _SUMMING else function


def _in_float32(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def widened(x: Tensor) -> Tensor:
        return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x

    if kwargs.get("out") is None:
        args, kwargs = pytree.tree_map_only(Tensor, widened, (args, kwargs))
    return function(*args, **kwargs)


def _in_float64(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A GPU sums a norm's gradients as a tree, whose error is far below that of a CPU's long loop."""
    dtype = next(x.dtype for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor))
    args, kwargs = pytree.tree_map_only(Tensor, Tensor.double, (args, kwargs))
    return function(*args, **kwargs).to(dtype)


def _widened(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    leaves = pytree.tree_leaves((args, kwargs))
    dtypes = {x.dtype for x in leaves if isinstance(x, Tensor) and x.is_floating_point()}
    writes = kwargs.get("out") is not None or kwargs.get("max_norm") is not None
    if dtypes not in ({torch.float16}, {torch.bfloat16}) or writes or torch.is_autocast_enabled("cpu"):
        return function(*args, **kwargs)
    return _in_float32(function, *args, **kwargs).to(*dtypes)
