"""The assembly of any callable's Triton kernels, with no GPU."""

import difflib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch

from workbench.backend.ahead_of_time import compiling
from workbench.backend.program import Compiled, target_named
from workbench.checking.exact import as_outputs
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.profiling.assembly import Assembly, describe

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
        columns = [pd.Series(each.summary, name=each.name, dtype=object) for each in self.kernels]
        table = pd.concat(columns, axis=1)
        return table.where(table.notna(), 0)

    def listing(self, stage: str) -> str:
        """The text of "ttir", "ptx", "sass" or "amdgcn"."""
        if stage not in self.kernels[0].listings:
            raise BadInput(f"this target has no {stage!r}; it has {', '.join(self.kernels[0].listings)}")
        return "\n".join(each.listings[stage] for each in self.kernels)

    def beside(self, other: "Inspection") -> pd.DataFrame:
        """Both tables as one."""
        return Inspection(self.kernels + other.kernels).table()

    def diff(self, other: "Inspection", stage: str) -> str:
        """From this listing to the other's, without addresses and register numbers."""
        before, after = (
            [text for line in each.listing(stage).splitlines() if (text := _INCIDENTAL.sub("", line).strip())]
            for each in (self, other)
        )
        return "\n".join(
            difflib.unified_diff(before, after, self.kernels[0].name, other.kernels[0].name, lineterm="")
        )

    def __repr__(self) -> str:
        return str(self.table().to_string())

    def _repr_html_(self) -> str:
        return str(self.table().to_html())


def inspect(function: Callable[..., Any], *inputs: Any, target: str = "sm_90") -> Inspection:
    """Compile the kernels that `function(*inputs)` launches. Only the tensors' forms matter."""
    gpu, owner, call = target_named(target), threading.get_ident(), Elementwise.__call__
    launches: list[Compiled] = []
    names: dict[int, str] = {}

    def compile_instead(self: Elementwise, *operands: Any, out: Any = None, **constants: Any) -> Any:
        if threading.get_ident() == owner:
            names[len(launches)] = self.math.fn.__name__
            launches.append(self.launch_for(target, operands, constants))
        return call(self, *operands, out=out, **constants)

    with compiling(gpu, launches), patch.object(Elementwise, "__call__", compile_instead), torch.no_grad():
        forms = [*map(_form, inputs)]
        results = [*as_outputs(function(*forms)), *forms]  # an in-place function may return nothing
    if not launches:
        raise BadInput(f"{getattr(function, '__name__', 'the function')} launched no Triton kernel")
    elements = next(each.numel() for each in results if isinstance(each, torch.Tensor))
    if not elements:
        raise BadInput("an empty tensor has no instructions for each element; give one with a size")
    return Inspection(
        [describe(names.get(i, each.kernel.name), each, elements) for i, each in enumerate(launches)]
    )


def _form(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    storage = torch.empty(x.untyped_storage().nbytes() // x.itemsize, dtype=x.dtype, device="meta")
    return storage.as_strided(x.shape, x.stride(), x.storage_offset())
