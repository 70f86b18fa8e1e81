import re
from html import unescape
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import triton.language as tl

import workbench as wb
from tests.support import GPU, ROOT, python, result
from workbench.records.store import Store
from workbench.reporting.plots import error_plot, metric_plot
from workbench.reporting.tables import rivals
from workbench.widgets.tuning_panel import in_narrow_tables

pytestmark = pytest.mark.slow


def choose(view, **values):
    for name, value in values.items():
        view.controls[name].value = value
    return view.text.value


def table_of(view):
    rows = re.findall("<tr>(<td.*?)</tr>", view.text.value.partition("</table>")[0])
    return [[*map(unescape, re.findall("<td.*?>(.*?)</td>", row))] for row in rows]


def log(logs, study, **iterations):
    store = Store(logs, study)
    for name, results in iterations.items():
        store.declare(name, "", {}, None, None)
        store.write(name, GPU, results, {})


@pytest.fixture
def plots(monkeypatch):
    """The plots are kept instead of drawn, which would take most of a test's time."""
    kept = []
    monkeypatch.setattr(metric_plot.Plot, "png", lambda plot: kept.append(plot) or b"")
    return kept


def labels(plot):
    return [each.get_text() for each in plot.axes[0].get_xticklabels()]


def test_compare_and_iteration_choose_what_is_plotted_and_listed(tmp_path, plots):
    log(tmp_path, "s", a=[result(time=20)], b=[result(time=10)], c=[result(time=5), result("new", time=4)])
    view = wb.explore(tmp_path)
    choose(view, compare="a")
    assert labels(plots[-1]) == ["a", "c"] and "1 case of 2" in plots[-1].axes[0].get_title()
    assert [row[:4] for row in table_of(view)] == [["1.00", "4.00", "4.00", "c"], ["", "5.00", "", "new"]]
    choose(view, **{"with": "b"})
    assert labels(plots[-1]) == ["a", "b"] and table_of(view)[0][:3] == ["1.00", "2.00", "2.00"]
    choose(view, iteration="c", metric="time_us")
    assert labels(plots[-1]) == ["c", "new"] and [row[0] for row in table_of(view)] == ["5.00", "4.00"]
    choose(view, **{"with": "b"})
    assert [view.controls[name].value for name in ("compare", "iteration")] == ["a", "all"]
    choose(view, compare="")
    assert labels(plots[-1]) == ["a", "b", "c"]
    assert "No result fits" in choose(view, platforms=[])


def test_a_wrong_iteration_keeps_its_place_and_the_metric_comes_back(tmp_path, plots):
    def untimed(status, special):
        errors = {"inputs": 8, "misrounded": 0, "special": special, "worst_ulp": 0}
        return [result(status=status, ratio=None, interval=None, time_us={}, accuracy={"candidate": errors})]

    log(tmp_path, "checked", right=untimed("passed", 0), bad=untimed("wrong", 1))
    log(tmp_path, "timed", a=[result()])
    view = wb.explore(tmp_path, "checked")
    [band] = plots[-1].axes[0].patches
    assert view.controls["metric"].value == "ulp" and labels(plots[-1]) == ["right", "bad"]
    assert band.get_x() + band.get_width() / 2 == pytest.approx(1)
    choose(view, study="timed")
    assert view.controls["metric"].value == "ratio"
    for change in ({"metric": "time_us"}, {"study": "checked"}, {"study": "timed"}):
        choose(view, **change)
    assert view.controls["metric"].value == "time_us"


