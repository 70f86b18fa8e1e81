"""The assembly of any callable's Triton kernels, with no GPU."""

import difflib
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from traceback import walk_tb
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch

from workbench.backend.ahead_of_time import compiling
from workbench.backend.device import Chip, chip_named
from workbench.backend.live import forget_old_code
from workbench.backend.program import Compiled
from workbench.backend.source import source_of
from workbench.checking.exact import as_outputs
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.profiling.assembly import Assembly, describe
from workbench.study.loading import require_launcher

_MOST_LOGGED = 4
_DEBUGGING = re.compile(r"^\s*\.file\s.*$|\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)
# Addresses, source positions and register numbers, which differ between two builds of the same logic.
_INCIDENTAL = re.compile(
    r"/\*[0-9a-f]+\*/|\s*loc\(.*|^\s*(\.loc|#loc|//|;).*|(?<=\b[Rvs])\d+\b|(?<=\bUR)\d+|(?<=%)[a-z]*\d+"
)


@dataclass(frozen=True, repr=False)
class Inspection:
    """One Assembly for each launch of a call."""

    kernels: list[Assembly]

    def table(self) -> pd.DataFrame:
        """The summaries, with a column for each launch."""
        names = [each.name for each in self.kernels]
        if len(set(names)) < len(names):
            names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        columns = [
            pd.Series(each.summary, name=name, dtype=object)
            for name, each in zip(names, self.kernels, strict=True)
        ]
        table = pd.concat(columns, axis=1)
        return table.where(table.notna(), 0)

    def listing(self, stage: str) -> str:
        """The text of "ttir", "ptx", "sass" or "amdgcn"."""
        if stage not in self.kernels[0].listings:
            raise BadInput(f"this target has no {stage!r}; it has {', '.join(self.kernels[0].listings)}")
        return "\n".join(each.listings[stage] for each in self.kernels)

    def beside(self, other: "Inspection") -> pd.DataFrame:
        """Both tables as one."""
        if not isinstance(other, Inspection):
            raise TypeError(f"compare with the result of another inspect(), not with {other!r}")
        return Inspection(self.kernels + other.kernels).table()

    def diff(self, other: "Inspection", stage: str) -> str:
        """From this listing to the other's, without addresses and register numbers."""
        before, after = (
            [
                text
                for line in _DEBUGGING.sub("", each.listing(stage)).splitlines()
                if (text := _INCIDENTAL.sub("", line).strip())
            ]
            for each in (self, other)
        )
        return "\n".join(
            difflib.unified_diff(before, after, self.kernels[0].name, other.kernels[0].name, lineterm="")
        )

    def __repr__(self) -> str:
        return str(self.table().to_string())

    def _repr_html_(self) -> str:
        return str(self.table().to_html())


def inspect(function: Callable[..., Any], *inputs: Any, target: str = "sm_90", **keywords: Any) -> Inspection:
    """Compile the kernels that `function(*inputs, **keywords)` launches. Only the tensors' forms matter."""
    require_launcher(function)
    forget_old_code(source_of(function))
    if keywords:
        function = partial(function, **{name: form_of(each) for name, each in keywords.items()})
    return Inspection([describe(*each) for each in compile_call(function, inputs, chip_named(target))])


def compile_call(
    function: Callable[..., Any], inputs: Sequence[Any], chip: Chip
) -> list[tuple[str, Compiled, int]]:
    """Each launch's name and binary, with the size of the call's largest tensor."""
    owner, call = threading.get_ident(), Elementwise.__call__
    launches: list[Compiled] = []
    names: dict[int, str] = {}

    def compile_instead(self: Elementwise, *operands: Any, out: Any = None, **constants: Any) -> Any:
        if threading.get_ident() == owner:
            names[len(launches)] = self.definition.name
            launches.append(self.launch_for(chip, operands, constants))
        return call(self, *operands, out=out, **constants)

    with (
        compiling(chip.target, launches),
        patch.object(Elementwise, "__call__", compile_instead),
        torch.no_grad(),
    ):
        forms = [*map(form_of, inputs)]
        results = [*as_outputs(function(*forms)), *forms]  # an in-place function may return nothing
    if not launches:
        raise BadInput(f"{getattr(function, '__name__', 'the function')} launched no Triton kernel")
    elements = max(each.numel() for each in results if isinstance(each, torch.Tensor))
    if not elements:
        raise BadInput("an empty tensor has no instructions for each element; give one with a size")
    return [(names.get(i, each.kernel.name), each, elements) for i, each in enumerate(launches)]


def require_compiling(function: Callable[..., Any], inputs: Sequence[Any], chip: Chip) -> None:
    """Raise what the compiler would on a GPU. The interpreter accepts much that it does not."""
    try:
        compile_call(function, inputs, chip)
    except Exception as error:
        frames = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
        # Any other error only means that the function cannot run on meta tensors.
        if any(each.startswith(("triton.compiler", "triton.backends")) for each in frames):
            raise


def summaries(calls: Sequence[tuple[Callable[..., Any], Sequence[Any]]], chip: Chip) -> list[dict[str, Any]]:
    """What a record keeps of each call's assembly: nothing, if it cannot run on meta tensors."""

    def summary(launches: list[tuple[str, Compiled, int]]) -> dict[str, Any]:
        with suppress(Exception):  # another vendor's binary
            kernels = [{"kernel": each[0], **describe(*each).summary} for each in launches[:_MOST_LOGGED]]
            return {"target": chip.name, "kernels": kernels} if kernels else {}
        return {}

    compiled: list[list[tuple[str, Compiled, int]]] = [[] for _ in calls]
    for launches, (function, inputs) in zip(compiled, calls, strict=True):
        with suppress(Exception):
            launches += compile_call(function, inputs, chip)
    with ThreadPoolExecutor() as pool:  # the disassembler is a process, and takes half a second to start
        return list(pool.map(summary, compiled))


def form_of(x: Any) -> Any:
    """A tensor's twin on the meta device."""
    if not isinstance(x, torch.Tensor):
        return x
    storage = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device="meta")
    return storage.as_strided(x.shape, x.stride(), x.storage_offset())
