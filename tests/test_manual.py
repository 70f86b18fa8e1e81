"""Every page's examples, run in order in a folder of their own.

A `python` or `sh` block is run, unless its fence names a file, which is written. A `console` block needs a
GPU, a server or an installer, so its commands are only held to the options that exist.
"""

import re
import shlex
import sys
from pathlib import Path

import nbformat
import pytest
import yaml
from click.testing import CliRunner
from markdown_it import MarkdownIt

from tests.support import ROOT
from workbench import examples
from workbench.batch import plan
from workbench.cli import main

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    fences = [each for each in MarkdownIt().parse(page.read_text()) if each.type == "fence"]
    return [(*f"{each.info} ".split(" ", 1), each.content) for each in fences]


def commands(text):
    lines = [shlex.split(line, comments=True) for line in text.splitlines()]
    return [words[1:] for words in lines if words[0] == "workbench"]


def execute(code, scope):
    """Triton reads a kernel's source, so each block gets a file."""
    (path := Path(f"block_{len([*Path().glob('block_*')])}.py").resolve()).write_text(code)
    exec(compile(code, path, "exec"), scope)


def paste(code, scope):
    """Put the code into the marked cell of the new notebook, and run the cells up to it."""
    [path] = Path("notebooks").glob("*.ipynb")
    notebook = nbformat.read(path, 4)
    parameters, setup, marked = [cell for cell in notebook.cells if cell.cell_type == "code"][:3]
    assert marked.metadata.tags == ["your-kernel"]
    marked.source = code
    nbformat.write(notebook, path)
    for source in (parameters.source.replace("../logs", "live"), setup.source, code):
        execute(source, scope)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "ntops")]:
        del sys.modules[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, folder):
    scope = {"__name__": "manual"}
    if page.stem == "records":
        examples.add_logs("rms_norm", folder / "logs")
    for language, name, code in blocks(page):
        if name.strip() == "your-kernel":
            paste(code, scope)
        elif name:
            Path(name.strip()).write_text(code)
            assert language != "yaml" or len(plan.jobs([name.strip()], [], None, False, None)) == 3
        elif language == "python":
            execute(code, scope)
        elif language == "sh":
            assert len(commands(code)) == len(code.splitlines())
            for words in commands(code):
                finished = CliRunner().invoke(main, words)
                assert finished.exit_code == 0, finished.output
        elif language == "console":
            for command, *words in commands(code):
                options = {each for parameter in main.commands[command].params for each in parameter.opts}
                assert {word for word in words if word.startswith("-")} <= options
        elif language == "yaml":
            assert yaml.safe_load(code)["jobs"]
    for study in [each for each in scope.values() if type(each).__name__ == "Study"]:
        assert set(study.results().status) == {"passed"}
    if page.stem == "tutorial":
        assert scope["study"].failing_call("first") is None
        assert scope["study"].assembly().kernel.tolist() == ["forward", "backward"]
    if "verdict" in scope and page.stem not in ("README", "faults"):
        assert scope["verdict"], scope["verdict"].detail


def test_the_tutorials_fault_is_caught_as_it_says(folder):
    (_, _, new), (_, _, kernel), *_ = blocks(ROOT / "docs/tutorial.md")
    assert CliRunner().invoke(main, *commands(new)).exit_code == 0
    paste(kernel.replace("dy.contiguous()", "dy"), scope := {"__name__": "manual"})
    rows = scope["study"].results()
    assert "transposed: in the gradient of input," in rows[rows.status == "wrong"].reason.iloc[0]
    assert not scope["study"].failing_call("first").incoming[0].is_contiguous()


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], page
