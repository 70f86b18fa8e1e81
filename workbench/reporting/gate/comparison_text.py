"""A Comparison as Markdown for a pull request's comment, or as JSON for a program."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench.records.format import FORWARD
from workbench.reporting.gate.comparison import Comparison
from workbench.reporting.gate.regression import Finding
from workbench.reporting.tables import markdown
from workbench.reporting.tables.markdown import figure

_HEADER = ["Study", "Platform", "Operator", "Case", "Current", "Previous", "Change in time", "Verdict"]
_SIDE = ("iteration", "status", "stale", "time_us", "ratio", "low", "high", "timer", "contract", "commit")
_WHERE = ("study", "platform", "operator", "base_operator", "timed_pass", "case")
_ROOM = 60_000  # of GitHub's 65,536 characters
_MOST_SENTENCES = 12


def as_markdown(found: Comparison) -> str:
    word = "Failed" if not found.passed else "Passed, with caveats" if found.caveats else "Passed"
    failing = Counter(finding.verdict for finding, _ in found.cases if finding.fails)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in failing.most_common())
    problems = ([f"Failing cases: {counts}."] if counts else []) + found.problems
    parts = [f"**{word}.** Cases: {len(found.cases)}. Problems: {found.failures}."]
    for title, sentences in (("Problems", problems), ("Caveats", found.caveats)):
        if more := sentences[_MOST_SENTENCES:]:
            sentences = [*sentences[:_MOST_SENTENCES], f"The JSON format has {len(more)} more."]
        if sentences:
            parts += [f"{title}:", "\n".join(f"- {markdown.text(each[:600])}" for each in sentences)]
    table = markdown.table(_HEADER, (_cells(*each) for each in _details_once(found))).splitlines()
    fitting = int(np.searchsorted(np.cumsum([len(each) + 1 for each in table]), _ROOM - sum(map(len, parts))))
    parts.append("\n".join(table[:fitting]))
    if fitting < len(table):
        parts.append(f"{len(table) - fitting} more cases do not fit in a comment. Problems are listed first.")
    return "\n\n".join(filter(None, parts))


def as_json(found: Comparison) -> str:
    cases = [
        {
            **{name: getattr(row, name) for name in _WHERE},
            "passed": not finding.fails,
            "verdict": finding.verdict,
            "detail": finding.detail,
            "base": _side(row, "_before"),
            "new": _side(row, ""),
        }
        for finding, row in found.cases
    ]
    document = {"passed": found.passed, "problems": found.problems, "caveats": found.caveats, "cases": cases}
    return json.dumps(document, indent=1)


def _details_once(found: Comparison) -> Iterator[tuple[Finding, Any]]:
    """The passes of a case share a verdict and a contract, so only the forward pass says why they fail."""

    def key(finding: Finding, row: Any) -> tuple[str, ...]:
        return row.study, row.platform, row.base_operator, row.case, finding.verdict, finding.detail

    said = {key(finding, row) for finding, row in found.cases if row.timed_pass == FORWARD and finding.detail}
    for finding, row in found.cases:
        repeats = row.timed_pass != FORWARD and key(finding, row) in said
        yield finding._replace(detail="as in the first row of this case") if repeats else finding, row


def _side(row: Any, suffix: str) -> dict[str, Any] | None:
    if pd.isna(getattr(row, f"status{suffix}")):
        return None
    values = {name: getattr(row, name + suffix, row.iteration) for name in _SIDE}
    return {name: None if isinstance(x, float) and not np.isfinite(x) else x for name, x in values.items()}


def _cells(finding: Finding, row: Any) -> list[str]:
    def side(time: float, ratio: float) -> str:
        return ", ".join(filter(None, [figure(time, 1, " µs"), figure(ratio, unit="x")]))

    slowdown = row.time_us / row.time_us_before if pd.notna(row.time_us) else row.ratio_before / row.ratio
    change = "" if pd.isna(slowdown) else f"{slowdown - 1:+.1%}"
    sides = side(row.time_us, row.ratio), side(row.time_us_before, row.ratio_before)
    verdict = "FAIL: " * bool(finding.fails) + ": ".join(
        filter(None, [finding.verdict, finding.detail[:200]])
    )
    return [row.study, row.platform, row.operator, row.case, *sides, change, verdict]
