import subprocess

import pytest
from click.testing import CliRunner

from tests.support import GPU, result
from workbench.cli import main
from workbench.records.store import Store

WRONG = {"status": "wrong", "reason": "got <3> | 4"}


def logs(folder, *results, platform=GPU, current="h1"):
    store = Store(folder, "s")
    store.declare("last", "", {"op": current}, None, None)
    store.write("last", platform, results, {})
    return str(folder)


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *arguments])


@pytest.mark.parametrize(
    ("new", "options", "status", "words"),
    [
        (result(time=10.15), [], 0, "| 10.2 µs, 1.97x | 10.0 µs, 2.00x | +1.5% | same |"),
        (result(time=10.5), [], 1, "+5.0% | FAIL: slower"),
        (result(time=10.5), ["--noise", "0.05"], 0, "same"),
        (result(time=10.5, interval=[1.7, 2.1]), [], 0, "same"),
        (result(time=11, torch_time=22), [], 0, "same"),
        (result(time=11, torch_time=22, environment={"torch": "3"}), [], 1, "slower"),
        (result(torch_time=15), [], 0, "same"),
        (result(time=5), [], 0, "faster"),
        (result(time=20, timer={"method": "graph"}), [], 0, "another timer"),
        (result(), ["--min-ratio", "2.5"], 1, "FAIL: below 2.5x"),
        (result(), ["--min-ratio", "nan"], 2, "not a number"),
        (result(**WRONG), [], 1, "FAIL: wrong: got &lt;3&gt; \\| 4"),
        (result(status="not run"), [], 1, "FAIL: not run"),
        (result("other"), [], 1, "FAIL: vanished"),
        (result(source_hash="old"), [], 1, "FAIL: stale"),
    ],
)
def test_the_gate(new, options, status, words, tmp_path):
    outcome = compare(logs(tmp_path / "a", result()), logs(tmp_path / "b", new), *options)
    assert (outcome.exit_code, words in outcome.output) == (status, True), outcome.output


@pytest.mark.parametrize(
    ("method", "before", "after", "status"),
    [("do_bench", 10, 10.9, 0), ("do_bench", 10, 11.5, 1), ("do_bench", 40, 42, 1), ("graph", 10, 10.5, 1)],
)
def test_only_do_bench_may_shift_by_a_microsecond(method, before, after, status, tmp_path):
    base, new = (
        logs(tmp_path / str(each), result(time=each, timer={"method": method})) for each in (before, after)
    )
    assert compare(base, new).exit_code == status


def test_a_result_that_was_wrong_before_is_no_regression(tmp_path):
    outcome = compare(logs(tmp_path / "a", result(**WRONG)), logs(tmp_path / "b", result(**WRONG)))
    assert outcome.exit_code == 0 and "still wrong" in outcome.output


def test_only_like_platforms_are_compared(tmp_path):
    other = {"device": "Other", "profile": "nvidia"}
    base, new = logs(tmp_path / "a", result()), logs(tmp_path / "b", result(time=99), platform=other)
    assert compare(base, new).exit_code == 2
    outcome = compare(base, logs(tmp_path / "b", result()))
    assert outcome.exit_code == 0 and "not compared: Other" in outcome.output


@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda folder: (folder / "s/last/other.nvidia.json").write_text("{"),
            "other.nvidia.json is not valid JSON",
        ),
        (lambda folder: (folder / "s/manifest.json").unlink(), "manifest.json is missing"),
        (
            lambda folder: logs(
                folder, result(time_us={"candidate": 0, "baseline": 1}), platform=GPU | {"device": "X"}
            ),
            "not a positive number",
        ),
    ],
)
def test_damage_on_either_side_fails_the_gate(side, damage, message, tmp_path):
    base, new = logs(tmp_path / "a", result()), logs(tmp_path / "b", result())
    damage(tmp_path / side)
    outcome = compare(base, new)
    assert outcome.exit_code == 1 and message in outcome.output


def test_a_git_revision_stands_for_its_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs(tmp_path / "logs", result())
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm base"):
        subprocess.run(["git", *command.split()], check=True)
    logs(tmp_path / "logs", result(time=12))
    assert [compare(*pair).exit_code for pair in (("HEAD", "logs"), ("logs", "HEAD"), ("nope", "logs"))] == [
        1,
        0,
        2,
    ]


@pytest.mark.parametrize(("before", "status"), [([result()], 1), ([result(**WRONG)], 0), ([], 0)])
def test_an_earlier_iteration_fails_the_gate_only_by_turning_wrong(before, status, tmp_path):
    for side, results in (("a", before), ("b", [result(**WRONG)])):
        Store(tmp_path / side, "s").declare("early", "", {"op": "h1"}, None, None)
        Store(tmp_path / side, "s").write("early", GPU, results, {})
    outcome = compare(logs(tmp_path / "a", result()), logs(tmp_path / "b", result()))
    assert (outcome.exit_code, "FAIL: early is now wrong" in outcome.output) == (status, bool(status))


def test_untimed_results_are_not_called_the_same_speed(tmp_path):
    sides = (logs(tmp_path / each, result(ratio=None, time_us={})) for each in "ab")
    outcome = compare(*sides, "--min-ratio", "0.9")
    assert outcome.exit_code == 0 and "Nothing was timed" in outcome.output and "| passed |" in outcome.output
