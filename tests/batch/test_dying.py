"""A run or a check that crashes, hangs, exits or is stopped says so, and keeps what it had."""

import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import nbformat
import pytest
import torch
from click.testing import CliRunner

import workbench as wb
from tests.support import python, result
from workbench.batch import cluster, gpus, kernel, local, recovery, worker
from workbench.batch.job import Job
from workbench.cli import main
from workbench.records import journal
from workbench.reporting.document import report

pytestmark = pytest.mark.slow

STUDY = """
import ctypes, torch, workbench as wb
cases = [wb.Case("int8", size, name=f"of {size}") for size in (50, 77, 90)]
study = wb.Study("mine", torch.neg, cases, device=device, logs=logs, skip=("sizes", "layouts"))
study.iterate("first", lambda x: 0 - x)
"""
CRASH = 'study.iterate("second", lambda x: ctypes.string_at(0) if len(x) == 77 else 0 - x)'


def notebook(folder, *cells):
    first = nbformat.v4.new_code_cell('device = logs = ""', metadata={"tags": ["parameters"]})
    cells = [first, *map(nbformat.v4.new_code_cell, cells)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "mine.ipynb")
    return folder / "mine.ipynb"


def errors_in(path):
    cells = nbformat.read(path, 4).cells
    assert "An Exception was encountered" in cells[0].source
    return {x.source: each.evalue for x in cells for each in x.get("outputs", ()) if "evalue" in each}


def test_a_segfault_is_named_by_the_command_the_notebook_and_the_report(tmp_path):
    path, logs = notebook(tmp_path, STUDY, CRASH, 'study.iterate("third", torch.neg)'), tmp_path / "logs"
    outcome = CliRunner().invoke(main, ["run", str(path), "--device", "cpu", "--logs", str(logs)])
    reason = "died of SIGSEGV in cell 4, in the iteration 'second', while checking neg, of 77"
    assert outcome.exit_code == 1 and reason in outcome.output
    assert reason in errors_in(logs / "mine/cpu.interpreter.ipynb")[CRASH]
    rows = wb.read_logs(logs, "mine")
    assert rows[rows.iteration == "second"].status.tolist() == ["passed", "passed", "failed", "missing"]
    summary = report.export(logs, "mine").read_text().partition("## Iterations")[0]
    assert "1 failed, 0 not run, 0 stale, 1 missing" in summary and reason in summary
    path.write_text(path.read_text().replace("== 77", "== 78"))
    assert "mine.ipynb changed since" in CliRunner().invoke(main, ["compare", str(logs), str(logs)]).output


@pytest.mark.parametrize(("blame", "status"), [(True, "failed"), (False, "passed")])
def test_a_death_in_a_second_run_replaces_only_the_case_that_caused_it(blame, status, tmp_path, monkeypatch):
    monkeypatch.setenv(journal.VARIABLE, str(tmp_path / "journal"))
    study = wb.Study(
        "s", torch.neg, [wb.Case("int8", 8)], device="cpu", logs=tmp_path, skip=("sizes", "layouts")
    )
    for name in ("early", "late"):
        study.iterate(name, lambda x: 0 - x)
    events = journal.read(tmp_path / "journal")
    until = next(place for place, each in enumerate(events) if each.get("running")) + 1
    assert "'early', while checking neg" in recovery.recover(events[:until], "it hung", blame)
    assert recovery.recover(events, "it hung", blame) == "it hung"
    assert study.results().status.tolist() == [status, "passed", "passed", "passed"]
    assert ("it hung" in report.export(tmp_path, "s").read_text()) == blame


def test_a_launcher_that_exits_has_failed(tmp_path):
    study = wb.Study("s", torch.neg, [wb.Case("int8", 8)], device="cpu", logs=tmp_path)
    with pytest.raises(SystemExit):
        study.iterate("x", lambda x: sys.exit())
    assert study.results().status.tolist() == ["failed", "missing"]


def test_sys_exit_in_a_cell_fails_the_job(tmp_path):
    path = notebook(tmp_path, leaving := "import sys; sys.exit()", "print('the rest')")
    [outcome] = local.run({"cpu": [Job(path)]}, tmp_path / "logs", print)
    assert (
        outcome.problems
        == ["sys.exit() ended the notebook in cell 3"]
        == [errors_in(outcome.executed)[leaving]]
    )


def test_output_that_lags_does_not_fail_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "_OUTPUT_LAG_S", 0)
    path = notebook(tmp_path, "for i in range(200): print(i, flush=True)")
    [outcome] = local.run({"cpu": [Job(path)]}, tmp_path / "logs", print)
    assert outcome.problems == [] and outcome.executed.exists()


def test_an_error_of_papermill_fails_only_its_own_job(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel.papermill, "execute_notebook", lambda *_, **__: result()["nothing"])
    outcomes = local.run({"cpu": [Job(notebook(tmp_path))] * 2}, tmp_path / "logs", print)
    assert [each.problems for each in outcomes] == [["papermill raised KeyError: 'nothing'"]] * 2


