"""The assembly of any callable's Triton kernels, with no GPU."""

import difflib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from workbench.backend.ahead_of_time import compile_call
from workbench.backend.device import Chip, chip_named
from workbench.backend.program import Compiled
from workbench.backend.torch_compat import gradients
from workbench.calls.call import Call, Function
from workbench.errors import BadInput
from workbench.profiling.assembly import Assembly, describe
from workbench.provenance.refresh import forget_old_code, require_launcher
from workbench.provenance.source import source_of
from workbench.reporting.tables.profiles import with_idle_pipes

_MOST_LOGGED = 4
_DEBUGGING = re.compile(r"^\s*\.file\s.*$|\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)
# Addresses, source positions and register numbers differ between two builds of the same logic.
_INCIDENTAL = re.compile(
    r"/\*[0-9a-f]+\*/|\s*loc\(.*|^\s*(\.loc|#loc|//|;).*|(?<=\b[Rvs])\d+\b|(?<=\bUR)\d+|(?<=%)[a-z]*\d+"
)


@dataclass(frozen=True, repr=False)
class Inspection:
    """It holds one Assembly for each launch of a call."""

    kernels: list[Assembly]

    def table(self) -> pd.DataFrame:
        """Return the summaries, with a column for each launch."""
        names = [each.name for each in self.kernels]
        if len(set(names)) < len(names):
            names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        columns = [
            pd.Series(each.summary, name=name, dtype=object)
            for name, each in zip(names, self.kernels, strict=True)
        ]
        table = with_idle_pipes(pd.concat(columns, axis=1).T).T
        return table.where(table.notna(), "")

    def listing(self, stage: str) -> str:
        """Return the text of "ttir", "ptx", "sass" or "amdgcn"."""
        if stage not in self.kernels[0].listings:
            raise BadInput(f"this target has no {stage!r}; it has {', '.join(self.kernels[0].listings)}")
        return "\n".join(each.listings[stage] for each in self.kernels)

    def beside(self, other: "Inspection") -> pd.DataFrame:
        """Return both tables as one."""
        if not isinstance(other, Inspection):
            raise TypeError(f"compare with the result of another inspect(), not with {other!r}")
        return Inspection(self.kernels + other.kernels).table()

    def diff(self, other: "Inspection", stage: str) -> str:
        """Compare this listing with the other's, without addresses and register numbers."""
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


def inspect(function: Function, *inputs: Any, target: str = "sm_90", **keywords: Any) -> Inspection:
    """Compile the kernels that `function(*inputs, **keywords)` launches. Only the tensors' forms matter."""
    require_launcher(function)
    forget_old_code(source_of(function))
    return Inspection(
        [describe(*each) for each in launches(function, Call(*inputs, **keywords), chip_named(target))]
    )


def launches(function: Function, call: Call, chip: Chip) -> list[tuple[str, Compiled, int]]:
    """Return each launch's name and binary, with the size of the call's largest tensor.

    For a call that has incoming gradients, those are the launches of its backward pass.
    """
    forms = call.copy("meta") if call.incoming else call.copy("meta").map(lambda x: x.detach())
    with torch.enable_grad():
        result, compiled = compile_call(forms.bind(function), chip)
    if forms.incoming:
        leaves = [x for x in forms.tensors().values() if x.requires_grad]
        outputs = Call(result).tensors().values()
        pairs = [(x, y) for x, y in zip(outputs, forms.incoming, strict=False) if y is not None]
        _, compiled = compile_call(lambda: gradients(pairs, tuple(leaves)), chip)
    if not compiled:
        raise BadInput(f"{getattr(function, '__name__', 'the function')} launched no Triton kernel")
    elements = max(each.numel() for each in Call(result, forms.args, forms.kwargs).tensors().values())
    if not elements:
        raise BadInput("an empty tensor has no instructions for each element; give one with a size")
    return [(name, each, elements) for name, each in compiled]


def summaries(calls: Sequence[tuple[Function, Call]], chip: Chip) -> list[dict[str, Any]]:
    """Return what a record keeps of each call's assembly: nothing, if it cannot run on meta tensors."""

    def summary(compiled: list[tuple[str, Compiled, int]]) -> dict[str, Any]:
        with suppress(Exception):  # Another vendor's binary cannot be read.
            kernels = [{"kernel": each[0], **describe(*each).summary} for each in compiled[:_MOST_LOGGED]]
            return {"target": chip.name, "kernels": kernels} if kernels else {}
        return {}

    compiled: list[list[tuple[str, Compiled, int]]] = [[] for _ in calls]
    for found, (function, call) in zip(compiled, calls, strict=True):
        with suppress(Exception):
            found += launches(function, call, chip)
    # The disassembler is a process, and takes half a second to start.
    with ThreadPoolExecutor() as pool:
        return list(pool.map(summary, compiled))
