"""No verdict is ever reused, and timings only when the same kernels ran."""

import json
import linecache
import sys
from itertools import count
from types import ModuleType

import pytest
import torch
import triton.language as tl

import workbench as wb
from tests.profiling.scripted import BRIEF, ScriptedClock, timed_by
from workbench import ops
from workbench.kernels.elementwise import geometry
from workbench.profiling import timing

pytestmark = pytest.mark.slow

START = """
import dataclasses, enum, functools, torch, triton, triton.language as tl, workbench as wb
@triton.jit
def kernel(source, target, n, STEP: tl.constexpr):
    i = tl.program_id(0) * 65536 + tl.arange(0, 1024)
    tl.store(target + i, tl.load(source + i, i < n) + STEP, i < n)
def run(x, kernel=kernel, **step):
    kernel[(1,)](x, out := torch.empty_like(x), len(x), **step)
    return out
"""
# Each route is a cell that is run again with another constant, and one that is run only once.
ROUTES = {
    "heuristics": ("k = triton.heuristics({{'STEP': lambda _: {0}}})(kernel)", "f = lambda x: run(x, k)"),
    "config": (
        "k = triton.autotune([triton.Config({{'STEP': {0}}})], [])(kernel)",
        "f = lambda x: run(x, k)",
    ),
    "import": ("STEP = {0}", "def f(x):\n    from cells import STEP\n    return run(x, STEP=STEP)"),
    "imported helper": (
        "@triton.jit\ndef helper(x):\n    return x + {0}",
        "@wb.elementwise\ndef hidden(x):\n    return helper(x)\n"
        "def f(x):\n    from cells import hidden\n    return hidden(x)",
    ),
    "custom_op": (
        "@torch.library.custom_op('cells::op', mutates_args=())\n"
        "def f(x: torch.Tensor) -> torch.Tensor:\n    return run(x, STEP={0})",
        "",
    ),
    "triton_op": (
        "@torch.library.triton_op('cells::wrapped', mutates_args=())\n"
        "def f(x: torch.Tensor) -> torch.Tensor:\n    return run(x, STEP={0})",
        "",
    ),
    "method": (
        "class M(torch.nn.Module):\n    def step(self):\n        return {0}\n"
        "    def forward(self, x):\n        return run(x, STEP=self.step())\nf = M()",
        "",
    ),
    "child's weight": (
        "child = torch.nn.Module()\nchild.register_buffer('step', torch.tensor({0}))\n"
        "class M(torch.nn.Module):\n    def forward(self, x):\n"
        "        return run(x, STEP=int(self.child.step))\n"
        "f = M()\nf.child = child",
        "",
    ),
    "wraps": (
        "def stepped(g):\n    return functools.wraps(g)(lambda x: g(x, STEP={0}))\nf = stepped(run)",
        "",
    ),
    "enum": ("class E(enum.Enum):\n    STEP = {0}\nS = E.STEP", "f = lambda x: run(x, STEP=S.value)"),
    "dataclass": (
        "@dataclasses.dataclass\nclass D:\n    step: int = {0}\nS = D()",
        "f = lambda x: run(x, STEP=S.step)",
    ),
    "decorator": (
        "def f(x):\n    return x + (2 if isinstance(x, tl.tensor) else 3)\n"
        "f = wb.elementwise(f) if {0} == 2 else f",
        "",
    ),
}
_CELLS = count()


def run_cell(module, text):
    name = f"<cell {next(_CELLS)}>"
    linecache.cache[name] = (len(text), None, (text + "\n").splitlines(True), name)
    exec(compile(text, name, "exec"), vars(module))


def plus_two(x):
    """It is no elementwise function to the checker, so only the case runs."""
    return x.flip(0).add(2).flip(0) + 0 * x[1]


@pytest.mark.parametrize("route", ROUTES)
def test_an_edited_constant_never_leaves_an_old_verdict(route, device, tmp_path):
    sys.modules["cells"] = cells = ModuleType("cells")
    edited, once = ROUTES[route]
    cases = [wb.Case("int32", 256)]
    study = wb.Study("s", plus_two, cases, device=device, logs=tmp_path, timer=BRIEF, budget=0)
    for cell in (START, edited.format(2), once):
        run_cell(cells, cell)
    for step in (2, 3, 2):
        run_cell(cells, edited.format(step))
        assert study.iterate("x", cells.f).status.tolist() == ["passed" if step == 2 else "wrong"]


@wb.elementwise
def larger(a, b):
    return tl.maximum(a, b)


@pytest.fixture
def measured(tmp_path, monkeypatch, capsys):
    """Run an iteration on a new study, and say whether its case was measured anew."""
    monkeypatch.setattr(timing, "ENOUGH_CALLS", 1)

    def iterate(function=larger, seed=0, timer=BRIEF, **options):
        cases = [wb.Case("int32", 1 << 14)]
        study = wb.Study(
            "s",
            torch.maximum,
            cases,
            device="cpu",
            logs=tmp_path,
            seed=seed,
            timer=timer,
            skip=("sizes", "layouts"),
        )
        rows = timed_by(ScriptedClock(), study).iterate("x", function, **options)
        assert set(rows.status) == {"passed"} and rows.ratio.iloc[-1] == 1
        return "come from the logs" not in capsys.readouterr().out

    return iterate


def test_only_what_changed_is_measured_again(measured):
    assert [measured(), measured(), measured(again=True)] == [True, False, True]
    assert [measured(seed=1), measured(seed=1, ulps=1), measured(seed=1, ulps=2)] == [True] * 3
    assert measured(larger.configure(wb.Launch(warps=2)), seed=1, ulps=2)


def test_a_changed_default_of_the_engine_is_measured_again_and_makes_nothing_stale(
    measured, tmp_path, monkeypatch
):
    measured()
    walk = geometry.Planner.walk
    monkeypatch.setattr(
        geometry.Planner, "walk", lambda self: walk(self)._replace(form=walk(self).form._replace(warps=2))
    )
    assert measured() and not wb.read_logs(tmp_path, "s").stale.any()


def test_another_torch_call_beside_the_same_kernel_is_measured_again(measured):
    class Extra:
        _copies = False

    def launch(a, b):
        return larger(a.clone() if Extra._copies else a, b)

    assert [measured(launch), measured(launch)] == [True, False]
    Extra._copies = True
    assert measured(launch)


@pytest.mark.parametrize("released", [False, True])
def test_an_upgrade_of_what_a_users_kernel_calls_makes_nothing_stale(released, tmp_path, monkeypatch):
    def iterate(step):
        study = wb.Study("s", plus_two, [wb.Case("int32", 64)], device="cpu", logs=tmp_path)
        study.iterate("x", lambda x: x + step + 0 * ops.gcd(x[:1], 6))
        return study.results().query("platform == 'GPU'").stale.tolist()

    iterate(2)
    record = json.loads((tmp_path / "s/x/cpu.interpreter.json").read_text())
    elsewhere = record | {"platform": {"device": "GPU", "profile": "nvidia"}}
    (tmp_path / "s/x/gpu.nvidia.json").write_text(json.dumps(elsewhere))
    if released:
        manifest = json.loads((tmp_path / "s/manifest.json").read_text())
        del manifest["iterations"][0]["user_hashes"]
        (tmp_path / "s/manifest.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(ops, "_gcd", ops._lcm)
    assert [iterate(2), iterate(2), iterate(3)] == [[False], [False], [True]]
