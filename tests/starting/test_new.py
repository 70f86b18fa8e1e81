import nbformat
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.support import python
from workbench.cli import main


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def new(*arguments):
    return CliRunner().invoke(main, ["new", *arguments])


@pytest.mark.parametrize(
    ("function", "dtypes"),
    [
        ("lcm", ["int32"]),
        ("frexp", ["float16", "float32"]),
        ("nn.functional.gelu", ["float16", "float32"]),
        ("softmax", ["float32"]),
        ("where", ["float32"]),
        ("cat", ["float32"]),
        ("gather", ["float32"]),
        ("nn.functional.layer_norm", ["float32"]),
        ("nn.functional.scaled_dot_product_attention", ["float32"]),
        ("linalg.cholesky", ["float32"]),
    ],
)
def test_the_notebook_passes_as_it_is_and_is_flagged_as_torchs_own(function, dtypes):
    assert new("mine", "--against", f"torch.{function}").exit_code == 0
    scope = {}
    for cell in nbformat.read("notebooks/mine.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, scope)
    rows = scope["study"].results()
    assert scope["dtypes"] == dtypes and set(rows.status) == {"passed"}
    assert rows.calls_torch.any() == (function != "lcm")


def test_from_new_to_the_report_in_a_users_folder(tmp_path):
    for command in ("new hypot --against torch.hypot", "run hypot --device cpu", "report hypot lcm"):
        finished = python("-m", "workbench", *command.split(), cwd=tmp_path / "work")
        assert finished.returncode == 0, finished.stdout + finished.stderr
    text = (tmp_path / "work/logs/review.md").read_text()
    assert "**It calls the torch operator that it is compared with:** hypot." in text
    assert wb.read_logs("logs", "lcm").ratio.max() > 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["../up", "--against", "torch.add"], "letters, digits"),
        (["mine", "--against", "torch.hypto"], "there is no torch.hypto"),
        (["mine", "--against", "torch.nn.functional.dropout"], "random results"),
        (["hypot", "--dtype", "float17"], "float17"),
    ],
)
def test_bad_input_writes_nothing(arguments, message, tmp_path):
    outcome = new(*arguments)
    assert outcome.exit_code == 2 and message in outcome.output
    assert not list(tmp_path.rglob("*.ipynb"))


def test_it_never_overwrites(tmp_path):
    new("hypot")
    (path := tmp_path / "work/notebooks/hypot.ipynb").write_text("mine")
    assert new("hypot").exit_code == 2 and path.read_text() == "mine"


def test_the_doctor_names_what_is_missing_with_its_fix(monkeypatch):
    monkeypatch.setenv("WORKBENCH_NCU", "/absent/ncu")
    outcome = CliRunner().invoke(main, ["doctor"])
    lines = {line[4:19].strip(): line for line in outcome.output.splitlines()}
    assert outcome.exit_code == 0
    assert lines["Interpreter"].startswith("yes") and lines["Compiler"].startswith("yes")
    assert lines["ncu"].startswith("NO") and "Install Nsight Compute" in lines["ncu"]
