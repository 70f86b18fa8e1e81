"""What a wheel holds of the built-in studies."""

import json
import py_compile
from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.support import ROOT
from workbench import examples

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {name: Path(path) for path, name in examples.for_wheel(tmp_path_factory.mktemp("packed")).items()}


def test_an_install_takes_at_most_6_5_mb_with_its_bytecode(files, tmp_path):
    own = [x for x in ROOT.glob("workbench/**/*") if x.is_file() and "__pycache__" not in x.parts]
    size = sum(each.stat().st_size for each in (*own, *files.values()))
    for source in ROOT.glob("workbench/**/*.py"):
        size += Path(py_compile.compile(source, tmp_path / "compiled")).stat().st_size
    assert size <= 6_500_000


def test_the_packed_logs_lack_only_the_samples(files, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "LOGS", files["workbench/logs/lcm.tar.xz"].parent)
    examples.add_all(tmp_path)
    committed = [x for x in ROOT.glob("logs/*/**/*.json") if not x.name.startswith("cpu.")]
    committed = [x for x in committed if f"workbench/notebooks/{x.relative_to(ROOT).parts[1]}.ipynb" in files]
    unpacked = [each for each in tmp_path.glob("logs/**/*") if each.is_file()]
    assert {x.relative_to(tmp_path) for x in unpacked} == {x.relative_to(ROOT) for x in committed}
    for path in committed:
        wanted = json.loads(path.read_bytes())
        for each in wanted.get("results", ()):
            each.pop("samples_us", None)
        assert json.loads((tmp_path / path.relative_to(ROOT)).read_bytes()) == wanted
    whole, packed = (wb.read_logs(each / "logs", "remquo") for each in (ROOT, tmp_path))
    pd.testing.assert_frame_equal(packed, whole[whole.platform != "CPU (interpreter)"].reset_index(drop=True))


def test_what_a_run_left_in_the_checkout_is_not_packed(tmp_path, monkeypatch):
    for name in ("lcm/manifest.json", "lcm/x/cpu.interpreter.json", "lcm/x/gpu.json", "mine/manifest.json"):
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    monkeypatch.setattr(examples, "LOGS", tmp_path / "logs")
    assert [x for x in examples.for_wheel(tmp_path).values() if "/logs/" in x] == [
        "workbench/logs/lcm.tar.xz"
    ]
    monkeypatch.setattr(examples, "LOGS", tmp_path)
    examples.add_logs("lcm", tmp_path / "new")
    assert sorted(each.name for each in tmp_path.glob("new/**/*.json")) == ["gpu.json", "manifest.json"]
