"""A kernel with its argument types fixed: the same value is compiled, launched or interpreted."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from workbench.errors import BadInput

# The interpreter patches triton.language for the whole process, which would derail a compile.
LANGUAGE_LOCK = threading.RLock()

Launcher = Callable[[int, Any, tuple[Any, ...]], None]
"""It takes the number of programs, a kernel's first argument, and the rest of them."""


@dataclass(frozen=True)
class Slot:
    """A run-time argument: Triton's name for its type, and a power of two known to divide it.

    Left to itself Triton compiles anew whenever an integer becomes 1 or a multiple of 16.
    """

    type: str
    divisor: int = 1


@dataclass(frozen=True)
class Program:
    kernel: Any
    parameters: tuple[Any, ...]
    """One entry per kernel parameter: a Slot, a constexpr's value, or a tuple of either."""
    warps: int
    stages: int
    registers: int | None = None

    def compile(self, target: GPUTarget | None = None) -> Any:
        """Triton's compiled kernel, for `target` or else for the current device."""
        if not isinstance(self.kernel, triton.JITFunction):
            raise RuntimeError("TRITON_INTERPRET is set, so nothing can be compiled for a GPU; unset it")
        leaves = dict(_leaves(self.parameters, ()))
        source = ASTSource(
            self.kernel,
            dict(zip(self.kernel.arg_names, _types(self.parameters), strict=True)),
            {path: leaf for path, leaf in leaves.items() if not isinstance(leaf, Slot)},
            {
                path: [["tt.divisibility", leaf.divisor]]
                for path, leaf in leaves.items()
                if isinstance(leaf, Slot) and leaf.divisor > 1
            },
        )
        options = {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            # With fusion off, only `tl.fma` fuses, so every backend rounds alike.
            "enable_fp_fusion": False,
            # This makes libdevice keep subnormals.
            "enable_reflect_ftz": False,
        }
        with LANGUAGE_LOCK:
            return triton.compile(source, target=target, options=options)


class Configured:
    """Triton math, with everything else that decides what it computes and how fast."""

    math: Any

    @property
    def settings(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def is_built_in(self) -> bool:
        function = self.math.fn
        module = (
            sys.modules.get(function.__module__) if function.__module__.startswith("workbench.") else None
        )
        return getattr(module, function.__name__, None) is self

    def forget_plans(self) -> None:
        """Drop whatever was compiled or worked out from the source."""


class Compiled(NamedTuple):
    kernel: Any
    programs: int


def target_named(name: str) -> GPUTarget:
    """The compile target for a name such as sm_90 or gfx942."""
    # Triton answers a chip that does not exist with pages of compiler output.
    if match := re.fullmatch(r"sm_(7[05]|8[0679]|90|1[0-9][0-3])[af]?", str(name)):
        return GPUTarget("cuda", int(match[1]), 32)
    if re.fullmatch(r"gfx(90[68a]|94[0-2]|950|1[0-9][0-5][0-6])", str(name)):
        return GPUTarget("hip", name, 64 if name.startswith("gfx9") else 32)
    raise BadInput(f"unknown target {name!r}; name one like sm_90 or gfx942")


def _leaves(node: Any, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(node, tuple):
        for position, child in enumerate(node):
            yield from _leaves(child, (*path, position))
    else:
        yield path, node


def _types(node: Any) -> Any:
    if isinstance(node, tuple):
        return tuple(_types(child) for child in node)
    return node.type if isinstance(node, Slot) else "constexpr"
