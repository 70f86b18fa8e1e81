"""Five operators with the signatures and errors of ntops, for torch's tensors or InfiniCore's.

InfiniCore overwrites the global `torch` in this module, so nothing here may use that name.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from torch import Tensor

from workbench import ops
from workbench.interop import infinicore

__all__ = ["copysign", "lcm", "lgamma", "nextafter", "rad2deg"]


def rad2deg(input: Any, *, out: Any = None) -> Any:
    return _call(ops.rad2deg, input, out=out)


def copysign(input: Any, other: Any, *, out: Any = None) -> Any:
    return _call(ops.copysign, input, other, out=out)


def lcm(input: Any, other: Any, *, out: Any = None) -> Any:
    return _call(ops.lcm, input, other, out=out)


def nextafter(input: Any, other: Any, *, out: Any = None) -> Any:
    return _call(ops.nextafter, input, other, out=out)


def lgamma(input: Any, *, out: Any = None) -> Any:
    return _call(ops.lgamma, input, out=out)


def _call(operator: Callable[..., Tensor], *inputs: Any, out: Any) -> Any:
    if infinicore.owns_any(*inputs, out):
        return infinicore.call(operator.__name__, partial(_call, operator), inputs, out)
    try:
        return operator(*inputs, out=out)
    except TypeError as error:
        tensors = [each for each in inputs if not isinstance(each, Real)]
        if tensors and all(isinstance(each, Tensor) for each in tensors) and isinstance(out, Tensor | None):
            # The arguments are of the right classes, so it is a dtype or a layout that was refused.
            raise NotImplementedError(str(error)) from None
        raise
