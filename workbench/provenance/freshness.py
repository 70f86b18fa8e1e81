"""Whether logs still describe the code that lies beside them, found without running that code."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pandas as pd

from workbench.provenance import code_files, revisions
from workbench.provenance.revisions import Project
from workbench.records import format, staleness
from workbench.records.frame import latest
from workbench.records.schema import Manifest


class Freshness(NamedTuple):
    """What a study's last iteration lacks, to describe the code.

    frame: the study's rows, in which the results that an edit has outdated are stale.
    edited: what has changed since the last check that ran to its end.
    complete: whether all the code could be looked at.
    """

    frame: pd.DataFrame
    edited: list[str]
    complete: bool

    @property
    def problem(self) -> str:
        if not self.edited:
            return ""
        more = f" and {len(self.edited) - 5} more" if len(self.edited) > 5 else ""
        # A live notebook is checked as its cells stand, and its file may still be the older one.
        save = "save any open notebook, or " if any(each.endswith(".ipynb") for each in self.edited) else ""
        return (
            f"{', '.join(self.edited[:5])}{more} changed since the last check; {save}run the study again "
            "(--device cpu is enough to renew the results whose kernels, reference and settings are the same)"
        )


def of_study(frame: pd.DataFrame, manifest: Manifest, project: Project) -> Freshness:
    """Compare the files that each result of the last iteration was checked with to the project's."""
    last = latest(frame)
    last = last[last.origin == format.MEASURED]
    entries = {each.name: each for each in manifest.iterations}

    @cache
    def digest(name: str) -> str | None:
        content = project.read(name)
        return None if content is None else code_files.digest(name, content)

    @cache
    def is_gone(name: str) -> bool:
        # A built-in study's logs name files that an installed workbench has elsewhere.
        named = name != code_files.UNKNOWN_NOTEBOOK and not name.startswith(staleness.OUR_FOLDER)
        return named and digest(name) is None and project.covers(name)

    def changes(files: Mapping[str, str], may_be_gone: Iterable[str]) -> list[str]:
        found = [name for name in files if digest(name)]
        # If no file is there, the logs were copied away from their code, which says nothing about an edit.
        gone = [name for name in may_be_gone if found and is_gone(name)]
        return [name for name in found if digest(name) != files[name]] + gone

    edited: set[str] = set()
    outdated, complete = [], True
    for (name, operator), rows in last.groupby(["iteration", "base_operator"]):
        entry = entries.get(name)
        files = entry.files.get(operator, {}) if entry else {}
        edited.update(changes(files, files))
        complete &= all(digest(each) or is_gone(each) for each in files) and any(map(digest, files))
        for row in rows.itertuples():
            if changed := changes(row.files, row.files.keys() & files.keys()):
                outdated.append(row.Index)
                edited.update(() if row.stale else changed)
            if entry and operator in entry.unchecked:
                edited.update(row.edited)
    if len(unnamed := last[~last.stale & ~last.files.astype(bool) & (last.status != format.MISSING)]):
        commits = {each["commit"] for each in unnamed.environment if each.get("commit")}
        if lost := _lost_functions(project, manifest.study, set(unnamed.source), commits):
            edited.update(lost)
            outdated += list(unnamed.index)
        complete = False
    return Freshness(frame.assign(stale=frame.stale | frame.index.isin(outdated)), sorted(edited), complete)


def _lost_functions(project: Project, study: str, sources: Iterable[str], commits: Iterable[str]) -> set[str]:
    """Name the functions in the records' source text that the project had then, and no longer has.

    This serves results that name no files. It cannot see constants, so it never counts as a full check.
    """
    parts = {part for text in sources for part in text.split("\n\n\n")}
    recorded = {each for part in parts for each in code_files.functions(".py", part.encode())}
    patterns = [word for name, _ in recorded for word in ("-e", f"def {name}(")]
    manifest = str(project.logs / format.file_name(study) / "manifest.json")
    logged_in = revisions.ask(project.root, "rev-list", "-1", project.revision or "HEAD", "--", manifest)
    lost = set()
    for revision in {logged_in, *commits} if recorded else ():
        if commit := revision and revisions.commit_of(project.root, revision):
            # Only the files that differ are parsed, which keeps the gate quick.
            changed = revisions.paths(
                project.root, "diff", "--name-only", "--no-renames", commit, *filter(None, [project.revision])
            )
            then = replace(project, revision=commit)
            lost |= recorded & _defined(
                then, [x for x in _holding(then, patterns) if project.root / x in changed]
            )
    if lost:
        lost -= _defined(project, _holding(project, patterns))
    return {f"the function {name}" for name, _ in lost}


def _holding(project: Project, patterns: list[str]) -> list[str]:
    where = project.revision or "--untracked"
    listing = revisions.ask(project.root, "grep", "-lzF", *patterns, where, "--", "*.py", "*.ipynb") or ""
    return [each.removeprefix(f"{where}:") for each in listing.split("\0") if each]


def _defined(project: Project, names: list[str]) -> set[tuple[str, str]]:
    return {each for name in names for each in code_files.functions(name, project.read(name) or b"")}
