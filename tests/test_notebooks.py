"""The built-in studies, run through papermill in the interpreter, and their committed logs."""

import json

import nbformat
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.support import ROOT, python
from workbench import examples
from workbench.cli import main
from workbench.reporting.document import report

pytestmark = pytest.mark.slow

# These keep each run short. A source hash covers every dtype and case, so stale logs are still found.
PARAMETERS = {
    "lcm": "-p dtypes int8 -p values full -p large_size 0",
    "layouts": "-p side 128 -p layouts mixed,outer",
    "half_precision": "-p dtypes float16 -p functions log,exp",
    "lgamma": "-p dtypes float32 -p ranges false",
    "digamma": "-p dtypes float32 -p size 256",
    "division": "-p dtypes float32",
    "block_configs": "-p operators rad2deg,copysign -p dtypes float32 -p exponents 10",
    "remquo": "-p steps 10",
    "operators": "-p tables hard_cases -p dtypes int8,float32",
    "softmax": "-p dtypes float16 -p widths 1500",
    "rms_norm": "-p shapes 8x96 -p more_shapes 4x768 -p variations 0",
    "cross_entropy": "-p shapes 4x4099 -p more_shapes 8x1000 -p variations 0",
    "paged_attention": "-p shapes 2x4x2x64:20-70 -p more_shapes 1x2x2x64:9-9 -p variations 0",
    "linear_cross_entropy": "-p shapes 8x16x101 -p variations 0",
    "matmul": "-p sides 144 -p variations 0",
    "capture": "-p prompts 2x5,1x9 -p new_tokens 3 -p variations 0",
    "ninetoothed": "-p dtypes float16",
    "ninetoothed_operators": "-p operators lcm -p dtypes int8",
}
# These studies run only their last iteration. The earlier ones are still hashed, so an edit to them is found.
LONG = {
    "lcm",
    "layouts",
    "division",
    "softmax",
    "lgamma",
    "half_precision",
    "rms_norm",
    "cross_entropy",
    "digamma",
    "paged_attention",
    "linear_cross_entropy",
}
# Drawing takes most of an export's time, and these have every kind of plot between them.
DRAWN = {"lcm", "matmul", "rms_norm", "ninetoothed_operators"}
MISTAKES = {"paged_attention": {"unmasked-values"}}
LOGGED = sorted(path.parent.name for path in ROOT.glob("logs/*/README.md"))


def test_every_notebook_is_run():
    assert {path.stem for path in ROOT.glob("notebooks/*.ipynb")} == {*PARAMETERS, "explore"}


def test_the_widgets_leave_pictures_in_an_executed_notebook(tmp_path):
    finished = python("-m", "workbench", "run", "explore", "--device", "cpu", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    [executed] = tmp_path.glob("logs/*/*.ipynb")
    cells = nbformat.read(executed, 4).cells
    shown = [each.data for cell in cells for each in cell.get("outputs", ()) if "data" in each]
    assert [set(each) for each in shown] == [{"text/html", "text/plain"}] * 3
    assert ["<img" in each["text/html"] for each in shown] == [True, False, True]
    assert "registers" in shown[1]["text/html"]


@pytest.fixture(scope="module")
def text_only(tmp_path_factory):
    """IPython's settings for a run that draws no pictures. The reports' test draws those of the same logs."""
    (profile := tmp_path_factory.mktemp("ipython") / "profile_default").mkdir()
    (profile / "ipython_config.py").write_text("c.DisplayFormatter.active_types = ['text/plain']")
    return str(profile.parent)


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_study_passes_and_the_committed_logs_describe_its_code(name, tmp_path, text_only):
    examples.add_logs(name, tmp_path)
    arguments = "run", name, "--device", "cpu", "--logs", str(tmp_path), *PARAMETERS[name].split()
    every = wb.read_logs(tmp_path, name).query("origin == 'measured'").iteration if name in LONG else ()
    last = list(every)[-1:]
    arguments += ("-p", "iterations", *last) if last else ()
    finished = CliRunner().invoke(main, arguments, env={"IPYTHONDIR": text_only}, catch_exceptions=False)
    assert finished.exit_code == 0, finished.output
    rows = wb.read_logs(tmp_path, name)
    assert set(rows[rows.status != "passed"].iteration) == MISTAKES.get(name, set())
    assert not rows.stale.any(), "rerun on the GPUs"
    assert set(rows[rows.platform == "CPU (interpreter)"].iteration) == set(last or rows.iteration)


@pytest.mark.parametrize("name", LOGGED)
def test_the_committed_report_is_that_of_the_logs_and_fits_a_comment(name, tmp_path, monkeypatch):
    if name not in DRAWN:
        monkeypatch.setattr(report, "_png", lambda _: b"")
    examples.add_logs(name, tmp_path)
    text = report.export(tmp_path, name).read_text()
    assert text == (ROOT / "logs" / name / "README.md").read_text()
    assert len(text) <= 65536


@pytest.mark.parametrize("name", [*PARAMETERS, "explore"])
def test_notebooks_are_stored_without_outputs(name):
    notebook = json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook["cells"])
