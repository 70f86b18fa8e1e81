"""Scripts as studies, and progress. Only the first script imports torch, so that the others start fast."""

import json

import pytest
from click.testing import CliRunner

import workbench as wb
from tests.support import ROOT, result
from workbench.batch import gpus, local, watching, worker
from workbench.batch.job import Job
from workbench.cli import main
from workbench.records import journal

STUDY = """
import sys, torch, workbench as wb
cases = [wb.Case("int8", int(sys.argv[2]))]
study = wb.Study("mine", torch.neg, cases, device="cuda:7", logs="its own", skip=("sizes", "layouts"))
study.iterate("wrong", lambda x: x)
study.iterate("right", lambda x: 0 - x)
"""
DECLARES = "from workbench.records import journal\njournal.note(declared='x', of='mine')\n"
TELLS = f"""{DECLARES}
import json, os, sys
seen = [sys.argv[1:], __name__, os.environ["CUDA_VISIBLE_DEVICES"], *journal.overruled(None, "its own")]
open("seen", "a").write(json.dumps(seen) + "\\n")
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(code, *arguments):
    with open("study.py", "w") as file:
        file.write(code)
    return CliRunner().invoke(main, ["run", "--device", "cpu", "study.py", *arguments])


def seen():
    with open("seen") as file:
        return [*map(json.loads, file)]


@pytest.mark.slow
def test_a_wrong_kernel_exits_1_on_the_device_and_in_the_logs_that_were_asked_for(tmp_path):
    outcome = run(STUDY, "--logs", "asked", "--", "--size", "24")
    assert outcome.exit_code == 1 and "wrong: neg, int8 24 full: wrong" in outcome.output
    assert "study.py on cpu: wrong: 2 problems" in outcome.output and "right: done" in outcome.output
    rows = wb.read_logs("asked", "mine")
    assert rows.status.tolist() == ["wrong"] * 2 + ["passed"] * 2 and not (tmp_path / "its own").exists()
    assert rows.environment[0]["command"] == "workbench run study.py -- --size 24"


def test_a_script_gets_its_arguments_and_keeps_its_own_logs():
    words = ["--logs", "a b", "--", "other.py", "$HOME"]
    assert run(TELLS, "--", *words).exit_code == 0
    assert CliRunner().invoke(main, ["run", "--device", "cpu", "--", "study.py", "study.py"]).exit_code == 0
    assert seen() == [[each, "__main__", "-1", "cpu", "its own"] for each in (words, [], [])]


def test_each_job_sees_only_its_own_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "visible", lambda: [gpus.Gpu("Test GPU", each) for each in "ab"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-3")
    (path := tmp_path / "study.py").write_text(TELLS)
    queues = {device: [Job(path, arguments=[device])] for device in ("cuda:0", "cuda:1")}
    assert [each.problems for each in local.run(queues, tmp_path, print)] == [[], []]
    assert [[each[0], *each[2:]] for each in sorted(seen())] == [
        [["cuda:0"], "5", "cuda:0", str(tmp_path)],
        [["cuda:1"], "GPU-3", "cuda:0", str(tmp_path)],
    ]


def test_a_worker_runs_a_script_into_the_logs_that_it_sends_back(monkeypatch):
    monkeypatch.setattr(worker, "kind", lambda: "cpu")
    code = f"{DECLARES}raise SystemExit(journal.overruled(None, 'its own')[1])"
    job = Job(ROOT / "study.py", own_logs=True)
    reply = worker.perform("token", worker.Parcel(job, {}, {"notebooks/study.py": code.encode()}))
    assert reply.run.stopped.endswith("/logs')")


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("raise SystemExit(0)", 0, "Passed: study.py on cpu"),
        ("journal.note(iteration='x', problems=['0.5x is below the gate'])", 1, "x: 0.5x is below the gate"),
        ("def f():\n    1 / 0\nf()", 1, "line 5 failed: ZeroDivisionError"),
        ("def f(:", 1, "the script failed: SyntaxError"),
        ("raise SystemExit('no data')", 1, "the script ended with sys.exit('no data')"),
        ("import os; os._exit(0)", 1, "the script died with exit status 0"),
        ("import atexit, os; atexit.register(os._exit, 3)", 1, "the script died with exit status 3"),
        ("import os; os.kill(os.getpid(), 9)", 1, "the script died of SIGKILL"),
        ("import argparse; argparse.ArgumentParser().error('no')", 2, "sys.exit(2)"),
        ("from workbench.errors import BadInput; raise BadInput('no such dtype')", 2, "  no such dtype\n"),
    ],
)
def test_the_way_a_script_ends_sets_the_exit_status(code, status, message):
    outcome = run(DECLARES + code)
    assert outcome.exit_code == status and message in outcome.output


@pytest.mark.parametrize(
    ("code", "arguments", "status", "message"),
    [
        ("import time; time.sleep(600)", ["--timeout", "0.3"], 1, "it took over 0.3 s; raise --timeout"),
        ("print('all is well')", [], 2, "ran no iteration of a Study"),
        ("", ["-p", "size", "4"], 2, "put its arguments after --"),
        ("", ["--size", "4"], 2, "arguments go after --"),
        ("", ["absent.py"], 2, "there is no script 'absent.py'"),
    ],
)
def test_a_script_that_judges_nothing_does_not_pass(code, arguments, status, message):
    outcome = run(code, *arguments)
    assert outcome.exit_code == status and message in outcome.output


def test_progress_names_what_ended_and_breaks_a_silence(tmp_path, monkeypatch):
    monkeypatch.setenv(journal.VARIABLE, str(path := tmp_path / "journal"))
    lines = []
    progress = watching.Progress(path, lambda line: lines.append(line.split("  ")[-1]), lambda: "job")
    journal.note(entered={"iteration": "skipped"})
    journal.note(entered=None, iteration="skipped", problems=[])
    journal.note(entered={"iteration": "slow"})
    journal.note(running={"result": result("large"), "activity": "timing"})
    last = json.dumps({"entered": None, "iteration": "slow", "problems": ["it is wrong"]}) + "\n"
    for part, silence in ((last[:9], 600), ("", 0), (last[9:], 600)):
        monkeypatch.setattr(watching, "_SILENCE_S", silence)
        with path.open("a") as file:
            file.write(part)
        progress.update()
    assert lines == ["job: slow: timing op, large", "job: slow: 1 problem"]


@pytest.mark.gpu
def test_a_script_is_timed_on_the_gpu_and_held_to_its_gate(tmp_path):
    (tmp_path / "study.py").write_text(
        "import torch, workbench as wb\n"
        "study = wb.Study('mine', torch.neg, [wb.Case('int32', 1 << 20)], device='cpu', gate=100)\n"
        "study.iterate('right', lambda x: 0 - x)"
    )
    outcome = CliRunner().invoke(main, ["run", "study.py", "--device", "all"])
    assert outcome.exit_code == 1 and "is below the gate of 100x" in outcome.output
    assert wb.read_logs("logs", "mine").ratio.max() > 0


@pytest.mark.slow
def test_a_mistake_may_not_be_the_last_iteration():
    study = "wb.Study('s', lambda x: x.sum(-1), [wb.Case('float32', (2, 4))], budget=0)"
    lines = [f"study.iterate('{name}', lambda x: x.mean(-1), mistake=True)" for name in ("first", "last")]
    outcome = run("\n".join(["import workbench as wb", f"study = {study}", *lines]))
    assert outcome.exit_code == 1 and "last: a study's last iteration" in outcome.output
    assert "  first:" not in outcome.output
