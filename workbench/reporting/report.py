"""A study's logs as Markdown for a pull request."""

import difflib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd

from workbench.errors import BadInput
from workbench.records.format import FAILED, MEASURED, NOT_RUN, PASSED, PUBLISHED, WRONG
from workbench.records.frame import read_logs
from workbench.records.store import Store, write_atomically
from workbench.reporting import accuracy, evidence, heat_maps, markdown, plots, roofline, sizes, tables
from workbench.reporting.markdown import figure

_COUNTS = [PASSED, WRONG, FAILED, NOT_RUN, "stale"]
_MOST_PROBLEMS = 5
_COMMENT_LIMIT = 65536  # GitHub's, in characters


def export(logs: Path, study: str, out: Path | None = None, link_base: str = "") -> Path:
    """Write the report and its plot beside the logs, or into `out`. Returns the report's path."""
    store = Store(logs, study)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        frame = read_logs(logs, study)
    unreadable = [str(each.message) for each in caught if each.category is UserWarning]
    for problem in unreadable:
        warnings.warn(problem, stacklevel=2)
    if frame.empty:
        known = ", ".join(sorted(path.parent.name for path in logs.glob("*/manifest.json"))) or "none"
        raise BadInput(f"{logs} has no results for {study!r} (its studies: {known}); run it, or pass --logs")

    path = store.folder / "README.md" if out is None else out / f"{store.folder.name}.md"
    images = {}
    for name, title, draw in _figures(frame):
        write_atomically(image := path.with_name(f"{store.folder.name}-{name}.png"), draw(frame).png())
        images[title] = _link(link_base, image.name)
    render = _renderer(frame, store.manifest(), images, unreadable)
    text, full = render(full="", sources=True), path.with_name(f"{store.folder.name}-full.md")
    if len(text) > _COMMENT_LIMIT:  # leave out the cases, and if that is not enough, the sources too
        write_atomically(full, text)
        link = _link(link_base, full.name)
        text = render(full=link, sources=True)
        text = text if len(text) <= _COMMENT_LIMIT else render(full=link, sources=False)
    else:
        full.unlink(missing_ok=True)
    write_atomically(path, text)
    return path


def _figures(frame: pd.DataFrame) -> Iterator[tuple[str, str, Callable[[pd.DataFrame], plots.Plot]]]:
    """The file name, title and drawing of each plot that these logs have something for."""
    current = tables.current(frame)
    if frame[~frame.stale].ratio.notna().any():
        yield "ratios", "Ratios against torch", plots.ratios
    if len(sizes.series(tables.latest(frame))):
        yield "sizes", "Ratio against size", lambda frame: sizes.by_size(tables.latest(frame))
    if any("fastest" in each for each in current.tuning):
        yield "tuning", "Time by configuration", lambda frame: heat_maps.heat_maps(frame, {})
    if any(current.profile):
        yield "roofline", "Roofline", roofline.roofline


def _link(base: str, name: str) -> str:
    return quote(base.rstrip("/"), safe=":/%@") + "/" + name if base else name


def _renderer(
    frame: pd.DataFrame, manifest: dict[str, Any], images: dict[str, str], unreadable: list[str]
) -> Callable[..., str]:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench", "reporting"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["text"] = markdown.text
    final = tables.latest(frame)
    ratios, gate = tables.current(final).ratio.dropna(), manifest.get("gate")
    grouped = final[final.group != ""]
    return partial(
        templates.get_template("report.md.j2").render,
        study=manifest["study"],
        final=final.iteration.unique(),
        gate=gate,
        timed=len(ratios),
        below_gate=int((ratios < (gate or 0)).sum()),
        summary=_summary(final, ["platform", "operator"]),
        by_group=_summary(grouped, ["platform", "group", "operator"]) if grouped.group.nunique() > 1 else "",
        unreadable=unreadable,
        images=images,
        iterations=_iterations(frame, manifest),
        platforms=[
            _platform(name, rows, final)
            for name, rows in frame.sort_values(["origin", "platform"], kind="stable").groupby(
                "platform", sort=False
            )
        ],
        environment=_environment(frame),
    )


def _summary(frame: pd.DataFrame, by: list[str]) -> str:
    """With several operators, a row for them all follows each operator's own."""
    summary = tables.summary(frame, by)
    if frame.operator.nunique() > 1:
        summary = pd.concat([summary, tables.summary(frame.assign(operator="all"), by)])
    rows = [
        [
            *(row[name] for name in by),
            *(row[name] or "" for name in _COUNTS),
            *(figure(row[name], unit="x") for name in tables.SUMMARY_FIGURES),
        ]
        for row in summary.sort_values(by[:-1], kind="stable").to_dict("records")
    ]
    return markdown.table([name.capitalize() for name in (*by, *_COUNTS, *tables.SUMMARY_FIGURES)], rows)