def test_the_explorer_shows_passes_and_rivals(tmp_path, plots):
    def timed(which, rival_us):
        over = {"ratio": rival_us / 10, "interval": [1, 1], "verdict": "faster"}
        rivals = {"other": {"status": "passed", "over": over}, "bad": {"status": "wrong"}}
        times = {"candidate": 10, "baseline": 20, "rival other": rival_us}
        return result(timed_pass=which, rivals=rivals, time_us=times, compiled=over | {"ratio": 1.25})

    log(tmp_path, "s", a=[timed("forward", 16), timed("backward", 40)])
    view = wb.explore(tmp_path)
    choose(view, **{"pass": "backward"})
    assert [row[:4] for row in table_of(view)] == [["2.00", "1.60", "0.50", "wrong"]]
    marks = [each.get_ydata()[0] for each in plots[-1].axes[0].lines if each.get_marker() in ("x", "+")]
    assert marks == pytest.approx([1.6, 0.5])
    choose(view, metric="over best rival")
    assert table_of(view)[0][:3] == ["1.25", "wrong", "torch.compile"]
    choose(view, rival="other")
    assert table_of(view)[0][:2] == ["4.00", "other"]
    assert rivals.as_results(wb.read_logs(tmp_path, "s"))["other"].time_us.tolist() == [16, 40]


def test_every_row_and_platform_can_be_reached(tmp_path, plots):
    log(tmp_path, "s", a=[result(f"case {number}") for number in range(1001)])
    for name in "bcd":
        Store(tmp_path, "s").write("a", GPU | {"device": name}, [result("last")], {})
    view = wb.explore(tmp_path)
    assert len(table_of(view)) == 1000 and view.controls["platforms"].rows == 4
    choose(view, rows="1,001 to 1,004")
    assert [row[3] for row in table_of(view)] == ["case 1000", "last", "last", "last"]


def test_a_wide_table_is_split_and_loses_no_figure():
    table = pd.DataFrame([{"case": "c", **{f"figure {n}": n for n in range(16)}, "status": "passed"}])
    parts = [re.findall("<td.*?>(.*?)</td>", each) for each in in_narrow_tables(table).split("<table")[1:]]
    assert parts[0] == ["c", "passed"] and max(map(len, parts)) == 6
    assert [cell for each in parts[1:] for cell in each[1:]] == [*map(str, range(16))]


def test_the_explorer_filters_and_sets_two_iterations_side_by_side():
    view = wb.explore(ROOT / "logs", "lcm")
    before = view.image.value
    [h100] = [each for each in view.controls["platforms"].options if "H100" in each]
    text = choose(view, dtype="int64", platforms=[h100], metric="over floor", compare="euclid")
    table, comparison = text.split("<details", 1)
    assert "int64 1024x5632 full" in table and "int8" not in table and "H200" not in table
    assert "Bound by the special" in comparison and "-def euclid(a, b):" in comparison
    assert view.image.value != before
    assert "float32 both signs" in choose(view, study="lgamma") and view.controls["dtype"].value == "all"


def test_the_explorer_keeps_text_as_text_and_sees_new_logs(tmp_path):
    store = Store(tmp_path, "s")
    store.declare("<b>$x$", "", {}, None, None)
    store.write("<b>$x$", GPU, [result("<script>")], {})
    view = wb.explore(tmp_path)
    assert "&lt;script&gt;" in view.text.value and "<script>" not in view._repr_mimebundle_()["text/html"]
    store.write("<b>$x$", GPU, [result("later")], {})
    assert "later" in choose(view, metric="time_us")


def test_the_explorer_loads_no_torch():
    code = "import sys, workbench as wb; wb.explore('logs', 'remquo'); print('torch' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"


@wb.elementwise
def negated(x, TIMES: tl.constexpr = 1):
    for _ in tl.static_range(TIMES):
        x = 0 - x
    return x


