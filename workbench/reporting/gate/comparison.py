"""Two sets of logs, case by case: the regression gate. It passes only what it compared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.errors import BadInput
from workbench.provenance import freshness
from workbench.provenance.freshness import Freshness
from workbench.provenance.revisions import Project
from workbench.records.format import FAILED, FORWARD, MEASURED, MISSING, PASSED, PUBLISHED, WRONG
from workbench.records.frame import read_noting_problems
from workbench.records.schema import Manifest
from workbench.records.store import Store, studies_in
from workbench.reporting.gate import regression
from workbench.reporting.gate.regression import Finding
from workbench.reporting.tables import selection, summaries

_KEYS = ["study", "platform", "operator", "case", "base_operator", "timed_pass"]
_KEPT = [
    *("iteration", "order", "last", "origin", "status", "reason", "stale", "interrupted", "calls_torch"),
    *("check_only", "dtype", "shape", "layout", "values", "sizes", "variations", "contract", "looser", "ulp"),
    *("ratio", "low", "high", "time_us", "timer", "against", "torch", "commit", "source"),
]
_MOST_NAMES = 5


@dataclass
class Comparison:
    """Problems fail the gate, as failing cases do. Caveats name what may be intended, or was not compared."""

    problems: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    cases: list[tuple[Finding, Any]] = field(default_factory=list)

    @property
    def failures(self) -> int:
        return len(self.problems) + sum(finding.fails for finding, _ in self.cases)

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass
class _Side:
    rows: pd.DataFrame
    manifests: dict[str, Manifest]
    freshness: dict[str, Freshness]
    unreadable: list[str]

    @property
    def last(self) -> pd.DataFrame:
        return self.rows[self.rows["last"]]


def compare(
    base: Path,
    new: Path,
    studies: Sequence[str],
    min_ratio: float | None,
    noise: float,
    project: Project | None = None,
) -> Comparison:
    """Compare each operator's last iteration. `project` has the code that the new logs should describe."""
    before, after = _read(base, studies), _read(new, studies, project)
    found = Comparison([f"Not read: {each}." for each in after.unreadable + before.unreadable])
    found.problems += _unrecorded(after)
    platforms = set(before.last.platform) & set(after.last.platform)
    if not platforms and not found.problems:
        had = ["; ".join(sorted(set(each.last.platform))) or "no results" for each in (before, after)]
        hint = "a log folder is the one above the studies' own"
        raise BadInput(
            f"no platform is on both sides (the base has {had[0]}, and the new has {had[1]}); {hint}"
        )
    both = after.last.merge(
        before.last[before.last.platform.isin(platforms)], "outer", _KEYS, suffixes=("", "_before"), sort=True
    )
    judged = [(regression.judge(row, min_ratio, noise), row) for row in both.itertuples()]
    judged += _earlier(before, after)
    found.cases = [(finding, row) for finding, row in judged if finding.fails or not row.check_only]
    found.cases.sort(key=lambda each: (not each[0].fails, each[0].verdict in ("same", PASSED)))
    _check_runs(after, found)
    _check_platforms(before.last, after.last, found)
    _check_passes(before.last, after.last, found)
    _check_variations(before.last, after.last, found)
    _check_evidence(before.last, after.last, min_ratio, found)
    found.caveats += _caveats(judged)
    return found


def _read(logs: Path, studies: Sequence[str], project: Project | None = None) -> _Side:
    frames, manifests, fresh, problems = [pd.DataFrame(columns=[*_KEYS, *_KEPT])], {}, {}, []
    for study in studies_in(logs):
        if not studies or study in studies:
            try:
                frame, unreadable = read_noting_problems(logs, study)
            except BadInput as error:
                problems.append(str(error))
                continue
            problems += unreadable
            manifests[study] = Store(logs, study).manifest()
            if project:
                fresh[study] = freshness.of_study(frame, manifests[study], project)
                frame = fresh[study].frame
            ours = frame[frame.origin != PUBLISHED]
            last = ours.index.isin(selection.latest(ours).index)
            facts = {name: [each.get(name) for each in ours.environment] for name in ("torch", "commit")}
            frames.append(ours.assign(study=study, last=last, **facts)[[*_KEYS, *_KEPT]])
    rows = pd.concat([each for each in frames if len(each)] or frames, ignore_index=True)
    flags = dict.fromkeys(["last", "stale", "calls_torch"], bool)
    return _Side(rows.astype(flags), manifests, fresh, problems)


def _unrecorded(side: _Side) -> Iterator[str]:
    """Name a last iteration that has no record, or an earlier one would be compared in its place."""
    reached = side.rows.groupby(["study", "base_operator"]).order.max().to_dict()
    for study, manifest in side.manifests.items():
        iterations = manifest.iterations
        last = {name: place for place, each in enumerate(iterations) for name in each.source_hashes}
        lacking = {name: place for name, place in last.items() if reached.get((study, name), -1) < place}
        for place in sorted(set(lacking.values())):
            operators = _listed(name for name in lacking if lacking[name] == place)
            name = iterations[place].name
            yield f"{study}: the last iteration, {name}, has no record for {operators}; run it."


