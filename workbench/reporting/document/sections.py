"""This module makes the tables and text of one study's report."""

import difflib
import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.records.format import FAILED, FORWARD, IMPORTED, MEASURED, MISSING, PASSED, PUBLISHED, WRONG
from workbench.records.schema import Manifest
from workbench.reporting.document import correctness, evidence, speed
from workbench.reporting.tables import markdown, selection, summaries
from workbench.reporting.tables.markdown import Bold, figure, ratio

_MOST_PROBLEMS = 5
_MOST_OPEN_GROUPS = 4


def of_study(
    frame: pd.DataFrame, manifest: Manifest, unreadable: list[str], logs: Path | None
) -> dict[str, Any]:
    """Gather what the template needs. The commands name `logs`, if it is given."""
    final, absent = selection.latest(frame), selection.missing(frame)
    fresh, timed, gate = selection.current(final), speed.timed(final), manifest.gate
    gaps = absent.assign(status=MISSING, origin=MEASURED, stale=False, check_only=False)
    wanted = pd.concat([final, gaps], ignore_index=True) if len(gaps) else final
    earlier = selection.current(frame.drop(final.index))
    unrun = [each.name for each in manifest.iterations[-1:] if each.name not in set(frame.iteration)]
    grouped, several = timed[timed.group != ""], timed.base_operator.nunique() > 1
    level = timed[timed.ratio < 1].verdict.isin(speed.LEVEL)
    grouped = grouped if grouped.group.nunique() > 1 else grouped[:0]
    by_group, few_groups = speed.summary(grouped, "group"), grouped.group.nunique() <= _MOST_OPEN_GROUPS
    folds = {
        "Speed by operator": speed.summary(timed, "operator") * several,
        "Speed by group of cases": by_group * (not few_groups),
        "Speed by group and operator": speed.summary(grouped, "group", "operator") * several,
        "Each rival, judged on the cases without their variations": speed.by_rival(fresh),
        "Published by others, for their own kernels": _published(frame[frame.origin == PUBLISHED]),
    }
    by_platform = frame.sort_values(["origin", "platform"], kind="stable").groupby("platform", sort=False)
    return {
        "name": manifest.study,
        "final": list(final.iteration.unique()),
        "headline": correctness.headline(wanted, complete=not (unreadable or unrun or manifest.unfinished)),
        "counts": ", ".join(f"{count} {status}" for status, count in correctness.counts(wanted).items()),
        "only_imported": len(wanted) if (wanted.origin == IMPORTED).all() else 0,
        "several_passes": selection.several_passes(final),
        "shared_verdict": _shares_a_fault(final),
        "hard_inputs": bool(final.check_only.any()),
        "limits": correctness.first_limits(final),
        "unsound": list(earlier[earlier.status.isin([WRONG, FAILED])].iteration.unique()),
        "unrun": unrun,
        "unreadable": unreadable,
        "unfinished": _unfinished(selection.current(frame), manifest),
        "calling_torch": list(fresh[fresh.calls_torch].operator.unique()),
        "looser": correctness.looser(final),
        "problems": _problems(fresh[~fresh.interrupted]),
        "checks": correctness.by_platform(wanted),
        "interpreted": bool(fresh.platform.str.endswith(selection.INTERPRETER).any()),
        "checked_at": _sizes_that_ran(fresh),
        "operators": timed.base_operator.nunique(),
        "speed": speed.summary(timed),
        "profiles": sorted(set(selection.forced_profiles(final.platform)) - {""}),
        "against": selection.against(timed),
        "looped": int(speed.is_over_a_loop(timed).sum()),
        "computes": bool(timed.tensor_share.notna().any()),
        "weighted": bool(timed.calls.notna().any()),
        "groups": by_group * few_groups,
        "rival_problems": _first_few(speed.rival_problems(fresh)),
        "gate": gate,
        "timed": len(timed),
        "below_gate": int((timed.ratio < (gate or 0)).sum()),
        "slower": int((~level).sum()),
        "level": int(level.sum()),
        "slowest": speed.slowest(timed, gate),
        "folds": [(title, table) for title, table in folds.items() if table],
        "compared": selection.shared(frame).order.nunique() > 1,
        "iterations": _iterations(frame, final, manifest),
        "platforms": [
            _platform(name, rows, final, absent[absent.platform == name]) for name, rows in by_platform
        ],
        "environment": _environment(frame),
        "commands": _commands(frame, manifest.study, logs),
    }


