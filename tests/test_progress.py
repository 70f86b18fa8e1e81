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


@pytest.mark.parametrize("under_run", ["", "1"])
def test_a_terminal_gets_a_bar_unless_the_command_shows_progress(under_run, monkeypatch, capsys):
    monkeypatch.setenv(progress.NO_BARS, under_run)
    assert [*progress.progress(range(3), "checking")] == [0, 1, 2]
    assert ("2/3" in capsys.readouterr().err) != bool(under_run)
