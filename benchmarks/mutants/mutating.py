"""Make the mutants of a kernel, and load one from a file."""

import ast
import importlib.util
import inspect
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.mutants.changes import KINDS, changes


@dataclass(frozen=True)
class Mutant:
    """A kernel's module with one expression changed. Every line keeps its number.

    id: such as "softmax/drop_mask/2", for the second mask that can be dropped in the kernel `softmax`.
    line: the changed line, counted from 1 in the module. `before` and `after` are its text.
    first_line, length: where the Triton function's `def` is, and how many lines it has from there.
    """

    id: str
    kernel: str
    kind: str
    line: int
    first_line: int
    length: int
    before: str
    after: str
    source: str = field(repr=False)


def _spliced(source, old, new):
    """Replace one expression and leave all other text alone, since unparsing a module would move lines."""
    lines = source.encode().splitlines(keepends=True)  # The AST counts columns in bytes.
    head = b"".join([*lines[: old.lineno - 1], lines[old.lineno - 1][: old.col_offset]]).decode()
    tail = b"".join([lines[old.end_lineno - 1][old.end_col_offset :], *lines[old.end_lineno :]]).decode()
    text, line_breaks = ast.unparse(new), "\n" * (old.end_lineno - old.lineno)
    bracketed, bare = f"{head}({text}{line_breaks}){tail}", head + text + tail
    if line_breaks:
        return bracketed
    # The brackets stay only where precedence needs them.
    needs_brackets = isinstance(new, ast.BinOp | ast.Compare | ast.BoolOp | ast.UnaryOp | ast.IfExp)
    if needs_brackets and ast.dump(ast.parse(bare)) != ast.dump(ast.parse(bracketed)):
        return bracketed
    return bare


def mutants_in(source, kernel):
    """Return the mutants of the function `{kernel}_kernel` in a module's source."""
    functions = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    function, counts, mutants = functions[f"{kernel}_kernel"], Counter(), []
    for name, old, new in changes(function):
        counts[name] += 1
        changed = _spliced(source, old, new)
        mutant = Mutant(
            id=f"{kernel}/{name}/{counts[name]}",
            kernel=kernel,
            kind=KINDS[name],
            line=old.lineno,
            first_line=function.lineno,
            length=function.end_lineno - function.lineno + 1,
            before=source.splitlines()[old.lineno - 1].strip(),
            after=changed.splitlines()[old.lineno - 1].strip(),
            source=changed,
        )
        mutants.append(mutant)
    return mutants


def mutants_of(launcher):
    return mutants_in(inspect.getsource(inspect.getmodule(launcher)), launcher.__name__)


@contextmanager
def loaded(mutant):
    """Yield the mutant's launcher. Triton reads a kernel's source from its file, so one is written."""
    name = "mutant_" + mutant.id.replace("/", "_")
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(mutant.source, encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            yield getattr(module, mutant.kernel)
        finally:
            del sys.modules[name]
