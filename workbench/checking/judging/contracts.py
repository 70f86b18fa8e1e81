"""What a user declares about outputs whose right value is not unique, or need not be so close."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from workbench.backend.operators import in_float64, name_of
from workbench.calls.call import Call
from workbench.checking.judging.tolerance import Source, Tolerance, near
from workbench.checking.operator import Operator
from workbench.checking.reference.expected import Expected, Output
from workbench.checking.reference.sensitivity import outputs_in_float64
from workbench.errors import BadInput

_ROUNDERS = ("round", "floor", "ceil", "trunc")
# How near a tie a value may be, from float32's rounding to that of a reference that divides in bfloat16.
_NUDGES = (2.0**-20, 2.0**-15, 2.0**-10, 2.0**-8.5, 2.0**-7)


class Contract:
    """Unless a dict ties it to one output, a contract applies to every output that it suits."""

    def suits(self, output: Output) -> bool:
        return output.reference.is_floating_point()

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        raise NotImplementedError


@dataclass(frozen=True)
class Within(Contract):
    """Each element may be off by this fraction of the output's largest, as for tf32 or a fast formula."""

    fraction: float

    def __post_init__(self) -> None:
        if not (isinstance(self.fraction, int | float) and 0 < self.fraction < 1):
            raise BadInput(f"Within takes a fraction between 0 and 1, not {self.fraction!r}")

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        sizes = output.right.double().abs().nan_to_num(0, 0, 0)
        # The results of a sweep have every size, so each is held to its own.
        limit = self.fraction * (sizes if output.elementwise or not sizes.numel() else sizes.max())
        return output.tolerance.by_element().allowing(near(output.right, limit), self)


@dataclass(frozen=True)
class EitherZero(Contract):
    """0.0 and -0.0 count as equal."""

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        return output.tolerance.allowing(near(output.right, 0.0), self)


@dataclass(frozen=True)
class FiniteInputs(Contract):
    """No variation has a NaN or an infinity, nor is an elementwise result judged where an input is one."""

    def suits(self, output: Output) -> bool:
        return True

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        return (
            output.tolerance.allowing(lambda *_: special_inputs(expected.call.args), self)
            if output.elementwise
            else output.tolerance
        )


