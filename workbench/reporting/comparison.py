"""Two sets of logs, case by case: the regression gate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.errors import BadInput
from workbench.records.format import FAILED, PASSED, PUBLISHED, WRONG
from workbench.records.frame import read_noting_problems
from workbench.records.store import studies_in
from workbench.reporting import markdown, tables
from workbench.reporting.markdown import figure

_KEYS = ["study", "platform", "operator", "case"]
_KEPT = [
    "iteration",
    "status",
    "reason",
    "stale",
    "check_only",
    "ratio",
    "low",
    "high",
    "time_us",
    "timer",
    "torch",
    "last",
]
_HEADER = ["Study", "Platform", "Operator", "Case", "Current", "Previous", "Change in time", "Verdict"]
# Between two runs do_bench's overhead moves by up to this, for one contender and not the other.
_DO_BENCH_SHIFT_US = 1.0
_ROOM = 60_000  # of GitHub's 65,536 characters


class Comparison(NamedTuple):
    text: str
    passed: bool


def compare(
    base: Path, new: Path, studies: Sequence[str], min_ratio: float | None, noise: float
) -> Comparison:
    """Each operator's last iteration on either side, on the platforms that both have."""
    (all_before, old_problems), (all_after, problems) = _read(base, studies), _read(new, studies)
    before, after = (each[each["last"].astype(bool)] for each in (all_before, all_after))
    platforms = set(before.platform) & set(after.platform)
    if not platforms:
        had = ["; ".join(sorted(set(each.platform))) or "no results" for each in (before, after)]
        hint = next(iter(problems + old_problems), "a log folder is the one above the studies' own")
        raise BadInput(
            f"no platform is on both sides (the base has {had[0]}, and the new has {had[1]}); {hint}"
        )
    both = after.merge(
        before[before.platform.isin(platforms)], "outer", _KEYS, suffixes=("", "_before"), sort=True
    )
    judged = [(*_judge(row, min_ratio, noise), row) for row in both.itertuples()]
    judged = [each for each in judged if each[0] or not each[2].check_only]
    judged += [
        (True, f"{row.iteration} is now {row.status}: {row.reason[:200]}", row)
        for row in _broken_earlier(all_before, all_after).itertuples()
    ]
    judged.sort(key=lambda each: (not each[0], each[1] in ("same", PASSED)))
    failures = sum(each[0] for each in judged) + len(problems) + len(old_problems)
    lines = [f"**{'Failed' if failures else 'Passed'}.** Cases: {len(judged)}. Problems: {failures}."]
    lines += [f"Not read: {markdown.text(each)}" for each in (*problems, *old_problems)[:10]]
    if min_ratio is not None and both.ratio.isna().all():
        lines.append("Nothing was timed, so there was no ratio to hold to the minimum.")
    if alone := sorted((set(before.platform) | set(after.platform)) - platforms):
        lines.append(f"On one side only, and so not compared: {markdown.text('; '.join(alone))}.")
    table = markdown.table(_HEADER, (_cells(*each) for each in judged)).splitlines()
    fitting = int(np.searchsorted(np.cumsum([len(each) + 1 for each in table]), _ROOM))
    lines.append("\n".join(table[:fitting]))
    if fitting < len(table):
        lines.append(f"{len(table) - fitting} more cases do not fit in a comment. Problems are listed first.")
    return Comparison("\n\n".join(lines), not failures)


def _read(logs: Path, studies: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    frames, problems = [pd.DataFrame(columns=[*_KEYS, *_KEPT])], []
    for study in studies_in(logs):
        if not studies or study in studies:
            try:
                frame, unreadable = read_noting_problems(logs, study)
            except BadInput as error:
                problems.append(str(error))
                continue
            problems += unreadable
            ours = frame[frame.origin != PUBLISHED]
            last = ours.index.isin(tables.latest(ours).index)
            versions = [each.get("torch") for each in ours.environment]
            frames.append(ours.assign(study=study, torch=versions, last=last)[[*_KEYS, *_KEPT]])
    return pd.concat([each for each in frames if len(each)] or frames, ignore_index=True), problems


def _broken_earlier(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Results of iterations before the last, which passed and no longer do."""
    faulty = after[after.status.isin([WRONG, FAILED]) & ~(after["last"] | after.stale).astype(bool)]
    return faulty.merge(before[before.status == PASSED], on=[*_KEYS, "iteration"], suffixes=("", "_before"))


def _judge(row: Any, min_ratio: float | None, noise: float) -> tuple[bool, str]:
    """Whether it fails the gate, and the verdict."""
    had = row.status_before == PASSED and not row.stale_before
    if pd.isna(row.status) or row.stale:
        return had, "vanished" if pd.isna(row.status) else "stale"
    if row.status in (WRONG, FAILED):
        known = row.status_before in (WRONG, FAILED) and not row.stale_before
        return not known, f"{'still ' * known}{row.status}: {row.reason[:200]}"
    if row.status != PASSED or (had and pd.isna(row.ratio) and pd.notna(row.ratio_before)):
        return had, row.status if row.status != PASSED else "not timed"
    if min_ratio is not None and row.ratio < min_ratio:
        return True, f"below {min_ratio:g}x"
    if not had or pd.isna(row.ratio_before):
        return False, PASSED if had and pd.isna(row.ratio) else "new"
    if row.timer != row.timer_before:
        return False, "another timer"
    change = _change(row)
    if row.timer == "do_bench":
        noise = max(noise, _DO_BENCH_SHIFT_US / row.time_us_before)
    # The two intervals are independent, so they add as squares. An imported figure has none.
    doubt = noise + np.hypot(
        *np.nan_to_num(np.log([row.high / row.low, row.high_before / row.low_before]) / 2)
    )
    return (True, "slower") if change > doubt else (False, "faster" if change < -doubt else "same")


def _change(row: Any) -> float:
    """The logarithm of the slowdown, as far as both our time and the ratio show it.

    A slow machine moves our time and not the ratio, and noise in torch's time only the ratio.
    """
    in_ratio, in_time = np.log(row.ratio_before / row.ratio), np.log(row.time_us / row.time_us_before)
    if np.isnan(in_time):
        return float(in_ratio)
    return float(in_time if row.torch != row.torch_before else np.median([in_ratio, in_time, 0]))


def _cells(fails: bool, verdict: str, row: Any) -> list[str]:
    def side(time: float, ratio: float) -> str:
        return ", ".join(filter(None, [figure(time, 1, " µs"), figure(ratio, unit="x")]))

    slowdown = row.time_us / row.time_us_before if pd.notna(row.time_us) else row.ratio_before / row.ratio
    change = "" if pd.isna(slowdown) else f"{slowdown - 1:+.1%}"
    sides = side(row.time_us, row.ratio), side(row.time_us_before, row.ratio_before)
    return [row.study, row.platform, row.operator, row.case, *sides, change, "FAIL: " * bool(fails) + verdict]
