"""One row of an iteration: judging it, timing it, and taking costly evidence from the logs where it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from workbench.calls.case import Case
from workbench.checking.candidate import Candidate, HardInputs
from workbench.checking.checker import Checker
from workbench.checking.fingerprint import fingerprint
from workbench.checking.judging.error_stats import ErrorStats
from workbench.checking.reference.expected import Expected
from workbench.checking.reference.reference_calls import calls_reference
from workbench.checking.running import failure
from workbench.checking.verdict import Verdict
from workbench.records.format import FAILED, NOT_RUN, PASSED, WRONG
from workbench.records.schema import Result, contender
from workbench.study import results
from workbench.study.behaviours import behaviour_of
from workbench.study.logbook import Entry
from workbench.study.timed import Bench


def judged(
    checker: Checker, candidate: Candidate, row: Case | HardInputs, pending: Sequence[Result], entry: Entry
) -> list[Result]:
    """Return a Result for each of the row's passes, with the verdict of one check."""
    if checker.sweeps_all(candidate, row):
        pending = [
            pending[0].updated(
                ran=fingerprint(checker, candidate, row), behaviour=behaviour_of(checker, candidate, row)
            )
        ]
        logged = _same_run(entry, pending[0])
        if logged and replace(checker, exhaustive=False).check(candidate, row):
            return [entry.reuse(logged.updated(contract=pending[0].contract))]
    verdict = checker.check(candidate, row)
    if verdict.status in (WRONG, FAILED):
        # The errors of a large case would keep the GPU's memory for as long as the study lives.
        light = replace(verdict, mismatches=(), candidate=ErrorStats(), reference=ErrorStats(), faults=())
        entry.failures.setdefault(row.name, replace(light, gradients=(ErrorStats(), ErrorStats())))
    first, *others = (results.with_verdict(each, verdict) for each in pending)
    # One case is enough to tell whether the candidate only calls its reference.
    if verdict and isinstance(row, Case) and not candidate.known.get("asked about the reference"):
        candidate.known["asked about the reference"] = True
        call, reference = checker.build(candidate.operator, row), candidate.operator.reference
        first = first.updated(
            calls_reference=calls_reference(candidate.function, reference, call, checker.device) or None
        )
    return [first, *others]


def with_rivals(
    checker: Checker, rivals: Mapping[str, Candidate], case: Case, passed: Sequence[Result], timed: bool
) -> list[Result]:
    """A rival is judged on the case alone, since its variations would repeat at each iteration."""
    found = {}
    for (name, rival), verdict in zip(rivals.items(), checker.check_each(rivals.values(), case), strict=True):
        found[name] = results.rival(verdict).updated(
            ran=fingerprint(checker, rival, case) if verdict and timed else None
        )
        failure.require_working(checker.device)
    return [each.updated(rivals=found or None) for each in passed]


def timed(
    bench: Bench,
    checker: Checker,
    candidate: Candidate,
    rivals: Mapping[str, Candidate],
    case: Case,
    passed: Sequence[Result],
    entry: Entry,
) -> list[Result]:
    """Time each pass. One whose timed calls are wrong makes them all wrong."""
    right = {
        contender(name): each for name, each in rivals.items() if passed[0].rivals[name].status == PASSED
    }
    functions = {name: each.function for name, each in {"candidate": candidate, **right}.items()}
    done = []
    try:
        ran = fingerprint(checker, candidate, case)
        expected = checker.expect(candidate, case)
        for result in (each.updated(ran=ran) for each in passed):
            logged = _same_run(entry, result)
            settings = (bench.timer_for(case), bench.compiled, bench.stand_in(functions))
            logged = logged if logged and results.timed_alike(logged, result, *settings) else None
            verdicts, measurement = bench.time(
                functions, expected, case, result.timed_pass, measured=bool(logged)
            )
            if not verdicts["candidate"]:
                return [results.with_verdict(each, verdicts["candidate"]) for each in passed]
            if measurement:
                result = result.updated(against=bench.stand_in(measurement.samples))
                result = results.with_measurement(result, measurement, _ceiling(bench, result, expected))
            done.append(
                results.with_timed_rivals(
                    entry.reuse(results.with_evidence(result, logged)) if logged else result, verdicts
                )
            )
    except torch.OutOfMemoryError as error:
        return [
            results.with_verdict(each, Verdict(NOT_RUN, f"it could not be timed: {failure.explain(error)}"))
            for each in passed
        ]
    return done


def _ceiling(bench: Bench, result: Result, expected: Expected) -> float | None:
    floats = [x.dtype for x in expected.call.tensors().values() if x.is_floating_point()]
    return bench.clock.tensor_flops(floats[0]) if result.case.flops and floats else None


def _same_run(entry: Entry, result: Result) -> Result | None:
    logged = entry.logged.get(result.key)
    return logged if logged and result.ran and results.same_run(logged, result) else None