@dataclass(frozen=True)
class AtomicSum(Contract):
    """The output is a sum that is rounded to its own dtype after every term, in any order."""

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        def summed(term: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
            call = expected.call.widened()
            call = call.replacing({x: term(x) for x in call.flatten()[0] if _is_wide(x)})
            return outputs_in_float64(expected, call).get(output.name, torch.tensor(0.0)).abs()

        # Rounding errors add up as a random walk, each at most half a step of the partial sum. That is of
        # the size of the total, or where terms cancel of the root of their squares.
        terms, spread = summed(torch.ones_like), summed(torch.square).sqrt()
        limit = torch.finfo(output.right.dtype).eps * terms.sqrt() * (output.right.abs() + spread)
        return output.tolerance.by_element().allowing(near(output.right, limit), self)


@dataclass(frozen=True)
class Quantised(Contract):
    """A rounded value may fall to the other side, but only where it lies beside a tie."""

    def suits(self, output: Output) -> bool:
        return output.reference.dtype != torch.bool and (
            not output.reference.is_floating_point() or output.reference.itemsize == 1
        )

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        reference = output.reference.double()
        for nudge in _NUDGES:
            runs = (
                outputs_in_float64(expected, expected.call.widened(), _nudging(1 + e))
                for e in (-nudge, nudge)
            )
            first, second = (each.get(output.name, reference).double() for each in runs)
            low, high = torch.minimum(first, second), torch.maximum(first, second)
            if not ((reference < low) | (reference > high)).any():
                break
        return output.tolerance.allowing(lambda got, _: (got.double() >= low) & (got.double() <= high), self)


@dataclass(frozen=True)
class Indices(Contract):
    """The output selects along `dim` of an argument, and any indices of equal values are as good.

    of: that argument's position or name, or a function of the arguments that gives the values.
    dim: None stands for all dimensions, as in `x.argmax()`.
    """

    of: int | str | Callable[..., torch.Tensor] = 0
    dim: int | None = -1

    def suits(self, output: Output) -> bool:
        return output.reference.dtype in (torch.int32, torch.int64)

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        call, right = expected.call, output.right
        if callable(self.of):
            values = call.copy().bind(self.of)().detach()
        else:
            values = call.tensors()[expected.operator.tensors_named(self.of, call)[0]].detach()
        values, dim = (
            (values.flatten(), 0)
            if self.dim is None or not right.dim()
            else (values, self.dim % values.dim())
        )
        shape = list(right.shape)
        shape[dim:dim] = [1] * (values.dim() - right.dim())
        if len(shape) != values.dim() or any(
            a != b for i, (a, b) in enumerate(zip(shape, values.shape, strict=True)) if i != dim
        ):
            raise BadInput(
                f"{output.name} of shape {tuple(right.shape)} does not select along dimension {dim} "
                f"of {tuple(values.shape)}; set Indices(of=, dim=)"
            )

        def selects_alike(got: torch.Tensor, _: Any) -> torch.Tensor:
            indices = got.long().reshape(shape)
            inside = indices.clamp(0, values.shape[dim] - 1)
            uses = torch.zeros(values.shape, dtype=torch.int64, device=got.device).scatter_add_(
                dim, inside, torch.ones_like(inside)
            )
            chosen, wanted = values.gather(dim, inside), values.gather(dim, right.long().reshape(shape))
            alike = (chosen == wanted) | (chosen.isnan() & wanted.isnan())
            return (alike & (indices == inside) & (uses.gather(dim, inside) == 1)).view(got.shape)

        return replace(output.tolerance, interval=False).allowing(selects_alike, self)


@dataclass(frozen=True)
class _Predicate(Contract):
    """`whole` gives the function all the results at once, as the candidate returns them."""

    function: Callable[..., Any]
    whole: bool

    def suits(self, output: Output) -> bool:
        return output.role != "gradient"

    def tolerance(self, output: Output, expected: Expected) -> Tolerance:
        def holds(got: torch.Tensor, every: Mapping[str, torch.Tensor]) -> torch.Tensor:
            results = [every[each.name] for each in expected.outputs if each.role != "gradient"]
            call, names = expected.call.copy(), list(inspect.signature(self.function).parameters)[1:]
            offered = {"result": _one_or_all(results), "grad": _one_or_all(call.incoming or [None])}
            extra = {
                name: each
                for name, each in offered.items()
                if name in names[len(call.args) :] and name not in call.kwargs
            }
            value = offered["result"] if self.whole else got
            try:
                inspect.signature(self.function).bind(value, *call.args, **call.kwargs, **extra)
            except TypeError as error:
                raise BadInput(
                    f"a predicate takes the result and then the call's arguments: {error}"
                ) from None
            try:
                with torch.no_grad():
                    answer = torch.as_tensor(
                        self.function(value, *call.args, **call.kwargs, **extra), device=got.device
                    )
            except Exception as error:
                raise BadInput(f"the predicate raised {type(error).__name__}: {error}") from error
            return answer.bool() if answer.shape == got.shape else answer.bool().all()

        if not holds(output.reference, {each.name: each.reference for each in expected.outputs}).all():
            why = ", on inputs that may be NaN or infinite" * output.elementwise
            raise BadInput(
                f"the contract's predicate does not hold for the reference's own "
                f"{output.name.removeprefix('the ')}{why}"
            )
        return Tolerance(0, Source.PREDICATE, allowances=(holds,), interval=False)


def applied(expected: Expected) -> Expected:
    """Put the operator's declared contracts into the tolerances. float8 is always taken for quantised."""
    if Source.NAN in (each.source for each in expected.tolerances):
        return expected
    tolerances, declared = [], list(_declared(expected.operator.contract))
    for output in expected.outputs:
        chosen = [
            x
            for key, x in declared
            if (x.suits(output) if key is None else output.name in _names(key, expected.call))
        ]
        if not chosen and output.reference.is_floating_point() and output.reference.itemsize == 1:
            chosen = [Quantised()]
        for contract in chosen:
            output = replace(output, tolerance=contract.tolerance(output, expected))
        tolerances.append(output.tolerance)
    return expected.holding(tolerances)


def require_known(expected: Expected) -> None:
    names = [each.name for each in expected.outputs]
    for key, contract in _declared(expected.operator.contract):
        if not (
            any(map(contract.suits, expected.outputs))
            if key is None
            else set(names) & _names(key, expected.call)
        ):
            raise BadInput(
                f"the contract {contract if key is None else key!r} fits none of the outputs: "
                f"{', '.join(names)}"
            )


def declares(operator: Operator, kind: type) -> bool:
    return any(isinstance(each, kind) for _, each in _declared(operator.contract))


def special_inputs(arguments: Sequence[Any]) -> torch.Tensor:
    inputs = [~x.double().isfinite() for x in arguments if isinstance(x, torch.Tensor)]
    return torch.stack(torch.broadcast_tensors(*inputs)).any(0)


def _names(key: int | str, call: Call) -> set[str]:
    """An argument goes by its parameter's name, or by its position as in `input 0`."""
    if isinstance(key, str):
        return {key, re.sub(r"input (\d+)", lambda found: call.name_of(int(found[1])), key)}
    return {f"output {key}", *["the result"] * (key == 0)}


def _declared(given: Any, key: Any = None) -> Iterator[tuple[Any, Contract]]:
    if isinstance(given, Mapping):
        for name, each in given.items():
            yield from _declared(each, name)
    elif isinstance(given, list | tuple):
        for each in given:
            yield from _declared(each, key)
    elif isinstance(given, type) and issubclass(given, Contract):
        yield key, given()
    elif isinstance(given, Contract):
        yield key, given
    elif callable(given):
        yield key, _Predicate(given, whole=key is None)
    elif given is not None:
        raise BadInput(
            f"a contract is one such as wb.Indices(), a predicate, or a list or dict of them, not {given!r}"
        )


def _nudging(factor: float) -> Callable[..., Any]:
    """Make a handler that scales whatever is about to be rounded to an integer or to float8."""

    def handler(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        target = kwargs.get("dtype") if name_of(op) == "to_copy" else None
        narrows = target is not None and (target.itemsize == 1 or not target.is_floating_point)
        if args and _is_wide(x := args[0]) and (name_of(op) in _ROUNDERS or narrows):
            truncates = target is not None and not target.is_floating_point
            # A cast of what has been rounded already must not move it.
            if not (truncates and torch.equal(x, x.round())):
                args = (x.mul_(factor) if op.name().endswith("_") else x * factor, *args[1:])
        return in_float64(op, args, kwargs)

    return handler


def _is_wide(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype == torch.float64


def _one_or_all(values: Any) -> Any:
    return values[0] if len(values) == 1 else tuple(values)
