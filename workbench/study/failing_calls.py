"""Rebuilding a failing call from the logs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.calls.call import Call
from workbench.calls.case import Case
from workbench.calls.space import Invalid
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.operator import Operator
from workbench.checking.variations import released
from workbench.checking.variations.variation import Variation
from workbench.provenance.source import source_of
from workbench.records.format import FAILED, WRONG
from workbench.records.schema import Reproduction, Result


def failing_call(
    results: Iterable[Result],
    case: str | None,
    operators: Mapping[str, Operator],
    cases: Mapping[str, Sequence[Case]],
    checker: Checker,
) -> Call | None:
    for result in results:
        known = {each.name: each for each in cases.get(result.operator, ())}
        if (
            result.status in (WRONG, FAILED)
            and case in (None, result.case.name)
            and result.case.name in known
        ):
            operator, chosen = operators[result.operator], known[result.case.name]
            chosen = replace(chosen, sizes=result.case.sizes or None, shape=result.case.shape or None)
            candidate = Candidate(operator, operator.reference, source_of(operator.reference), [chosen])
            seeded = replace(checker, seed=result.environment.seed or 0)
            with suppress(Invalid):
                return _rebuilt(seeded, candidate, result.reproduction or Reproduction(sizes={}))
    return None


def _rebuilt(checker: Checker, candidate: Candidate, steps: Reproduction) -> Call:
    [case] = candidate.cases
    example = checker.expect(candidate, case)
    origin = checker.origin(candidate, case, example.call)
    if steps.edits is None:
        variation = released.variation_of(steps.sizes, steps.variation, origin)
    else:
        variation = Variation.of_data(steps.sizes, steps.edits)
    _, expected = checker.trials(candidate, case, example, origin).expected(variation)
    return expected.given or expected.call
