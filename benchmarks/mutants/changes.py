"""The changes that can be made to one expression of a kernel's body.

Each rule takes an expression, and yields the name of a change with the expression to put in its place.
"""

import ast
import copy
import math

# The kind of each change. An "index" change shows only on offsets of 2^31 or more.
KINDS = {
    "drop_mask": "mask",
    "drop_where": "mask",
    "drop_conjunct": "mask",
    "include_edge": "mask",
    "exclude_edge": "mask",
    "start_late": "bound",
    "stop_early": "bound",
    "stop_late": "bound",
    "drop_one": "bound",
    "round_down": "bound",
    "drop_min_max": "bound",
    "unit_stride": "stride",
    "other_stride": "stride",
    "fill_zero": "fill",
    "fill_one": "fill",
    "fill_minus_inf": "fill",
    "drop_cast": "cast",
    "narrow_cast": "cast",
    "narrow_index": "index",
}

_MASK_POSITIONS = {"tl.load": 1, "tl.store": 2, "tl.atomic_add": 2}
_EDGES = {
    ast.Lt: ("include_edge", ast.LtE),
    ast.Gt: ("include_edge", ast.GtE),
    ast.LtE: ("exclude_edge", ast.Lt),
    ast.GtE: ("exclude_edge", ast.Gt),
}
_FILLS = {"fill_zero": 0, "fill_one": 1, "fill_minus_inf": -math.inf}


def _parsed(text):
    return ast.parse(text, mode="eval").body


def _callee(node):
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _with_argument(call, position, argument):
    return _with(call, args=[*call.args[:position], argument, *call.args[position + 1 :]])


def _fill_value(node):
    """Return 0, 1 or -inf if the expression spells one of them, and otherwise None."""
    if ast.unparse(node) in ("float('-inf')", "-float('inf')"):
        return -math.inf
    if isinstance(node, ast.Constant) and type(node.value) in (int, float) and node.value in (0, 1):
        return node.value
    return None


def masks(node):
    position = _MASK_POSITIONS.get(_callee(node))
    if position is not None:
        keywords = [each for each in node.keywords if each.arg not in ("mask", "other")]
        if len(node.args) > position or len(keywords) < len(node.keywords):
            yield "drop_mask", _with(node, args=node.args[:position], keywords=keywords)
    if _callee(node) == "tl.where":
        values = [branch for branch in node.args[1:] if _fill_value(branch) is None]
        if len(values) == 1:
            yield "drop_where", values[0]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        # In a & b & c the left side is itself a conjunction, whose parts are dropped when it is visited.
        for dropped, kept in (node.left, node.right), (node.right, node.left):
            if not (isinstance(dropped, ast.BinOp) and isinstance(dropped.op, ast.BitAnd)):
                yield "drop_conjunct", kept
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _EDGES:
        name, comparison = _EDGES[type(node.ops[0])]
        yield name, _with(node, ops=[comparison()])


def bounds(node):
    def moved(position, operator):
        return _with_argument(node, position, ast.BinOp(node.args[position], operator, ast.Constant(1)))

    if _callee(node) in ("range", "tl.range", "tl.static_range"):
        stop = 0 if len(node.args) == 1 else 1
        if stop == 1 and not isinstance(node.args[0], ast.Constant):
            yield "start_late", moved(0, ast.Add())
        yield "stop_early", moved(stop, ast.Sub())
        yield "stop_late", moved(stop, ast.Add())
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    if is_sum and ast.unparse(node.right) == "1":
        yield "drop_one", node.left
    if _callee(node) == "tl.cdiv":
        yield "round_down", ast.BinOp(node.args[0], ast.FloorDiv(), node.args[1])
    if _callee(node) in ("tl.minimum", "tl.maximum", "min", "max"):
        for kept in node.args[:2]:
            yield "drop_min_max", kept


def strides(node, parameters):
    """The other stride is the likeliest slip: that of the same axis in another tensor, if there is one."""
    names = [name for name in parameters if "_stride_" in name]
    if not (isinstance(node, ast.Name) and node.id in names):
        return
    yield "unit_stride", ast.Constant(1)
    tensor, axis = node.id.split("_stride_")
    others = [name for name in names if name != node.id]
    same_axis = [name for name in others if name.endswith(f"_stride_{axis}")]
    same_tensor = [name for name in others if name.startswith(f"{tensor}_stride_")]
    if others:
        yield "other_stride", ast.Name((same_axis or same_tensor or others)[0], ast.Load())


def _other_fills(node):
    old = _fill_value(node)
    if old is None:
        return
    for name, new in _FILLS.items():
        if new == -math.inf and isinstance(old, int):
            continue  # No integer holds it.
        if new != old:
            yield name, _parsed("float('-inf')" if new == -math.inf else repr(type(old)(new)))


def fills(node):
    for position in {"tl.load": [2], "tl.where": [1, 2], "tl.full": [1]}.get(_callee(node), []):
        if position < len(node.args):
            for name, fill in _other_fills(node.args[position]):
                yield name, _with_argument(node, position, fill)
    if _callee(node) == "tl.load":
        for other in (each for each in node.keywords if each.arg == "other"):
            for name, fill in _other_fills(other.value):
                keywords = [_with(each, value=fill) if each is other else each for each in node.keywords]
                yield name, _with(node, keywords=keywords)


def casts(node):
    if not (_callee(node).endswith(".to") and node.args):
        return
    dtype = ast.unparse(node.args[0])
    if dtype == "tl.int64":
        # Dropping this cast would give the same mutant, or none if the value has 64 bits already.
        yield "narrow_index", _with_argument(node, 0, _parsed("tl.int32"))
        return
    yield "drop_cast", node.func.value
    if dtype == "tl.float32":
        yield "narrow_cast", _with_argument(node, 0, _parsed("tl.float16"))


def changes(function):
    """Yield each change to a function's body as its name, the old expression and the new, in source order."""
    parameters = [each.arg for each in function.args.args]
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    expressions = [node for node in nodes if isinstance(node, ast.expr)]
    for node in sorted(expressions, key=lambda node: (node.lineno, node.col_offset)):
        for rule in masks(node), bounds(node), strides(node, parameters), fills(node), casts(node):
            for name, replacement in rule:
                yield name, node, replacement