def _checked_at(row: Any) -> str:
    interpreted = row.platform.endswith(selection.INTERPRETER) and not row.check_only
    return summaries.checked_at(row.case, row.shape, row.sizes) if interpreted else ""


def _sizes_that_ran(rows: pd.DataFrame) -> str:
    several = rows.base_operator.nunique() > 1
    ran = ((each, _checked_at(each)) for each in rows[rows.timed_pass == FORWARD].itertuples())
    return "; ".join(_first_few([f"{correctness.case_name(row, several)} at {at}" for row, at in ran if at]))


def _unfinished(rows: pd.DataFrame, manifest: Manifest) -> list[str]:
    """Describe the runs that did not finish, in any iteration. The counts only cover the last."""
    lines = []
    for (iteration, platform), own in rows[rows.interrupted].groupby(["iteration", "platform"], sort=False):
        died, missing = own[own.status != MISSING], int((own.status == MISSING).sum())
        causes = [f"{each.operator}, {each.case} failed: {each.reason}" for each in died.itertuples()]
        causes = causes[:_MOST_PROBLEMS] + [f"{missing} missing"] * bool(missing)
        lines.append(f"{iteration} on {platform}: {'; '.join(causes)}")
    for platform, reason in manifest.unfinished.items():
        if not any(reason in line for line in lines):
            lines.append(f"on {platform}: {reason}")
    return lines


def _published(rows: pd.DataFrame) -> str:
    last = rows[rows.order == rows.groupby(["platform", "operator"]).order.transform("max")]
    body = [
        [platform, operator, len(ratios), speed.spread(ratios, len(ratios))]
        for (platform, operator), ratios in last.groupby(["platform", "operator"], sort=False).ratio
    ]
    return markdown.table(["Platform", "Operator", "Cases", "Over torch"], body)


def _commands(frame: pd.DataFrame, study: str, logs: Path | None) -> str:
    """List the commands that reproduce the study.

    A result from a live notebook names no command, and a script chooses its own logs.
    """

    def with_logs(command: str) -> str:
        ours, dashes, scripts = command.partition(" -- ")
        if logs and ours.startswith("workbench ") and " --logs" not in ours:
            ours += f" --logs {shlex.quote(str(logs))}"
        return ours + dashes + scripts

    measured, name = frame[(frame.origin == MEASURED) & ~frame.stale], shlex.quote(study)
    runs = dict.fromkeys(
        (f"WORKBENCH_PROFILE={profile} " if profile else "")
        + with_logs(str(environment.get("command") or f"workbench run {name}"))
        for environment, profile in zip(
            measured.environment, selection.forced_profiles(measured.platform), strict=True
        )
    )
    return markdown.code("\n".join([*runs, with_logs(f"workbench report {name}")]), "sh")


