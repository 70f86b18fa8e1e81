"""The code in a user's scripts, modules and notebooks, apart from comments, formatting, prose and outputs."""

import ast
import hashlib
import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

UNKNOWN_NOTEBOOK = "<notebook>"
"""This stands for the path of a notebook whose editor does not tell it."""

_UNREADABLE = (SyntaxError, ValueError, RecursionError)
_MAGIC = re.compile(r"^([ \t]*)([%!].*)$", re.MULTILINE)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@lru_cache(maxsize=1024)
def digest(name: str, content: bytes) -> str:
    """Digest a file's code, to the same value in every release of Python."""
    parts = [_form(each) for each in _statements(name, content)]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def functions(name: str, content: bytes) -> set[tuple[str, str]]:
    """Return the name and the form of each function that a file defines, without its decorators."""
    return {
        (node.name, ascii(_form([node.args, node.body])))
        for statement in _statements(name, content)
        if isinstance(statement, ast.AST)
        for node in ast.walk(statement)
        if isinstance(node, _DEFINITIONS)
    }


def _statements(name: str, content: bytes) -> list[ast.stmt | str]:
    """A cell or a file that is not Python stands as its text."""
    found: list[ast.stmt | str] = []
    for text in _cells(name, content.decode("utf-8-sig", errors="surrogateescape")):
        # IPython's commands become calls, so that the Python around them parses.
        for form in (text, _MAGIC.sub(lambda line: f"{line[1]}magic({line[2]!r})", text)):
            with suppress(*_UNREADABLE):
                found += [each for each in ast.parse(form).body if not _is_prose(each)]
                break
        else:
            found.append(text)
    return found


def _cells(name: str, text: str) -> list[str]:
    if name.endswith(".ipynb"):
        with suppress(*_UNREADABLE, KeyError, TypeError):
            return ["".join(x["source"]) for x in json.loads(text)["cells"] if x["cell_type"] == "code"]
    return [text]


def _is_prose(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)


def _form(node: Any) -> Any:
    """Leave out empty fields and empty parts of f-strings, since releases of Python differ in those."""
    if isinstance(node, list):
        return [_form(each) for each in node if not _is_prose(each)]
    if isinstance(node, ast.JoinedStr):
        return ["f", _form([each for each in node.values if getattr(each, "value", None) != ""])]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _form(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return node
