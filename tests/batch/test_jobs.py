"""Several jobs, here and on a real Dask cluster on loopback. The notebooks import no torch, to start fast."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import pytest

import workbench as wb
from tests.support import python
from workbench.batch import gpus, local
from workbench.batch.job import Job
from workbench.records.frame import read_noting_problems
from workbench.records.store import Store

pytestmark = pytest.mark.slow

PARAMETERS = 'device = "auto"\nlogs = "logs"\ncase = "a"\nsignals = ""'
LOG = """
from beside import GPU, result
from workbench.records import journal
from workbench.records.store import Store
store = Store(logs, "mine")
journal.note(study="mine", folder=str(store.folder), platform=GPU, declared="x", of="mine")
store.declare("x", "", {"op": "h1"}, None, None)
store.write("x", GPU, [result(case + " on " + device)], {})
"""
BESIDE = """
GPU = {"device": "Test GPU", "profile": "nvidia"}
def result(case):
    return dict(case={"name": case}, status="passed", operator="op", origin="measured", source_hash="h1")
"""


def notebook(folder, *cells):
    first = nbformat.v4.new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]})
    nbformat.write(
        nbformat.v4.new_notebook(cells=[first, *map(nbformat.v4.new_code_cell, cells)]), folder / "mine.ipynb"
    )
    (folder / "beside.py").write_text(BESIDE)
    return folder / "mine.ipynb"


def cases_in(folder):
    return sorted(wb.read_logs(folder / "logs", "mine").case)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def test_a_job_that_fails_dies_or_hangs_fails_alone_and_keeps_its_notebook(tmp_path):
    faults = "import os, time\n{'raises': lambda: 1 / 0, 'dies': lambda: os._exit(1), 'fine': int}[case]()"
    notebook(tmp_path, "print('so far')", faults, LOG)
    (tmp_path / "plan.yaml").write_text(
        "studies: [mine.ipynb]\ndevices: cpu\ngrid: {case: [raises, dies, fine]}"
    )
    finished = python("-m", "workbench", "run", "plan.yaml", cwd=tmp_path)
    assert finished.returncode == 1 and "Summary: 1 passed, 2 failed." in finished.stdout
    assert cases_in(tmp_path) == ["fine on cpu"]
    assert ['"so far\\n"' in path.read_text() for path in tmp_path.glob("logs/mine/*.ipynb")] == [True] * 3


def test_a_timeout_ends_the_whole_job(tmp_path):
    path = notebook(tmp_path, *["import time; time.sleep(1)"] * 200)
    [outcome] = local.run({"cpu": [Job(path, timeout_s=4)]}, tmp_path / "logs", print)
    [problem] = outcome.problems
    assert problem.startswith("it took over 4 s") and problem.endswith("; raise --timeout")
    assert problem in outcome.executed.read_text()


def test_devices_run_side_by_side_and_each_takes_one_job_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "visible", lambda: [gpus.Gpu("Test GPU", uuid) for uuid in "ab"])
    meet = """
import pathlib, time
folder = pathlib.Path(signals)
(folder / f"busy {device}").touch(exist_ok=False)
(folder / f"came {device}").touch()
while len(list(folder.glob("came *"))) < 2:
    time.sleep(0.05)
(folder / f"busy {device}").unlink()
"""
    path = notebook(tmp_path, meet, LOG)
    jobs = [Job(path, {"case": case, "signals": str(tmp_path)}, case, timeout_s=120) for case in "ab"]
    outcomes = local.run({"cuda:0": jobs, "cuda:1": jobs}, tmp_path / "logs", print)
    assert [each.problems for each in outcomes] == [[]] * 4
    assert cases_in(tmp_path) == ["a on cuda:0", "a on cuda:1", "b on cuda:0", "b on cuda:1"]


def test_a_worker_that_is_killed_mid_run_loses_no_record(tmp_path):
    # The first job to get here names its worker, and waits to be killed with it.
    hang = """
import contextlib, os, time
with contextlib.suppress(FileExistsError), open(signals, "x") as file:
    print(os.getppid(), file=file, flush=True)
    time.sleep(600)
"""
    (home := tmp_path / "home").mkdir()
    notebook(home, LOG, hang)
    (home / "plan.yaml").write_text(
        f"studies: [mine.ipynb]\nparameters: {{signals: {tmp_path}/pid}}\ngrid: {{case: [a, b, c]}}"
    )
    processes = []

    def start(*arguments, cwd=tmp_path, **options):
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        processes.append(
            subprocess.Popen([sys.executable, "-m", *arguments], cwd=cwd, env=variables, **options)
        )
        return processes[-1]

    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    try:
        start("dask", "scheduler", *loopback, "--port", "0", "--scheduler-file", "scheduler.json")
        text = wait_for(
            lambda: "".join(each.read_text() for each in tmp_path.glob("scheduler.json")).partition("tcp://")[
                2
            ]
        )
        address = "tcp://" + text.partition('"')[0]
        for _ in range(2):
            start("dask", "worker", address, *loopback, "--no-nanny", "--nthreads", "1")
        command = start(
            "workbench",
            "run",
            "plan.yaml",
            "--scheduler",
            address,
            cwd=home,
            stdout=subprocess.PIPE,
            text=True,
        )
        victim = int(wait_for(lambda: "".join(each.read_text() for each in tmp_path.glob("pid"))))
        assert victim in [each.pid for each in processes[1:3]]
        os.kill(victim, signal.SIGKILL)
        output, _ = command.communicate(timeout=240)
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()
    assert command.returncode == 0 and output.count("Lost the worker") == 1, output
    assert cases_in(home) == ["a on cpu", "b on cpu", "c on cpu"]
    assert len(list(home.glob("logs/mine/test-gpu.*.ipynb"))) == 3


WRITER = """
import itertools, sys
from beside import GPU, result
from workbench.records.store import Store
for n in itertools.count():
    Store("logs", "mine").write("x", GPU, [result(f"{sys.argv[1]} {n}") | {"padding": "x" * 20_000}], {})
    print(f"{sys.argv[1]} {n}", flush=True)
"""


def test_kills_during_writes_tear_nothing_and_lose_nothing_acknowledged(tmp_path):
    (tmp_path / "beside.py").write_text(BESIDE)
    Store(tmp_path / "logs", "mine").add_iteration("x")
    acknowledged = set()
    for turn in range(4):
        writers = [
            subprocess.Popen(
                [sys.executable, "-c", WRITER, f"{turn}{name}"],
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                text=True,
            )
            for name in "ab"
        ]
        for writer in writers:
            with writer:
                acknowledged |= {writer.stdout.readline().strip() for _ in range(3)}
                time.sleep(0.003 * turn)
                writer.kill()
                acknowledged |= set(writer.stdout.read().splitlines())
        rows, problems = read_noting_problems(tmp_path / "logs", "mine")
        assert problems == [] and acknowledged <= set(rows.case)
