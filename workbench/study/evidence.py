"""What a passing Result gains besides its verdict and its timings: its assembly and ncu's figures."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from workbench.backend.device import chip_of
from workbench.calls.call import Call, Function
from workbench.calls.case import Case
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.fingerprint import fingerprint
from workbench.errors import BadInput
from workbench.profiling import ceilings, inspection, ncu
from workbench.records.format import FORWARD, PASSED, STEP
from workbench.records.schema import Environment, Result
from workbench.study.logbook import Logbook
from workbench.study.passes import step_of
from workbench.study.results import pending, same_run
from workbench.tuning.space import with_settings


def with_assembly(
    checker: Checker, candidates: Sequence[Candidate], results: Mapping[tuple[str, str], Result]
) -> list[Result]:
    """Return the results that gain an assembly summary, which are the first cases of each dtype."""
    lacking, calls = [], []
    for candidate in candidates:
        first = {case.dtype: case for case in reversed(checker.cases(candidate))}
        cases = {case.name: case for case in first.values() if candidate.source.kernels}
        for result in results.values():
            is_wanted = result.operator == candidate.operator.name and result.case.name in cases
            if is_wanted and result.status == PASSED and result.timed_pass != STEP and not result.assembly:
                lacking.append(result)
                call = checker.build(candidate.operator, cases[result.case.name]).copy("meta")
                call = call.changed(incoming=None) if result.timed_pass == FORWARD else call
                calls.append((with_settings(candidate.function, result.settings), call))
    summaries = inspection.summaries(calls, chip_of(checker.device))
    return [result.updated(assembly=each) for result, each in zip(lacking, summaries, strict=True) if each]


def require_ncu(device: torch.device, keep: Path | None) -> None:
    if keep and keep.suffix != ".ncu-rep":
        raise BadInput(f"ncu's report is a .ncu-rep file, so {keep} should end in that")
    if device.type != "cuda":
        raise ncu.Unavailable(
            "ncu needs a GPU. Without one, study.assembly() or `workbench inspect` shows the code."
        )
    ncu.command()


def profile(
    checker: Checker,
    log: Logbook,
    logs: Path,
    names: Sequence[str],
    cases: set[str] | None,
    keep: Path | None,
    timeout_s: float,
    again: bool,
) -> None:
    """Log ncu's figures for the timed results of these iterations that lack them."""
    require_ncu(checker.device, keep)
    timed = [
        work
        for name in names
        for work in _timed(checker, log, logs, name)
        if cases is None or work.case.name in cases
    ]
    for name in (each for each in names if all(work.iteration != each for work in timed)):
        reason = "its code as it runs now has no timed result on these cases; iterate it first"
        print(f"No new profile of {name}: {reason}.", file=sys.stderr)
    if not (lacking := [work for work in timed if again or keep or not work.result.profile]):
        return
    # One run of ncu serves them all, and profiles the reference once for each case.
    jobs: dict[object, ncu.Job] = {}
    for position, (_, candidate, case, result, _) in enumerate(lacking):
        build = partial(checker.build_with_out, candidate.operator, case)
        jobs[position] = partial(_prepared, candidate.function, build, result.timed_pass)
        if not result.against:
            jobs[result.key] = partial(_prepared, candidate.operator.reference, build, result.timed_pass)
    # ncu's process needs the memory that the checks have left in torch's cache.
    torch.cuda.empty_cache()
    launches = dict(
        zip(jobs, ncu.profile([*jobs.values()], checker.device.index, timeout_s, keep), strict=True)
    )
    now = lacking[0].now
    common = {"date": now.date, "commit": now.commit, "ceilings": ceilings.measure(checker.device)}
    profiled = [
        (
            work.iteration,
            work.result.updated(
                profile=common
                | {"candidate": launches[position], "baseline": launches.get(work.result.key, [])}
            ),
        )
        for position, work in enumerate(lacking)
    ]
    for name in names:
        log.write(name, [result for iteration, result in profiled if iteration == name])


class _Work(NamedTuple):
    iteration: str
    candidate: Candidate
    case: Case
    result: Result
    now: Environment


def _timed(checker: Checker, log: Logbook, logs: Path, name: str) -> Iterator[_Work]:
    """Yield the logged timings that are of what the iteration runs today."""
    logged = log.logged(name)
    for candidate in log.candidates.get(name, ()):
        for row, passes in pending(checker, candidate, logs):
            for result in passes:
                if isinstance(row, Case) and (old := logged.get(result.key)) and old.time_us:
                    as_run = replace(candidate, function=with_settings(candidate.function, old.settings))
                    if same_run(old, result.updated(ran=fingerprint(checker, as_run, row))):
                        yield _Work(name, as_run, row, old, result.environment)


def _prepared(function: Function, build: Callable[[], Call], which: str) -> Callable[[], Any]:
    step = step_of(function, which, None, build())
    step.before()
    return step.run
