"""A problem's or a solution's file, run with other values for its module-level numbers."""

import ast
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import torch

from workbench.backend.emulation import pretending_on
from workbench.errors import BadInput

_SIZES = "__sizes__"
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)


class File:
    """`numbers` has the whole numbers that it assigns, under names such as `height` and `input_shape[0]`.

    A name that is computed from others is not among them, and follows those.
    """

    def __init__(self, path: str | Path, device: torch.device) -> None:
        self.path, self.device = Path(path), device
        self.numbers: dict[str, int] = {}
        if not self.path.is_file():
            raise BadInput(f"there is no file {str(path)!r}")
        try:
            self.text = decode_source(self.path.read_bytes())
            tree = ast.parse(self.text)
            tree.body = [each for statement in tree.body for each in self._overridable(statement)]
            self._code = compile(ast.fix_missing_locations(tree), self.path.resolve(), "exec")
        except (SyntaxError, ValueError) as error:
            raise self._not_imported(error) from error

    def run(self, sizes: Mapping[str, int]) -> ModuleType:
        """Run it as a new module, which is then forgotten."""
        changed = {name: n for name, n in sizes.items() if n != self.numbers[name]}
        digest = hashlib.sha256(repr((self.text, changed)).encode()).hexdigest()[:8]
        module = ModuleType(name := f"_workbench_user_{digest}")
        vars(module).update({"__file__": self._code.co_filename, _SIZES: changed})
        kept, sys.modules[name] = sys.modules.get(name), module
        sys.path.insert(
            0, folder := str(Path(self._code.co_filename).parent)
        )  # It may import its neighbours.
        try:
            with pretending_on(self.device):
                exec(self._code, vars(module))
        except (Exception, SystemExit) as error:
            raise self._not_imported(error) from error
        finally:
            sys.path.remove(folder)
            del sys.modules[name]
            sys.modules.update({name: kept} if kept else {})
        return module

    def load(self, sizes: Mapping[str, int]) -> ModuleType:
        """Run it as a module that torch.compile can find by name, and that ncu's process is sent whole."""
        module = self.run(sizes)
        sys.modules[module.__name__] = module
        cloudpickle.register_pickle_by_value(module)
        return module

    def function(self, module: ModuleType, name: str) -> Any:
        if not callable(found := getattr(module, name, None)):
            raise BadInput(f"{self.path} defines no {name!r} to call")
        return found

    def _not_imported(self, error: BaseException) -> BadInput:
        return BadInput(f"{self.path} cannot be imported: {type(error).__name__}: {error}")

    def _overridable(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        if isinstance(statement, ast.AnnAssign) and statement.value:
            statement.value = self._looked_up(statement.target, statement.value)
        elif isinstance(statement, ast.Assign):
            if _number(statement.value) is not None:  # In `height = width = 128` each is a size of its own.
                for target in statement.targets:
                    value = self._looked_up(target, statement.value)
                    yield ast.copy_location(ast.Assign([target], value), statement)
                return
            statement.value = self._looked_up(statement.targets[0], statement.value)
        yield statement

    def _looked_up(self, target: ast.expr, value: ast.expr) -> ast.expr:
        """Make each number in the value a look-up by its name, with that number as the default."""
        if isinstance(value, ast.Tuple | ast.List):
            items = [ast.Subscript(target, ast.Constant(i)) for i in range(len(value.elts))]
            targets = getattr(target, "elts", items)
            if len(targets) == len(value.elts):
                value.elts = [*map(self._looked_up, targets, value.elts)]
            return value
        name, number = ast.unparse(target), _number(value)
        self.numbers.pop(name, None)
        if number is None:
            return value
        self.numbers[name] = number
        look_up = ast.Attribute(ast.Name(_SIZES, ast.Load()), "get", ast.Load())
        return ast.Call(look_up, [ast.Constant(name), value], [])


def _number(node: ast.expr) -> int | None:
    if all(isinstance(each, _ARITHMETIC) for each in ast.walk(node)):
        with suppress(ArithmeticError, TypeError):  # Running the file reports these.
            value = eval(compile(ast.Expression(node), "", "eval"))
            return value if type(value) is int else None
    return None
