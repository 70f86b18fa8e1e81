"""Passes, rivals, named sizes and variations, in the report and the gate."""

import csv
import json

import pytest
from click.testing import CliRunner

from tests.support import GPU, result
from workbench.cli import main
from workbench.records.format import PASSES
from workbench.records.frame import read_logs
from workbench.records.schema import Result
from workbench.records.store import Store
from workbench.reporting.document import report
from workbench.reporting.plots import metric_plot, overview, roofline, sizes
from workbench.reporting.tables import rivals, summaries

pytestmark = pytest.mark.slow

RIVAL, SIZE = "=<b>|$x^$", "<i>$w^$"
WRONG = {"status": "wrong", "reason": "off by one", "ratio": None, "interval": None, "time_us": {}}
VARIED = {"variations": {"sizes": 3, "values": 2}, "refused": ["<u>stepped"]}


def case(width=64, rows=8, times=(10, 20, 40), forward=VARIED, name=None, **changes):
    """Torch takes 40 µs in each pass, the correct rivals 30 and 60, and the ceiling is 4 TFLOP/s."""
    data = {"name": name or f"w{width} r{rows}", "sizes": {SIZE: width, "rows": rows}}
    found = []
    for which, time in zip(PASSES, times, strict=False):
        rivals = {
            name: {"status": "passed", "over": {"ratio": us / time, "interval": [1, 1], "verdict": "same"}}
            for name, us in ((RIVAL, 30), ("slow", 60))
        }
        each = result(time=time, torch_time=40, timed_pass=which, bytes={"read": 600, "written": 400})
        each["time_us"] |= {f"rival {RIVAL}": 30, "rival slow": 60}
        each["rivals"] = rivals | {"bad": {"status": "wrong", "reason": "@<s>drifts"}}
        each["peak_bytes"] = {"candidate": 10**6, "baseline": 3 * 10**6, f"rival {RIVAL}": 2 * 10**6}
        own = {"case": data | {"flops": 10**7}, "tensor_flops": 4e12, **forward}
        found.append(each | (own if which == "forward" else {"case": data}) | changes)
    return found


def logs(folder, *iterations):
    store = Store(folder, "s")
    for number, results in enumerate(iterations):
        store.declare(f"i{number}", "", {each["operator"]: "h1" for each in results}, None, None)
        store.write(f"i{number}", GPU, results, {})
    return folder


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(report, "_plots", lambda frame: ())


def drawn(axes):
    return [(list(line.get_xdata()), list(line.get_ydata())) for line in axes.lines]


def test_the_report_keeps_the_passes_apart(tmp_path, no_plots):
    text = report.export(logs(tmp_path, case(times=(20, 20, 20)), case()), "s").read_text()
    for line in (
        "| Test GPU | forward | 1 | 4.00x | 4.00x | 3.00x |",
        "| Test GPU | backward | 1 | 2.00x | 2.00x | 1.50x |",
        "| Test GPU | forward and backward | 1 | 1 of 1 case | 1.00x | 0.50x | 0.75x |",
        "| Test GPU | op (backward) | slow | 1 |  | 3.00x |",
        "(forward and backward) | 1.00x | **0.75x** | 5.33x | 40.0 | 0 | 0.8 | worst against a rival,",
        "| 3.00x | 0 | 1.0 | 25.0% | 10.0 | 40.0 | 5.0 |",
        "| w64 r8 | 1.00 | 3.00 |",
        "$x^\\$ | 2.00x |",
        "| passed | 1.50x | 30.0 | 2.00 |",
        "| 1 case with gradients, 5 variations (sizes 3, values 2), 1 other refused |",
        "<summary>The last iteration, worst first: backward</summary>",
    ):
        assert line in text
    assert "by operator" not in text and text.count("drifts") == 2


@pytest.mark.parametrize(("compiled", "best", "over"), [(1.5, "torch.compile", 1.5), (5, RIVAL, 3)])
def test_torch_compile_is_the_best_rival_where_it_is_fastest(compiled, best, over, tmp_path):
    ratio = {"ratio": compiled, "interval": [1, 1], "verdict": "same"}
    rows = read_logs(logs(tmp_path, case(times=(10,), compiled=ratio)), "s")
    assert rows[["best_rival", "over_rival"]].values.tolist() == [[best, over]]
    assert rivals.ratios(rows)["torch.compile"].tolist() == [4 / compiled]


def test_all_operators_are_summed_for_each_pass(tmp_path, no_plots):
    text = report.export(logs(tmp_path, case() + case(times=(40, 80, 10), operator="b")), "s").read_text()
    assert "| forward | 2 | 2.00x, worst 1.00x |" in text and "| backward | 2 | 1.00x, worst 0.50x |" in text
    assert "| b (backward) | 1 | 0.50x |" in text


def test_users_text_stays_text(tmp_path, no_plots):
    html = report.export(logs(tmp_path, case(contract={"contract": "<q>"})), "s", format="html").read_text()
    assert all(f"<{tag}>" not in html and f"&lt;{tag}&gt;" in html for tag in "bsuq")
    rows = list(csv.DictReader(report.export(tmp_path, "s", format="csv").read_text().splitlines()))
    columns = ("timed_pass", "sizes", "variations", "best_rival", "rival slow over", "rival bad reason")
    assert [[row[name] for name in columns] for row in rows[:2]] == [
        ["forward", f"{SIZE}=64 rows=8", "sizes 3, values 2", f"'{RIVAL}", "6", "'@<s>drifts"],
        ["backward", f"{SIZE}=64 rows=8", "", f"'{RIVAL}", "3", ""],
    ]


