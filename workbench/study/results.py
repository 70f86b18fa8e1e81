"""From a Verdict and a Measurement to a Result."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import workbench
from workbench.backend import environment
from workbench.backend.device import platform_of
from workbench.calls.case import Case
from workbench.checking.candidate import Candidate, HardInputs
from workbench.checking.checker import Checker
from workbench.checking.verdict import Verdict, figures_of
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.profiling.timing import Measurement, Timer
from workbench.provenance import user_files
from workbench.provenance.refresh import name_of_line
from workbench.records import journal
from workbench.records.format import BACKWARD, FORWARD, MEASURED, NOT_RUN, PASSED, PASSES
from workbench.records.schema import CaseData, Clocks, Environment, Result, Rival, contender
from workbench.study.contract import contract_of
from workbench.tuning import stored_winners

_SAME_WORK = ("case", "origin", "source_hash", "setup_hash", "winners", "ran")
# No honest kernel in the built-in studies is under 0.88 times the floor.
_UNDER_THE_FLOOR = 0.75
# An empty launch takes about this long, and the floor of a tiny case can be off by as much.
_LAUNCH_US = 1.5
_EVIDENCE = (
    "environment timer bytes time_us host_us host_bound peak_bytes tensor_flops ratio interval verdict "
)
_EVIDENCE += "reason against compiled clocks samples_us assembly profile"
_SAME_ENVIRONMENT = ("torch", "triton", "seed")


def pending(
    checker: Checker, candidate: Candidate, logs: Path
) -> list[tuple[Case | HardInputs, list[Result]]]:
    """Pair each of a candidate's rows with what its passes' Results say before anything has run."""
    winners = stored_winners.in_use(candidate.source, checker.device)[platform_of(checker.device).stem]
    facts = Environment(
        **environment.describe(checker.device),
        **user_files.provenance(candidate.source, logs),
        workbench=workbench.__version__,
        seed=checker.seed,
        command=journal.command(),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    rows, contract = checker.rows(candidate), contract_of(candidate)
    setups = {
        build: checker.setup_hash(candidate, build) for build in {getattr(row, "build", None) for row in rows}
    }

    def passes(row: Case | HardInputs) -> list[Result]:
        dtype = checker.form(candidate, row).dtype if isinstance(row, Case) else row.dtype
        known = Result(
            case=CaseData(**row.as_data()), operator=candidate.operator.name, origin=MEASURED, status=NOT_RUN
        )
        forward = known.updated(
            source_hash=candidate.source.hash,
            setup_hash=setups[getattr(row, "build", None)],
            winners=winners.get(dtype_name(dtype)) if dtype else None,
            looser=candidate.ulps is not None or None,
            contract=contract,
            environment=facts,
        )
        backward = isinstance(row, Case) and checker.form(candidate, row).backward
        # A case's own counts are those of its forward pass.
        uncounted = CaseData(**{k: v for k, v in row.as_data().items() if k not in ("bytes", "flops")})
        return [
            forward,
            *(forward.updated(timed_pass=each, case=uncounted) for each in PASSES[1:] if backward),
        ]

    return [(row, passes(row)) for row in rows]


def with_verdict(result: Result, verdict: Verdict) -> Result:
    """A fault of the backward pass alone leaves the forward pass right, and is described in its own row."""
    is_right = bool(verdict) or (verdict.in_backward and result.timed_pass == FORWARD)
    result = result.updated(
        status=PASSED if is_right else verdict.status, reason=None if is_right else verdict.detail
    )
    if result.timed_pass == (BACKWARD if verdict.in_backward else FORWARD):
        suspects = [
            {"place": name_of_line(x.file, x.line), "source": x.source, "reason": x.reason}
            for x in verdict.suspects
        ]
        error_map = verdict.error_map and verdict.error_map.data
        result = result.updated(
            reproduction=verdict.recipe or None, suspects=suspects or None, error_map=error_map
        )
    if result.timed_pass != FORWARD:
        gradients = figures_of(*verdict.gradients) if result.timed_pass == BACKWARD else None
        return result.updated(accuracy=gradients, tolerance=verdict.tolerances[1]) if gradients else result
    return result.updated(
        accuracy=verdict.figures or None,
        tolerance=verdict.tolerances[0] or None,
        variations=verdict.variations or None,
        refused=[*verdict.refused] or None,
        limits=[str(each) for each in verdict.limits] or None,
    )


def rival(verdict: Verdict) -> Rival:
    return Rival(status=verdict.status).updated(reason=None if verdict else verdict.detail)


def with_timed_rivals(result: Result, verdicts: Mapping[str, Verdict]) -> Result:
    """A rival whose timed calls were wrong loses its ratio."""
    lost = {name: verdicts[contender(name)] for name in result.rivals if contender(name) in verdicts}
    return result.updated(
        rivals=result.rivals | {name: rival(x) for name, x in lost.items() if not x} or None
    )


def with_evidence(result: Result, logged: Result) -> Result:
    """Add a logged Result's costly figures to a fresh verdict."""
    kept = {name: getattr(logged, name) for name in _EVIDENCE.split() if name in logged.model_fields_set}
    rivals = {
        name: logged.rivals.get(name, x) if x.status == PASSED else x for name, x in result.rivals.items()
    }
    return result.updated(**kept | {"rivals": rivals or None})


