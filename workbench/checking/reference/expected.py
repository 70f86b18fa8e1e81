"""What a Call must produce, and how closely."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from workbench.calls.call import Call
from workbench.checking.judging import ulp
from workbench.checking.judging.exact import Tensors, picked
from workbench.checking.judging.tolerance import Source, Tolerance
from workbench.checking.operator import Operator, Ulps
from workbench.checking.reference import oracles
from workbench.checking.running.outcome import Outcome
from workbench.errors import BadInput

ORACLE_BATCH = 2048


@dataclass(frozen=True)
class Output:
    """One tensor that is judged: a result, an argument that the reference changes, or a gradient.

    exact: None where there are too many elements for the oracle, which is then asked through `at`.
    elementwise: whether each element has inputs of its own, which a message can name.
    before: what a changed argument held when the call began.
    as_on_a_gpu: a gradient without the 16-bit sums that torch only makes on the CPU.
    """

    name: str
    role: Literal["result", "argument", "gradient"]
    reference: torch.Tensor
    exact: torch.Tensor | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    elementwise: bool = False
    before: torch.Tensor | None = None
    as_on_a_gpu: torch.Tensor | None = None

    @property
    def right(self) -> torch.Tensor:
        assert self.exact is not None
        return self.exact


@dataclass(frozen=True)
class Expected:
    """The reference's Outcome for a Call, and the outputs on which a candidate is judged.

    blind: whether the reference ran on stand-ins, so that only the form of its results counts.
    random: whether the reference gives other results at each call.
    example: what is expected of the user's own call, if this one is derived from that.
    given: the call that the candidate gets, if that has NaNs where the reference does not look.
    is_measured: whether the tolerances already allow for the reference's sensitivity to rounding.
    whole_numbers: the float arguments that hold whole numbers in the user's call.
    """

    operator: Operator
    call: Call
    reference: Outcome
    outputs: tuple[Output, ...]
    blind: bool = False
    random: bool = False
    example: "Expected | None" = None
    whole_numbers: frozenset[str] = frozenset()
    given: Call | None = None
    is_measured: bool = False

    def of_example(self, output: Output) -> Output | None:
        return (
            next((x for x in self.example.outputs if x.name == output.name), None) if self.example else None
        )

    def results_of(self, outcome: Outcome) -> Tensors:
        """Find a candidate's results, which it may leave in its arguments."""
        if self.operator.result_in is not None:
            names = self.operator.tensors_named(self.operator.result_in, self.call)
        elif self.reference.results and not outcome.results:
            names = [
                name
                for x in self.reference.results
                for name, y in self.reference.arguments.tensors().items()
                if x is y
            ]
        else:
            return outcome.results if self.reference.results else ()
        return [outcome.arguments.tensors()[name] for name in names]

    def as_pure(self) -> "Expected":
        """Return it without `result_in`, for judging the reference, which always returns its results."""
        return replace(self, operator=replace(self.operator, result_in=None))

    def writable(self) -> list[str]:
        """Name the outputs, and the arguments that a candidate is allowed to write into."""
        operator = self.operator
        declared = (operator.tensors_named(x, self.call) for x in (operator.overwrites, operator.result_in))
        return [*(name for names in declared for name in names), *(each.name for each in self.outputs)]

    def outputs_of(self, outcome: Outcome) -> list[Any]:
        results = iter(self.results_of(outcome))
        arguments = outcome.arguments.tensors() if any(x.role == "argument" for x in self.outputs) else {}
        named = {**arguments, **outcome.gradients}
        return [
            next(results, None) if each.role == "result" else named.get(each.name) for each in self.outputs
        ]

    def at(self, positions: torch.Tensor) -> "Expected":
        """Return what is expected of the elementwise outputs at these flat positions, in their shape."""
        outputs = [each for each in self.outputs if each.elementwise]
        shape, oracle = outputs[0].reference.shape, self.operator.oracle_for(self.dtype)
        call = Call(*picked(self.call.args, shape, positions))
        references = picked([each.reference for each in outputs], shape, positions)
        if outputs[0].exact is None and oracle:
            exact = oracles.from_oracle(oracle, call.args, references)
        else:
            exact = picked([each.exact for each in outputs], shape, positions)
        return self.on(call, references, exact)

    def on(self, call: Call, references: Tensors, exact: Tensors) -> "Expected":
        """Hold other inputs of the elementwise outputs to the same tolerances."""
        outputs = [each for each in self.outputs if each.elementwise]
        changed = (
            replace(each, reference=x, exact=y, before=None)
            for each, x, y in zip(outputs, references, exact, strict=True)
        )
        return replace(self, call=call, reference=Outcome(call, references), outputs=tuple(changed))

    @property
    def dtype(self) -> torch.dtype:
        return self.outputs[0].reference.dtype

    @property
    def tolerances(self) -> tuple[Tolerance, ...]:
        return tuple(each.tolerance for each in self.outputs)

    def holding(self, tolerances: Iterable[Tolerance]) -> "Expected":
        return replace(
            self,
            outputs=tuple(replace(x, tolerance=t) for x, t in zip(self.outputs, tolerances, strict=True)),
        )

    def errors(self, got: torch.Tensor, output: Output) -> torch.Tensor:
        """Return each element's error in ULPs, or zero outside the operator's domain."""
        errors = ulp.distance(got, output.right, self.operator.nan_sign)
        return torch.where(self.domain(output), errors, 0) if self.operator.domain else errors

    def domain(self, output: Output) -> torch.Tensor:
        inside = self.operator.domain(*self.call.args) if self.operator.domain else torch.tensor(True)
        if not isinstance(inside, torch.Tensor) or inside.dtype != torch.bool:
            raise BadInput("an operator's domain must return a bool tensor")
        return inside.broadcast_to(output.reference.shape)

    def learnt(self) -> "Expected":
        """Widen the tolerances that are the reference's own error, so that they allow its errors here."""
        return self.holding(
            x.tolerance.covering(x.exact, self.errors(x.reference, x))
            if x.tolerance.source is Source.REFERENCE and x.exact is not None and not self.blind
            else x.tolerance
            for x in self.outputs
        )

    def under(self, ulps: Ulps) -> "Expected":
        """Hold all but the gradients to the ULPs that `ulps` or else the operator may declare."""
        limit = self.operator.declared_ulps(self.dtype, ulps) if self.outputs else None
        return self.holding(
            x.tolerance if limit is None or x.role == "gradient" else Tolerance(limit) for x in self.outputs
        )
