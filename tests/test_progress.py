import IPython.display
import pytest
from tqdm import std

from workbench import progress


@pytest.fixture(autouse=True)
def _every_step_takes_long(monkeypatch):
    monkeypatch.setattr(std, "time", iter(range(0, 10**6, 5)).__next__)


def test_in_a_notebook_a_finished_bar_leaves_nothing(monkeypatch, capsys):
    shown = []
    monkeypatch.setattr(progress, "_in_a_notebook", lambda: True)
    monkeypatch.setattr(IPython.display.DisplayHandle, "update", lambda _, data, raw: shown.append(data))
    monkeypatch.setattr(IPython.display, "display", lambda *_, **__: IPython.display.DisplayHandle())
    assert [*progress.progress(range(3), "checking")] == [0, 1, 2]
    assert any("2/3" in each.get("text/plain", "") for each in shown) and shown[-1] == {}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("terminal", "under_run"), [(True, ""), (True, "1"), (False, "")])
def test_only_a_terminal_gets_a_bar_and_not_under_the_command(terminal, under_run, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setenv(progress.NO_BARS, under_run)
    assert [*progress.progress(range(3), "checking")] == [0, 1, 2]
    assert ("2/3" in capsys.readouterr().err) == (terminal and not under_run)
