"""The slips that kernels usually have, each as the small edit that would mend it."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeGuard

from workbench.checking.explaining.evidence import names_in

_FILLS = ("float('-inf')", "0", "float('inf')", "1")
_NEIGHBOURS = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: ">=", ast.GtE: ">"}
_NARROW = re.compile(r"float16|int8|int16|dtype")


class Slip(NamedTuple):
    """`new` is the text that takes the place of `node`. The kinds are tried in the order of their `rank`."""

    rank: int
    node: ast.expr
    new: str
    words: str = ""

    @property
    def reason(self) -> str:
        return self.words or f"with `{self.new}` in place of `{ast.unparse(self.node)}` it passes"


def slips_in(function: ast.FunctionDef, masks: Collection[str]) -> list[Slip]:
    """`masks` names the function's boolean variables."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    used = {name for statement in function.body for name in names_in(statement)}
    parameters = [each.arg for each in function.args.args]
    unused = [name for name in parameters if name not in used]
    factors = {ast.unparse(x) for node in nodes if _scales(node) for x in (node.left, node.right)}
    sizes = [each.arg for each in function.args.args if each.arg in factors or _is_constexpr(each)]
    kin = _kin(nodes)
    found: list[Slip] = []
    for node in nodes:
        if isinstance(node, ast.Call):
            found += _of_call(node, masks, kin)
        elif isinstance(node, ast.Compare) and type(node.ops[0]) in _NEIGHBOURS:
            left, right = _text(node.left), _text(node.comparators[0])
            found.append(Slip(2, node, f"{left} {_NEIGHBOURS[type(node.ops[0])]} {right}"))
        elif isinstance(node, ast.BinOp):
            found += (*_of_arithmetic(node, unused), *_of_literals(node, unused, sizes))
        elif isinstance(node, ast.Name) and node.id in parameters and isinstance(node.ctx, ast.Load):
            found += (Slip(1, node, name) for name in unused)
        elif isinstance(node, ast.Assign) and _is_number(node.value):
            found += _of_fill(node.value)
        elif isinstance(node, ast.Attribute) and node.attr in ("float16", "bfloat16"):
            found.append(Slip(3, node, f"{ast.unparse(node.value)}.float32"))
    return found


def _of_call(call: ast.Call, masks: Collection[str], kin: Mapping[str, Sequence[str]]) -> Iterator[Slip]:
    module, _, name = ast.unparse(call.func).rpartition(".")
    if name in ("load", "store", "atomic_add"):
        yield from _of_access(call, name, masks)
        if call.args:
            yield from _of_address(call.args[0], kin)
    elif name in ("where", "full"):
        yield from (slip for each in call.args[1:] if _is_number(each) for slip in _of_fill(each))
    elif name == "zeros" and (rest := [*call.args[1:], *(each.value for each in call.keywords)]):
        shape, dtype = ast.unparse(call.args[0] if call.args else rest[0]), ast.unparse(rest[-1])
        yield from (
            Slip(3, call, f"{module}.full({shape}, {fill}, {dtype})") for fill in _FILLS if fill != "0"
        )
    elif name == "to" and call.args and _NARROW.search(ast.unparse(call.args[0])):
        yield Slip(4, call, module, f"without the cast to `{ast.unparse(call.args[0])}` it passes")
    elif name in ("range", "minimum", "maximum", "min", "max"):
        for bound in call.args[:2] if name == "range" or len(call.args) == 2 else ():
            yield from (Slip(4, bound, f"{_text(bound)} {sign} 1") for sign in "+-")


def _of_access(call: ast.Call, name: str, masks: Collection[str]) -> Iterator[Slip]:
    mask, other = _argument(call, "mask", 1 if name == "load" else 2), _argument(call, "other", 2)
    opening = ast.unparse(call)[:-1]
    if name == "load":
        if other is not None:
            yield from _of_fill(other)
        elif mask is not None:
            for fill in (each for each in _FILLS if each != "0"):
                yield Slip(0, call, f"{opening}, other={fill})", f"with `other={fill}` it passes")
        yield Slip(5, call, f"{opening}).to(tl.float32)", "with these values cast to float32 it passes")
    for each in sorted(masks):
        if mask is None:
            yield Slip(3, call, f"{opening}, mask={each})", f"with `mask={each}` it passes")
        elif each not in names_in(mask):
            yield Slip(5, mask, f"{_text(mask)} & {each}")


def _kin(nodes: Sequence[ast.AST]) -> dict[str, list[str]]:
    """Pair each variable with those that it is computed from, and with those that are computed from it."""
    formulas = {
        node.targets[0].id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    kin: dict[str, list[str]] = {name: [] for name in formulas}
    for name, formula in formulas.items():
        for other in sorted(names_in(formula) & formulas.keys() - {name}):
            kin[name].append(other)
            kin[other].append(name)
    return kin


def _of_address(address: ast.expr, kin: Mapping[str, Sequence[str]]) -> Iterator[Slip]:
    """An index within the block is easily taken for the index within the tensor that is computed from it."""
    for node in (each for each in ast.walk(address) if isinstance(each, ast.Name)):
        yield from (Slip(4, node, other) for other in kin.get(node.id, ()))


def _of_arithmetic(node: ast.BinOp, unused: Collection[str]) -> Iterator[Slip]:
    left, right = _text(node.left), _text(node.right)
    if isinstance(node.op, ast.FloorDiv):
        yield Slip(3, node, f"tl.cdiv({left}, {right})")
    elif isinstance(node.op, ast.Add | ast.Sub) and right == "1":
        yield Slip(2, node, left)
    elif isinstance(node.op, ast.Add):
        # A parameter that is never used is often a stride that some index lacks.
        for term in (each for each in (node.right, node.left) if not isinstance(each, ast.BinOp)):
            yield from (Slip(1, term, f"{_text(term)} * {name}") for name in unused)


def _of_literals(node: ast.BinOp, unused: Collection[str], sizes: Collection[str]) -> Iterator[Slip]:
    """A number often stands for a size or a stride that had this value in the author's own test."""
    if _scales(node):
        for number in filter(_is_number, (node.right, node.left)):
            yield from (Slip(1, number, name) for name in unused)
            yield from (Slip(4, number, name) for name in sizes if name not in unused)


def _scales(node: ast.AST) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div | ast.FloorDiv | ast.Mod)


def _is_constexpr(parameter: ast.arg) -> bool:
    return parameter.annotation is not None and "constexpr" in ast.unparse(parameter.annotation)


def _of_fill(fill: ast.expr) -> Iterator[Slip]:
    old = ast.unparse(fill)
    yield from (Slip(0, fill, new) for new in _FILLS if new not in (old, old.removesuffix(".0")))


def _argument(call: ast.Call, keyword: str, position: int) -> ast.expr | None:
    given = [each.value for each in call.keywords if each.arg == keyword] + call.args[position : position + 1]
    return given[0] if given else None


def _is_number(node: ast.expr) -> bool:
    return bool(re.fullmatch(r"-?([\d.]+(e[-+]?\d+)?|float\('.*'\))", ast.unparse(node)))


def _text(node: ast.expr) -> str:
    is_loose = isinstance(node, ast.BinOp | ast.Compare | ast.BoolOp | ast.IfExp)
    return f"({ast.unparse(node)})" if is_loose else ast.unparse(node)
