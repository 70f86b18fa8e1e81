"""The built-in studies, run through papermill in the interpreter, and their committed logs."""

import json
import shutil

import nbformat
import pytest

import workbench as wb
from tests.support import ROOT, python
from workbench.reporting import report

PARAMETERS = {
    "lcm": ["-p", "dtypes", "int8,int64", "-p", "large_size", "4096"],
    "layouts": ["-p", "side", "128"],
    "half_precision": ["-p", "dtypes", "float16"],
    "lgamma": ["-p", "dtypes", "float32", "-p", "ranges", "false"],
    "division": ["-p", "dtypes", "float32"],
    "block_configs": [
        "-p",
        "operators",
        "rad2deg,copysign",
        "-p",
        "dtypes",
        "float32",
        "-p",
        "exponents",
        "10",
    ],
    "remquo": ["-p", "steps", "10"],
    "operators": ["-p", "tables", "hard_cases", "-p", "dtypes", "int8,float16,float32"],
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_study_passes_and_the_committed_logs_describe_its_code(name, tmp_path):
    shutil.copytree(ROOT / "logs" / name, tmp_path / name, ignore=shutil.ignore_patterns("cpu.*"))
    finished = python(
        "-m", "workbench", "run", name, "--device", "cpu", "--logs", tmp_path, *PARAMETERS[name]
    )
    assert finished.returncode == 0, finished.stderr
    rows = wb.read_logs(tmp_path, name)
    needs_a_gpu = (rows.iteration == "libdevice") & (rows.platform == "CPU (interpreter)")
    assert rows.status.tolist() == ["not run" if each else "passed" for each in needs_a_gpu]
    assert rows[rows.stale].iteration.unique().tolist() == [], "rerun these on the GPUs"
    assert set(rows[rows.platform == "CPU (interpreter)"].iteration) == set(rows.iteration)


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_committed_report_is_that_of_the_logs_and_fits_a_comment(name, tmp_path):
    shutil.copytree(ROOT / "logs" / name, tmp_path / name, ignore=shutil.ignore_patterns("cpu.*"))
    text = report.export(tmp_path, name).read_text()
    assert text == (ROOT / "logs" / name / "README.md").read_text()
    assert len(text) <= 65536


@pytest.mark.parametrize("name", PARAMETERS)
def test_notebooks_are_stored_without_outputs(name):
    notebook = json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook["cells"])