def _iterations(frame: pd.DataFrame, final: pd.DataFrame, manifest: Manifest) -> list[dict[str, Any]]:
    """Describe each iteration. The problems of the `final` results head the report, and are left out."""
    notes = {each.name: each.note for each in manifest.iterations}
    previous_ratios: dict[tuple[str, str], pd.Series] = {}
    previous_source = ""
    described = []
    by_name = dict(list(frame[frame.origin != PUBLISHED].groupby("iteration")))
    comparable = speed.timed(selection.shared(frame))
    timings = dict(list(comparable.groupby(["iteration", "platform", "timed_pass"])))
    several_passes = selection.several_passes(frame)
    for name in dict.fromkeys([*notes, *frame.iteration.unique()]):
        ours = by_name.get(name, frame[:0])
        rows = []
        for (platform, which), results in ours.groupby(["platform", "timed_pass"], sort=False):
            timed = timings.get((name, platform, which), comparable[:0]).set_index(["operator", "case"])
            gains = timed.ratio / previous_ratios.get((platform, which), timed.ratio[:0])
            fresh, cases = selection.current(results), len(timed)
            rows.append(
                {"Platform": platform, "Pass": which * several_passes}
                | correctness.count_cells(results)
                | {
                    "Worst error": correctness.worst_error(fresh),
                    "Compared on": f"{cases} of {markdown.counted(int(fresh.ratio.count()), 'case')}"
                    * bool(cases),
                    speed.over_title(comparable): speed.spread(timed.ratio, cases),
                    "Over the previous": speed.spread(gains, cases),
                    "Over the best rival": speed.spread(timed.over_rival, cases),
                }
            )
            if cases:
                previous_ratios[platform, which] = timed.ratio
        source = selection.source(ours)
        described.append(
            {
                "name": name,
                "note": notes.get(name, ""),
                "looser": correctness.looser(ours),
                "calls_torch": bool(selection.current(ours).calls_torch.any()),
                "shared_verdict": _shares_a_fault(ours),
                "table": markdown.table_of(rows),
                "suspects": _suspects(selection.current(ours)),
                "problems": _problems(selection.current(ours[~ours.index.isin(final.index)])),
                "evidence": dict([*_change(previous_source, source), *evidence.sections(ours)]),
            }
        )
        previous_source = source or previous_source
    return described


def _shares_a_fault(rows: pd.DataFrame) -> bool:
    wrong = selection.current(rows[rows.status.isin([WRONG, FAILED])])
    return selection.several_passes(wrong) and bool((wrong.timed_pass == FORWARD).any())


def _suspects(rows: pd.DataFrame) -> str:
    """List those of the first result that has any."""
    found: list[dict[str, str]] = next(filter(None, rows.suspects), [])
    return (
        markdown.table(["Suspect", "Source", "Why"], [[x["place"], x["source"], x["reason"]] for x in found])
        if found
        else ""
    )


def _change(before: str, after: str) -> list[tuple[str, str]]:
    """Show the first source in full, and each later one as a diff."""
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm="")
    diff = "\n".join(list(lines)[2:])
    if not after or not diff:
        return []
    if before:
        return [("Change to the source", markdown.code(diff, "diff"))]
    return [("Source", markdown.code(after, "python"))]


def _problems(rows: pd.DataFrame) -> list[str]:
    bad = rows[(rows.status != PASSED) | (rows.reason != "")]
    bad = bad[selection.reasons_once(bad) == bad.reason].drop_duplicates(
        ["platform", "operator", "status", "reason"]
    )
    return _first_few([correctness.problem(each) for each in bad.itertuples()])


def _first_few(lines: list[str]) -> list[str]:
    hidden = len(lines) - _MOST_PROBLEMS
    return [*lines[:_MOST_PROBLEMS], f"and {hidden} more"] if hidden > 0 else lines


def _platform(name: str, rows: pd.DataFrame, final: pd.DataFrame, absent: pd.DataFrame) -> dict[str, Any]:
    errors = correctness.on_hard_inputs(rows)
    if rows.base_operator.nunique() > 1:
        rows, absent = (each.assign(case=each.base_operator + ": " + each.case) for each in (rows, absent))
    sections, several = [], selection.several_passes(rows) or selection.several_passes(absent)
    for which in dict.fromkeys([FORWARD, *rows.timed_pass, *absent.timed_pass]):
        found = _cases(rows[rows.timed_pass == which], final, absent[absent.timed_pass == which])
        sections += [(title + f": {markdown.text(which)}" * several, table) for title, table in found]
    sections.append(("Rivals", speed.rivals_by_case(selection.current(rows[rows.index.isin(final.index)]))))
    sections.append(("Errors on hard inputs, by iteration", errors))
    return {"name": name, "tables": [(title, table) for title, table in sections if table]}


