"""Shapes as short strings of named sizes, such as "seqs+1" or "#batch kv_heads*group dim"."""

import ast
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import CodeType

from workbench.errors import BadInput

_ARITHMETIC = (ast.Expression, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Name, ast.Load)
_LARGEST = 1 << 62


@dataclass(frozen=True)
class Size:
    """A whole number, a name, or sums and products of those. With `may_be_one`, an axis of 1 fits too."""

    text: str
    names: tuple[str, ...]
    may_be_one: bool
    _code: CodeType

    def __call__(self, sizes: Mapping[str, int]) -> int:
        return int(eval(self._code, {"__builtins__": {}}, dict(sizes)))

    def solved(self, name: str, wanted: int, sizes: Mapping[str, int]) -> int:
        """Return the least value of this name for which the size is at least `wanted`."""
        return bisect_left(range(_LARGEST), wanted, key=lambda n: self({**sizes, name: n}))


@cache
def size(text: str | int) -> Size:
    plain = str(text).strip().removeprefix("#")
    try:
        tree = ast.parse(plain, mode="eval")
        nodes = list(ast.walk(tree))
        if all(
            isinstance(x, _ARITHMETIC) or (isinstance(x, ast.Constant) and type(x.value) is int)
            for x in nodes
        ):
            names = tuple(dict.fromkeys(each.id for each in nodes if isinstance(each, ast.Name)))
            return Size(plain, names, str(text).startswith("#"), compile(tree, "<size>", "eval"))
    except (SyntaxError, ValueError):
        pass
    raise BadInput(
        f"{text!r} is no size. A size is a whole number, a name, or sums and products of those, as in "
        "seqs+1, and a shape is sizes between spaces"
    )


def shape(text: str) -> tuple[Size, ...]:
    if not isinstance(text, str):
        raise BadInput(f"a shape is text, such as 'rows width', not {text!r}")
    return tuple(map(size, text.split()))
