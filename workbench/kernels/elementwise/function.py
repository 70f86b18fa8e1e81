"""`@elementwise`, and the torch-style function that it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from numbers import Integral, Real
from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from workbench.backend.device import Platform
from workbench.backend.program import target_named
from workbench.backend.torch_compat import is_watched
from workbench.kernels.elementwise import program, promotion, registration, targets
from workbench.kernels.elementwise.definition import Constant, Definition, Table, output_dtypes
from workbench.kernels.elementwise.plan import Plan
from workbench.kernels.elementwise.settings import Launch, launch_table

_MOST_PLANS = 4096
_NUMBERS = (float, int, bool)


class Elementwise:
    """Per-element Triton math with torch's broadcasting, type promotion, strides and `out=`."""

    def __init__(self, definition: Definition) -> None:
        update_wrapper(self, definition.math.fn)
        self.math = definition.math
        self._definition = definition
        self._name, self._inputs, self._outputs = definition.name, definition.inputs, len(definition.outputs)
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._tables: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}
        self.op = registration.register(definition, lambda inputs, constants: self._run(inputs, (), constants))

    def __repr__(self) -> str:
        return f"<elementwise {self._name}({', '.join(self._inputs)})>"

    def __call__(self, *inputs: Any, out: Any = None, **constants: Any) -> Any:
        if len(inputs) != len(self._inputs):
            inputs = self._bind(inputs, constants)
        outs = () if out is None else targets.as_targets(self._name, out, self._outputs)
        if is_compiling() or is_watched():
            return self._dispatch(inputs, outs, constants)
        for each in inputs + outs:
            if type(each) is Tensor or type(each) is Parameter:
                if each.requires_grad and torch.is_grad_enabled():
                    return self._dispatch(inputs, outs, constants)
            elif type(each) not in _NUMBERS:
                return self._dispatch(inputs, outs, constants)
        return self._run(inputs, outs, constants)  # nothing needs the dispatcher, which doubles the host cost

    def configure(self, launch: Launch | Mapping[Any, Launch] | None = None, **constants: Constant) -> "Elementwise":
        """A new function with other launch settings, or other defaults for its constexprs."""
        old = self._definition
        table = old.launch if launch is None else launch_table(launch)
        return Elementwise(replace(old, launch=table, overrides={**old.overrides, **constants}))

    def compile_for(self, target: str, *inputs: Any, **constants: Constant) -> Any:
        """Triton's compiled kernel for this call on `target`, such as "sm_90". Meta tensors will do."""
        result = promotion.describe(self._definition, inputs)
        outs = [torch.empty_strided(result.shape, result.strides, dtype=d, device="meta") for d in result.dtypes]
        tables = self._tables_for(result.common, torch.device("cpu"))
        values = self._definition.constants(constants)
        prepared = program.prepare(self._definition, [*inputs, *outs], result, tables, values, Platform(target, ""))
        return prepared.program.compile(target_named(target))

    def _run(self, inputs: tuple[Any, ...], outs: tuple[Tensor, ...], constants: Mapping[str, Any]) -> Any:
        operands = inputs + outs
        key: list[Any] = [torch.get_default_dtype(), repr(constants) if constants else None]
        arguments = []
        try:
            for each in operands:
                if type(each) in _NUMBERS:
                    key.append(type(each))
                    arguments.append(each)
                else:
                    address = each.data_ptr()
                    key += (each.dtype, each.shape, each.stride(), each.device, address & 15, each.is_neg())
                    arguments.append(address)
        except RuntimeError:  # a tensor without storage or strides
            promotion.check_supported(self._name, each)
            raise
        plan = self._plans.get(form := tuple(key))
        if plan is None:
            result = promotion.describe(self._definition, inputs)
            values = self._definition.constants(constants)
            if outs:
                fitted = all(out.shape == result.shape for out in outs)
                targets.prepare(self._name, outs, result, inputs)
                if not fitted:
                    return self._run(inputs, outs, constants)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            tables = self._tables_for(result.common, result.device)
            plan = self._plans[form] = Plan(self._definition, inputs, outs, result, tables, values)
        return plan.run(operands, arguments, bool(outs))

    def _dispatch(self, inputs: tuple[Any, ...], outs: tuple[Tensor, ...], constants: Mapping[str, Any]) -> Any:
        tensors = [each if isinstance(each, Tensor) else None for each in inputs]
        numbers = [None if isinstance(each, Tensor) else self._number(each) for each in inputs]
        for each in (*tensors, *outs):
            if each is None:
                continue
            if outs and each.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(f"{self._name}: out= does not support gradients, but an argument needs one")
            if not is_compiling() and forward_ad.unpack_dual(each).tangent is not None:
                raise NotImplementedError(f"{self._name} does not support forward-mode differentiation")
        results = self.op(*tensors, *numbers, repr(tuple(constants.items())) if constants else None)
        if not outs:
            return results
        targets.copy_into(self._name, outs, results if self._outputs > 1 else (results,), inputs)
        return outs if self._outputs > 1 else outs[0]

    def _number(self, value: Any) -> Any:
        if isinstance(value, (bool, int, float, torch.SymInt, torch.SymFloat)):
            return value
        if not isinstance(value, Real):
            raise TypeError(f"{self._name} takes tensors and real numbers, not {type(value).__name__}")
        return int(value) if isinstance(value, Integral) else float(value)

    def _bind(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Move inputs that were passed by name out of `keywords`."""
        named = self._inputs[len(inputs) :]
        if not named or any(name not in keywords for name in named):
            raise TypeError(f"{self._name} takes the inputs ({', '.join(self._inputs)}) but got {len(inputs)}")
        return inputs + tuple(keywords.pop(name) for name in named)

    def _tables_for(self, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        if (dtype, device) not in self._tables:
            sources = [self._definition.tables[name] for name in self._definition.table_names]
            built = [source if isinstance(source, Tensor) else source(dtype) for source in sources]
            self._tables[dtype, device] = [table.to(device, copy=True).contiguous() for table in built]
        return self._tables[dtype, device]


def elementwise(
    math: Callable[..., Any] | None = None,
    /,
    *,
    outputs: int | Sequence[torch.dtype | None] = 1,
    dtypes: Sequence[torch.dtype] | None = None,
    to_float: bool = False,
    bits: bool = False,
    tables: Mapping[str, Table] | None = None,
    launch: Launch | Mapping[Any, Launch] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Any:
    """Turn per-element Triton math into a torch-style function.

    The math takes its inputs, then its tables, then its `tl.constexpr` parameters. Inputs arrive in
    their promoted dtype, with float16 and bfloat16 widened to float32. A constexpr named `dtype`
    receives the promoted dtype.

    outputs: how many values it returns, or a dtype for each (None is the promoted dtype).
    dtypes: the promoted dtypes that it accepts; others raise TypeError.
    to_float: promote integers and bool to the default float dtype.
    bits: floats arrive and leave as signed integers that hold their bits.
    tables: for each named parameter a tensor, or a function from dtype to tensor; it gets a pointer.
    launch: a Launch, or a mapping to them from dtype, platform, (platform, dtype) or None.
    backward: `backward(grad, *inputs, **constexprs)` returns a gradient or None for each input.
    """
    if math is None:
        return partial(
            elementwise,
            outputs=outputs,
            dtypes=dtypes,
            to_float=to_float,
            bits=bits,
            tables=tables,
            launch=launch,
            backward=backward,
        )
    for name, table in (tables or {}).items():
        if not (isinstance(table, Tensor) or callable(table)):
            raise TypeError(f"table {name!r} must be a tensor or a function from dtype to tensor")
    definition = Definition(
        math=triton.jit(getattr(math, "fn", math)),
        outputs=output_dtypes(outputs),
        dtypes=None if dtypes is None else tuple(dtypes),
        to_float=to_float,
        bits=bits,
        tables=dict(tables or {}),
        launch=launch_table(launch),
        backward=backward,
    )
    return Elementwise(definition)
