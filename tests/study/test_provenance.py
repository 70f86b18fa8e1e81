"""Which code and contract the logs describe, and what the gate does when that code has changed since."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from click.testing import CliRunner

import workbench as wb
from tests.support import commit, git
from workbench.cli import main
from workbench.provenance import code_files

pytestmark = pytest.mark.slow

KERNEL = "def negate(x):\n    from my_settings import ZERO\n\n    return ZERO - x\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "my_kernel.py").write_text(KERNEL)
    (folder / "my_settings.py").write_text("ZERO = 0\n")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("WORKBENCH_COMMIT", raising=False)
    yield folder
    for name in ("my_kernel", "my_settings"):
        sys.modules.pop(name, None)


def run(logs="logs", reference=torch.neg, **options):
    study = wb.Study("s", reference, [wb.Case("int8", 8)], device="cpu", logs=logs, skip=("sizes", "layouts"))
    study.iterate("x", importlib.import_module("my_kernel").negate, again=True, **options)
    facts = study.results().environment.iloc[-1]
    return facts["commit"], facts["uncommitted_changes"]


def compare(*arguments):
    outcome = CliRunner().invoke(main, ["compare", *arguments])
    return outcome.exit_code, outcome.output.replace("\\", "")


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("my_kernel.py", '"""Prose."""\n# A comment.\n' + KERNEL.replace("ZERO - x", "(ZERO-x)"), 0),
        ("unrelated.py", "ZERO = 1", 0),
        ("my_kernel.py", KERNEL.replace("-", "+"), 1),
        ("my_settings.py", "ZERO = 1", 1),
        ("my_settings.py", None, 1),
    ],
)
def test_an_edit_since_the_last_run_fails_the_gate(name, text, status, project):
    run()
    base = commit(project)
    Path(name).write_text(text) if text else Path(name).unlink()
    in_the_tree = compare(base, "logs")
    assert compare(base, base)[0] == 0
    commit(project)
    for code, output in (in_the_tree, compare(base, "HEAD")):
        assert (code, f"{name} changed since" in output) == (status, bool(status)), output
        assert "could not be checked" not in output


@pytest.mark.parametrize("place", ["ignored", "submodule"])
def test_a_file_that_no_revision_holds_is_not_taken_for_deleted(place, project, monkeypatch):
    (project / place).mkdir()
    Path("my_settings.py").rename(f"{place}/my_settings.py")
    Path(".gitignore").write_text("ignored/")
    monkeypatch.syspath_prepend(project / place)
    if place == "submodule":
        commit(project / place)
    commit(project)
    run()
    code, output = compare("logs", commit(project))
    assert code == 0 and ("could not be checked" in output) == (place == "submodule")


def test_an_edit_that_was_never_loaded_does_not_count_as_run(project):
    run()
    Path("my_settings.py").write_text("ZERO = 1")
    head = commit(project)
    assert run() == (head, True) and compare("logs", "logs")[0] == 1
    Path("my_settings.py").write_text("ZERO = 1 - 1")
    importlib.reload(sys.modules["my_settings"])
    run()
    assert compare("logs", "logs")[0] == 0


def test_logs_that_name_no_files_are_held_to_their_source_text(project):
    run()
    manifest = json.loads(Path("logs/s/manifest.json").read_text())
    del manifest["iterations"][0]["files"]
    Path("logs/s/manifest.json").write_text(json.dumps(manifest))
    record = json.loads((path := Path("logs/s/x/cpu.interpreter.json")).read_text())
    for each in (record, *record["results"]):
        del each["files"]
    path.write_text(json.dumps(record))
    base = commit(project)
    code, output = compare(base, "logs")
    assert code == 0 and "could not be checked: s" in output
    Path("my_kernel.py").write_text(KERNEL.replace("-", "+"))
    for code, output in (compare(base, "logs"), compare(base, commit(project))):
        assert code == 1 and "the function negate changed since" in output


def test_a_record_names_the_commit_of_the_kernel_wherever_it_is_run_from(project, tmp_path, monkeypatch):
    Path("my_kernel.py").rename("../later.py")
    first = commit(project)
    shutil.move("../later.py", "my_kernel.py")
    assert run() == (first, True)
    second = commit(project)
    assert [run(), run()] == [(second, False)] * 2
    second = commit(project)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    commit(elsewhere)
    monkeypatch.chdir(elsewhere)
    assert run() == (second, False)
    monkeypatch.setenv("WORKBENCH_COMMIT", "copied")
    assert run() == ("copied", None)


@pytest.mark.parametrize(
    "options", [{"ulps": 10**6}, {"reference": wb.Operator("neg", torch.neg, ulps={torch.int8: 10**6})}]
)
def test_a_contract_loosened_by_either_route_fails_the_gate(options, project):
    run("base")
    run("new", **options)
    code, output = compare("base", "new")
    assert code == 1 and "contract changed" in output and "=1000000" in output


def test_only_the_code_of_a_notebook_counts():
    def digest(*cells):
        return code_files.digest(
            "a.ipynb", nbformat.writes(nbformat.v4.new_notebook(cells=[*cells])).encode()
        )

    code, printed = nbformat.v4.new_code_cell, [nbformat.v4.new_output("stream", text="1")]
    first = digest(code("%time f()\nx = 1"))
    assert first == digest(
        nbformat.v4.new_markdown_cell("Hm."), code("%time f()\nx=1  # one", outputs=printed)
    )
    assert len({first, digest(code("%time f()\nx = 1.0")), digest(code("%time g()\nx = 1"))}) == 3


LOGGING = """
from kernel import TIME
from workbench.records.store import Store
Store(logs, "s").declare("x", "", {"op": "h"}, None, None)
timed = dict(case={"name": "c"}, operator="op", origin="measured", status="passed", source_hash="h")
timed |= dict(ratio=20 / TIME, time_us={"candidate": TIME, "baseline": 20})
Store(logs, "s").write("x", {"device": "Test GPU", "profile": "nvidia"}, [timed], {})
"""


def test_one_call_runs_and_compares_a_kernel_at_two_revisions(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{project}:{Path(wb.__file__).parents[1]}")
    parameters = nbformat.v4.new_code_cell('device = logs = ""', metadata={"tags": ["parameters"]})
    nbformat.write(
        nbformat.v4.new_notebook(cells=[parameters, nbformat.v4.new_code_cell(LOGGING)]), "s.ipynb"
    )
    Path("kernel.py").write_text("TIME = 10")
    commit(project)
    Path("kernel.py").write_text("TIME = 30")
    code, output = compare("main", ".", "--run", "s.ipynb", "--device", "cpu")
    assert code == 1 and "+200.0% | FAIL: slower" in output
    assert git("status", "--short", "-uno", cwd=project) == "M kernel.py"
    assert compare("main", "nope", "--run", "s.ipynb")[0] == 2
