"""An iteration's source with everything that it uses, and a hash that ignores formatting."""

import ast
import copy
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import lru_cache, partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
import triton.language as tl

from workbench.backend.program import Configured
from workbench.backend.torch_compat import compile_options
from workbench.provenance.installed import is_installed

_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
# A study hashes the same functions for each of its cases, so their trees are kept.
_MOST_TREES = 1024
_QUOTES, _HIDDEN_QUOTES = "'\"", "\N{PRIME}\N{DOUBLE PRIME}"
# These are recorded by version, and not by source.
_LIBRARIES = (
    *("torch", "triton", "numpy", "ninetoothed", "workbench.backend", "workbench.kernels.elementwise"),
    *("workbench.kernels.rows.launching", "workbench.kernels.rows.registration"),
    *("workbench.kernels.rows.replaying", "workbench.provenance"),
)


@dataclass(frozen=True)
class Source:
    text: str
    hash: str
    configured: tuple[Configured, ...] = ()
    """The `@elementwise` functions that it names."""
    kernels: tuple[Any, ...] = ()
    """Triton's objects: jitted functions and what wraps them."""
    functions: tuple[FunctionType, ...] = ()
    users: "Source | None" = None
    """The user's part alone, where the function has one and also calls code of the workbench."""

    @property
    def names_a_gpu(self) -> bool:
        """Whether the code says "cuda", or uses a global such as `DEVICE` that holds that device."""
        used = (each.__globals__.get(x) for each in self.functions for x in _global_names(each.__code__))
        return "cuda" in self.text or any(isinstance(x, torch.device) and x.type == "cuda" for x in used)


def source_of(function: Any) -> Source:
    """Collect a function's source, with its helpers, constants, tables and launch settings.

    The hash leaves out comments and line numbers.
    """
    source = _collected(function, _LIBRARIES)
    ours = [str(each.__module__).startswith("workbench.") for each in source.functions]
    mixed = any(ours) and not all(ours)
    return replace(source, users=_collected(function, (*_LIBRARIES, "workbench"))) if mixed else source


def literals_in(function: Any) -> set[int]:
    """Return the integers in the user's own code that a function reaches."""
    own = [
        each for each in source_of(function).functions if not str(each.__module__).startswith("workbench.")
    ]
    return {n for each in own for n in each.__code__.co_consts if type(n) is int}


def lambda_text(function: Any) -> str:
    """Spell a function as code would refer to it: a lambda in full, and any other by its name."""
    name = getattr(function, "__name__", repr(function))
    return _parse(function)[0] if name == "<lambda>" else name


def users_hash(value: Any) -> str:
    """Hash a value with the user's code in it. The workbench's own code counts by name alone."""
    return _collected(value, (*_LIBRARIES, "workbench")).hash