def test_the_panel_judges_settings_and_logs_only_what_is_kept(device, tmp_path):
    study = wb.Study(
        "s", torch.neg, [wb.Case("int32", 1 << 16)], device=device, logs=tmp_path, timer=wb.Timer(rounds=5)
    )
    panel = wb.tuning_panel(study, negated, {"TIMES": [2, 3]})
    assert ">passed<" in panel.text.value and "passed" not in choose(panel, TIMES=2)
    panel.controls["Keep"].click()
    assert "needs a name" in panel.text.value and "BadInput" not in panel.text.value
    panel.controls["Run"].click()
    assert ">wrong<" in panel.text.value and "registers" in panel.text.value and study.results().empty
    choose(panel, TIMES=3, warps=2, **{"as iteration": "by hand"})
    panel.controls["Keep"].click()
    rows = study.results()
    assert set(zip(rows.iteration, rows.status, strict=True)) == {("by hand", "passed")}
    assert study.assembly().warps.tolist() == [2]
    panel.controls["Keep"].click()
    assert "Kept as by hand" in panel.text.value
    choose(panel, TIMES=2)
    panel.controls["Keep"].click()
    assert "choose another name" in panel.text.value
    choose(panel, **{"as iteration": "twice"})
    panel.controls["Keep"].click()
    assert "did not pass" in panel.text.value and "own settings." not in panel.text.value
    assert "nothing was kept" in panel.text.value and ">wrong<" in panel.text.value
    assert [each.name for each in study._store.manifest().iterations] == ["by hand"]
    assert not (study.folder / "twice").exists()
    choose(panel, TIMES=3)
    panel.controls["Keep"].click()
    assert list(study.results().iteration.unique()) == ["by hand", "twice"]


def test_the_panel_follows_its_cell_and_a_stop_keeps_nothing(tmp_path, monkeypatch):
    def first(x, stops=False):
        if stops:
            raise KeyboardInterrupt
        return -x

    callbacks = []
    events = SimpleNamespace(register=lambda _, callback: callbacks.append(callback))
    shell = SimpleNamespace(user_ns={"mine": first}, events=events)
    monkeypatch.setattr("workbench.widgets.tuning_panel.get_ipython", lambda: shell)
    study = wb.Study("s", torch.neg, [wb.Case("int32", 64)], device="cpu", logs=tmp_path, budget=0)
    panel = wb.tuning_panel(study, first, {"stops": [True]})
    choose(panel, stops=True, **{"as iteration": "cut"})
    panel.controls["Keep"].click()
    assert "Stopped" in panel.text.value and study.results().empty
    assert Store(tmp_path, "s").manifest().iterations == []
    choose(panel, stops="its own")
    panel.controls["Keep"].click()
    assert ">passed<" in panel.text.value
    shell.user_ns["mine"] = lambda x, stops=False: x
    callbacks[0](None)
    assert "passed" not in panel.text.value
    panel.controls["Run"].click()
    assert ">wrong<" in panel.text.value


def test_a_stopped_cell_says_what_was_kept_in_place_of_a_traceback(tmp_path):
    def stopping(x):
        raise KeyboardInterrupt

    study = wb.Study("s", torch.neg, [wb.Case("int32", 64)], device="cpu", logs=tmp_path)
    with pytest.raises(KeyboardInterrupt) as stop:
        study.iterate("x", stopping)
    assert stop.value._render_traceback_() == ["Stopped. Results logged for x: 0. Run it again to finish."]


def test_the_accuracy_view_takes_the_dtype_of_an_integer_study(tmp_path):
    study = wb.Study("s", torch.bitwise_not, [wb.Case("uint8", 64)], device="cpu", logs=tmp_path)
    assert "The worst of 256 inputs" in wb.accuracy_view(lambda x: 255 - x, study).text.value


@pytest.mark.parametrize(("dtype", "worst"), [("uint8", 255), ("int64", 2**63 - 1)])
def test_the_accuracy_view_keeps_integers_whole(dtype, worst):
    view = wb.accuracy_view(lambda x: torch.where(x == worst, 7, ~x), torch.bitwise_not, dtype)
    view.controls["Zoom to the worst"].click()
    assert view.controls["to"].value == str(worst)
    choose(view, **{"from": str(worst)})
    assert {(row[0], row[1], row[3]) for row in table_of(view)} == {(str(worst), "7", "wrong")}


def test_small_integers_are_plotted_evenly_and_wrong_ones_above_the_scale():
    errors = pd.DataFrame({"input": np.arange(256), "ours": [0] * 201 + [np.inf] * 55})
    [axes] = error_plot.errors({"title": errors}).axes
    crosses = axes.collections[1].get_offsets()
    assert len(crosses) == 55 and np.ptp(np.diff(axes.get_xticks())) < 1e-9
    assert (axes.get_yticks()[-1], axes.get_yticklabels()[-1].get_text()) == (crosses[0][1], "wrong")


