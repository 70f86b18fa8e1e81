"""`@elementwise`, and the torch-style function that it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from itertools import combinations
from numbers import Integral, Real
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, get_default_dtype, is_autocast_enabled, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Parameter

from workbench.backend import gpu, interpreter
from workbench.backend.device import Chip, chip_named, platform_of, warp_size
from workbench.backend.launches import ENGINE_WATCHERS
from workbench.backend.program import Compiled, Configured
from workbench.backend.torch_compat import is_differentiating, is_watched
from workbench.kernels.elementwise import derivatives, promotion, registration, repeats, targets
from workbench.kernels.elementwise.definition import Constant, Definition, Table, output_dtypes
from workbench.kernels.elementwise.plan import Plan
from workbench.kernels.elementwise.program import Programs
from workbench.kernels.elementwise.settings import Launch, launch_table

_MOST_PLANS = 4096
# A backward pass of which more gradients than this are needed computes them all.
_MOST_KEPT = 2


class Elementwise(Configured):
    """Per-element Triton math with torch's broadcasting, type promotion, strides and `out=`."""

    def __init__(self, definition: Definition, origin: "Elementwise | None" = None) -> None:
        update_wrapper(self, definition.math.fn)
        self.math = definition.math
        self.definition, self._origin = definition, origin
        self._name, self._inputs, self._outputs = definition.name, definition.inputs, len(definition.stored)
        self.input_count = len(self._inputs)
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._repeats: repeats.Repeats = {}
        self._programs: dict[torch.device, Programs] = {}
        self._tables: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}
        self._partial: dict[tuple[int, ...], Elementwise] = {}
        if isinstance(definition.backward, Elementwise):
            definition.backward._split()
        self._widened = (
            Elementwise(replace(definition, autocast=False, widened=True, tuned=False))
            if definition.autocast
            else None
        )
        self.op = registration.register(definition, partial(self._run, dispatched=True), self)
        self._eager = derivatives.eager_function(definition)
        self._transformed = derivatives.transformed_function(definition, self._call_op, self).apply

    def __repr__(self) -> str:
        return f"<elementwise {self._name}({', '.join(self._inputs)})>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Elementwise":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name like any function, or as the way to configure it from one that has a name."""
        if self._origin is None:
            return str(self.math.fn.__qualname__)
        return partial(self._origin.configure, self.definition.launch, **self.definition.overrides), ()

    def __call__(self, *inputs: Any, out: Any = None, **constants: Any) -> Any:
        if len(inputs) != self.input_count:
            inputs = self._bind(inputs, constants)
        if out is None:
            if (
                self._widened
                and is_autocast_enabled("cuda")
                and any(getattr(x, "is_cuda", 0) for x in inputs)
            ):
                return self._widened(*inputs, **constants)
            operands = inputs
        elif type(out) is Tensor and self._outputs == 1:
            operands = inputs + (out,)
        else:
            operands = inputs + targets.as_targets(self._name, out, self._outputs)
        if is_dynamo_compiling() or is_watched():
            return self._dispatch(operands, constants)
        if ENGINE_WATCHERS:
            return ENGINE_WATCHERS[-1](
                self, inputs, constants, partial(self._run, operands, constants, False)
            )
        try:
            known = () if constants else self._repeats[getattr(inputs[0], "shape", None)]
        except (KeyError, RuntimeError, TypeError):  # A nested or symbolic shape is no key.
            known = ()
        for match, plan, requires_grad in known:
            if arguments := match(operands):
                if not (requires_grad and is_grad_enabled()):
                    return plan.run(operands, arguments)
                if out is None:
                    return self._eager((plan, arguments, constants), *inputs)
        return self._run(operands, constants, False, repeatable=not constants)

    def only(self, outputs: tuple[int, ...]) -> "Elementwise":
        """The form of a backward pass that stores just these outputs, or else the whole function."""
        return self._partial.get(outputs, self)

    def _split(self) -> None:
        """Register the partial forms now, since a graph from torch.compile's cache calls them by name."""
        for count in range(1, min(self._outputs, _MOST_KEPT + 1)):
            for kept in set(combinations(range(self._outputs), count)) - set(self._partial):
                self._partial[kept] = Elementwise(replace(self.definition, kept=kept, tuned=False))

    @property
    def settings(self) -> dict[str, Any]:
        return self.definition.settings

    def configure(
        self, launch: Launch | Mapping[Any, Launch] | None = None, **constants: Constant
    ) -> "Elementwise":
        """A new function with other launch settings, or other defaults for its constexprs."""
        old = self.definition
        table = old.launch if launch is None else launch_table(launch)
        changed = replace(old, launch=table, overrides={**old.overrides, **constants}, tuned=False)
        return Elementwise(changed, self._origin or self)

    def compile_for(self, target: str, *inputs: Any, **constants: Constant) -> Any:
        """Triton's compiled kernel for this call on `target`, such as "sm_90". Meta tensors will do."""
        return self.launch_for(chip_named(target), inputs, constants).kernel

    def launch_for(self, chip: Chip, inputs: tuple[Any, ...], constants: dict[str, Any]) -> Compiled:
        if len(inputs) != self.input_count:
            inputs = self._bind(inputs, constants := dict(constants))
        tables = partial(self._tables_for, torch.device("cpu"))
        programs = Programs(
            self.definition, chip.platform, chip.target.warp_size, tables, lambda x: x.compile(chip.target)
        )
        return Compiled(*programs.prepare(inputs, promotion.describe(self.definition, inputs), constants)[:2])

    def forget_plans(self) -> None:
        for kept in (self._plans, self._repeats, self._programs):
            kept.clear()
        vars(self.definition).pop("source_hash", None)
        for variant in (*self._partial.values(), self._widened):
            if variant:
                variant.forget_plans()

    def _run(
        self,
        operands: tuple[Any, ...],
        constants: Mapping[str, Any],
        dispatched: bool,
        repeatable: bool = False,
    ) -> Any:
        """Launch directly, unless an operand needs the dispatcher, which would double the host cost."""
        form: tuple[Any, ...] = (get_default_dtype(), repr(constants) if constants else None)
        arguments, requires_grad = [], False
        for x in operands:
            kind = type(x)
            if kind is float or kind is int or kind is bool:
                form += (kind,)
                arguments.append(x)
            elif dispatched or kind is Tensor or kind is Parameter:
                try:
                    address = x.data_ptr()
                except RuntimeError:  # It has no storage, as when a transform has wrapped it.
                    promotion.check_supported(self._name, x)
                    if dispatched:
                        raise
                    return self._dispatch(operands, constants)
                form += (x.dtype, x.shape, x.stride(), x.device, address & 15, x.is_neg())
                arguments.append(address)
                requires_grad |= x.requires_grad
            else:
                return self._dispatch(operands, constants)
        inputs, outs = operands[: self.input_count], operands[self.input_count :]
        requires_grad = requires_grad and not dispatched and is_grad_enabled()
        if requires_grad and outs:
            self._refuse_gradients()
        plan = self._plans.get(form)
        if plan is None:
            result = promotion.describe(self.definition, inputs)
            # The constants are checked first, so that an error leaves `out` at its size.
            self.definition.constants(constants)
            if outs and targets.prepare(self._name, outs, result, inputs):
                return self._run(operands, constants, dispatched)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
                self._repeats.clear()
            programs = self._programs_on(result.device)
            plan = self._plans[form] = Plan(self.definition, inputs, outs, result, programs, constants)
        elif repeatable:  # Many shapes never come back, so a guard waits for the second call.
            repeats.remember(self._repeats, operands, plan)
        if requires_grad:
            return self._eager((plan, arguments, constants), *inputs)
        return plan.run(operands, arguments)

    def _programs_on(self, device: torch.device) -> Programs | None:
        if device not in self._programs and device.type != "meta":
            if device.type not in ("cpu", "cuda"):
                raise RuntimeError(f"{self._name} runs on cuda and cpu tensors, not on {device.type}")
            load = (
                interpreter.launcher if device.type == "cpu" else partial(gpu.launcher, device=device.index)
            )
            tables = partial(self._tables_for, device)
            self._programs[device] = Programs(
                self.definition, platform_of(device), warp_size(device), tables, load
            )
        return self._programs.get(device)

    def _dispatch(self, operands: tuple[Any, ...], constants: Mapping[str, Any]) -> Any:
        inputs, outs = operands[: self.input_count], operands[self.input_count :]
        inputs = tuple(each if isinstance(each, Tensor) else self._number(each) for each in inputs)
        for each in operands if outs else ():
            if isinstance(each, Tensor) and (
                (each.requires_grad and is_grad_enabled())
                or (not is_compiling() and forward_ad.unpack_dual(each).tangent is not None)
            ):
                self._refuse_gradients()
        if not is_compiling() and is_differentiating():
            results = self._transformed(tuple(constants.items()), *inputs)
        else:
            results = self._call_op(inputs, constants)
        if not outs:
            return results
        targets.copy_into(self._name, outs, results if self._outputs > 1 else (results,), inputs)
        return outs if self._outputs > 1 else outs[0]

    def _call_op(self, inputs: Sequence[Any], constants: Mapping[str, Any]) -> Any:
        tensors = [each if isinstance(each, Tensor) else None for each in inputs]
        numbers = [None if isinstance(each, Tensor) else each for each in inputs]
        return self.op(*tensors, *numbers, repr(tuple(constants.items())) if constants else None)

    def _refuse_gradients(self) -> None:
        raise RuntimeError(f"{self._name}: out= does not support gradients, but an argument needs one")

    def _number(self, value: Any) -> Any:
        if isinstance(value, (bool, int, float, torch.SymInt, torch.SymFloat)):
            return value
        if isinstance(value, tl.tensor):
            raise TypeError(f"inside a kernel, call {self._name}.math, not {self._name}")
        if not isinstance(value, Real):
            raise TypeError(f"{self._name} takes tensors and real numbers, not {type(value).__name__}")
        return int(value) if isinstance(value, Integral) else float(value)

    def _bind(self, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Complete the inputs from the math's defaults, and from `keywords`, which loses them."""
        rest = [self.definition.parameters[name] for name in self._inputs[len(inputs) :]]
        if not rest or any(each.name not in keywords and each.default is each.empty for each in rest):
            message = f"{self._name} takes the inputs ({', '.join(self._inputs)}) but got {len(inputs)}"
            if unknown := set(keywords) - set(self.definition.parameters):
                message += f"; it has no parameter {min(unknown)!r}"
            elif not rest and self.definition.settable:
                message += "; pass its constexprs by keyword"
            raise TypeError(message)
        return inputs + tuple(keywords.pop(each.name, each.default) for each in rest)

    def _tables_for(self, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
        if (dtype, device) not in self._tables:
            sources = [self.definition.tables[name] for name in self.definition.table_names]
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
    tuned: bool = False,
    autocast: bool = False,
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
        If it is an `@elementwise` function itself, the backward pass is one fused kernel.
    tuned: dense calls take the winner that tuning has stored for this source, GPU and dtype, if any.
    autocast: under autocast on a GPU, 16-bit inputs give a float32 result, as for torch.exp.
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
            tuned=tuned,
            autocast=autocast,
        )
    for name, table in (tables or {}).items():
        if not (isinstance(table, Tensor) or callable(table)):
            raise TypeError(f"table {name!r} must be a tensor or a function from dtype to tensor")
    if dtypes is not None and not (
        isinstance(dtypes, Sequence) and all(isinstance(d, torch.dtype) for d in dtypes)
    ):
        raise TypeError(f"dtypes must be a sequence such as [torch.float32], not {dtypes!r}")
    if not getattr(math, "__name__", "").isidentifier():
        raise TypeError("elementwise needs a function made with def, since Triton reads its source")
    definition = Definition(
        math=triton.jit(getattr(math, "fn", math)),
        outputs=output_dtypes(outputs),
        dtypes=None if dtypes is None else tuple(dtypes),
        to_float=to_float,
        bits=bits,
        tables=dict(tables or {}),
        launch=launch_table(launch),
        backward=backward,
        tuned=tuned,
        autocast=autocast,
    )
    return Elementwise(definition)