def _cases(rows: pd.DataFrame, final: pd.DataFrame, absent: pd.DataFrame) -> list[tuple[str, str]]:
    last = rows[rows.index.isin(final.index)]
    last = last.loc[last.ratio.mask(last.status != PASSED, 0).sort_values(kind="stable").index]
    rows = rows[~rows.check_only | (rows.status != PASSED)]
    gaps = ({"Case": case, "Ratio": Bold(MISSING)} for case in absent.case)
    times = markdown.table_of([*gaps, *map(_times, last[last.index.isin(rows.index)].itertuples())])
    errors = markdown.table_of([*map(_errors_and_memory, last.itertuples())], once=correctness.COLUMNS)
    sections = [("The last iteration, worst first", f"{times}\n\n{errors}".strip())]
    earlier = rows[rows.case.isin(rows[~rows.index.isin(final.index)].case)]
    cells = {(each.case, each.iteration): _cell(each) for each in earlier.itertuples()}
    steps = list(earlier.iteration.unique())
    body = [[case, *(cells.get((case, step), "") for step in steps)] for case in earlier.case.unique()]
    published = (rows.origin == PUBLISHED).all()
    title = "Ratios as published, for those authors' kernels" if published else "Ratios by iteration"
    return [*sections, (title, markdown.table(["Case", *steps], body))]


def _cell(row: Any) -> str:
    error = f" ({correctness.ulps(row.ulp)})" if row.looser and row.ulp > 0 else ""
    cell = (ratio(row.ratio) or row.status) + error + " (stale)" * row.stale
    return Bold(cell) if row.status != PASSED or round(row.ratio, 2) < 1 else cell


def _errors_and_memory(row: Any) -> dict[str, str]:
    return {
        "Case": row.case + f" ({row.status})" * (row.status != PASSED) + " (stale)" * row.stale,
        "Checked at": _checked_at(row),
        **correctness.cells(row),
        "Peak, MB": figure(row.peak_mb),
        f"{row.against}'s peak, MB": figure(row.torch_peak_mb),
        "torch.compile's peak, MB": figure(row.compiled_peak_mb),
    }


def _times(row: Any) -> dict[str, str]:
    flags = {
        "host-bound": row.host_bound,
        "throttled": row.throttled,
        f"{row.timer} timer": row.timer in ("graph", "kernel"),
    }
    return {
        "Case": row.case,
        "dtype": "" if row.shape else row.dtype,
        "Ratio": _cell(row),
        "Interval": "" if pd.isna(row.low) else f"{row.low:.2f} to {row.high:.2f}",
        "Verdict": row.verdict,
        "Over torch.compile": ratio(row.over_compiled),
        "Best rival": row.best_rival,
        "Over it": speed.marked(row.over_rival),
        "GB/s": figure(row.gb_per_s, 0),
        "TFLOP/s": figure(row.tflops, 1),
        "Of the tensor cores' ceiling": figure(100 * row.tensor_share, 1, "%"),
        "Ours, µs": figure(row.time_us, 1),
        f"{row.against}, µs": figure(row.torch_us, 1),
        "Floor, µs": figure(row.floor_us, 1),
        "Host, µs": figure(row.host_us, 1),
        f"{row.against}'s host, µs": figure(row.torch_host_us, 1),
        "Flags": ", ".join(flag for flag, raised in flags.items() if raised),
    }


def _environment(frame: pd.DataFrame) -> str:
    rows = []
    for row in frame[frame.origin == MEASURED].itertuples():
        facts = row.environment
        commit = (facts.get("commit") or "")[:10] + " with changes" * bool(facts.get("uncommitted_changes"))
        versions = [facts.get(name) or "" for name in ("driver", "torch", "triton", "workbench")]
        rows.append((row.platform, *versions, commit, facts.get("seed", ""), str(facts.get("date", ""))[:10]))
    header = ["Platform", "Driver", "torch", "Triton", "workbench", "Commit", "Seed", "Date"]
    return markdown.table(header, dict.fromkeys(rows))
