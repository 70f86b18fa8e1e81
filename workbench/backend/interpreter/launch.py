"""A user's `kernel[grid]` launch in the interpreter.

Triton's own executor patches the language anew for each launch, which is slow and undoes our repairs.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.jit import TensorWrapper, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from workbench.backend.interpreter.arithmetic import flushing
from workbench.backend.interpreter.syntax import rewritten
from workbench.backend.launches import Launch

_ANNOTATIONS = ("i32", "u32", "i64", "u64", "fp32", "fp64")


class Pointer(NamedTuple):
    """A tensor among a launch's arguments, and the handle of the pointer that the kernel gets for it."""

    name: str
    tensor: torch.Tensor
    handle: Any


def interpret(launch: Launch) -> None:
    if launch.warmup:
        return
    kernel = launch.kernel
    for hook in kernel.pre_run_hooks:
        hook(*launch.args, **launch.kwargs)
    function, sizes = rewritten(kernel.fn), (*map(int, launch.sizes),)
    if len(sizes) > 3:
        raise ValueError(f"a grid has at most 3 dimensions, and this one is {sizes}")
    values, pointers = bound(launch)
    with flushing(launch.options.get("enable_reflect_ftz", True)):
        if all(each.tensor.is_cpu for each in pointers):
            run_programs(kernel, lambda: function(**values), sizes, pointers)
        else:  # Triton's executor copies these tensors to the host and back.
            values |= {name: launch.arguments[name] for name in {x.name.partition("[")[0] for x in pointers}}
            interpreter.GridExecutor(function, kernel.arg_names, sizes)(**values)


def bound(launch: Launch) -> tuple[dict[str, Any], list[Pointer]]:
    """Return what the kernel gets for each parameter, and the tensors among that."""
    given = launch.arguments
    values = {
        each.name: given[each.name] if each.is_constexpr else _typed(given[each.name], each.annotation)
        for each in launch.kernel.params
    }
    return values, [each for name in values for each in _pointers(name, given[name], values[name])]


def run_programs(
    kernel: Any, program: Callable[[], Any], grid: tuple[int, ...], pointers: Sequence[Pointer]
) -> None:
    """Run the programs one after another. `kernel` and `pointers` are for the check of memory."""
    builder, sizes = interpreter.interpreter_builder, (*grid, 1, 1, 1)[:3]
    builder.set_grid_dim(*sizes)
    try:
        for index in product(*map(range, sizes)):
            builder.set_grid_idx(*index)
            program()
    except Exception as error:
        raise InterpreterError(repr(error)) from error


def scalar(value: Any, type_name: str) -> tl.tensor:
    kind = tl.str_to_ty(type_name, None)
    return tl.tensor(interpreter.TensorHandle(np.array([value], interpreter._get_np_dtype(kind)), kind), kind)


def _typed(argument: Any, annotation: str = "") -> Any:
    """Give a scalar the type that a GPU gives it.

    The interpreter would leave a float a Python float, fail on a bool, and ignore annotations.
    """
    if isinstance(argument, tuple):
        return interpreter._tuple_create(argument, map(_typed, argument))
    if isinstance(argument, bool):
        return scalar(argument, "u1")
    if isinstance(argument, int | float) and annotation in _ANNOTATIONS:
        return scalar(argument, annotation)
    if type(argument) is int:
        return scalar(argument, mangle_type(argument))
    return scalar(argument, "fp32") if isinstance(argument, float) else interpreter._implicit_cvt(argument)


def _pointers(name: str, argument: Any, value: Any) -> Iterator[Pointer]:
    """`value` is what the kernel gets for this argument."""
    if isinstance(argument, tuple):
        for position, pair in enumerate(zip(argument, value, strict=True)):
            yield from _pointers(f"{name}[{position}]", *pair)
    elif isinstance(argument, torch.Tensor | TensorWrapper | TensorDescriptor) and value is not argument:
        handle = value.handle.base if isinstance(argument, TensorDescriptor) else value.handle
        while not isinstance(argument, torch.Tensor):
            argument = argument.base
        yield Pointer(name, argument, handle)
