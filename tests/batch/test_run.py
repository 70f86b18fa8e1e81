import nbformat
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.support import python
from workbench.batch import notebooks
from workbench.cli import main
from workbench.reporting.document import report

pytestmark = pytest.mark.slow

PARAMETERS = (
    'device = "auto"\nlogs = "logs"\nsizes = [8]\nnames = []\nscale = 1.0\nfast = False\niterations = []'
)
STUDY = """
import torch, workbench as wb
from beside import right
study = wb.Study("mine", torch.neg, [wb.Case("int32", sizes)], device=device, logs=logs, only=iterations)
study.iterate("wrong", lambda x: x)
study.iterate("right", right)
"""


@pytest.fixture
def notebook(tmp_path):
    def write(code=STUDY):
        cells = [
            nbformat.v4.new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
            nbformat.v4.new_code_cell(code),
        ]
        spec = {"name": "an-environment-that-is-gone", "display_name": "Gone", "language": "python"}
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec}), tmp_path / "mine.ipynb"
        )
        (tmp_path / "beside.py").write_text("def right(x):\n    return 0 - x\n")
        return tmp_path / "mine.ipynb"

    return write


def run(*arguments, logs):
    return CliRunner().invoke(main, ["run", "--device", "cpu", "--logs", str(logs), *map(str, arguments)])


def test_a_wrong_kernel_exits_1_after_the_study_has_finished(notebook, tmp_path):
    outcome = run(notebook(), "-p", "sizes", "2,3", logs=tmp_path / "{odd} $logs")
    assert outcome.exit_code == 1
    assert "wrong: neg, int32 2x3 full: wrong" in outcome.output
    assert wb.read_logs(tmp_path / "{odd} $logs", "mine").status.tolist() == ["wrong"] * 2 + ["passed"] * 2


@pytest.mark.parametrize(
    ("name", "status", "message"), [("right", 0, "Passed"), ("rihgt", 2, "no iteration 'rihgt'")]
)
def test_choosing_iterations(name, status, message, notebook, tmp_path):
    outcome = run(notebook(), "-p", "iterations", name, logs=tmp_path)
    assert outcome.exit_code == status
    assert message in outcome.output


@pytest.mark.parametrize(
    ("code", "message"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(1)", "kernel died")]
)
def test_a_failing_notebook_exits_1_and_is_kept(code, message, notebook, tmp_path):
    outcome = run(notebook(code), logs=tmp_path)
    assert outcome.exit_code == 1
    assert message in outcome.output
    assert code in (tmp_path / "mine/cpu.interpreter.ipynb").read_text()


def test_a_notebook_runs_on_sockets_that_no_other_run_can_take(notebook, tmp_path):
    code = f"open({str(tmp_path / 'said')!r}, 'w').write(get_ipython().kernel.parent.transport)"
    assert run(notebook(code), logs=tmp_path).exit_code == 0
    assert (tmp_path / "said").read_text() == "ipc"


def test_parameters_take_the_type_of_their_default(notebook):
    given = [("sizes", "[4, 5]"), ("names", "uniform:1:30, no"), ("scale", "2"), ("fast", "true")]
    assert notebooks.parameters(notebook(), given) == {
        "sizes": [4, 5],
        "names": ["uniform:1:30", "no"],
        "scale": 2.0,
        "fast": True,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "size", "4"], "no parameter 'size'; did you mean 'sizes'?"),
        (["-p", "sizes", "big"], "sizes must be like its default, [8]"),
        (["-p", "logs", "x"], "set logs with --logs"),
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["lmc"], "no notebook for 'lmc'"),
    ],
)
def test_bad_usage_exits_2_with_one_line_before_anything_runs(arguments, message, notebook, tmp_path):
    outcome = run(notebook(), *arguments, logs=tmp_path / "logs")
    assert (outcome.exit_code, len(outcome.output.splitlines())) == (2, 1)
    assert message in outcome.output
    assert not (tmp_path / "logs").exists()


def test_bad_input_that_only_the_notebook_can_see_exits_2(tmp_path):
    outcome = run("lcm", "-p", "dtypes", "float32", logs=tmp_path)
    assert outcome.exit_code == 2
    assert "lcm takes only torch.uint8" in outcome.output


def test_the_executed_notebook_lies_beside_its_studys_logs(notebook, tmp_path):
    run(notebook(STUDY.replace('"mine"', '"other"')), logs=tmp_path / "logs")
    assert [path.parent.name for path in tmp_path.glob("logs/*/*.ipynb")] == ["other"]


def test_a_report_without_logs_exits_2(tmp_path):
    outcome = CliRunner().invoke(main, ["report", "lcm", "--logs", str(tmp_path)])
    assert outcome.exit_code == 2
    assert "no results for 'lcm'" in outcome.output


def test_an_iteration_whose_cell_is_gone_is_no_longer_the_last(notebook, tmp_path):
    shorter = STUDY.replace('study.iterate("right", right)', "")
    orders = []
    for code in (STUDY + 'study.iterate("wrong", lambda x: x)', shorter + "1 / 0", shorter):
        run(notebook(code), logs=tmp_path)
        orders.append(wb.read_logs(tmp_path, "mine").iteration.unique().tolist())
    assert orders == [["wrong", "right"], ["wrong", "right"], ["right", "wrong"]]


def test_the_report_of_a_script_says_to_run_it_with_python(tmp_path):
    (tmp_path / "my study.py").write_text(
        "import torch, workbench as wb\n"
        "wb.Study('s', torch.neg, [wb.Case('int8', 8)], device='cpu').iterate('x', lambda x: 0 - x)"
    )
    python("my study.py", "--rows", "8", "--token=secret", cwd=tmp_path)
    text = report.export(tmp_path / "logs", "s").read_text()
    assert "python 'my study.py' --rows 8 --token=REDACTED\nworkbench report s" in text


def test_a_parameter_of_a_later_cell_is_set(notebook, tmp_path):
    document = nbformat.read(
        path := notebook("assert (size, eps, scale, logs != 'logs') == (7, 1e-3, 2.0, True)"), 4
    )
    later = nbformat.v4.new_code_cell(
        "size = 1\neps = None\nlogs = 'logs'", metadata={"tags": ["parameters"]}
    )
    document.cells.insert(1, later)
    nbformat.write(document, path)
    outcome = run(path, "-p", "size", "7", "-p", "eps", "1e-3", "-p", "scale", "2", logs=tmp_path)
    assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 1e-3),
        ("-2", -2),
        ("None", None),
        ("[1e3, 2]", [1e3, 2]),
        ("1,2", [1, 2]),
        ("true", True),
        ("-inf", -float("inf")),
    ]
    + [(text, text) for text in ("no", "1:30", "a: b", "2024-01-01", "float16", "#1")],
)
def test_a_parameter_without_a_default_is_a_literal_or_else_text(text, value):
    assert notebooks._read(text, None) == value
