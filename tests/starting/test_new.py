import runpy

import nbformat
import pytest
import torch
from click.testing import CliRunner
from torch.utils._pytree import tree_map_only

import workbench as wb
from tests.support import python
from workbench.cli import main

pytestmark = pytest.mark.slow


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
        ("clamp", ["float16", "float32"]),
    ],
)
def test_the_notebook_passes_as_it_is_and_is_flagged_as_torchs_own(function, dtypes):
    assert new("mine", "--against", f"torch.{function}").exit_code == 0
    scope = {}
    for cell in nbformat.read("notebooks/mine.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source.replace("logs=logs", "logs=logs, budget=12"), scope)
    rows = scope["study"].results()
    assert scope["dtypes"] == dtypes and set(rows.status) == {"passed"}
    assert rows.calls_torch.any() == (function != "lcm")


def cells_of(path):
    return [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


@pytest.mark.parametrize(
    ("function", "parameters", "shapes"),
    [
        ("matmul", "x, y", [(32, 32), (32, 32)]),
        ("bmm", "x, mat2", [(8, 16, 16), (8, 16, 16)]),
        ("addmm", "x, mat1, mat2", [(32, 32), (32, 32), (32, 32)]),
        ("conv2d", "x, weight", [(8, 8, 16, 64), (8, 8, 3, 3)]),
        ("topk", "x, k", [(32, 32), 2]),
        ("cumsum", "x, dim", [(32, 32), -1]),
        ("sort", "x", [(32, 32)]),
        ("einsum", "equation, tensors", ["ij,jk->ik", [(32, 32), (32, 32)]]),
        ("nn.functional.cross_entropy", "x, target", [(32, 32), (32,)]),
        ("nn.functional.embedding", "x, weight", [(32,), (32, 32)]),
        ("nn.functional.rms_norm", "x, normalized_shape", [(32, 32), (32,)]),
        ("nn.functional.max_pool2d", "x, kernel_size", [(8, 8, 16, 64), 2]),
    ],
)
def test_each_parameter_gets_an_example_that_suits_it(function, parameters, shapes):
    assert new("mine", "--against", f"torch.{function}").exit_code == 0
    cells, scope = cells_of("notebooks/mine.ipynb"), {}
    exec("\n".join(cells).replace("logs=logs", "logs=logs, budget=0"), scope)
    values = scope["cases"][0].build(torch.device("cpu"))
    assert tree_map_only(torch.Tensor, lambda x: tuple(x.shape), values) == shapes
    assert f"def kernel({parameters}):" in cells[2]
    assert set(scope["study"].results().status) == {"passed"}


@pytest.mark.parametrize(
    ("function", "sizes", "shapes"),
    [
        ("nn.functional.rms_norm", {"rows": 3, "width": 5}, ((3, 5), (5,), (5,), 1e-6)),
        ("nn.functional.cross_entropy", {"rows": 3, "width": 5}, ((3, 5), (3,))),
        ("matmul", {"n": 4}, ((4, 4), (4, 4))),
    ],
)
def test_a_notebook_with_backward_names_its_sizes_and_passes(function, sizes, shapes):
    assert new("mine", "--against", f"torch.{function}", "--backward").exit_code == 0
    code, scope = "\n".join(cells_of("notebooks/mine.ipynb")[:3]), {}
    # One small case without variations keeps this quick.
    small = f"[wb.Case(build=cases[0].build, sizes={sizes})], budget=0, backward=True"
    exec(code.replace("cases, backward=True", small), scope)
    [case, _], rows = scope["cases"], scope["study"].results()
    assert case.sizes.keys() == sizes.keys()
    assert tree_map_only(torch.Tensor, lambda x: tuple(x.shape), case.build("cpu", **sizes).args) == shapes
    assert list(rows.timed_pass) == ["forward", "backward", "forward and backward"]
    assert set(rows.status) == {"passed"} and rows.calls_torch.any()


def test_from_new_to_the_report_in_a_users_folder(tmp_path):
    assert new("hypot", "--against", "torch.hypot", "--dtype", "float32").exit_code == 0
    for command in ("run hypot --device cpu", "report hypot lcm"):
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
        (["mine", "--against", "torch.empty_like"], "random results"),
        (["mine", "--against", "torch.set_num_threads"], "no arguments were found"),
        (["lcm", "--dtype", "float32"], "no arguments were found"),
        (["argmax", "--backward"], "--backward needs one result with a gradient"),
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


@pytest.mark.parametrize("kind", ["packed", "paged"])
def test_a_structured_template_passes_as_it_is(kind, tmp_path):
    assert new("mine", "--template", kind).exit_code == 0
    cells = [
        each.source for each in nbformat.read("notebooks/mine.ipynb", 4).cells if each.cell_type == "code"
    ]
    (path := tmp_path / "cells.py").write_text("\n".join(cells).replace("logs=logs", "logs=logs, budget=12"))
    [row] = runpy.run_path(str(path))["study"].results().itertuples()
    assert row.status == "passed" and row.variations["lengths"] > 0
