"""`study.profile` and `workbench profile` with the real ncu."""

import re
import shutil

import nbformat
import pytest
import torch

import workbench as wb
from tests.support import python

pytestmark = pytest.mark.slow

needs_ncu = pytest.mark.skipif(not shutil.which("ncu"), reason="needs ncu")

CELLS = [
    "device = 'auto'\nlogs = 'logs'",
    """
import torch, triton, triton.language as tl, workbench as wb

@triton.jit
def doubled(x):
    return x + x

@wb.elementwise
def twice(x):
    return doubled(x)

@triton.autotune([triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 2048})], key=[])
@triton.jit
def twice_kernel(source, target, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + i, doubled(tl.load(source + i, i < n)), i < n)

def autotuned(x):
    out = torch.empty_like(x)
    twice_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())
    return out
""",
    """
cases = [wb.Case("float32", 1 << 26)]
study = wb.Study("cells", lambda x: x * 2, cases, device=device, logs=logs, skip=("sizes", "layouts"))
study.tune("tuned", twice, {"block": [512, 1024], "warps": [2, 4]})
study.profile("tuned", autotuned, keep="100%.ncu-rep")
study.roofline()
""",
]


@pytest.mark.gpu
@needs_ncu
@pytest.mark.xdist_group("ncu")
def test_kernels_of_a_cell_are_profiled_once_each_and_never_their_tuning_trials(tmp_path):
    cells = [nbformat.v4.new_code_cell(each) for each in CELLS]
    cells[0].metadata["tags"] = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "cells.ipynb")
    finished = python("-m", "workbench", "run", "cells.ipynb", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    [executed] = tmp_path.glob("logs/cells/*.ipynb")
    profiles = wb.read_logs(tmp_path / "logs", "cells").dropna(subset="ratio").profile.tolist()
    kernels = [[launch["kernel"] for launch in each.get("candidate", ())] for each in profiles]
    assert kernels == [["flat"], ["twice_kernel"]], nbformat.read(executed, 4).cells[-1].outputs[:-1]
    assert (tmp_path / "100%.ncu-rep").stat().st_size > 0
    for each in profiles:
        [ours], [theirs] = each["candidate"], each["baseline"]
        assert "elementwise_kernel" in theirs["kernel"]
        assert ours["load_bytes"] == 16 and ours["bytes_moved"] == pytest.approx(8 << 26, rel=0.15)


def test_where_ncu_cannot_run_the_study_goes_on(device, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_NCU", str(tmp_path / "absent"))
    study = wb.Study(
        "s", torch.rad2deg, [wb.Case("float32", 64)], device=device, logs=tmp_path, timer=wb.Timer(rounds=5)
    )
    assert study.profile(wb.ops.rad2deg).empty
    assert ("needs a GPU" if device.type == "cpu" else "absent was not found") in capsys.readouterr().err
    assert set(study.results().query("iteration == 'rad2deg'").status) == {"passed"}


def test_each_iteration_that_has_no_timing_to_profile_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("workbench.study.evidence.require_ncu", lambda *_: None)
    cases = [wb.Case("float32", 64)]
    study = wb.Study("s", torch.rad2deg, cases, device="cpu", logs=tmp_path, budget=1)
    study.iterate("first", wb.ops.rad2deg)
    study.iterate("second", wb.ops.rad2deg)
    assert study.profile("first", "second").empty
    assert re.findall(r"No new profile of (\w+): ", capsys.readouterr().err) == ["first", "second"]


def test_the_command_says_that_it_needs_a_gpu(tmp_path):
    finished = python("-m", "workbench", "profile", "lcm", "--device", "cpu", cwd=tmp_path)
    assert (finished.returncode, len(finished.stderr.splitlines())) == (2, 1)
    assert "workbench inspect" in finished.stderr and not list(tmp_path.iterdir())