def test_plain_logs_gain_no_columns(tmp_path):
    header = report.export(logs(tmp_path, [result()]), "s", format="csv").read_text().splitlines()[0]
    assert header.endswith(",calls_torch,torch_version,triton_version,driver,commit,date")
    assert "rival" not in header


def test_a_wrong_case_gives_its_reason_once_and_no_rival_a_ratio(tmp_path, no_plots):
    wrong = case(**WRONG, rivals={})
    logs(tmp_path, wrong + case(128))
    for format in ("md", "csv"):
        assert report.export(tmp_path, "s", format=format).read_text().count("off by one") == 1
    assert read_logs(tmp_path, "s").rivals.iloc[-1]["slow"]["over"] is None
    table = summaries.just_run([Result(**each) for each in wrong + case(128)], False)
    assert list(table.reason.dropna()) == ["off by one"] and table.kinds[3] == "sizes 3, values 2"
    assert table.rivals[4] == f"{RIVAL}: passed, 30.0 µs, 2.00 MB; slow: passed, 60.0 µs; bad: wrong"


def test_the_plots_show_rivals_and_the_ceiling(tmp_path):
    frame = read_logs(logs(tmp_path, case(times=(20, 20, 20)), case()), "s")
    by_iteration, by_case = overview.ratios(frame), overview.ratios(frame[frame.order == 1])
    assert len(by_iteration.axes) == 3 and ([4], [pytest.approx(40 / 60)]) in drawn(by_iteration.axes[1])
    assert (pytest.approx([40 / 30] * 3), [0, 1, 2]) in drawn(by_case.axes[0])
    means = [y for _, y in drawn(metric_plot.plot(frame, "ratio").axes[0])[1::2]]
    assert means == [pytest.approx(each) for each in ([2, 2], [2, 4], [2, 1])]
    figure = roofline.roofline(frame)
    [axes] = figure.axes
    assert drawn(axes)[0][1][-1] == 4 and ([1e4, 1e4], [0.5, 1]) in drawn(axes)
    assert [each.get_text() for each in figure.legends[0].get_texts()] == ["torch", "1  i0", "2  i1"]
    assert axes.get_legend().get_texts()[0].get_text() == "25.0% of the ceiling: op: w64 r8"
    last = frame[frame.iteration == "i1"]
    assert (last.tflops * last.time_us).tolist() == pytest.approx([10, 20, 30])
    assert last.floor_us.tolist() == pytest.approx([5, 5, 7.5])


@pytest.mark.parametrize(
    ("cases", "panels", "lines"),
    [
        ([(64, 8), (128, 8)], ["w"], {"": [64, 128]}),
        ([(64, 8), (128, 8), (128, 16)], ["w", "rows"], {"rows=8": [64, 128], "rows=16": [128]}),
        ([(64, 8), (128, 8), (128, 16), (256, 32), (512, 64)], ["w", "rows"], {"rows=8": [64, 128]}),
        ([(64, 8), (128, 8), (256, 16)], ["w"], {"": [64, 128, 256]}),
        ([(n, 8, f"{x} {n}") for x in "ab" for n in (64, 128)], ["w"], {"a": [64, 128], "b": [64, 128]}),
    ],
)
def test_each_size_that_varies_has_a_panel(cases, panels, lines, tmp_path):
    results = [case(w, r, times=[10], name=" ".join(name), rivals={})[0] for w, r, *name in cases]
    figure = sizes.by_size(read_logs(logs(tmp_path, results), "s"))
    assert [axes.get_xlabel().strip("<i>\\$^") for axes in figure.axes] == panels
    first = figure.axes[0]
    assert {text.get_text(): x for text, (x, _) in zip(first.texts, drawn(first), strict=False)} == lines


@pytest.mark.parametrize(
    ("new", "status", "words"),
    [
        ([case()], 0, "Cases: 3. Problems: 0."),
        ([case(times=(10, 25, 40))], 1, "Failing cases: 1 slower."),
        ([case(times=[10])], 1, "vanished: backward; forward and backward."),
        ([case(), case(times=[10])], 1, "vanished: backward; forward and backward."),
        ([case(**WRONG)], 1, "off by one"),
        ([case(forward={})], 1, "it tried no variations, and the base tried 5"),
        ([case(forward={}) + case(128)], 0, "Cases: 6. Problems: 0."),
        ([case(forward={"variations": {"sizes": 9}})], 0, "no longer varies: values."),
        ([case(128, name="w64 r8")], 1, "3 another case"),
    ],
)
def test_the_gate_judges_the_passes_apart(new, status, words, tmp_path):
    sides = str(logs(tmp_path / "a", case())), str(logs(tmp_path / "b", *new))
    outcome = CliRunner().invoke(main, ["compare", *sides])
    assert (outcome.exit_code, outcome.output.count(words)) == (status, 1), outcome.output


@pytest.mark.parametrize("term", [{"contract": "Within(0.01)"}, {"overwrites": [0]}, {"result_in": 0}])
def test_the_gate_names_a_declared_term(term, tmp_path):
    sides = [logs(tmp_path / x, case(contract={"ulps": 1} | terms)) for x, terms in (("a", {}), ("b", term))]
    outcome = CliRunner().invoke(main, ["compare", *map(str, sides), "--format", "json"])
    [(name, value)] = term.items()
    assert [(x["timed_pass"], x["passed"], x["detail"]) for x in json.loads(outcome.output)["cases"]] == [
        (which, False, f"from ulps=1 to ulps=1, {name}={value}") for which in PASSES
    ]


def test_passes_that_a_later_run_left_out_are_stale(tmp_path):
    logs(tmp_path, case(setup_hash="with backward"))
    logs(tmp_path, case(times=[10], setup_hash="without"))
    assert list(read_logs(tmp_path, "s").stale) == [False, True, True]
