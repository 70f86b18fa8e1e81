"""This module exports the logs of one or several studies for review, as Markdown, HTML or CSV."""

import base64
import hashlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote

import jinja2
import pandas as pd
from markdown_it import MarkdownIt
from PIL import Image

from workbench.errors import BadInput
from workbench.folders import write_atomically
from workbench.provenance import freshness
from workbench.provenance.revisions import Project, project_root
from workbench.records.frame import read_noting_problems
from workbench.records.schema import ErrorMapData
from workbench.records.store import Store, studies_in, study_at
from workbench.reporting.document import sections, tidy
from workbench.reporting.plots import heat_maps, overview, roofline, sizes, style
from workbench.reporting.plots.error_map import ErrorMap
from workbench.reporting.tables import markdown, selection
from workbench.reporting.tables.display import coloured_diff

COMMENT_LIMIT = 65536  # GitHub allows a comment this many characters.
# A long report leaves these parts to the full one, and gives them up in this order.
_DETAILS = ("cases", "sources", "iterations", "tables", "summary")


@dataclass
class _Study:
    store: Store
    frame: pd.DataFrame
    unreadable: list[str]
    named_logs: Path | None
    edited: str


def export(
    logs: Path,
    studies: str | Sequence[str],
    out: Path | None = None,
    link_base: str = "",
    format: str = "md",
    name_logs: bool = False,
) -> Path:
    """Write one report, beside the logs or into `out`, and return its path.

    With `name_logs`, the commands that reproduce it have `--logs`.
    """
    names = dict.fromkeys([studies] if isinstance(studies, str) else studies)
    loaded = [_load(logs, each, name_logs) for each in names]
    stem = loaded[0].store.folder.name if len(loaded) == 1 else "review"
    folder = out or (loaded[0].store.folder if len(loaded) == 1 else logs)
    path = folder / ("README.md" if (format, out, len(loaded)) == ("md", None, 1) else f"{stem}.{format}")
    if format == "csv":
        text = tidy.as_csv({each.store.study: each.frame for each in loaded})
    elif format == "html":
        text = _html(loaded)
    else:
        text = _markdown(loaded, folder / f"{stem}-full.md", link_base)
    write_atomically(path, text)
    return path


def _load(logs: Path, study: str, name_logs: bool) -> _Study:
    frame, unreadable = read_noting_problems(logs, study)
    for problem in unreadable:
        warnings.warn(problem, stacklevel=3)
    if frame.empty and study_at(logs):
        raise BadInput(f"{logs} is one study's folder; pass its parent, {logs.resolve().parent}, as --logs")
    if frame.empty:
        names = ", ".join(studies_in(logs)) or "none"
        raise BadInput(f"{logs} has no results for {study!r} (its studies: {names}); run it, or pass --logs")
    # The same logs give the same bytes wherever they lie.
    unreadable = [each.removeprefix(f"{logs}/") for each in unreadable]
    store, project = Store(logs, study), Project(project_root(logs), logs.resolve())
    fresh = freshness.of_study(frame, store.manifest(), project)
    return _Study(store, fresh.frame, unreadable, logs if name_logs else None, fresh.problem)


def _markdown(loaded: Sequence[_Study], full: Path, link_base: str) -> str:
    def link(name: str) -> str:
        return quote(link_base.rstrip("/"), safe=":/%@") + "/" + name if link_base else name

    def written(name: str, content: bytes) -> str:
        write_atomically(full.with_name(name), content)
        return link(name)

    render = _renderer(loaded, written)
    if len(text := render(_DETAILS, "")) <= COMMENT_LIMIT:
        full.unlink(missing_ok=True)
        return text
    write_atomically(full, text)
    for start in range(1, len(_DETAILS) + 1):
        if len(text := render(_DETAILS[start:], link(full.name))) <= COMMENT_LIMIT:
            return text
    return f"This report is too long for a comment. [The full report]({link(full.name)}) has it all.\n"


def _html(loaded: Sequence[_Study]) -> str:
    """Convert the Markdown, in which users' text is escaped already."""
    render = _renderer(
        loaded, lambda _, content: f"data:image/png;base64,{base64.b64encode(content).decode()}"
    )
    options = {"highlight": lambda code, language, _: coloured_diff(code) if language == "diff" else ""}
    body = MarkdownIt("commonmark", options).enable("table").render(render(_DETAILS, ""))
    title = ", ".join(each.store.study for each in loaded)
    # The page's policy lets only the script with this hash run.
    script = Path(__file__).with_name("tables.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _templates().get_template("report.html.j2")
    return page.render(title=title, body=body, script=script, digest=digest)


def _renderer(
    loaded: Sequence[_Study], place: Callable[[str, bytes], str]
) -> Callable[[Sequence[str], str], str]:
    """`place` takes a picture's file name and content, and returns the link to it."""
    studies = []
    for each in loaded:
        stem = each.store.folder.name
        frame = selection.named(each.frame, each.store.study)
        images = {title: place(f"{stem}-{name}.png", _png(plot)) for name, title, plot in _plots(frame)}
        parts = sections.of_study(frame, each.store.manifest(), each.unreadable, each.named_logs)
        maps = {
            name: place(f"{stem}-wrong-{number + 1}.png", _png(plot))
            for number, (name, plot) in enumerate(_maps(frame))
        }
        studies.append(parts | {"images": images, "maps": maps, "edited": each.edited})
    template = _templates().get_template("report.md.j2")
    return lambda shown, full: template.render(studies=studies, shown=shown, full=full)


def _png(plot: style.Plot) -> bytes:
    """Plots are committed beside the logs, and a palette makes them a third of the size."""
    image, buffer = Image.open(io.BytesIO(plot.png())).convert("RGB"), io.BytesIO()
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    return buffer.getvalue()


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench", "reporting/document"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["text"] = markdown.text
    return templates


def _maps(frame: pd.DataFrame) -> Iterator[tuple[str, style.Plot]]:
    """Draw the first error map of each iteration that has any."""
    for name, rows in selection.current(frame).groupby("iteration", sort=False):
        if found := next(filter(None, rows.error_map), None):
            yield str(name), ErrorMap(ErrorMapData(**found)).plot()


def _plots(frame: pd.DataFrame) -> Iterator[tuple[str, str, style.Plot]]:
    """Draw each plot that these logs have something for, and give its file name and title."""
    current = selection.current(frame)
    if frame[~frame.stale].ratio.notna().any():
        yield "ratios", f"Ratios against {selection.against(frame)}", overview.ratios(frame)
    if sizes.can_plot(selection.latest(frame)):
        yield "sizes", "Ratio against size", sizes.by_size(selection.latest(frame))
    if any("fastest" in each for each in current.tuning):
        yield "tuning", "Time by configuration", heat_maps.heat_maps(frame, {})
    if any(current.profile) or current.tensor_share.notna().any():
        yield "roofline", "Roofline", roofline.roofline(frame)
