import ast
import pickle
import runpy
import sys
from functools import partial
from itertools import count
from types import ModuleType, SimpleNamespace

import pytest
import torch

from workbench.backend import pickling
from workbench.backend.interpreter import interpreting
from workbench.backend.torch_compat import compile_options
from workbench.provenance.source import _normalised, source_of

KERNEL = '''
import torch, triton, triton.language as tl, workbench as wb
SCALE = tl.constexpr(2)
CACHE = {}

@triton.jit
def helper(x):
    return x * SCALE

@wb.elementwise(launch=wb.Launch(warps=2), tables={"table": torch.arange(4)})
def kernel(x, table, EXTRA: tl.constexpr = 1):
    """Doubles."""
    return helper(x) + EXTRA

tuned = kernel.configure(EXTRA=3)
first, second = (lambda x: x + 1), (lambda x: x + 2)

def launcher(x):
    CACHE[x] = 1
    return tuned(x)
'''
CELL = """
import torch, triton, triton.language as tl

@triton.jit
def fill(x):
    tl.store(x, 2.0)

class Fill(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        fill[(1,)](y := torch.empty_like(x))
        return y

def launcher(x):
    return Fill.apply(x)
"""


@pytest.fixture
def load(tmp_path):
    numbers = count()

    def run(text):
        path = tmp_path / f"kernel{next(numbers)}.py"
        path.write_text(text)
        return runpy.run_path(str(path))

    return run


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("import torch", "\n\n# moved down\nimport torch", False),
        ("x * SCALE", "(x*SCALE)  # why", False),
        ("Doubles.", "Twice.", False),
        ("CACHE = {}", "CACHE = {1: 1}", False),
        ("x * SCALE", "x + SCALE", True),
        ("constexpr(2)", "constexpr(4)", True),
        ("warps=2", "warps=4", True),
        ("arange(4)", "arange(4) * 2", True),
        ("EXTRA=3", "EXTRA=5", True),
    ],
)
def test_what_changes_the_hash(old, new, changes, load):
    before, after = (source_of(load(text)["launcher"]) for text in (KERNEL, KERNEL.replace(old, new)))
    assert (before.hash != after.hash) == changes


def test_the_text_shows_helpers_constants_and_settings(load):
    text = source_of(load(KERNEL)["launcher"]).text
    for part in ("def launcher", "def kernel", "return x * SCALE", "SCALE = 2", "Launch(warps=2)"):
        assert part in text


def test_lambdas_on_one_line_and_partials_are_told_apart(load):
    names = load(KERNEL)
    assert [source_of(names[each]).text for each in ("first", "second")] == [
        "lambda x: x + 1\n",
        "lambda x: x + 2\n",
    ]
    assert source_of(partial(names["first"], 1)).hash != source_of(partial(names["first"], 2)).hash


def test_lambdas_that_return_constants_are_told_apart():
    assert source_of(lambda: None).hash != source_of(lambda: 1).hash


def test_f_strings_are_normalised_alike_in_every_python():
    tree = ast.parse("""f"lg2{'' if keep else '.ftz'}.{width:>{n}}{d['k']!r}" """)
    assert _normalised(tree) == "f'lg2{('' if keep else '.ftz')}.{width:>{n}}{d['k']!r}'"


@pytest.mark.parametrize(
    "holder", [lambda kind: kind, lambda kind: kind(), lambda _: SimpleNamespace(SCALE=2)]
)
def test_a_constant_that_a_class_or_an_object_holds_counts(holder):
    class Settings:
        SCALE = 2

    settings = holder(Settings)

    def scaled(x):
        return x * settings.SCALE

    before = source_of(scaled).hash
    assert source_of(scaled).hash == before
    settings.SCALE = 3
    assert source_of(scaled).hash != before


def test_a_notebooks_class_still_counts_after_the_interpreter_has_run_its_kernel(tmp_path, monkeypatch):
    cell, notebook = tmp_path / "cell.py", ModuleType("notebook")
    cell.write_text(CELL)
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    exec(compile(CELL, cell, "exec"), vars(notebook))
    before = source_of(notebook.launcher)
    with interpreting():
        assert notebook.launcher(torch.zeros(1)).item() == 2
    assert "tl.store" in before.text
    assert source_of(notebook.launcher).hash == before.hash
    assert not hasattr(notebook, "__file__")


def test_torch_compiles_options_count_and_travel():
    def hashes(**options):
        compiled = torch.compile(lambda x: -x, **options)
        assert compile_options(pickle.loads(pickling.dumps(compiled))) == compile_options(compiled)
        return source_of(compiled).hash, source_of(lambda x: compiled(x)).hash

    plain, tuned = hashes(), hashes(mode="max-autotune")
    assert plain == hashes(backend="eager") and tuned == hashes(mode="max-autotune")
    assert len({*plain, *tuned, *hashes(options={"epilogue_fusion": False})}) == 6


def test_a_hash_does_not_depend_on_where_a_package_is_installed(tmp_path, monkeypatch):
    def hash_in(folder, listing, listed="exact/__init__.py"):
        file = tmp_path / folder / "exact/__init__.py"
        file.parent.mkdir(parents=True)
        file.write_text("class Number:\n    BITS = 53\n")
        (tmp_path / folder / listing).parent.mkdir()
        (tmp_path / folder / listing).write_text(listed + "\n")
        exact = ModuleType("exact")
        vars(exact).update(runpy.run_path(str(file), run_name="exact"))
        monkeypatch.setitem(sys.modules, "exact", exact)
        return source_of(lambda x: exact.Number(x)).hash

    installed = hash_in("site-packages", "exact-1.dist-info/RECORD")
    assert hash_in("target", "exact-1.dist-info/RECORD") == installed
    # A user's own class still counts, in a checkout and beside an installed package.
    assert hash_in("checkout", "exact.egg-info/SOURCES.txt") != installed
    assert hash_in("beside", "other-1.dist-info/RECORD", listed="other.py") != installed
