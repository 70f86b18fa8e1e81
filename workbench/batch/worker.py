"""A job on a Dask worker, which shares no files with the command that sent it."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.batch import execution, gpus, kernel
from workbench.batch.job import Job, Run
from workbench.errors import BadInput
from workbench.records.format import MEASURED, Platform
from workbench.records.record_files import read_record
from workbench.records.schema import Manifest, Record
from workbench.records.store import Store

_ONE_AT_A_TIME = threading.Lock()
_running: dict[str, tuple[Path, threading.Event, list[str]]] = {}


@dataclass(frozen=True)
class Parcel:
    job: Job
    variables: dict[str, str]
    files: dict[str, bytes]
    """The notebook, the modules beside it and the logs so far go by their paths under the job's folder."""


@dataclass(frozen=True)
class Reply:
    run: Run
    manifests: list[Manifest]
    records: list[Record]
    """They hold only the results that are new."""


def kind() -> str:
    return next((each.model for each in gpus.visible()), "cpu")


async def probe() -> str:
    """Answer in a thread. A task would queue behind a job, and a plain call would block the worker's loop."""
    return await asyncio.to_thread(kind)


def perform(token: str, parcel: Parcel) -> Reply:
    with _ONE_AT_A_TIME, TemporaryDirectory() as name:
        folder, stop = Path(name), threading.Event()
        for relative, content in parcel.files.items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_bytes(content)
        logs, home = folder / "logs", folder / "notebooks"
        sent = [*_records(logs)]
        job, device = (
            replace(parcel.job, path=home / parcel.job.path.name, own_logs=False),
            "cpu" if kind() == "cpu" else "cuda:0",
        )
        lines: list[str] = []
        _running[token] = folder, stop, lines
        try:
            run = execution.execute(
                job, device, logs, folder, stop, lines.append, variables=parcel.variables, directory=home
            )
        finally:
            del _running[token]
        studies = dict.fromkeys(each["study"] for each in run.events if "study" in each)
        return Reply(run, [Store(logs, study).manifest() for study in studies], [*_news(logs, sent, run)])


def so_far(token: str) -> bytes:
    """Return the partial notebook, which is all that is left of a job if its worker is lost."""
    try:
        return (_running[token][0] / kernel.OUTPUT).read_bytes()
    except (KeyError, OSError):
        return b""


def progress(token: str) -> list[str]:
    """Return the job's lines of progress so far."""
    return [*_running[token][2]] if token in _running else []


def stop(token: str) -> None:
    if token in _running:
        _running[token][1].set()


def _records(logs: Path) -> Iterator[Record]:
    for path in logs.glob("*/*/*.json"):
        # A damaged record came that way, and the sender's report names it.
        with suppress(BadInput):
            yield read_record(path)


def _news(logs: Path, sent: list[Record], run: Run) -> Iterator[Record]:
    """Keep only the results that the job itself has logged.

    Those that were sent along with it must not replace what another job has logged meanwhile.
    """
    old = {(x.study, x.iteration, x.platform, each.key): each for x in sent for each in x.results}
    platforms = {Platform(**each["platform"]) for each in run.events if "platform" in each}
    for x in _records(logs):
        own = [each for each in x.results if x.platform in platforms or each.origin != MEASURED]
        if new := [each for each in own if old.get((x.study, x.iteration, x.platform, each.key)) != each]:
            yield x.updated(results=new)
