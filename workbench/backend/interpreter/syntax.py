"""Python that means one thing to Triton's compiler, and would mean another to its interpreter."""

import ast
import copy
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial, reduce
from traceback import walk_tb
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import ASTTransformer, FunctionRewriter, interpreter_semantic
from triton.runtime.jit import JITCallable

from workbench.backend.interpreter import trace
from workbench.backend.interpreter.trace import Unsupported

TREES: dict[CodeType, ast.FunctionDef] = {}
"""Each of the user's kernels as it was written, by its rewritten code. Its `def` is on line 1."""

_HELPERS = "_workbench_syntax"
_EDITED: dict[CodeType, CodeType] = {}


def rewritten(function: Callable[..., Any]) -> Any:
    """Return the form of a kernel's function that the interpreter runs."""
    result = _rewritten(function)
    if (code := _EDITED.get(result.__code__)) is None:
        return result
    return FunctionType(code, result.__globals__, None, result.__defaults__)


@contextmanager
def editing(code: CodeType, node: ast.expr, new: str) -> Iterator[None]:
    """Inside this block a kernel runs with `new` in place of one expression of its tree."""
    replacement = ast.parse(new, mode="eval").body
    for each in ast.walk(replacement):
        ast.copy_location(each, node)
    tree = _Transformer().visit(copy.deepcopy(TREES[code], {id(node): replacement}))
    module = ast.increment_lineno(ast.fix_missing_locations(ast.Module([tree], [])), code.co_firstlineno - 1)
    constants = compile(module, code.co_filename, "exec").co_consts
    _EDITED[code] = next(x for x in constants if isinstance(x, CodeType) and x.co_name == code.co_name)
    try:
        yield
    finally:
        del _EDITED[code]


@lru_cache(maxsize=1024)
def _rewritten(function: Callable[..., Any]) -> Any:
    # The interpreter rebuilds a function from its source and its globals alone.
    if function.__closure__:
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        function = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    function.__globals__[_HELPERS] = SimpleNamespace(
        callee=_callee,
        both=_both,
        either=_either,
        holds=_holds,
        tensor=_tensor,
        unwrapped=_unwrapped,
        negated=_negated,
        operand=trace.operand,
        branch=trace.branch,
        looping=trace.looping,
        counted=counted,
    )
    rewriter = FunctionRewriter(function)
    rewriter.ast_transformer = transformer = _Transformer()
    scope, own = function.__globals__, set(function.__globals__)
    result = rewriter.rewrite_ast()
    # Triton fills these globals from its own, and its `__file__` would make a notebook look installed.
    for name in scope.keys() - own:
        if name.startswith("__") and name != "__builtins__":
            del scope[name]
    if not function.__globals__.get("__name__", "").startswith("triton."):
        trace.KERNEL_CODES.add(result.__code__)
        TREES[result.__code__] = transformer.written
    return result


def lacks_source(error: BaseException) -> bool:
    """Whether `triton.jit` raised this error as it looked for a function's source."""
    codes = {frame.f_code for frame, _ in walk_tb(error.__traceback__)}
    return JITCallable.__init__.__code__ in codes


class _Transformer(ast.NodeTransformer):
    written = ast.FunctionDef("unknown", ast.arguments([], [], None, [], [], None, []), [], [])

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self.written = copy.deepcopy(node.body[0])  # type: ignore[assignment]
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        return ASTTransformer().visit(self.generic_visit(node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "to":
            node.func.value = _helper("tensor", node.func.value)
        else:
            node.func = _helper("callee", node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_read = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _helper("unwrapped", node.value) if is_read else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        name = "both" if isinstance(node.op, ast.And) else "either"
        nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        return reduce(lambda a, b: _helper(name, a, ast.Lambda(nothing, b)), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _helper("negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        for each in ast.walk(node.test):
            if isinstance(each, ast.Compare) and not isinstance(each.ops[0], ast.Is | ast.IsNot):
                each.left, *each.comparators = (_helper("operand", x) for x in (each.left, *each.comparators))
        self.generic_visit(node)
        node.test = _helper("branch", node.test)
        return node

    visit_IfExp = visit_If

    def visit_For(self, node: ast.For) -> ast.AST:
        called = node.iter.func if isinstance(node.iter, ast.Call) else None
        is_dynamic = getattr(called, "id", getattr(called, "attr", None)) == "range"
        self.generic_visit(node)
        if is_dynamic and isinstance(node.iter, ast.Call):
            node.iter.func = ast.Attribute(ast.Name(_HELPERS, ast.Load()), "counted", ast.Load())
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _helper("looping", node.test)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = _helper("holds", self.visit(node.test))
        return node


def _helper(name: str, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_HELPERS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), arguments[0])


def counted(arg1: Any, arg2: Any = None, step: Any = None, **_: Any) -> Iterator[Any]:
    """A loop's counter is a tensor of its bounds' type, so its `//` and `%` truncate and it can wrap."""
    bounds = (0, arg1) if arg2 is None else (arg1, arg2)
    tensors = [_tensor(each) for each in (*bounds, 1 if step is None else step)]
    kind = reduce(interpreter_semantic.integer_promote_impl, (each.dtype for each in tensors))
    numpy_type = interpreter._get_np_dtype(kind)
    for value in iterations(range(*map(operator.index, tensors))):
        yield tl.tensor(interpreter.TensorHandle(np.array([value], numpy_type), kind), kind)


def iterations(values: range) -> Iterable[int]:
    """A probe of a large size replaces this, and so leaves out all but a loop's ends."""
    return values


def _callee(function: Any) -> Any:
    """Return the interpreter's form of a function.

    A function that was imported by name is still the original, since only its module was patched.
    """
    if type(function) is tl.constexpr:
        function = function.value
    if function is min or function is max:
        return partial(_extreme, function)
    if type(function) is not FunctionType:
        return function
    module, name = function.__module__ or "", function.__name__
    if module.startswith("triton.") and module.endswith(".libdevice"):
        if not hasattr(libdevice, name):
            raise Unsupported(f"libdevice function {name}")
        return partial(getattr(libdevice, name), _semantic=interpreter_semantic)
    if not tl.core.is_builtin(function):
        return function
    if module == tl.core.__name__ and function.__qualname__ == name:
        return getattr(tl.core, name)
    return partial(function, _semantic=interpreter_semantic)


def _extreme(builtin: Any, *values: Any, **options: Any) -> Any:
    if not any(isinstance(each, tl.tensor) for each in values):
        return builtin(*values, **options)
    return reduce(partial(tl.minimum if builtin is min else tl.maximum, **options), values)


def _is_block(value: Any) -> bool:
    return isinstance(value, tl.tensor) and value.handle.data.size > 1


def _both(first: Any, second: Callable[[], Any]) -> Any:
    if not isinstance(first, tl.tensor):
        return first and second()
    other = second()
    return first.logical_and(other) if isinstance(other, tl.tensor) else other and first


def _either(first: Any, second: Callable[[], Any]) -> Any:
    if not isinstance(first, tl.tensor):
        return first or second()
    other = second()
    return first.logical_or(other) if isinstance(other, tl.tensor) else other or first


def _negated(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def _holds(condition: Any) -> Any:
    """Say whether an assertion passes. One on a block always does, as on a GPU outside debug mode."""
    return _is_block(condition) or condition


def _unwrapped(constant: Any) -> Any:
    """The compiler wraps each constant in a constexpr, whose `value` a kernel may read."""
    return getattr(constant, "value", constant)


def _tensor(value: Any) -> Any:
    """A constexpr is a Python number in the interpreter, and so has no `to`."""
    return interpreter_semantic.to_tensor(value, False)
