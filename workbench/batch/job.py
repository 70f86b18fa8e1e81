"""One notebook or script with one set of parameters, and what came of it on one device."""

import json
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.batch.executed import marked
from workbench.folders import write_atomically
from workbench.records import format
from workbench.records.store import Store

TIMEOUT_S = 2 * 60 * 60
_MOST_REASON = 500


@dataclass(frozen=True)
class Job:
    path: Path
    parameters: dict[str, Any] = field(default_factory=dict)
    variant: str = ""
    """Its place in a grid, if it has one."""
    resume: bool = False
    timeout_s: float | None = None
    arguments: Sequence[str] = ()
    """A script gets these on its command line."""
    own_logs: bool = False
    """Whether a script's Study keeps the log folder that it names."""

    @property
    def is_script(self) -> bool:
        return self.path.suffix == ".py"

    def title(self, device: str) -> str:
        name = self.path.name if self.is_script else self.path.stem
        return f"{name}{f' ({self.variant})' * bool(self.variant)} on {device}"

    def command(self) -> str:
        """Return the command line that would repeat this job from the same folder."""
        by_name = self.path.parent.name == "notebooks" and not self.is_script
        words = ["workbench", "run", self.path.stem if by_name else os.path.relpath(self.path)]
        for name, value in self.parameters.items():
            words += ["-p", name, value if isinstance(value, str) else json.dumps(value, default=str)]
        return shlex.join([*words, "--", *self.arguments] if self.arguments else words)


@dataclass(frozen=True)
class Setting:
    """Where a job's process runs, and the environment variables that it gets besides ours."""

    device: str
    logs: Path
    scratch: Path
    directory: Path | None
    variables: dict[str, str]


class Child:
    """Whoever starts a job's process, as the leader of a group, sets `find` to a function that returns it."""

    def __init__(self) -> None:
        self.find: Callable[[], Any] = lambda: None
        self.process: Any = None

    def pid(self) -> int | None:
        self.process = self.process or self.find()
        return self.process.pid if self.process else None


@dataclass(frozen=True)
class Ending:
    """An `error` is one that the job raised. After a `death`, the journal says what was running."""

    error: str = ""
    bad_input: bool = False
    death: str = ""
    where: str = ""
    executed: bytes = b""


@dataclass(frozen=True)
class Run:
    """What a job did, as plain data that a worker can send back."""

    executed: bytes = b""
    events: Sequence[dict[str, Any]] = ()
    stopped: str = ""
    """Why the job did not reach its end."""
    bad_input: bool = False


@dataclass(frozen=True)
class Outcome:
    title: str
    executed: Path | None
    folders: list[Path]
    problems: list[str]
    """Wrong or failing kernels, ratios below the gate, and the error that stopped the job."""
    bad_input: bool


def conclude(job: Job, device: str, run: Run, folders: list[Path], logs: Path) -> Outcome:
    """Turn a run into its outcome. The executed notebook is kept beside the logs, however far it got."""
    platform = next((each["platform"] for each in run.events if "platform" in each), None)
    stem = (
        format.Platform(**platform).stem
        if platform
        else "cpu.interpreter"
        if device == "cpu"
        else format.slug(device)
    )
    stem += f".{format.file_name(job.variant)}" if job.variant else ""
    executed = (folders[0] if folders else logs / format.file_name(job.path.stem)) / f"{stem}.ipynb"
    if run.executed:
        write_atomically(executed, marked(run.executed, run.stopped) if run.stopped else run.executed)
    declared = [each["iteration"] for each in run.events if "iteration" in each]
    unknown = [name for each in run.events for name in each.get("only", ()) if name not in declared]
    stopped, bad_input = run.stopped, run.bad_input
    if unknown and not stopped:
        stopped, bad_input = (
            f"{job.path.stem} has no iteration {unknown[0]!r}; it has {', '.join(declared)}",
            True,
        )
    for study, name in _last_iterations(run).items():
        for folder in folders:
            if (store := Store(folder.parent, study)).folder == folder and platform:
                store.note_run(format.Platform(**platform), run.stopped[:_MOST_REASON])
                if not stopped:  # An iteration whose cell is gone must not stand for the study.
                    store.put_last(name)
    problems = [
        f"{each['iteration']}: {problem}" for each in run.events for problem in each.get("problems", ())
    ]
    mistakes = {each["iteration"]: each["mistake"] for each in run.events if "mistake" in each}
    problems += [
        f"{name}: a study's last iteration stands for its kernel, so it cannot be kept as a mistake"
        for name in _last_iterations(run).values()
        if mistakes.get(name)
    ]
    problems = [stopped] * bool(stopped) + problems
    return Outcome(job.title(device), executed if run.executed else None, folders, problems, bad_input)


def _last_iterations(run: Run) -> dict[str, str]:
    """Name each study's last iteration. One that the notebook runs twice counts where it first ran."""
    in_order = list(dict.fromkeys((each["of"], each["declared"]) for each in run.events if "of" in each))
    return dict(in_order)  # each study's later pairs replace its earlier ones