def _collected(function: Any, libraries: tuple[str, ...]) -> Source:
    collector = _Collector(libraries)
    root = collector.describe(function)
    if not collector.shown or not root.isidentifier():
        collector.add(f"# {root}", root)
    text, hashed = "\n\n\n".join(collector.shown) + "\n", "\n".join(collector.hashed)
    return Source(
        text,
        _digest(hashed.encode()),
        tuple(collector.configured),
        tuple(collector.kernels),
        tuple(collector.functions),
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class _Collector:
    def __init__(self, libraries: tuple[str, ...]) -> None:
        self._libraries = libraries
        self.shown: list[str] = []
        self.hashed: list[str] = []
        self.configured: list[Configured] = []
        self.kernels: list[Any] = []
        self.functions: list[FunctionType] = []
        self._seen: dict[int, Any] = {}

    def add(self, shown: str, hashed: str) -> None:
        if hashed not in self.hashed:
            self.shown.append(shown)
            self.hashed.append(hashed)

    def describe(self, value: Any) -> str:
        """A stable text for `value`. Code that it holds is collected on the way."""
        if isinstance(value, Configured):
            self.configured.append(value)
            name = self.describe(value.math)
            if "workbench" in self._libraries and value.is_built_in:
                return name
            settings = ", ".join(f"{key}={self.describe(each)}" for key, each in value.settings.items())
            if settings:
                self.add(f"# {name}: {settings}", f"{name}({settings})")
            return name
        if isinstance(value, tl.constexpr):
            return self.describe(value.value)
        if isinstance(value, torch.Tensor):
            data = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            return f"tensor({value.dtype}, {tuple(value.shape)}, {_digest(data)})"
        if isinstance(value, partial):
            return f"partial{self.describe((value.func, value.args, value.keywords))}"
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{self.describe(k)}: {self.describe(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.describe(each) for each in value]
            return "(" + ", ".join(items if isinstance(value, list | tuple) else sorted(items)) + ")"
        if isinstance(value, bool | int | float | str | bytes | range | torch.dtype | tl.dtype | None):
            return repr(value)
        if type(value).__module__.startswith("numpy") and hasattr(value, "tobytes"):
            return f"array({value.dtype}, {value.shape}, {_digest(value.tobytes())})"
        return self._describe_code(value)

    def _describe_code(self, value: Any) -> str:
        if type(value).__module__.startswith("triton.runtime") and hasattr(value, "fn"):
            self.kernels.append(value)
            configs = [str(each) for each in getattr(value, "configs", ())]  # @triton.autotune's
            return self.describe(value.fn) + (self.describe(configs) if configs else "")
        if type(value).__module__.startswith("ninetoothed") and hasattr(value, "_launch"):
            # NineToothed keeps the Triton that it generated in `_launch`.
            return self.describe(value._launch)
        if callable(value) and hasattr(value, "__wrapped__"):
            options = compile_options(value)
            return self.describe(value.__wrapped__) + (self.describe(options) if options else "")
        # From torch 2.14 on, an autograd Function's `apply` is no Python method. It keeps its description.
        if inspect.isbuiltin(value) and isinstance(value.__self__, torch.autograd.function.FunctionMeta):
            return f"torch.autograd.function.{value.__name__}[{self.describe(value.__self__)}]"
        if inspect.ismethod(value):
            return f"{self.describe(value.__func__)}[{self.describe(value.__self__)}]"
        if isinstance(value, FunctionType) and not _is_library(value, self._libraries):
            self._collect(value)
            return value.__name__.strip("<>")
        if (settings := _own_attributes(value)) and id(value) not in self._seen:
            self._seen[id(value)] = value
            return f"{getattr(value, '__name__', type(value).__name__)}{self.describe(settings)}"
        if hasattr(value, "__name__"):
            return f"{getattr(value, '__module__', None) or ''}.{value.__name__}"
        kind = type(value)
        if kind.__module__.startswith("workbench.backend") or id(value) in self._seen:
            return kind.__name__
        self._seen[id(value)] = value
        if is_dataclass(value):
            changed = [f.name for f in fields(value) if getattr(value, f.name) is not f.default]
            arguments = ", ".join(f"{name}={self.describe(getattr(value, name))}" for name in changed)
            return f"{kind.__name__}({arguments})"
        call = getattr(value, "forward", None) or (kind.__call__ if callable(value) else None)
        if not isinstance(call := getattr(call, "__func__", call), FunctionType):
            return kind.__name__
        state = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
        return f"{kind.__name__}{self.describe((call, state))}"

    def _collect(self, function: FunctionType) -> None:
        if id(function) in self._seen:
            return
        self._seen[id(function)] = function
        self.functions.append(function)
        shown, tree = _parse(function)
        self.add(shown, _normalised(tree) if tree else shown)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        # Defaults count by their values, since their text may name a variable.
        if defaults:
            self.hashed.append(f"{function.__name__} defaults {self.describe(defaults)}")
        for name, value in _references(function, tree):
            if isinstance(value, ModuleType) or (isinstance(value, dict | list | set) and _fills(tree, name)):
                continue
            described = self.describe(value)
            if not callable(getattr(value, "value", value)):
                self.add(f"# {name} = {textwrap.shorten(described, 300)}", f"{name} = {described}")
            elif isinstance(value, partial) or compile_options(value) or _own_attributes(value):
                self.add(f"# {name} = {described}", described)


def _own_attributes(value: Any) -> dict[str, Any]:
    """The public attributes of a user's class, or of a plain object that only holds settings."""
    kind = value if isinstance(value, type) else type(value)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    foreign = kind.__module__.partition(".")[0] in (*_LIBRARIES, "workbench", *sys.stdlib_module_names)
    if kind is not SimpleNamespace and (foreign or is_installed(file)):
        return {}
    # A callable or a dataclass is described elsewhere.
    if kind is not value and (callable(value) or is_dataclass(value)):
        return {}
    every = {**vars(kind), **getattr(value, "__dict__", {})}
    return {name: each for name, each in every.items() if not name.startswith("_")}


@lru_cache(maxsize=_MOST_TREES)
def _normalised(tree: ast.AST) -> str:
    """`ast.unparse`, but Python releases differ in how they quote an f-string that holds strings.

    Inner strings are therefore hidden from it as names, and always get the quotes of `repr`.
    """
    tree = copy.deepcopy(tree)
    for field in [node for node in ast.walk(tree) if isinstance(node, ast.FormattedValue)]:
        field.value = _HideStrings().visit(field.value)
    return ast.unparse(tree).translate(str.maketrans(_HIDDEN_QUOTES, _QUOTES))


class _HideStrings(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        hidden = repr(node.value).translate(str.maketrans(_QUOTES, _HIDDEN_QUOTES))
        return ast.Name(hidden) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        # The literal parts of a nested f-string must stay constants.
        return node


def _fills(tree: ast.AST | None, name: str) -> bool:
    """Whether the code writes to this container, which makes it a cache or a log and not a constant."""
    return any(
        isinstance(node, ast.Subscript | ast.Attribute)
        and ast.unparse(node.value) == name
        and (isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in ("append", "add", "setdefault"))
        for node in (ast.walk(tree) if tree else ())
    )


def _is_library(function: FunctionType, libraries: tuple[str, ...]) -> bool:
    module, file = function.__module__ or "", function.__code__.co_filename
    standard = file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file
    return standard or any(module == name or module.startswith(name + ".") for name in libraries)


def _parse(function: FunctionType) -> tuple[str, ast.AST | None]:
    """The function's text, and its tree without decorators or docstring."""
    with suppress(OSError, SyntaxError, StopIteration):
        if function.__name__ == "<lambda>":
            return _parse_lambda(function)
        return _parse_definition(inspect.getsource(function))
    code = function.__code__
    constants = [each for each in code.co_consts if not inspect.iscode(each)]
    return (
        f"# {function.__name__}: no source; bytecode {_digest(code.co_code)} {constants} {code.co_names}",
        None,
    )


@lru_cache(maxsize=_MOST_TREES)
def _parse_definition(source: str) -> tuple[str, ast.AST]:
    text = textwrap.dedent(source)
    tree = next(node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    tree.decorator_list = []
    if ast.get_docstring(tree) is not None:
        tree.body = tree.body[1:] or [ast.Pass()]
    return text.rstrip(), tree


def _parse_lambda(function: FunctionType) -> tuple[str, ast.AST]:
    """Find a lambda's text.

    Several may share a line, so take the innermost one that holds this one's instructions.
    """
    # In Python 3.12, a lambda that returns a constant has no such instruction, and is known by its bytecode.
    line, _, column, _ = next(span for span in function.__code__.co_positions() if span[2] != span[3])
    found = [
        node
        for node in ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
        if isinstance(node, ast.Lambda)
        and (node.body.lineno, node.body.col_offset)
        <= (line, column)
        < (node.end_lineno, node.end_col_offset)
    ]
    tree = next(reversed(found))
    return ast.unparse(tree), tree


def _references(function: FunctionType, tree: ast.AST | None) -> Iterator[tuple[str, Any]]:
    """The globals and closure variables that it names, and the module attributes such as `helpers.step`."""
    scope = {
        name: value
        for name, value in function.__globals__.items()
        if name not in function.__code__.co_varnames
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not bound yet
            scope[name] = cell.cell_contents
    used = _global_names(function.__code__) | set(function.__code__.co_freevars)

    def resolve(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id in used:
            return scope.get(node.id)
        if isinstance(node, ast.Attribute) and isinstance(owner := resolve(node.value), ModuleType):
            # NineToothed's applications reach our own language under this name.
            ours = f"{owner.__name__}.{node.attr}".startswith("triton.workbench")
            library = owner.__name__.partition(".")[0] in _LIBRARIES
            return getattr(owner, node.attr, None) if ours or not library else None
        return None

    for node in _names_in(tree) if tree else map(ast.Name, sorted(used)):
        if (value := resolve(node)) is not None:
            yield ast.unparse(node), value


@lru_cache(maxsize=_MOST_TREES)
def _names_in(tree: ast.AST) -> list[ast.AST]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute)]


def _global_names(code: Any) -> set[str]:
    return set(code.co_names).union(*(_global_names(each) for each in code.co_consts if inspect.iscode(each)))