def _earlier(before: _Side, after: _Side) -> Iterator[tuple[Finding, Any]]:
    """A wrong attempt may be kept as history. One that has turned wrong, or that ended a run, fails."""
    rows = after.rows[
        after.rows.status.isin([WRONG, FAILED, MISSING]) & ~after.rows["last"] & ~after.rows.stale
    ]
    for row in rows.merge(before.rows, "left", [*_KEYS, "iteration"], suffixes=("", "_before")).itertuples():
        turned = row.status_before == PASSED
        fails = turned or (row.interrupted and row.status != row.status_before)
        caveat = f"The earlier iteration {row.iteration} is {row.status}"
        yield Finding(f"{row.iteration} is {'now ' * turned}{row.status}", fails, row.reason, caveat), row


def _check_runs(side: _Side, found: Comparison) -> None:
    """The logs must be of today's code, and of runs that reached their end."""
    found.problems += [f"{study}: {each.problem}." for study, each in side.freshness.items() if each.edited]
    if unchecked := [study for study, x in side.freshness.items() if not x.complete and not x.edited]:
        found.caveats.append(
            f"Whether the logs describe today's code could not be checked: {_listed(unchecked)}."
        )
    for study, manifest in side.manifests.items():
        for platform, reason in manifest.unfinished.items():
            found.problems.append(f"{study}: a run on {platform} did not finish: {reason}.")


def _check_platforms(before: pd.DataFrame, after: pd.DataFrame, found: Comparison) -> None:
    """A runner may have only one of the base's GPUs, but a study must not lose them all."""
    if alone := sorted(set(before.platform) ^ set(after.platform)):
        found.caveats.append(f"On one side only, and so not compared: {'; '.join(alone)}.")
    gpus = before[~before.platform.map(lambda name: name.endswith(selection.INTERPRETER)).astype(bool)]
    for study, platforms in gpus.groupby("study").platform:
        if not set(platforms) & set(after.platform):
            found.problems.append(f"{study}: its results on {_listed(platforms)} vanished; run it there.")


def _on_both_sides(before: pd.DataFrame, after: pd.DataFrame) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name and the current rows of each operator that both sides ran on one platform."""
    old, new = (
        dict(
            list(
                rows[(rows.origin == MEASURED) & ~rows.stale].groupby(["study", "platform", "base_operator"])
            )
        )
        for rows in (before, after)
    )
    for study, platform, operator in sorted(old.keys() & new.keys()):
        key = study, platform, operator
        yield f"{operator} in {study} on {platform}", old[key], new[key]


def _check_passes(before: pd.DataFrame, after: pd.DataFrame, found: Comparison) -> None:
    for name, old, new in _on_both_sides(before, after):
        had = old[(old.status == PASSED) & (old.timed_pass != FORWARD)].timed_pass.unique()
        if lost := [each for each in had if each not in set(new.timed_pass)]:
            found.problems.append(
                f"Passes of {name} vanished: {'; '.join(lost)}. Run it with backward=True, as the base did."
            )


def _check_variations(before: pd.DataFrame, after: pd.DataFrame, found: Comparison) -> None:
    """Cases share their variations, so these are summed by operator. A failure ends them early."""
    for name, old, new in _on_both_sides(before, after):
        if new.status.isin([WRONG, FAILED, MISSING]).any() or not (new.status == PASSED).any():
            continue
        had, has = (summaries.all_variations(rows[rows.status == PASSED].variations) for rows in (old, new))
        if had and not has:
            found.problems.append(
                f"The check of {name} was loosened: it tried no variations, and the base tried {had.total()}."
            )
        elif lost := [kind for kind in had if kind not in has]:
            found.caveats.append(f"The check of {name} no longer varies: {', '.join(lost)}.")


def _check_evidence(
    before: pd.DataFrame, after: pd.DataFrame, min_ratio: float | None, found: Comparison
) -> None:
    """Each operator needs a current pass, and a ratio if there is a minimum."""
    current = after[~after.stale]
    passed, timed, calling, called = (
        set(zip(rows.study, rows.operator, strict=True))
        for rows in (
            current[current.status == PASSED],
            current[current.ratio.notna()],
            current[current.calls_torch],
            before[before.calls_torch],
        )
    )
    every = set(zip(after.study, after.operator, strict=True))
    minimum = found.caveats if min_ratio is None else found.problems
    for operators, lines, text in (
        (every - passed, found.problems, "No current result has passed"),
        (passed - timed, minimum, "Nothing was timed" + " to hold to --min-ratio" * (min_ratio is not None)),
        (calling - called, found.caveats, "It now calls the torch operator that it is compared with"),
    ):
        if operators:
            lines.append(f"{text}: {_listed(f'{name} in {study}' for study, name in sorted(operators))}.")


def _caveats(judged: Iterable[tuple[Finding, Any]]) -> Iterator[str]:
    studies = defaultdict(list)
    for finding, row in judged:
        # Hard inputs are new whenever their cases are.
        if finding.caveat and not finding.fails and not (row.check_only and finding.verdict == "new"):
            studies[finding.caveat].append(row.study)
    for caveat, names in studies.items():
        yield f"{caveat}: {len(names)} {'case' if len(names) == 1 else 'cases'} of {_listed(names)}."


def _listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES} more" * (
        len(names) > _MOST_NAMES
    )