def test_sigterm_keeps_the_notebook(tmp_path):
    path = notebook(tmp_path, waiting := "import time; open('ready', 'w').close(); time.sleep(600)")
    command = [sys.executable, "-m", "workbench", "run", path, "--device", "cpu"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "ready").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 1 and "it was stopped in cell 3" in errors and "Traceback" not in errors
    assert errors_in(tmp_path / "logs/mine/cpu.interpreter.ipynb") == {waiting: "it was stopped in cell 3"}


@pytest.mark.parametrize(
    ("body", "timeout", "words"),
    [
        ("__import__('os').kill(__import__('os').getpid(), 9)", 60, "the process died of SIGKILL"),
        ("__import__('os')._exit(0)", 60, "the process died with exit status 0"),
        ("raise SystemExit", 60, "it raised SystemExit"),
        ("while True: pass", 2, "it took over 2 s"),
    ],
)
def test_a_check_that_dies_or_hangs_has_failed(body, timeout, words, tmp_path):
    (tmp_path / "k.py").write_text(f"def f(x):\n    {body}\n")
    options = f"--against torch.neg --dtype int8 --device cpu --timeout {timeout}".split()
    outcome = CliRunner().invoke(main, ["check", f"{tmp_path}/k.py:f", *options])
    assert outcome.exit_code == 1 and f": failed: {words}" in outcome.output, outcome.output
    assert "k.py:f" in outcome.output


def test_jobs_take_turns_by_the_uuid_of_their_gpu(monkeypatch):
    def gets_its_turn(device, *uuids):
        monkeypatch.setattr(gpus, "visible", lambda: [gpus.Gpu("Test GPU", each) for each in uuids])
        (timer := threading.Timer(0.4, (stop := threading.Event()).set)).start()
        with gpus.alone_on(device, stop):
            timer.cancel()
            return not stop.is_set()

    monkeypatch.setattr(gpus, "visible", lambda: [gpus.Gpu("Test GPU", "a")])
    with gpus.alone_on("cuda:0", threading.Event()):
        assert gets_its_turn("cuda:0", "b") and not gets_its_turn("cuda:1", "b", "a")


@pytest.mark.gpu
def test_a_gpu_is_known_by_its_uuid():
    properties = torch.cuda.get_device_properties(0)
    assert gpus.visible()[0] == (properties.name, str(properties.uuid))


def test_a_worker_that_is_busy_with_another_command_is_not_left_out(tmp_path, monkeypatch):
    from distributed import Client, Event

    monkeypatch.setattr(worker, "kind", lambda: "cpu")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(processes=False, protocol="tcp://", n_workers=1, threads_per_worker=1, **options) as client:
        began, may_end = Event("began", client), Event("may end", client)
        other = client.submit(lambda: (Event("began").set(), Event("may end").wait(30)))
        began.wait(30)
        kinds = cluster._Dispatcher(client, tmp_path, print)._workers()
        assert [*kinds.values()] == ["cpu"] and not other.done()
        may_end.set()


def is_running(pid):
    return (status := Path(f"/proc/{pid}/status")).exists() and "zombie" not in status.read_text()


def test_a_job_ends_with_its_killed_parent_and_keeps_each_finished_result(tmp_path):
    hanging = """
import os, subprocess, time
def hang():
    open("pids.partial", "w").write(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
    os.rename("pids.partial", "pids")
    time.sleep(600)
study.iterate("second", lambda x: hang() if len(x) == 90 else 0 - x)
"""
    (tmp_path / "s.py").write_text('device, logs = "cpu", "logs"' + STUDY + hanging)
    with subprocess.Popen(
        [sys.executable, "-m", "workbench", "run", "s.py", "--device", "cpu"], cwd=tmp_path
    ) as parent:
        while not (tmp_path / "pids").exists() and parent.poll() is None:
            time.sleep(0.05)
        parent.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, (tmp_path / "pids").read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    rows = wb.read_logs(tmp_path / "logs", "mine")
    assert rows[rows.iteration == "second"].status.tolist() == ["passed"] * 3 + ["missing"]
    assert "it was killed" in report.export(tmp_path / "logs", "mine").read_text()


def test_a_run_that_dies_between_iterations_shows_until_one_ends(tmp_path):
    logs = tmp_path / "logs"
    for ending, dies in (("import os; os._exit(3)", True), ("pass", False)):
        (tmp_path / "s.py").write_text(f'device, logs = "cpu", {str(logs)!r}{STUDY}{ending}')
        list(local.run({"cpu": [Job(tmp_path / "s.py")]}, logs, print))
        text = report.export(logs, "mine").read_text()
        assert ("A run did not finish** on CPU" in text, "**Passed.**" in text) == (dies, not dies)
        assert CliRunner().invoke(main, ["compare", str(logs), str(logs)]).exit_code == dies


def test_a_full_disk_gets_one_line_and_blames_no_kernel(tmp_path):
    filling = """
import errno, os
def full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
study.iterate("second", lambda x: setattr(os, "fsync", full) or 0 - x)
"""
    (tmp_path / "s.py").write_text('device, logs = "cpu", "logs"' + STUDY + filling)
    finished = python("-m", "workbench", "run", "s.py", "--device", "cpu", cwd=tmp_path)
    [line] = finished.stderr.splitlines()
    assert finished.returncode == 2 and "No space left on device" in line and "logs/mine" in line
    assert set(wb.read_logs(tmp_path / "logs", "mine").status) == {"passed"}
