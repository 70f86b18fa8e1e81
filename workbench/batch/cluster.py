"""Jobs on a Dask cluster: each runs once on every kind of device that the workers have."""

import json
import logging
import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from workbench import examples
from workbench.batch import worker
from workbench.batch.job import Job, Outcome, Run, conclude
from workbench.errors import BadInput
from workbench.provenance import revisions
from workbench.records import journal
from workbench.records.schema import Result
from workbench.records.store import Store

_TRIES = 3
WORKER_WAIT_S = 30  # for a first worker, or for one to replace the last of its kind
_POLL_S = 0.5
_STOP_WAIT_S = 10
_MOST_MODULE_BYTES = 1 << 20


@dataclass
class _Task:
    job: Job
    kind: str
    tries: int = 0
    partial: bytes = b""
    token: str = ""
    lines_said: int = 0
    future: Any = field(default=None, repr=False)


def run(jobs: Sequence[Job], address: str, logs: Path, say: Callable[[str], None]) -> Iterator[Outcome]:
    """Run the jobs on the cluster, and yield each outcome as it comes."""
    try:
        from distributed import Client
    except ImportError:
        raise BadInput(
            "--scheduler needs Dask; install the extra `cluster`, or run: pip install distributed"
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError, RuntimeError, AssertionError, TypeError) as error:
        raise BadInput(f"no scheduler answers at {address}: {error}") from None
    with client:
        dispatcher = _Dispatcher(client, logs, say)
        try:
            yield from dispatcher.run(jobs)
        except KeyboardInterrupt:
            yield from dispatcher.interrupted()
            raise
        finally:
            for where, task in dispatcher.busy.items():
                dispatcher.ask(where, worker.stop, task.token)


