"""No pass outlives an edit, and no result goes stale without one."""

import ctypes
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import workbench as wb
from workbench.cli import main
from workbench.provenance import live_notebook, user_files
from workbench.reporting.document import report

pytestmark = pytest.mark.slow

STUDY = """
import torch, workbench as wb
from torch import nn

def gradient(grad, x):
    return grad * 2 * x

@wb.elementwise(backward=gradient)
def square(x):
    return x * x

@torch.library.custom_op("edits::scaled", mutates_args=())
def scaled(x: torch.Tensor) -> torch.Tensor:
    return x * 1.0
scaled.register_autograd(lambda _, grad: grad)
scaled.register_fake(torch.empty_like)

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.activation = nn.LeakyReLU(0.1)
        self.register_buffer("_table", torch.tensor(1.0))

    def forward(self, x):
        return scaled(square(self.activation(x)).mean(-1)) * self._table

def reference(x):
    return nn.functional.leaky_relu(x, 0.1).square().mean(dim=-1)

class Stop:
    _at = None

def stopping(x):
    if x.shape[0] == Stop._at:
        raise KeyboardInterrupt
    return MINE(x)

MINE, UNUSED = Mine(), 1

def run(only=(), stop_at=None, rows=(4, 6)):
    Stop._at = stop_at
    cases = [wb.Case("float32", (each, 8)) for each in rows]
    study = wb.Study("s", reference, cases, device="cpu", backward=True, budget=0, only=only)
    study.iterate("first", lambda x: MINE(x))
    study.iterate("last", stopping)
"""
EDITS = {
    "backward": ("grad * 2", "grad * 3"),
    "reference": ("mean(dim", "sum(dim"),
    "submodule": ("LeakyReLU(0.1", "LeakyReLU(0.5"),
    "custom operator": ("x * 1.0", "x * 1.5"),
    "private buffer": ("tensor(1.0", "tensor(1.5"),
}
HARMLESS = "Mine(), 1", "Mine(), 2"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the study as its file now stands. Its first run is also logged as a GPU's."""
    monkeypatch.chdir(tmp_path)
    Path("study.py").write_text(STUDY)

    def run(**options):
        scope = {"__name__": "study"}
        monkeypatch.setattr(user_files, "_loaded", {})
        monkeypatch.setattr("linecache.cache", {})
        exec(compile(Path("study.py").read_text(), str(tmp_path / "study.py"), "exec"), scope)
        scope["run"](**options)

    run()
    for path in Path("logs/s").glob("*/cpu.interpreter.json"):
        record = json.loads(path.read_text()) | {"platform": {"device": "GPU", "profile": "nvidia"}}
        path.with_name("gpu.nvidia.json").write_text(json.dumps(record))
    return run


def edit(old, new):
    assert old in STUDY
    Path("study.py").write_text(Path("study.py").read_text().replace(old, new))


def verdicts():
    """Give the report's headline and the gate's exit status."""
    text = report.export(Path("logs"), "s").read_text()
    return re.search(r"\*\*(.*?)\.\*\*", text)[1], CliRunner().invoke(
        main, ["compare", "logs", "logs"]
    ).exit_code


def stale():
    rows = wb.read_logs("logs", "s")
    return {(row.iteration, row.platform[:3]) for row in rows[rows.stale].itertuples()}


def as_released():
    """Take out the keys that the first logs of format 1 lack."""
    for path in Path("logs/s").rglob("*.json"):
        document = json.loads(path.read_text())
        for each in [document, *document.get("results", ())]:
            each.pop("files", None), each.pop("behaviour", None)
        for each in document.get("iterations", ()):
            each.pop("behaviours")
        path.write_text(json.dumps(document))


@pytest.mark.parametrize("name", EDITS)
def test_only_a_check_renews_a_result(name, run):
    assert verdicts() == ("Passed", 0)
    edit(*EDITS[name])
    assert verdicts() == ("Not checked", 1)
    run(only="no such iteration")
    assert len(stale()) == 4 and verdicts() == ("Not checked", 1)
    run()
    assert stale() == {("first", "GPU"), ("last", "GPU")} and verdicts() == ("Wrong", 1)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("stop_at", [4, 6])
def test_an_interrupted_check_renews_nothing_else(stop_at, released, run):
    if released:
        as_released()
    edit(*HARMLESS)
    with pytest.raises(KeyboardInterrupt):
        run(stop_at=stop_at)
    assert {("last", "CPU"), ("last", "GPU")} <= stale()
    assert verdicts() == ("Not checked" if stop_at == 4 else "Passed, with gaps", 1)


def test_a_cpu_check_vouches_for_the_cases_on_which_it_saw_the_same_code(run):
    edit(*HARMLESS)
    run(only="no such iteration")
    assert stale() == {("last", "CPU"), ("last", "GPU")}
    run(rows=[4])
    assert set(wb.read_logs("logs", "s").query("stale").case) == {"float32 6x8"}
    run(rows=[6])
    assert not stale() and verdicts() == ("Passed", 0)


@pytest.mark.parametrize("run_before_the_edit", [False, True])
def test_released_logs_stay_current_until_an_edit(run_before_the_edit, run):
    as_released()
    assert not stale() and verdicts() == ("Passed", 0)
    if run_before_the_edit:
        run(only="first")
        assert not stale() and verdicts() == ("Passed", 0)
    edit(*HARMLESS)
    run()
    assert stale() == (set() if run_before_the_edit else {("first", "GPU"), ("last", "GPU")})


def test_logs_that_were_copied_away_from_their_code_are_not_stale(run, tmp_path_factory, monkeypatch):
    shutil.copytree("logs", (elsewhere := tmp_path_factory.mktemp("elsewhere")) / "logs")
    monkeypatch.chdir(elsewhere)
    assert verdicts() == ("Passed", 0)


def test_an_extension_never_gets_a_tensor_without_memory(tmp_path):
    def through_ctypes(x):
        out = torch.empty_like(x := x.contiguous())
        ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
        return out

    study = wb.Study("s", torch.clone, [wb.Case("int8", 8)], device="cpu", logs=tmp_path)
    assert set(study.iterate("x", through_ctypes).status) == {"passed"}


def test_a_live_notebook_counts_as_it_ran(tmp_path, monkeypatch):
    cells = [{"id": key, "cell_type": "code", "source": f"{key} = 1"} for key in "abc"]
    (path := tmp_path / "n.ipynb").write_text(json.dumps({"cells": cells}))
    saved_at = path.stat().st_mtime
    ran = {"gone": ("gone = 1", saved_at - 1), "b": ("b = 2", saved_at - 1), "new": ("new = 1", saved_at + 1)}
    monkeypatch.setattr(live_notebook, "_ran", ran)
    sources = [each["source"] for each in json.loads(live_notebook.as_run(path))["cells"]]
    assert sources == ["a = 1", "b = 2", "new = 1", "c = 1"]