def _iterations(frame: pd.DataFrame, manifest: dict[str, Any]) -> list[dict[str, Any]]:
    notes = {each["name"]: each["note"] for each in manifest["iterations"]}
    comparable = tables.shared(frame)
    previous_ratios: dict[str, pd.Series] = {}
    previous_source = ""
    described = []
    for name in dict.fromkeys([*notes, *frame.iteration]):
        ours = frame[(frame.iteration == name) & (frame.origin == MEASURED)]
        rows = []
        for counts in tables.summary(ours, ["platform"]).to_dict("records"):
            platform = counts["platform"]
            timed = comparable[(comparable.iteration == name) & (comparable.platform == platform)]
            ratios = timed.set_index(["operator", "case"]).ratio
            gains = (
                (ratios / previous_ratios[platform]).dropna() if platform in previous_ratios else ratios[:0]
            )
            figures = [ratios.min(), tables.geometric_mean(ratios), tables.geometric_mean(gains)]
            rows.append(
                [platform, *(counts[each] or "" for each in _COUNTS), *(figure(f, unit="x") for f in figures)]
            )
            if len(ratios):
                previous_ratios[platform] = ratios
        header = ["Platform", *map(str.capitalize, _COUNTS), "Minimum", "Geometric mean", "Over the previous"]
        source = _source(ours)
        described.append(
            {
                "name": name,
                "note": notes.get(name, ""),
                "looser": accuracy.ulps(ours.ulp.max()) if ours.looser.any() and ours.ulp.max() > 0 else "",
                "table": markdown.table(header, rows),
                "problems": _problems(tables.current(ours)),
                "evidence": evidence.sections(ours),
                **_change(previous_source, source),
            }
        )
        previous_source = source or previous_source
    return described


def _source(rows: pd.DataFrame) -> str:
    """The current source of all operators, with the helpers that they share shown once."""
    texts = rows.sort_values("stale", kind="stable").drop_duplicates("operator").source
    return "\n\n".join(dict.fromkeys(part for each in texts for part in each.rstrip().split("\n\n\n")))


def _change(before: str, after: str) -> dict[str, str]:
    """The diff, or the source itself where so little is left of the previous that this is shorter."""
    diff = "\n".join(
        list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm=""))[2:]
    )
    if not after or not diff:
        return {"change": ""}
    if len(diff) < len(after):
        return {"change_title": "Change to the source", "change": markdown.code(diff, "diff")}
    return {"change_title": "Source", "change": markdown.code(after, "python")}


def _problems(rows: pd.DataFrame) -> list[str]:
    bad = rows[rows.status != PASSED].drop_duplicates(["platform", "operator", "status", "reason"])
    lines = [
        f"{each.status} on {each.platform}, {each.operator}, {each.case}: {each.reason}"
        for each in bad.itertuples()
    ]
    return lines[:_MOST_PROBLEMS] + [f"and {len(lines) - _MOST_PROBLEMS} more"] * (
        len(lines) > _MOST_PROBLEMS
    )


def _platform(name: str, rows: pd.DataFrame, final: pd.DataFrame) -> dict[str, Any]:
    errors = accuracy.table(rows)
    if rows.operator.nunique() > 1:
        rows = rows.assign(case=rows.operator + ": " + rows.case)
    rows = rows[~rows.check_only | (rows.status != PASSED)]
    last = rows[rows.index.isin(final.index)]
    header = [
        "Case",
        "Ratio",
        "Interval",
        "Verdict",
        "Ours, µs",
        "torch, µs",
        "Floor, µs",
        "Host, µs",
        "torch's host, µs",
        "Flags",
    ]
    sections = [("The last iteration", markdown.table(header, map(_case, last.itertuples())))]
    earlier = rows[rows.case.isin(rows[~rows.index.isin(final.index)].case)]
    cells = {(each.case, each.iteration): _cell(each) for each in earlier.itertuples()}
    steps = list(earlier.iteration.unique())
    body = [[case, *(cells.get((case, step), "") for step in steps)] for case in earlier.case.unique()]
    published = (rows.origin == PUBLISHED).all()
    title = "Ratios as published, for those authors' kernels" if published else "Ratios by iteration"
    sections.append((title, markdown.table(["Case", *steps], body)))
    sections.append(("Accuracy", errors))
    return {"name": name, "tables": [(title, table) for title, table in sections if table]}


def _cell(row: Any) -> str:
    error = f" ({accuracy.ulps(row.ulp)})" if row.looser and row.ulp > 0 else ""
    return (figure(row.ratio, unit="x") or row.status) + error + " (stale)" * row.stale


def _case(row: Any) -> list[str]:
    flags = {"host-bound": row.host_bound, "throttled": row.throttled, "graph timer": row.timer == "graph"}
    return [
        row.case,
        _cell(row),
        "" if pd.isna(row.low) else f"{row.low:.2f} to {row.high:.2f}",
        row.verdict,
        *(
            figure(each, 1)
            for each in (row.time_us, row.torch_us, row.floor_us, row.host_us, row.torch_host_us)
        ),
        ", ".join(flag for flag, raised in flags.items() if raised),
    ]


def _environment(frame: pd.DataFrame) -> str:
    rows = []
    for row in frame[frame.origin == MEASURED].itertuples():
        facts = row.environment
        commit = str(facts.get("commit") or "")[:10] + " with changes" * bool(
            facts.get("uncommitted_changes")
        )
        versions = [facts.get(name) or "" for name in ("driver", "torch", "triton", "workbench")]
        rows.append((row.platform, *versions, commit, facts.get("seed", ""), str(facts.get("date", ""))[:10]))
    header = ["Platform", "Driver", "torch", "Triton", "workbench", "Commit", "Seed", "Date"]
    return markdown.table(header, dict.fromkeys(rows))
