"""What must be computed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import torch

from workbench.calls.call import Call
from workbench.calls.signature import Signature
from workbench.checking.judging.exact import Oracle
from workbench.checking.reference import mpfr
from workbench.checking.reference.library_functions import library_function
from workbench.errors import BadInput

AS_REFERENCE = "reference"
Ulps = float | str | Mapping[torch.dtype, float | str] | None
Arguments = int | str | Sequence[int | str] | None


@dataclass(frozen=True, eq=False)
class Operator:
    """A reference to be timed against, and optionally more to check with.

    oracle: `oracle(dtype, *numbers)` gives one element's exact result. It overrules the reference.
    hard_inputs: `hard_inputs(dtype)` gives CPU tensors, one per input, that every iteration must pass.
    inputs: how many tensors it takes, where the reference's signature does not say.
    nan_sign: whether the sign of a NaN result is part of the contract.
    dtypes: those that a case may have; by default any.
    ulps: the error allowed: a number, "reference" for as much as the reference makes, or a dict of
        these by the result's dtype. By default an oracle allows none.
    domain: `domain(*inputs)` is true for the elements whose results are judged; by default all.
    backward: whether gradients are judged, of the inputs that require one or else of all floats.
    contract: what outputs must meet in place of the default, such as `Indices()` or a predicate.
    overwrites: the arguments that a candidate may leave in any state, by position or name.
    result_in: the arguments into which a candidate writes the results of a pure reference.
    signature: the calls that are valid. By default they are inferred from an example.
    """

    name: str
    reference: Callable[..., Any]
    oracle: Oracle | None = None
    hard_inputs: Callable[[torch.dtype], Sequence[torch.Tensor]] | None = None
    inputs: int | None = None
    nan_sign: bool = False
    dtypes: tuple[torch.dtype, ...] | None = None
    ulps: Ulps = None
    domain: Callable[..., torch.Tensor] | None = None
    backward: bool = False
    contract: Any = None
    overwrites: Arguments = None
    result_in: Arguments = None
    signature: Signature | None = None

    def __post_init__(self) -> None:
        if not callable(self.reference):
            raise TypeError(f"the reference of {self.name!r} must be callable, not {self.reference!r}")
        check_ulps(self.ulps)
        if not isinstance(self.signature, Signature | None):
            raise BadInput(f"signature takes a wb.Signature({{...}}), not a {type(self.signature).__name__}")
        if self.dtypes is not None and not all(isinstance(each, torch.dtype) for each in self.dtypes):
            raise TypeError(f"dtypes must be torch dtypes, such as [torch.float32], not {self.dtypes!r}")
        if inspect.isbuiltin(self.oracle):
            raise TypeError("an oracle takes the dtype first; for one of gmpy2's, pass mpfr_oracle(function)")

    def require(self, dtype: torch.dtype | None, where: str = "") -> None:
        if self.dtypes is not None and dtype not in (None, *self.dtypes):
            raise BadInput(f"{where}{self.name} takes only {', '.join(map(str, self.dtypes))}")

    def oracle_for(self, dtype: torch.dtype) -> Oracle | None:
        """A float64 result has no wider reference, so MPFR stands in for it where it can."""
        if self.oracle or dtype != torch.float64:
            return self.oracle
        inputs = self.inputs or len(required_parameters(self.reference))
        return mpfr.equivalent(library_function(self.reference, inputs, torch.device("cpu")))

    def declared_ulps(self, dtype: torch.dtype, ulps: Ulps) -> float | None:
        """Return what `ulps`, or else the contract, allows a result. None leaves it to the reference."""
        check_ulps(ulps)
        limits = [each.get(dtype) if isinstance(each, Mapping) else each for each in (ulps, self.ulps)]
        limit = next((each for each in limits if each is not None), 0 if self.oracle else AS_REFERENCE)
        return None if isinstance(limit, str) else limit

    def declaring(self, **terms: Any) -> "Operator":
        """Return the operator with these fields, apart from those that are None or False."""
        given = {name: each for name, each in terms.items() if each is not None and each is not False}
        return replace(self, **given) if given else self

    def tensors_named(self, arguments: Arguments, call: Call) -> list[str]:
        """Name the call's tensors that lie in these arguments, as messages do."""
        if arguments is None:
            return []
        names, found = list(call.tensors()), []
        parameters = _positional(self.reference)[: len(call.args)]
        for each in [arguments] if isinstance(arguments, int | str) else arguments:
            position = parameters.index(each) if each in parameters else each
            key = call.name_of(position) if isinstance(position, int) else position
            if not (inside := [name for name in names if key in (name, name.partition("[")[0])]):
                raise BadInput(f"the call has no tensor {each!r}; it has {', '.join(names)}")
            found += inside
        return found

    def naming(self, call: Call) -> Call:
        """Give a call the names of the reference's parameters, unless a module's state has one of them."""
        names = tuple(_positional(self.reference)[: len(call.args)])
        return call if call.state.keys() & names else call.changed(names=names)

    def input_count(self) -> int:
        if self.inputs is not None:
            return self.inputs
        if count := len(required_parameters(self.reference)):
            return count
        raise BadInput(f"cannot tell how many inputs {self.name!r} takes; pass Operator(..., inputs=N)")


def required_parameters(function: Callable[..., Any]) -> list[str]:
    return _positional(function, optional=False)


def _positional(function: Callable[..., Any], optional: bool = True) -> list[str]:
    """torch's builtins have no signature, but each has a stand-in with one."""
    function = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        every = inspect.signature(torch.overrides.get_testing_overrides().get(function, function)).parameters
    except (ValueError, TypeError):
        return []
    positional = [p for p in every.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [p.name for p in positional if optional or p.default is p.empty]


def as_operator(reference: Callable[..., Any] | Operator, name: str = "the reference") -> Operator:
    """`name` is for a function that has none of its own, such as a lambda."""
    if isinstance(reference, Operator):
        return reference
    if not callable(reference):
        raise TypeError(
            f"reference must be a function or an Operator such as catalog.OPERATORS['exp'], not {reference!r}"
        )
    function_name = getattr(reference, "__name__", "")
    return Operator(function_name if function_name.isidentifier() else name, reference)


def check_ulps(ulps: Any) -> None:
    by_dtype = isinstance(ulps, Mapping) and all(isinstance(key, torch.dtype) for key in ulps)
    for each in ulps.values() if by_dtype else [ulps]:
        if not (each in (None, AS_REFERENCE) or (isinstance(each, Real) and float(each) >= 0)):
            raise BadInput(
                f"ulps is a number from 0, {AS_REFERENCE!r}, or a dict of those by torch dtype, not {ulps!r}"
            )
