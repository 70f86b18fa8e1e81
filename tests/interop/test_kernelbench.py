"""Problems and solutions in KernelBench's format."""

import pickle
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.backend import pickling
from workbench.cli import main
from workbench.errors import BadInput
from workbench.interop import kernelbench
from workbench.interop.kernelbench_files import File
from workbench.interop.kernelbench_sizes import Shrinker

FILES = Path(__file__).with_name("kernelbench")
CPU = torch.device("cpu")
MODULE = """
import torch
from torch import nn
{numbers}

class {kind}(nn.Module):
    def __init__(self, *settings):
        super().__init__()
        {init}

    def forward(self, x, y=None):
        return {forward}

def get_inputs():
    return [{inputs}]

def get_init_inputs():
    return [{settings}]
"""
ROWS = {"numbers": "rows, width = 4, 32", "init": "", "inputs": "torch.rand(rows, width)", "settings": ""}
LINEAR = {"init": "self.layer = nn.Linear(*settings)", "settings": "width, width"}


def written(path, forward, kind="Model", **parts):
    path.write_text(MODULE.format(forward=forward, kind=kind, **ROWS | parts))
    return path


@pytest.fixture
def problem(tmp_path):
    return lambda forward, **parts: written(tmp_path / "problem.py", forward, **parts)


@pytest.fixture
def solution(tmp_path):
    return lambda forward, **parts: written(tmp_path / "solution.py", forward, "ModelNew", **parts)


def fitted(path, **sizes):
    return Shrinker(File(path, CPU), sizes, sizes).fitted(CPU)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "right", "wrong", "said"),
    [
        ("softmax", {"rows": 4, "width": 256}, '-float("inf")', "0", "is wrong where it is 150"),
        ("gated_linear", {"tokens": 32, "inputs": 32}, " * tl.load(gain", " #", "with random parameters"),
        (
            "group_norm",
            {"images": 2, "channels": 64, "height": 8, "width": 8},
            "program % groups",
            "0",
            "with random parameters",
        ),
    ],
)
def test_triton_solutions_pass_and_their_hidden_faults_do_not(
    name, sizes, right, wrong, said, device, tmp_path
):
    options = {"sizes": sizes, "device": device, "budget": 4 if device == CPU else 60}
    verdict = kernelbench.check(path := FILES / f"{name}_solution.py", FILES / f"{name}.py", **options)
    assert verdict and verdict.variations and "calls the torch" not in verdict.detail, verdict.detail
    (faulty := tmp_path / "faulty.py").write_text(path.read_text().replace(right, wrong))
    verdict = kernelbench.check(faulty, FILES / f"{name}.py", **options)
    assert (verdict.status, said in verdict.detail) == ("wrong", True), verdict.detail


def test_terabytes_shrink_and_what_is_no_size_stays(problem):
    numbers = "batch = 1 << 12\nheight = width = 1 << 12\nchannels, window, scale, dim = 64, 11, 1000, 1"
    path = problem(
        "self.conv(x).softmax(dim) * scale",
        numbers=numbers,
        init="self.conv = nn.Conv2d(*settings)",
        inputs="torch.rand(batch, channels, height, width, device='cuda')",
        settings="channels, 4, window",
    )
    small = {"batch": 2, "height": 32, "width": 32, "channels": 32}
    assert fitted(path) == small | {"window": 11, "scale": 1000, "dim": 1}
    assert fitted(path, batch=3, width=100).items() >= {("batch", 3), ("width", 100)}


@pytest.mark.parametrize(
    ("forward", "inputs", "wanted"),
    [
        ("x.repeat(1, 2) + y", "torch.rand(8, half), torch.rand(8, *shape)", (4096, 8192)),
        ("x[x > x.mean().item()].sum() + y[0]", "torch.rand(8, half), torch.rand(shape)", (8192, 8192)),
    ],
    ids=["tied", "reads its values"],
)
def test_sizes_are_ones_that_the_model_accepts(forward, inputs, wanted, problem):
    path = problem(forward, numbers="half = 2**30\nshape = (2**31,)", inputs=inputs)
    assert fitted(path) == dict(zip(("half", "shape[0]"), wanted, strict=True))