def with_measurement(result: Result, measured: Measurement, tensor_flops: float | None = None) -> Result:
    def ratio_over(name: str) -> dict[str, Any]:
        found = measured.compare(name)
        interval = [round(found.low, 4), round(found.high, 4)]
        return {"ratio": round(found.ratio, 4), "interval": interval, "verdict": found.verdict}

    if result.against:
        measured = measured.with_baseline(contender(result.against))
    times = measured.times_us
    result = result.updated(
        timer=asdict(measured.timer),
        bytes={"read": sum(measured.traffic.read), "written": sum(measured.traffic.written)},
        time_us={name: round(value, 4) for name, value in times.items()},
        host_us={name: round(value, 2) for name, value in measured.host_us.items()},
        host_bound=measured.host_us["candidate"] > times["candidate"],
        peak_bytes=measured.peak_bytes,
        tensor_flops=tensor_flops,
        samples_us=measured.samples,
    ).model_copy(update={"clocks": measured.clocks and Clocks(**measured.clocks)})
    # Where the reference is under the floor too, it is the count of bytes that is too high.
    if times["candidate"] < (least := _UNDER_THE_FLOOR * min(times["floor"], times["baseline"]) - _LAUNCH_US):
        reason = (
            f"no ratio: {times['candidate']:.3g} µs is well under the {times['floor']:.3g} µs that its bytes "
            "take to move. It may skip work; if it needs fewer bytes, state them with Case(bytes=...)"
        )
        return result.updated(verdict="under the floor", reason=reason)
    rivals = {
        name: each.updated(over=ratio_over(contender(name)))
        if times.get(contender(name), 0) >= least
        else each
        for name, each in result.rivals.items()
    }
    compiled = ratio_over("compiled") if "compiled" in times else None
    return result.updated(**ratio_over("baseline"), compiled=compiled, rivals=rivals or None)


def same_run(logged: Result, result: Result) -> bool:
    """Say whether a logged pass ran the same kernels on the same work, so that its evidence still holds."""
    return (
        logged.status == PASSED
        and (logged.behaviour == result.behaviour or None in (logged.behaviour, result.behaviour))
        and all(getattr(logged, name) == getattr(result, name) for name in _SAME_WORK)
        and all(
            getattr(logged.environment, name) == getattr(result.environment, name)
            for name in _SAME_ENVIRONMENT
        )
    )


def timed_alike(logged: Result, result: Result, timer: Timer, compiled: bool, against: str | None) -> bool:
    rivals = {name: each.ran for name, each in result.rivals.items() if each.status == PASSED}
    return bool(
        all(ran and name in logged.rivals and logged.rivals[name].ran == ran for name, ran in rivals.items())
        and logged.against == against
        and logged.timer
        and logged.timer.as_data() == asdict(timer)
        and ("compiled" in logged.time_us or not compiled)
    )