def test_an_edited_cell_takes_the_headline_back_from_kept_settings(tmp_path):
    study = wb.Study("s", torch.neg, [wb.Case("int32", 64)], device="cpu", logs=tmp_path, budget=0)
    study.iterate("first", negated)
    panel = wb.tuning_panel(study, negated, {"TIMES": [3]})
    choose(panel, TIMES=3, **{"as iteration": "kept"})
    panel.controls["Keep"].click()
    study.iterate("first", negated)
    assert list(study.results().iteration.unique()) == ["first", "kept"]
    study.iterate("first", lambda x: x)
    assert list(study.results().iteration.unique()) == ["kept", "first"]


def test_a_comparison_shows_the_settings_that_ran(tmp_path, plots):
    log(tmp_path, "s", a=[result()], b=[result(settings={"num_stages": 4})])
    text = choose(wb.explore(tmp_path), compare="a")
    assert ">its own<" in text and ">num_stages=4<" in text


def test_the_accuracy_view_leads_to_the_one_wrong_input():
    view = wb.accuracy_view(lambda x: torch.where(x == 3, -3.5, -x), torch.neg, "float16")
    for _ in range(4):
        view.controls["Zoom to the worst"].click()
    low, high = (float(view.controls[name].value) for name in ("from", "to"))
    assert 2.98 < low < 3 < high < 3.02
    cells = [each.rpartition(">")[2] for each in view.text.value.split("</td>")[:4]]
    assert cells == ["3.0", "-3.5", "-3.0", "256"]
    choose(view, **{"from": "4"})
    view.controls["Zoom to the worst"].click()
    assert "which is above" in view.text.value
    assert "takes a number" in choose(view, to="many") and "ValueError" not in view.text.value
    assert "No input" in choose(view, **{"from": "1e5", "to": "1e6"})
    view.controls["Zoom to the worst"].click()
    assert "No input" in view.text.value
    assert "worst of 2,047 inputs" in choose(view, to=" ")  # These are infinity and every NaN.


def test_the_accuracy_view_shows_a_fault_at_nan():
    view = wb.accuracy_view(lambda x: torch.where(x.isnan(), 0.0, -x), torch.neg, "float16")
    assert table_of(view)[0][:3] == ["nan", "0.0", "nan"]
    view.controls["Zoom to the worst"].click()
    assert view.controls["to"].value == "nan" and table_of(view)[0][0] == "nan"
    errors = pd.DataFrame({"input": [-np.inf, 1, 2, np.nan], "ours": [1, 0, 0, np.inf]})
    [axes] = error_plot.errors({"title": errors}).axes
    ticks = {each.get_text(): each.get_position()[0] for each in axes.get_xticklabels()}
    finite, special = (each.get_offsets().tolist() for each in axes.collections)
    assert finite[0] == [ticks["-inf"], 1] and [x for x, _ in special] == [ticks["NaN"]]


@pytest.mark.parametrize("study", ["absent", None])
def test_a_folder_without_the_study_is_named(study, tmp_path):
    with pytest.raises(ValueError, match="its studies: none"):
        wb.explore(tmp_path, study)


def test_a_studys_own_folder_opens_that_study(tmp_path, plots):
    for name in "ab":
        log(tmp_path, name, first=[result()])
    assert wb.explore(tmp_path / "b").controls["study"].value == "b"


def test_a_looser_contract_is_marked_and_is_not_drawn_as_wrong(tmp_path, plots):
    def erring(special, **more):
        figures = {"inputs": 9, "misrounded": 2, "special": special, "worst_ulp": 3}
        return [result(accuracy={"candidate": figures}, **more)]

    log(tmp_path, "s", a=erring(0, looser=True), b=erring(1, looser=True), c=erring(0))
    view = wb.explore(tmp_path)
    choose(view, metric="ulp")
    assert labels(plots[-1]) == ["a (looser)", "b (looser)", "c"]
    assert [x.get_text() for x in plots[-1].legends[0].texts][1:] == ["passed with an error off the scale"]
    assert [row[2] for row in table_of(view)] == ["", "looser", "looser"]