@settings(max_examples=6)
@given(st.sampled_from([2, 3, 48, 512]), st.sampled_from([4, 6, 64]), st.integers(300, 99999))
def test_groups_still_divide_and_hold_several_values(tmp_path_factory, groups, each, rows):
    path = written(
        tmp_path_factory.mktemp("groups") / "problem.py",
        "self.norm(x)",
        numbers=f"rows, width, groups = {rows}, {groups * each}, {groups}",
        init="self.norm = nn.GroupNorm(*settings)",
        settings="groups, width",
    )
    rows, width, groups = fitted(path).values()
    assert rows * width <= 1 << 16 and width % groups == 0 and width // groups >= 4


@pytest.mark.parametrize(
    ("forward", "said"),
    [
        ("x[:, :1].softmax(1)", "is the same whatever its inputs"),
        ("x - x.clone()", "would pass a kernel that is 1% off"),
        ("nn.functional.dropout(x)", "the reference is random"),
    ],
)
def test_a_problem_that_cannot_tell_says_so(forward, said, problem, solution):
    verdict = kernelbench.check(solution(forward), problem(forward), device="cpu", budget=4)
    assert (verdict.status, said in verdict.detail) == ("not run", True), verdict.detail


def test_an_output_that_is_zero_on_the_example_alone_needs_the_variations(problem, solution):
    path, own = problem("(x.cumsum(1) - 99).relu()"), solution("(x.cumsum(1) - 99).relu()")
    assert kernelbench.check(own, path, device="cpu", budget=8)
    assert kernelbench.check(own, path, device="cpu", budget=0).status == "not run"
    assert kernelbench.check(solution("torch.zeros_like(x)"), path, device="cpu", budget=8).status == "wrong"
    with pytest.raises(BadInput, match="cannot tell a right kernel from a wrong one"):
        kernelbench.study(path, device="cpu", budget=0, logs=path.parent)


@pytest.mark.parametrize("name", ["w", "layer.weight"])
def test_a_weight_in_another_form_has_the_seeds_values(name, problem, solution):
    init = (
        f"self.layer = nn.Linear(*settings); w = self.layer.weight; del self.layer.weight; "
        f"self.{name} = nn.Parameter(w.T.contiguous())"
    )
    mine = solution(f"x @ self.{name} + self.layer.bias", init=init)
    verdict = kernelbench.check(mine, problem("self.layer(x)", **LINEAR), device="cpu", budget=2)
    assert verdict and "It keeps layer.weight in another form" in verdict.detail, verdict.detail


def test_renamed_buffers_are_judged_after_the_call(problem, solution):
    path = problem("self.norm(x)", init="self.norm = nn.BatchNorm1d(32)")
    for momentum, status in ((0.1, "passed"), (0.2, "wrong")):
        mine = solution("self.mine(x)", init=f"self.mine = nn.BatchNorm1d(32, momentum={momentum})")
        verdict = kernelbench.check(mine, path, device="cpu", budget=2)
        assert (verdict.status, "norm.running_mean" in verdict.detail) == (status, True), verdict.detail


def test_a_solutions_copy_of_a_size_follows_the_problem(problem, solution):
    path, mine = problem("x.mean(1)"), solution("x.sum(1) / width")
    verdict = kernelbench.check(mine, path, sizes={"width": 9000}, pin="width", device="cpu", budget=2)
    assert verdict and verdict.detail.startswith("It ran at rows=4, width=9000 (from 32). It is right ")


SCALED = {"init": "self.width = settings[0]", "settings": "width", "numbers": "rows, width = 600, 4096"}


@pytest.mark.parametrize(
    ("forward", "status", "said"),
    [
        ("x[:, :1024].sum(1)", "wrong", "is wrong at the problem's own width=4096, with rows=10: "),
        ("x.sum(1) * [1][self.width // 4096]", "failed", "fails at the problem's own width=4096"),
        ("x.sum(1)", "passed", "also passed at the problem's own rows=600, width=4096."),
        ("x.sum(1) * (len(x) > 64)", "passed", "not judged at the problem's own width=4096; --pin width "),
    ],
    ids=["wrong", "raises", "right", "needs many rows"],
)
def test_each_shrunk_size_is_tried_at_its_real_value(forward, status, said, problem, solution):
    verdict = kernelbench.check(
        solution(forward, **SCALED), problem("x.sum(1)", **SCALED), device="cpu", budget=1
    )
    assert (verdict.status, said in verdict.detail) == (status, True), verdict.detail


