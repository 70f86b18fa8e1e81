import os

import pytest
from click.testing import CliRunner

from workbench import examples
from workbench.cli import main


@pytest.mark.parametrize(
    ("user", "options", "settings", "starts"),
    [
        (0, ["--port=8890"], "", False),
        (0, ["--port=8890"], "c.ServerApp.allow_root = False", False),
        (0, ["--port=8890"], "c.ServerApp.allow_root = True", True),
        (0, ["--allow-root"], "", True),
        (1000, [], "", True),
    ],
)
def test_lab_tells_root_what_to_run(user, options, settings, starts, tmp_path, monkeypatch):
    commands = []
    (tmp_path / "jupyter_server_config.py").write_text(settings)
    monkeypatch.setattr("jupyter_core.paths.jupyter_config_path", lambda: [str(tmp_path)])
    monkeypatch.setattr(examples, "add_all", lambda _: None)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setattr(os, "execve", lambda _, command, __: commands.append(command))
    outcome = CliRunner().invoke(main, ["lab", *options])
    assert (outcome.exit_code, len(commands)) == ((0, 1) if starts else (2, 0))
    assert outcome.output.endswith("run: workbench lab --allow-root --port=8890\n") != starts
