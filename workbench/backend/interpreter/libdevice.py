"""libdevice's common functions for the interpreter, computed in float64 and rounded once."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from workbench.backend.interpreter import fused, trace
from workbench.backend.interpreter.arithmetic import as_the_launch_flushes
from workbench.backend.interpreter.trace import Unsupported


def _from_torch(function: Callable[..., torch.Tensor]) -> Callable[..., np.ndarray]:
    return lambda x: function(torch.from_numpy(x)).numpy()


def _round(x: np.ndarray) -> np.ndarray:
    """C rounds a tie away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_SAME_IN_NUMPY = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot
    rint floor ceil trunc fmod fabs isnan isinf isfinite signbit copysign
"""
_SAME_IN_TORCH = "erf erfc erfinv lgamma"
# The names are libdevice's symbols for float64, without __nv_.
_IN_FLOAT64: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{name: _from_torch(getattr(torch, name)) for name in _SAME_IN_TORCH.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    "erfcx": _from_torch(torch.special.erfcx),
    "normcdf": _from_torch(lambda x: torch.erfc(-x * 0.5**0.5) / 2),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rcp": np.reciprocal,
    "exp10": lambda x: np.power(10.0, x),
    "pow": np.power,
    "powi": np.power,
    "ldexp": lambda x, power: np.ldexp(x, power.astype(np.int32)),
    "round": _round,
    "llround": _round,
    "llrint": np.rint,
    "nearbyint": np.rint,
    "float2int": np.rint,
    "finite": np.isfinite,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "divide": np.divide,
}
_EXACT = frozenset(
    [
        "sqrt",
        "rint",
        "floor",
        "ceil",
        "trunc",
        "fmod",
        "fabs",
        "isnan",
        "isinf",
        "isfinite",
        "signbit",
        "copysign",
        "rcp",
        "ldexp",
        "round",
        "llround",
        "llrint",
        "nearbyint",
        "float2int",
        "finite",
        "saturate",
        "add",
        "sub",
        "mul",
        "div",
    ]
)
_FLUSHING = ("sqrt", "rsqrt", "floor", "ceil", "sin", "erf")
# These depend on the arguments' own type.
_AS_GIVEN: dict[str, Callable[..., np.ndarray]] = {
    "abs": np.abs,
    "llabs": np.abs,
    "fma": fused.multiply_add,
    "nextafter": np.nextafter,
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.uint32),
    "int_as_float": lambda x: x.view(np.float32),
    "uint_as_float": lambda x: x.view(np.float32),
}


def call(builder: Any, library: str, path: str, symbol: str, arguments: Any, kind: Any, pure: bool) -> Any:
    """This stands for `create_extern_elementwise`, so Triton has checked the types and chosen the symbol."""
    # An f or a d at either end gives the type, and _rn and fast_ ask for nothing but a rounded result.
    stem = re.sub(r"^__nv_(fast_)?|_rn$", "", symbol)
    for name in (stem, re.sub("[fd]$", "", stem), re.sub("^[fd]|f$", "", stem)):
        if name in _AS_GIVEN:
            result = _AS_GIVEN[name](*(each.data for each in arguments))
        elif name in _IN_FLOAT64:
            if name not in _EXACT:
                trace.note("approximate")
            given = (as_the_launch_flushes(x.data) if name in _FLUSHING else x.data for x in arguments)
            result = _IN_FLOAT64[name](*(each.astype(np.float64) for each in given))
        else:
            continue
        return TensorHandle(result.astype(interpreter._get_np_dtype(kind)), kind.scalar)
    raise Unsupported(f"libdevice function {symbol}")