def test_a_real_size_brings_what_is_tied_to_it_and_stays_in_the_budget(problem):
    path = problem(
        "self.norm(x)",
        numbers="rows, width, groups = 1 << 20, 8192, 512",
        init="self.norm = nn.GroupNorm(*settings)",
        settings="groups, width",
    )
    small = (shrinker := Shrinker(File(path, CPU), {}, ())).fitted(CPU)
    assert shrinker.restoring("groups", small, CPU) == {"rows": 8, "width": 8192, "groups": 512}
    assert shrinker.restoring("rows", small, CPU) is None


def test_a_real_size_that_takes_too_many_programs_is_left_out():
    posed = kernelbench.Problem(FILES / "softmax.py", {"rows": 4, "width": 8}, {"device": "cpu"})
    many = posed.at(posed.sizes | {"rows": 4096})
    assert [each.is_slow(FILES / "softmax_solution.py") for each in (posed, many)] == [False, True]


def test_sizes_that_must_be_equal_are_varied_together(problem, solution):
    path = problem(
        "x @ y", numbers="rows, width, depth = 4, 32, 32", inputs="torch.rand(rows, width), torch.rand(depth)"
    )
    mine = solution("x[:, : len(y) // 16 * 16] @ y[: len(y) // 16 * 16]")
    assert "It passes where width is 32, and is wrong" in kernelbench.check(mine, path, device="cpu").detail
    assert kernelbench.check(mine, path, device="cpu", pin="depth", budget=4)


def test_solutions_are_a_studys_iterations(problem, solution, tmp_path):
    study = kernelbench.study(problem("self.layer(x)", **LINEAR), device="cpu", logs=tmp_path, budget=1)
    for name, forward in (("torch", "self.layer(x)"), ("no bias", "x @ self.layer.weight.T")):
        study.iterate(name, solution(forward, **LINEAR))
    assert study.results()[["operator", "iteration", "case", "status", "calls_torch"]].values.tolist() == [
        ["problem", "torch", "rows=4 width=32", "passed", True],
        ["problem", "no bias", "rows=4 width=32", "wrong", False],
    ]


def test_a_solution_reaches_a_process_that_cannot_import_it(monkeypatch):
    module = File(FILES / "softmax_solution.py", CPU).load({})
    sent = pickling.dumps(module.ModelNew())
    monkeypatch.delitem(sys.modules, module.__name__)
    assert pickle.loads(sent).forward.__globals__["softmax"].src == module.softmax.src


@pytest.mark.parametrize(
    ("parts", "words", "status", "said"),
    [
        ({}, "--size rows=3", 0, "It calls the torch operators that it is compared with."),
        ({"forward": "x.view(-1, 2, 16).sum((1, 2)) * 1.01"}, "", 1, "wrong: It ran at rows=4, width=32."),
        ({"forward": "x.sum(1) * 1.001"}, "--contract Within=0.01", 0, "or Within(fraction=0.01)"),
        ({}, "--contract Within=2", 2, "a contract is Within=FRACTION"),
        ({"init": "1 / 0"}, "", 1, "constructor raised ZeroDivisionError"),
        ({"init": "("}, "", 2, "solution.py cannot be imported: SyntaxError"),
        ({}, "--size depth=3", 2, "has no size 'depth'; its numbers are rows, width"),
        ({}, "--size width=7", 2, "does not run at width=7: RuntimeError"),
        ({}, "--size rows=99999999999", 2, "give smaller sizes with --size"),
        ({}, "--size rows=-1", 2, "a size is NAME=N"),
        ({}, "--problem solution.py", 2, "solution.py defines no 'Model'"),
        ({}, "--problem absent.py", 2, "there is no file 'absent.py'"),
        ({}, "--against torch.sum", 2, "give either"),
    ],
)
def test_the_command(parts, words, status, said, problem, solution, monkeypatch):
    forward = "x.view(len(x), 2, -1).sum((1, 2))"
    monkeypatch.chdir(problem(forward).parent)
    solution(**{"forward": forward} | parts)
    done = CliRunner().invoke(
        main, f"check solution.py --problem problem.py --device cpu --budget 1 {words}".split()
    )
    assert (done.exit_code, said in done.output) == (status, True), done.output
