import json
import subprocess

import pytest
from click.testing import CliRunner

from tests.support import GPU, result
from workbench.cli import main
from workbench.records.store import Store

CPU = {"device": "CPU", "profile": "interpreter"}
UNTIMED = {"ratio": None, "interval": None, "time_us": {}}
WRONG = {"status": "wrong", "reason": "got <3> | 4"}


def logs(folder, *results, platform=GPU, current="h1"):
    store = Store(folder, "s")
    store.declare("last", "", {"op": current}, None, None)
    store.write("last", platform, results, {})
    return str(folder)


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *arguments])


def headline(outcome):
    return outcome.output.partition("\n|")[0]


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
        (result(time=20, timer={"method": "graph"}), [], 1, "FAIL: another timer"),
        (result(), ["--min-ratio", "2.5"], 1, "FAIL: below 2.5x"),
        (result(), ["--min-ratio", "nan"], 2, "not a number"),
        (result(**WRONG), [], 1, "FAIL: wrong: got &lt;3&gt; \\| 4"),
        (result(status="not run"), [], 1, "FAIL: not run"),
        (result("other"), [], 1, "FAIL: vanished"),
        (result() | {"case": result()["case"] | {"shape": [4]}}, [], 1, "FAIL: another case: its shape"),
        (result(ratio=None, reason="under the floor"), [], 1, "FAIL: not timed: under the floor"),
        (result(status="not run", interrupted=True), [], 1, "FAIL: missing"),
        (result(looser=True), [], 1, "FAIL: contract changed"),
        (result(calls_reference=True), [], 0, "It now calls the torch operator"),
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


def test_a_result_that_is_still_wrong_fails(tmp_path):
    outcome = compare(logs(tmp_path / "a", result(**WRONG)), logs(tmp_path / "b", result(**WRONG)))
    assert outcome.exit_code == 1 and "still wrong" in outcome.output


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
    assert status or "The earlier iteration early is wrong" in headline(outcome)


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--min-ratio", "0.9"], 1)])
def test_untimed_results_are_not_called_the_same_speed_and_meet_no_minimum(options, status, tmp_path):
    outcome = compare(*(logs(tmp_path / each, result(**UNTIMED), platform=CPU) for each in "ab"), *options)
    assert outcome.exit_code == status and "Nothing was timed" in headline(outcome)
    assert "| passed |" in outcome.output


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--min-ratio", "0.9"], 1)])
@pytest.mark.parametrize("changes", [{"ratio": None}, {"status": "not run", **UNTIMED}])
def test_one_case_without_a_ratio_is_named_and_meets_no_minimum(changes, options, status, tmp_path):
    outcome = compare(*(logs(tmp_path / x, result(), result("d", **changes)) for x in "ab"), *options)
    assert outcome.exit_code == status and "not " in headline(outcome).lower().partition("problems")[2]
    assert "1 not " in headline(outcome) if status else ": 1 case of s" in headline(outcome)


def test_logs_that_are_stale_on_both_sides_do_not_pass(tmp_path):
    outcome = compare(*(logs(tmp_path / each, result(), current="h2") for each in "ab"))
    assert outcome.exit_code == 1 and "No current result has passed: op in s" in headline(outcome)


def test_a_last_iteration_without_a_record_fails(tmp_path):
    base, new = (logs(tmp_path / each, result()) for each in "ab")
    Store(new, "s").declare("newest", "", {"op": "h2"}, "last", None)
    outcome = compare(base, new)
    assert outcome.exit_code == 1 and "newest, has no record for op" in headline(outcome)


def test_a_gpu_that_vanished_fails_though_both_sides_have_the_cpu(tmp_path):
    base, new = (logs(tmp_path / each, result(**UNTIMED), platform=CPU) for each in "ab")
    logs(base, result())
    outcome = compare(base, new)
    assert outcome.exit_code == 1 and "on Test GPU vanished" in headline(outcome)


def test_a_runner_with_one_of_two_gpus_passes_and_names_the_other(tmp_path):
    base, new = (logs(tmp_path / each, result()) for each in "ab")
    logs(base, result(), platform=GPU | {"device": "Other"})
    outcome = compare(base, new)
    assert outcome.exit_code == 0 and "not compared: Other" in headline(outcome)


@pytest.mark.parametrize(
    ("before", "after", "status", "words"),
    [
        ({"ulps": 1.0}, {"ulps": 1e6}, 1, "from ulps=1 to ulps=1000000"),
        ({"ulps": "reference"}, {"ulps": 2.0}, 1, "contract changed"),
        ({"ulps": 1.0}, {"ulps": 1.0, "ulps float16": "inf"}, 1, "ulps float16=inf"),
        ({"ulps": 1.0, "nan_sign": True}, {"ulps": 1.0}, 1, "contract changed"),
        ("any order", "any values", 1, "any values"),
        ({"ulps": 2.0}, {"ulps": 1.0}, 0, "tightened from ulps=2 to ulps=1"),
        (None, {"ulps": 1e6}, 0, "The contract is ulps=1000000, and was not recorded"),
    ],
)
def test_any_change_of_contract_is_named(before, after, status, words, tmp_path):
    outcome = compare(
        logs(tmp_path / "a", result(contract=before)), logs(tmp_path / "b", result(contract=after))
    )
    assert outcome.exit_code == status and words in (outcome.output if status else headline(outcome))


def test_the_json_format_has_the_same_verdicts(tmp_path):
    base = logs(tmp_path / "a", result(), result("gone"))
    outcome = compare(base, logs(tmp_path / "b", result(time=30)), "--format", "json")
    found = json.loads(outcome.output, parse_constant=pytest.fail)
    assert (outcome.exit_code, found["passed"], found["problems"]) == (1, False, [])
    slower, gone = found["cases"]
    assert (slower["verdict"], slower["base"]["time_us"], slower["new"]["time_us"]) == ("slower", 10, 30)
    assert (gone["verdict"], gone["passed"], gone["new"]) == ("vanished", False, None)
