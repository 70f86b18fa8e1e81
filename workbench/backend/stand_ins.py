"""Stand-ins for the parts of Triton that a repository's own launch helpers use, and that need a GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any

from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources

from workbench.backend.ahead_of_time import compile_launch, disassemble
from workbench.backend.device import Chip
from workbench.backend.launches import Launch, untuned
from workbench.backend.patching import patched

# Between the grid and the kernel's arguments, `run` takes a stream, a handle, two of metadata and two hooks.
_BEFORE_ARGUMENTS = 6


class Loaded:
    """It stands for the compiled kernel that a launch returns, which a launcher may keep and launch again."""

    function = None

    def __init__(self, launch: Launch, chip: Chip) -> None:
        self._launch, self._chip = launch, chip

    @cached_property
    def _compiled(self) -> Any:
        return compile_launch(self._launch, self._chip)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def _init_handles(self) -> None:
        """There is no device to load it on."""

    @property
    def n_regs(self) -> int:
        return self._resource("REG")

    @property
    def n_spills(self) -> int:
        return self._resource("STACK") // 4

    def _resource(self, name: str) -> int:
        found = re.search(rf"{name}:(\d+)", disassemble(self._compiled.asm["cubin"])[1])
        return int(found[1]) if found else 0

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        kernel, first = self._launch.kernel, self._launch

        def launch(*args: Any, stream: Any = None) -> None:
            names = [x.name for x in kernel.params if len(args) == len(kernel.params) or not x.is_constexpr]
            arguments = first.arguments | dict(zip(names, args, strict=True))
            kernel.run(grid=grid, warmup=False, **arguments, **first.options)

        return launch

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        self[x, y, z](*rest[_BEFORE_ARGUMENTS:])


@contextmanager
def without_tuning() -> Iterator[None]:
    """Each autotuner takes the first of its configurations that fits the chip.

    Its first launch runs twice, as it runs many times when it is tuned, which shows a missing reset.
    So does a subclass that is defined inside the block. Its own `run` would time its configurations, and
    might store the interpreter's winner where a GPU would later find it.
    """

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        is_first = not hasattr(tuner, "best_config")
        for configuration in count():
            try:
                with untuned(configuration, rehearses=is_first):
                    return Autotuner.run(tuner, *args, **kwargs)
            except OutOfResources:
                if configuration + 1 >= len(tuner.configs):
                    raise

    def take_over(subclass: type, **_: Any) -> None:
        if "run" in vars(subclass):
            delattr(subclass, "run")

    with patched(Autotuner, "run", run), patched(Autotuner, "__init_subclass__", classmethod(take_over)):
        yield
