"""Compiling the launches that a function would make, for a GPU that need not be here."""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from workbench.backend.interpreter import untuned
from workbench.backend.program import LANGUAGE_LOCK, Compiled


@contextmanager
def compiling(target: GPUTarget, launches: list[Compiled]) -> Iterator[None]:
    """Inside this block, this thread's `kernel[grid]` launches are compiled into `launches` and not run."""
    owner, launch = threading.get_ident(), JITFunction.run

    def run(self: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> Any:
        if threading.get_ident() != owner:
            return launch(self, *args, grid=grid, warmup=warmup, **options)
        backend = make_backend(target)
        # As in a real launch, so that one finds this binary in Triton's cache.
        options["debug"] = options.get("debug", self.debug) or triton.knobs.runtime.debug
        bound, specialised, given = create_function_from_signature(self.signature, self.params, backend)(
            *args, **options
        )
        parsed, *source = self._pack_args(backend, options, bound, specialised, given)
        kernel = triton.compile(ASTSource(self, *source), target=target, options=vars(parsed))
        launches.append(Compiled(kernel, prod(grid(bound) if callable(grid) else grid)))
        return kernel

    with LANGUAGE_LOCK, untuned(), patch.object(JITFunction, "run", run):
        yield


@lru_cache(maxsize=64)
def disassemble(cubin: bytes) -> tuple[str, str]:
    """The SASS, and the use of resources. Triton's own `asm["sass"]` stops near 4,096 instructions."""
    tools = triton.knobs.nvidia
    with TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        sass, usage = (
            subprocess.run([tool.path, flag, path], capture_output=True, text=True, check=True).stdout
            for tool, flag in ((tools.nvdisasm, "-c"), (tools.cuobjdump, "-res-usage"))
        )
    return sass, usage