class _Dispatcher:
    """It places each task itself. Dask would wait for ever for a worker of a kind that has gone."""

    def __init__(self, client: Any, logs: Path, say: Callable[[str], None]) -> None:
        self._client, self._logs, self._say = client, logs, say
        self._kinds: dict[str, str | None] = {}
        self.busy: dict[str, _Task] = {}

    def run(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        with suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=WORKER_WAIT_S)
        if not (kinds := sorted(set(self._workers().values()))):
            raise BadInput(
                "the scheduler has no worker with kernel-workbench and torch; start `dask worker ADDRESS`"
            )
        queues = {kind: deque(_Task(job, kind) for job in jobs) for kind in kinds}
        last_seen = dict.fromkeys(kinds, time.monotonic())
        while self.busy or any(queues.values()):
            workers = self._workers()
            for where, task in list(self.busy.items()):
                if task.future.status == "finished" or (task.future.status == "error" and where in workers):
                    if outcome := self._collected(task):
                        del self.busy[where]
                        yield outcome
                        continue
                elif where in workers and task.future.status == "pending":
                    self._note_progress(where, task)
                    continue
                self.busy.pop(where).future.cancel()
                self._say(f"Lost the worker of {task.job.title(task.kind)}")
                outcome = self._ended(task, f"its worker was lost {task.tries} times")  # keeps its notebook
                if task.tries < _TRIES:
                    queues[task.kind].appendleft(task)
                else:
                    yield outcome
            for where, kind in workers.items():
                last_seen[kind] = time.monotonic()
                if where not in self.busy and queues.get(kind):
                    self._start(where, queues[kind].popleft())
            for kind, queue in queues.items():
                while queue and time.monotonic() - last_seen[kind] > WORKER_WAIT_S:
                    yield self._ended(queue.popleft(), f"no worker with {kind} is left")
            time.sleep(_POLL_S)

    def interrupted(self) -> Iterator[Outcome]:
        """Stop the running jobs, and keep what they have done."""
        for where, task in self.busy.items():
            self.ask(where, worker.stop, task.token)
        for task in self.busy.values():
            with suppress(Exception):
                task.future.exception(timeout=_STOP_WAIT_S)
            outcome = self._collected(task) if task.future.status == "finished" else None
            yield outcome or self._ended(task, "it was stopped")

    def ask(self, where: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function on one worker. Return None if the worker is gone, or cannot import the workbench."""
        with suppress(Exception):
            return self._client.run(function, *arguments, workers=[where])[where]
        return None

    def _workers(self) -> dict[str, str]:
        present = list(self._client.nthreads())
        for where in present:
            if where not in self._kinds:
                self._kinds[where] = self.ask(where, worker.probe)
                if not self._kinds[where]:
                    self._say(f"Left out the worker {where}: it cannot import kernel-workbench and torch")
        return {where: kind for where in present if (kind := self._kinds[where])}

    def _start(self, where: str, task: _Task) -> None:
        self._say(f"Running {task.job.title(task.kind)} at {where}")
        task.tries, task.token, task.lines_said = task.tries + 1, uuid.uuid4().hex, 0
        parcel = _parcel(task.job, self._logs)
        task.future = self._client.submit(
            worker.perform, task.token, parcel, workers=[where], key=f"job-{task.token}"
        )
        self.busy[where] = task

    def _note_progress(self, where: str, task: _Task) -> None:
        for line in (self.ask(where, worker.progress, task.token) or [])[task.lines_said :]:
            self._say(f"{line} (at {where})")
            task.lines_said += 1
        notebook = self.ask(where, worker.so_far, task.token)
        # papermill may be halfway through writing the notebook.
        with suppress(TypeError, ValueError):
            json.loads(notebook)
            task.partial = notebook

    def _collected(self, task: _Task) -> Outcome | None:
        """Return a finished job's result, or None if it was lost with its worker."""
        try:
            reply = task.future.result(timeout=WORKER_WAIT_S * 4)
        except Exception as error:
            return (
                self._ended(task, f"the worker failed: {error!r}") if task.future.status == "error" else None
            )
        try:
            return conclude(task.job, task.kind, reply.run, _merge(reply, task.job, self._logs), self._logs)
        except BadInput as error:
            return conclude(
                task.job, task.kind, replace(reply.run, stopped=str(error), bad_input=True), [], self._logs
            )

    def _ended(self, task: _Task, reason: str) -> Outcome:
        return conclude(task.job, task.kind, Run(task.partial, stopped=reason), [], self._logs)


def _parcel(job: Job, logs: Path) -> worker.Parcel:
    modules = [each for each in job.path.parent.glob("*.py") if each.stat().st_size <= _MOST_MODULE_BYTES]
    files = {f"notebooks/{each.name}": each.read_bytes() for each in (job.path, *modules)}
    for path in Store(logs, job.path.stem).folder.rglob("*.json*"):
        files[f"logs/{path.relative_to(logs).as_posix()}"] = path.read_bytes()
    home = job.path.resolve().parent
    commit, changed = revisions.provenance(
        home, [job.path.resolve(), *(home / x.name for x in modules)], logs
    )
    variables = {
        revisions.COMMIT: commit or "",
        revisions.UNCOMMITTED: "" if changed is None else str(int(changed)),
        journal.COMMAND: job.command(),
    }
    return worker.Parcel(job, variables, files)


def _at_home(files: dict[str, str], job: Job, logs: Path) -> dict[str, str]:
    """Name a worker's copies of the notebook and its modules as their originals are named here."""
    root, home = revisions.project_root(logs), job.path.resolve().parent
    if home == examples.NOTEBOOKS.resolve() and not home.is_relative_to(root):
        return {}
    copies = {
        Path(name).name: digest for name, digest in files.items() if Path(name).parent.name == "notebooks"
    }
    return {os.path.relpath(home / name, root): digest for name, digest in copies.items()}


def _merge(reply: worker.Reply, job: Job, logs: Path) -> list[Path]:
    """Add a worker's logs to ours.

    They go through the store, so that a name from a worker never becomes a path, and other results are kept.
    """
    for manifest in reply.manifests:
        store, after = Store(logs, manifest.study), None
        declared = {each["declared"] for each in reply.run.events if each.get("of") == manifest.study}
        for entry in manifest.iterations:
            if entry.name in declared:
                files = {operator: _at_home(each, job, logs) for operator, each in entry.files.items()}
                store.declare(
                    entry.name,
                    entry.note,
                    entry.source_hashes,
                    after,
                    manifest.gate,
                    entry.winners,
                    files,
                    entry.user_hashes,
                )
                after = entry.name
                for event in reply.run.events:
                    if (event.get("confirmed"), event.get("within")) == (entry.name, manifest.study):
                        found = [Result(**each) for each in event["found"]]
                        own = {each.operator: files.get(each.operator, {}) for each in found}
                        store.confirm(entry.name, own, found, event["checked"])
    for record in reply.records:
        files = {key: _at_home(each, job, logs) for key, each in record.files.items()}
        store = Store(logs, record.study)
        store.write(record.iteration, record.platform, record.results, record.sources, files)
    return [Store(logs, each.study).folder for each in reply.manifests]
