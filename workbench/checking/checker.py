"""Checking a candidate on its cases, on their variations, and on the hard inputs of their dtypes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import torch

from workbench.backend import modules
from workbench.backend.device import TARGET, chip_named, chip_of, seeded, targeting
from workbench.backend.emulation import pretending_on
from workbench.calls import binding
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.calls.inference import inferred
from workbench.calls.inference.probing import Prober
from workbench.calls.space import Space
from workbench.checking.candidate import Candidate, Form, HardInputs, form_of
from workbench.checking.explaining import findings
from workbench.checking.explaining.locating import located
from workbench.checking.explaining.replay import Replayer
from workbench.checking.explaining.reproducer import Reproducer
from workbench.checking.judging import contracts, exact
from workbench.checking.judging.judge import judge
from workbench.checking.operator import Operator
from workbench.checking.production.large_calls import sizes_of_case
from workbench.checking.production.limits import reach_of
from workbench.checking.production.recompiles import recompiles
from workbench.checking.reference.asking import expect
from workbench.checking.reference.expected import Expected
from workbench.checking.running import failure
from workbench.checking.running.failure import Failure
from workbench.checking.running.on_the_chip import UNFIT, as_on_the_chip
from workbench.checking.running.outcome import Outcome, evaluate, shared_memory, with_incoming, with_out
from workbench.checking.running.run import conditions_for, run
from workbench.checking.small_cases import small_case
from workbench.checking.variations import elementwise
from workbench.checking.variations.edits import LAYOUTS, SIZES
from workbench.checking.variations.limits import Limits
from workbench.checking.variations.search import Search
from workbench.checking.variations.sweep import is_swept, sample_result, swept
from workbench.checking.variations.trials import Ending, Trial, Trials
from workbench.checking.variations.variation import Origin, Variation
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.provenance.refresh import current_code
from workbench.provenance.source import source_of
from workbench.records.format import FAILED, NOT_RUN, PASSED, WRONG

# A single run does not show such a fault, so it is neither shrunk nor replayed.
_OF_REPEATS = "repeats"


@dataclass(frozen=True)
class Checker:
    device: torch.device
    seed: int = 0
    exhaustive: bool = False
    limits: Limits = field(default_factory=Limits)
    target: str = TARGET

    def __post_init__(self) -> None:
        chip_named(self.target)  # A target that does not exist is named at once.

    @contextmanager
    def working_on(self, candidate: Candidate) -> Iterator[None]:
        """Run the candidate's current code. With no GPU, a reference or case may name "cuda"."""
        written = source_of((candidate.operator.reference, [each.build for each in candidate.cases]))
        with (
            current_code(candidate.source),
            targeting(self.target),
            pretending_on(self.device) if written.names_a_gpu else nullcontext(),
        ):
            yield

    def cases(self, candidate: Candidate) -> list[Case]:
        """Return the cases at the sizes at which this device runs them."""
        for case in candidate.cases:
            if ("sized", case.name) not in candidate.known:
                candidate.known["sized", case.name] = (
                    case
                    if self.device.type == "cuda" or not case.shrinks
                    else small_case(
                        case,
                        candidate.cases,
                        candidate.operator,
                        candidate.function,
                        partial(self.build, candidate.operator),
                        lambda each: self.origin(candidate, each, self.build(candidate.operator, each)).space,
                        self.limits.pin,
                    )
                )
        return [candidate.known["sized", case.name] for case in candidate.cases]

    def rows(self, candidate: Candidate) -> list[Case | HardInputs]:
        """List all that a candidate must pass: the hard inputs of each dtype, and then its cases."""
        hard: dict[torch.dtype, HardInputs] = {}
        for case in self.cases(candidate):
            dtype, shape, *_ = self.form(candidate, case)
            fits = (shape or candidate.is_generated) and self.sweep(candidate, case)
            if dtype and (fits or (candidate.operator.hard_inputs and not self.sweep(candidate, case))):
                hard.setdefault(dtype, HardInputs(dtype, None if candidate.is_generated else shape))
        return [*hard.values(), *self.cases(candidate)]

    def check(self, candidate: Candidate, row: Case | HardInputs) -> Verdict:
        try:
            with seeded(self.device, self.seed), targeting(self.target):
                return (
                    self._on_hard_inputs(candidate, row)
                    if isinstance(row, HardInputs)
                    else self._on_case(candidate, row)
                )
        except torch.OutOfMemoryError as error:
            return Verdict(NOT_RUN, failure.explain(error))

    def check_each(self, rivals: Iterable[Candidate], case: Case) -> Iterator[Verdict]:
        """Judge functions of one operator on a case alone. The reference is asked once for them all."""
        expected = None
        for rival in rivals:
            try:
                with seeded(self.device, self.seed), targeting(self.target):
                    modules.require_shared_names(rival.function, rival.operator.reference)
                    expected = expected or self.expect(rival, case)
                    verdict = self._on_example(rival, case, expected)[0]
            except BadInput as error:
                verdict = Verdict(NOT_RUN, str(error))
            except torch.OutOfMemoryError as error:
                verdict = Verdict(NOT_RUN, failure.explain(error))
            yield verdict

    def build(self, operator: Operator, case: Case) -> Call:
        """Build a case's Call, with a module's state and with the gradients that are asked for."""
        call = case.call(0 if case.build else operator.input_count(), self.device, self.seed)
        inputs = list(call.tensors().values())
        if operator.backward and not any(x.requires_grad for x in inputs):
            for x in inputs:
                x.requires_grad_(x.is_floating_point() and x.itemsize > 1)
        backward = operator.backward or any(x.requires_grad for x in inputs)
        if (module := modules.module_of(operator.reference)) is not None:
            floats = case.dtype if case.dtype and case.dtype.is_floating_point else None
            state = Call().changed(state=modules.state_of(module)).copy(self.device, floats).state
            call = call.changed(
                module=module,
                state={k: x.requires_grad_(x.requires_grad and backward) for k, x in state.items()},
            )
        return with_incoming(operator.reference, operator.naming(call), self.seed)

    def build_with_out(self, operator: Operator, case: Case) -> Call:
        """Build the case as it is timed and profiled, with `out=` if it passes that."""
        call = self.build(operator, case)
        return with_out(call, evaluate(operator.reference, call.copy()).results) if case.out else call

    def expect(self, candidate: Candidate, case: Case) -> Expected:
        sweep, call = self.sweep(candidate, case), self.build(candidate.operator, case)
        if signature := candidate.operator.signature:
            Space.of(signature, call, case.sizes, partial=True)
        if candidate.operator.backward and call.incoming is None:
            raise BadInput(f"case {case.name!r} has no float tensor to take a gradient of")
        expected = expect(candidate.operator, call, candidate.ulps, sweep.tolerances if sweep else ())
        contracts.require_known(expected)
        return expected

    def run(
        self, candidate: Candidate, expected: Expected, out: bool = False, rehearses: bool = False
    ) -> Outcome:
        """With no GPU, an autotuner takes the first of its configurations that fits the target."""
        like = expected.reference.results
        for configuration in count():
            call = with_out(expected.call.copy(), like) if out else expected.call.copy()
            if self.device.type != "cpu":
                return run(candidate.function, call, self.device, like)
            conditions = replace(
                conditions_for(candidate.function), configuration=configuration, rehearses=rehearses
            )
            outcome = run(candidate.function, call, self.device, like, conditions)
            outcome = as_on_the_chip(outcome, candidate.function)
            choices = max((len(each.configurations) for each in outcome.launches), default=0)
            if not outcome.fault or outcome.fault.kind != UNFIT or configuration + 1 >= choices:
                break
        return outcome

    def form(self, candidate: Candidate, case: Case) -> Form:
        if ("form", case.name) not in candidate.known:
            candidate.known["form", case.name] = form_of(candidate.operator, case, self.device, self.seed)
        return candidate.known["form", case.name]

    def sweep(self, candidate: Candidate, case: Case) -> Expected | None:
        form, operator = self.form(candidate, case), candidate.operator
        if (key := ("swept", form.dtype, form.rank)) not in candidate.known:
            candidate.known[key] = form.dtype and is_swept(operator, form.dtype, self.device, form.rank)
        return swept(operator, form.dtype, self.device) if candidate.known[key] else None

    def origin(self, candidate: Candidate, case: Case, call: Call) -> Origin:
        """Complete the operator's signature for a case's call, or infer one."""
        operator, declared = candidate.operator, candidate.operator.signature

        def build(sizes: Mapping[str, int]) -> Call:
            return self.build(operator, replace(case, sizes=sizes))

        # A declared signature says which calls are valid, and otherwise a Case's own function does.
        rebuild = build if case.sizes and not (declared and declared.arguments) else None
        prober, named = Prober(operator.reference, call), case.sizes or {}
        space = inferred(call, prober, declared, candidate.function, named, rebuild)
        known = {*space.sizes, *(name for each in candidate.cases for name in each.sizes or ())}
        if unknown := [each for each in self.limits.pin if isinstance(each, str) and each not in known]:
            raise BadInput(
                f"there is no size {unknown[0]!r} to pin; give a size's value, or one of: "
                f"{', '.join(sorted(known))}"
            )
        pins = [*self.limits.pin, *(name for name, n in named.items() if n in self.limits.pin)]
        space = space.pinning([*space.sizes] if SIZES in self.limits.skip else pins)
        is_declared = (
            declared
            and binding.by_leaf(declared.arguments, call).keys() >= call.tensors().keys() - call.state.keys()
        )
        return Origin(space, operator.reference, self.seed, None if is_declared else prober, named, rebuild)

    def trials(self, candidate: Candidate, case: Case, expected: Expected, origin: Origin) -> Trials:
        start = sweep.tolerances if (sweep := self.sweep(candidate, case)) else ()
        conditions = conditions_for(candidate.function, few_processors=True)
        return Trials(
            candidate.function, expected, origin, self.device, candidate.ulps, start, case.out, conditions
        )

    def setup_hash(self, candidate: Candidate, build: Function | None) -> str:
        return source_of(
            (candidate.operator, candidate.ulps, self.exhaustive, self.limits, build, candidate.tuned)
        ).hash

    def sweeps_all(self, candidate: Candidate, row: Case | HardInputs) -> bool:
        if not (self.exhaustive and self.device.type == "cuda" and isinstance(row, HardInputs)):
            return False
        return row.dtype.itemsize * candidate.operator.input_count() == 4

    def _on_case(self, candidate: Candidate, case: Case) -> Verdict:
        modules.require_shared_names(candidate.function, candidate.operator.reference)
        expected = self.expect(candidate, case)
        verdict, has_launches = self._on_example(candidate, case, expected)
        if verdict.failure and verdict.failure.kind == _OF_REPEATS:
            return verdict
        is_varied = self._is_varied(candidate, case) and verdict.status in (PASSED, WRONG)
        real = next((each for each in candidate.cases if each.name == case.name), case)
        declared = candidate.operator.signature
        is_larger_in_use = bool(
            verdict and has_launches and (real != case or (declared and declared.largest))
        )
        if not (is_varied or is_larger_in_use) or not failure.is_working(self.device):
            if not verdict and failure.is_working(self.device):
                verdict = located(
                    verdict,
                    Replayer(candidate.function, 0, case.out, chip_of(self.device).processors),
                    [expected],
                )
            if verdict.status in (WRONG, FAILED):
                subject = Reproducer(candidate.function, expected, verdict.mismatches, verdict.failure)
                verdict = replace(verdict, subject=subject)
            return replace(verdict, signature=declared)
        origin = self.origin(candidate, case, expected.call)
        if is_varied:
            verdict = self._with_variations(verdict, candidate, case, expected, origin)
        if verdict and has_launches:
            largest = dict(origin.space.signature.largest)
            if real != case:
                inputs = 0 if real.build else candidate.operator.input_count()
                largest = sizes_of_case(real, inputs, origin.space) | largest
            reach = reach_of(
                candidate.function, origin.space, largest, self.limits.seconds_for_reach, is_varied
            )
            verdict = findings.with_reach(verdict, reach)
        return findings.with_signature(verdict, origin)

    def _on_example(self, candidate: Candidate, case: Case, expected: Expected) -> tuple[Verdict, bool]:
        """Judge the case's own call, also when it is repeated. The flag says whether it launched kernels."""
        verdict = judge(first := self.run(candidate, expected, case.out), expected)
        reason = None
        # An elementwise function is called twice on its sweep.
        if verdict and (first.gradients or not self.sweep(candidate, case)):
            second = self.run(candidate, expected, case.out)
            same = not second.fault and exact.same(*map(expected.outputs_of, (second, first)))
            reason = None if second.fault else shared_memory(first, second)
            if not reason and not same and not (again := judge(second, expected)):
                reason, verdict = f"in its second call: {again.detail}", again
        if (
            verdict
            and not reason
            and self.device.type == "cpu"
            and any(len(x.configurations) > 1 for x in first.launches)
        ):
            verdict = judge(self.run(candidate, expected, case.out, rehearses=True), expected)
            advice = "Name what it updates in the autotuner's reset_to_zero or restore_value"
            reason = None if verdict else f"once its autotuner has timed it: {verdict.detail}. {advice}"
        if reason:
            fault = Failure(WRONG if verdict else verdict.status, reason, _OF_REPEATS)
            verdict = replace(verdict, status=fault.status, detail=reason, call=expected.call, failure=fault)
        return verdict, bool(first.launches)

    def _with_variations(
        self, verdict: Verdict, candidate: Candidate, case: Case, expected: Expected, origin: Origin
    ) -> Verdict:
        """Go on from a pass of the example to its variations, or shrink its failure."""
        form, sweep, operator = self.form(candidate, case), self.sweep(candidate, case), candidate.operator
        trials = self.trials(candidate, case, expected, origin)
        formula = bool(
            form.dtype and not sweep and sample_result(operator, form.dtype, self.device, form.rank)
        )
        search = Search(trials, self.limits, formula)
        if not verdict:
            fault = search.shrink(Trial(Variation(), Ending.FAULTY, verdict=verdict, expected=expected))
            return findings.of_fault(fault, trials)
        found = search.run()
        found.coverage.recompiles = recompiles(trials.seen, origin.space)
        if found.faults:
            return findings.of_faults(found, trials)
        return replace(findings.of_pass(verdict, found, origin), coverage=found.coverage)

    def _is_varied(self, candidate: Candidate, case: Case) -> bool:
        """Cases that differ only in their sizes and values share the variations of the first."""

        def kind(each: Case) -> tuple[Any, ...]:
            form = self.form(candidate, each)
            # Each captured call has a build of its own, whose `kind` leaves out the sizes and values.
            return getattr(each.build, "kind", each.build), form.dtypes, form.rank, form.shape is None

        if not self.limits.budget or (candidate.is_generated and not self.form(candidate, case).backward):
            return bool(
                self.limits.budget
                and not self.sweep(candidate, case)
                and isinstance(candidate.function, Elementwise)
            )
        return case.name == next(
            (each.name for each in self.cases(candidate) if kind(each) == kind(case)), case.name
        )

    def _on_hard_inputs(self, candidate: Candidate, row: HardInputs) -> Verdict:
        operator = candidate.operator
        if operator.hard_inputs and sample_result(operator, row.dtype, self.device) is None:
            expected = expect(
                operator, Call(*operator.hard_inputs(row.dtype)).copy(self.device), candidate.ulps, whole=True
            )
            return judge(self.run(candidate, expected), expected)
        sweep = swept(operator, row.dtype, self.device).under(candidate.ulps)
        limits = Limits(skip=(SIZES, LAYOUTS)) if candidate.is_generated else self.limits
        exhaustive = self.exhaustive and self.device.type == "cuda"
        return elementwise.check(
            candidate.function, sweep, candidate.ulps, self.device, exhaustive, limits, row.shape
        )
