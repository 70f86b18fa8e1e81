"""A job on a Dask worker, which shares no files with the command that sent it."""

import subprocess
import sys
import threading
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from workbench.batch import kernel
from workbench.batch.job import Job, Run
from workbench.errors import BadInput
from workbench.records.store import Store, read_record

_ASK = "import torch; print(torch.cuda.get_device_name(0) if torch.cuda.is_available() else 'cpu')"
_ONE_AT_A_TIME = threading.Lock()
_running: dict[str, tuple[Path, threading.Event]] = {}


@dataclass(frozen=True)
class Parcel:
    job: Job
    variables: dict[str, str]
    files: dict[str, bytes]
    """By path under the job's folder: the notebook, the modules beside it, and the logs so far."""


@dataclass(frozen=True)
class Reply:
    run: Run
    manifests: list[dict[str, Any]]
    records: list[dict[str, Any]]
    """With only the results that are new."""


@cache
def kind() -> str:
    """The model of its first GPU, or "cpu". Another process asks, so that the worker holds no GPU memory."""
    answer = subprocess.run([sys.executable, "-c", _ASK], capture_output=True, text=True, check=True)
    return answer.stdout.strip().splitlines()[-1]


def perform(token: str, parcel: Parcel) -> Reply:
    with _ONE_AT_A_TIME, TemporaryDirectory() as name:
        folder, stop = Path(name), threading.Event()
        for relative, content in parcel.files.items():
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            (folder / relative).write_bytes(content)
        logs, home = folder / "logs", folder / "notebooks"
        before = {path: _record(path) for path in logs.glob("*/*/*.json")}
        job, device = (
            replace(parcel.job, notebook=home / parcel.job.notebook.name),
            "cpu" if kind() == "cpu" else "cuda:0",
        )
        _running[token] = folder, stop
        try:
            run = kernel.execute(job, device, logs, folder, stop, variables=parcel.variables, directory=home)
        finally:
            del _running[token]
        stores = [
            Store(logs, study)
            for study in dict.fromkeys(each["study"] for each in run.events if "study" in each)
        ]
        records = [
            _news(_record(path), before.get(path)) for store in stores for path in store.record_paths()
        ]
        return Reply(run, [each.manifest() for each in stores], [each for each in records if each["results"]])


def so_far(token: str) -> bytes:
    """The partial notebook, which is all that is left of a job if its worker is lost."""
    try:
        return (_running[token][0] / kernel.OUTPUT).read_bytes()
    except (KeyError, OSError):
        return b""


def stop(token: str) -> None:
    if token in _running:
        _running[token][1].set()


def _record(path: Path) -> dict[str, Any]:
    try:
        return read_record(path)
    except BadInput:  # it came damaged, and the sender's report names it
        return {"results": []}


def _news(record: dict[str, Any], sent: dict[str, Any] | None) -> dict[str, Any]:
    """What was only sent along must not replace what another job has logged meanwhile."""
    old = {(each["operator"], each["case"]["name"]): each for each in (sent or {"results": []})["results"]}
    return record | {
        "results": [
            each for each in record["results"] if old.get((each["operator"], each["case"]["name"])) != each
        ]
    }
