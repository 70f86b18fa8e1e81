"""Python values as source code, with the imports and definitions that they need."""

import ast
import base64
import inspect
import sys
import textwrap
import zlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
import triton.language as tl

from workbench.errors import BadInput
from workbench.provenance.installed import is_installed
from workbench.provenance.source import lambda_text

_MOST_LISTED = 256


@dataclass
class Speller:
    """`folders` are those from which the imports are made, and `definitions` copy what cannot be imported."""

    imports: dict[str, None] = field(default_factory=dict)
    folders: dict[Path, None] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    _bound: set[str] = field(default_factory=set)

    def __call__(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"{self.elements(value.flatten())}.view({tuple(value.shape)})"
        if isinstance(value, bool | int | float | str | torch.dtype | None):
            return repr(value)
        if isinstance(value, list | tuple):
            items = "".join(f"{self(each)}, " for each in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, tl.constexpr | tl.dtype):
            self.imports["import triton.language as tl"] = None
            return (
                f"tl.constexpr({self(value.value)})"
                if isinstance(value, tl.constexpr)
                else f"tl.dtype('{value}')"
            )
        if isinstance(value, partial):
            self.imports["from functools import partial"] = None
            words = [
                *map(self, (value.func, *value.args)),
                *(f"{k}={self(x)}" for k, x in value.keywords.items()),
            ]
            return f"partial({', '.join(words)})"
        return self._code(value)

    def elements(self, x: torch.Tensor) -> str:
        """Spell a tensor of one dimension: as a list if it is short, and otherwise as its bytes."""
        x = x.detach().cpu().contiguous()
        if len(x) <= _MOST_LISTED:
            return f"torch.tensor({x.tolist()}, dtype={x.dtype})"
        self.imports |= dict.fromkeys(("import base64", "import zlib"))
        packed = base64.b64encode(zlib.compress(x.view(torch.uint8).numpy().tobytes()))
        return f"torch.frombuffer(bytearray(zlib.decompress(base64.b64decode({packed!r}))), dtype={x.dtype})"

    def _code(self, value: Any) -> str:
        inner = value
        while hasattr(inner, "fn"):  # Triton's decorators wrap one another.
            inner = inner.fn
        name, module = (
            getattr(inner, "__name__", ""),
            sys.modules.get(getattr(inner, "__module__", None) or ""),
        )
        if module and module.__name__ != "__main__" and getattr(module, name, None) is value:
            self._find(module)
            self.imports[f"from {module.__name__} import {name}"] = None
            return name
        if not isinstance(inner, FunctionType):
            raise BadInput(
                f"a reproducer cannot make a {type(value).__name__}; check a function that builds it"
            )
        text = lambda_text(inner) if name == "<lambda>" else textwrap.dedent(inspect.getsource(inner))
        if name not in self._bound:
            self._bound.add(name)
            scope = {**inner.__globals__, **inspect.getclosurevars(inner).nonlocals}
            for used in {x.id: None for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Name)}:
                if used in scope and used not in inner.__code__.co_varnames:
                    self._bind(used, scope[used])
            self._bound.discard("<lambda>")
            if name != "<lambda>":
                self.definitions.append(text.rstrip())
        return f"({text})" if name == "<lambda>" else name

    def _bind(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            self._find(value)
            self.imports[
                f"import {name}" if name == value.__name__ else f"import {value.__name__} as {name}"
            ] = None
        elif name not in self._bound and (spelt := self(value)) != name:
            self._bound.add(name)
            self.definitions.append(f"{name} = {spelt}")

    def _find(self, module: ModuleType) -> None:
        file = getattr(module, "__file__", None)
        if (
            file
            and not is_installed(file)
            and module.__name__.partition(".")[0] not in sys.stdlib_module_names
        ):
            depth = module.__name__.count(".") + (Path(file).stem == "__init__")
            self.folders[Path(file).resolve().parents[depth]] = None
