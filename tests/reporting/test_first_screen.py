"""What a reviewer reads first, the plots' coverage, and the commands that reproduce a report."""

import itertools
import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from matplotlib.text import Text

import workbench as wb
from tests.support import GPU, result
from workbench.cli import main
from workbench.records import journal
from workbench.records.store import Store
from workbench.reporting.document import correctness, report
from workbench.reporting.plots import numbering, overview, style
from workbench.reporting.tables import profiles, selection

UNTIMED = {"ratio": None, "interval": None, "time_us": {}, "verdict": ""}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(report, "_plots", lambda frame: ())


def logs(folder, *iterations, gate=None):
    store = Store(folder, "s")
    for number, results in enumerate(iterations):
        hashes = {each["operator"]: "h1" for each in results}
        store.declare(f"i{number}", "", hashes, f"i{number - 1}" if number else None, gate)
        if results:
            store.write(f"i{number}", GPU, results, {})
    return folder


def first_screen(folder):
    return report.export(folder, "s").read_text().partition("## Iterations")[0].partition("<details>")[0]


def errors(ours, torchs):
    counts = {"inputs": 9, "misrounded": 1, "special": 0}
    return {"candidate": counts | {"worst_ulp": ours}, "baseline": counts | {"worst_ulp": torchs}}


@pytest.mark.parametrize(
    ("iterations", "words"),
    [
        ([[result()]], ["**Passed.**", "none of 1 timed"]),
        (
            [[result(), result("d", status="wrong", reason="off", **UNTIMED)]],
            ["**Wrong.**", "d: off", "No cur"],
        ),
        ([[result(status="failed", reason="raised", **UNTIMED)]], ["**Failed.**", "c: raised"]),
        ([[result(), result("d", status="not run", **UNTIMED)]], ["**Passed, with gaps.**"]),
        ([[result()], []], ["**Passed, with gaps.**", "has no results:** i1"]),
        ([[result(source_hash="old")]], ["**Not checked.**", "1 stale"]),
        (
            [[result(origin="imported")]],
            ["**Not checked.**", "has only imported timings (1)", "| Imported |"],
        ),
        ([[result(), result("d", origin="imported")]], ["gaps.**", ": 1 passed", "1 imported."]),
        ([[result(status="wrong", **UNTIMED)], [result()]], ["**Passed.**", "wrong or failed: i0."]),
    ],
)
def test_the_headline(iterations, words, tmp_path):
    text = first_screen(logs(tmp_path, *iterations))
    assert [each for each in words if each not in text] == []


def test_the_slowest_cases_are_named_and_marked(tmp_path):
    fast = [result(f"fast {i}", 10 - i) for i in range(8)]
    slow = [result("level", 20.2, verdict="same"), result("slow", 40, verdict="slower")]
    text = first_screen(logs(tmp_path, [*fast, result("far", 50, 500), *slow], gate=0.9))
    assert "Slower than torch: 1 of 11 timed results, and 1 more under 1x" in text
    assert text.strip().splitlines()[-4:] == [
        "| Test GPU | slow | **0.50x** | 8.00x | 40.0 | below the gate, slower than torch |",
        "| Test GPU | level | **0.99x** | 4.04x | 20.2 | level with torch |",
        "| Test GPU | fast 0 | 2.00x | 2.00x | 10.0 |  |",
        "| Test GPU | far | 10.00x | 10.00x | 50.0 | furthest from the floor |",
    ]


def test_each_figure_says_which_cases_it_covers(tmp_path):
    compiled = {"ratio": 1.5, "interval": [1, 2], "verdict": "same"}
    logs(tmp_path, [result("a", 20)], [result("a"), result("b", 40, compiled=compiled)])
    text = report.export(tmp_path, "s").read_text()
    assert "| 2 | 1.00x, worst 0.50x | 0.80x | 1.50x (1 of 2) | torch.compile |" in text
    assert "| 1 of 2 cases | 2.00x | 2.00x |" in text
    assert overview.ratios(wb.read_logs(tmp_path, "s")).get_suptitle().endswith("1 of 2 timed cases")


def test_passing_cases_show_their_error_and_tolerance(tmp_path):
    limits = {"ulps": "reference", "ulps int32": 7.0, "overwrites": []}
    a = result("a", accuracy=errors(1, 2), tolerance="4 ULP or an error of 0.5", contract=limits, looser=True)
    logs(tmp_path, [a, result("b", accuracy=errors(3, 0), contract=limits, looser=True)])
    text = first_screen(tmp_path)
    assert (
        "| 2 cases in int32 | 3 ULP, on b | 7 ULP | 0 ULP |" in text and "looser contract:** 7 ULP.\n" in text
    )
    assert "| 1 ULP | 4 ULP or an error of 0.5 | 2 ULP |" in (tmp_path / "s/README.md").read_text()
    assert "of the largest result" not in text


def test_errors_that_a_contract_excuses_are_said_to_have_another_unit(tmp_path):
    logs(tmp_path, [result("a", accuracy=errors(1, 2), contract={"contract": "Within(0.01)"}, looser=True)])
    assert "contract=Within(0.01).\nAn error that only this contract lets pass" in first_screen(tmp_path)


def test_an_error_that_all_cases_share_is_given_once(tmp_path):
    logs(tmp_path, [result(name, accuracy=errors(1, 2), tolerance="4 ULP") for name in "ab"])
    line = "On every case: error 1 ULP; tolerance 4 ULP; torch's error 2 ULP.\n\n</details>"
    assert line in report.export(tmp_path, "s").read_text()


def test_a_study_logs_the_tolerance_of_each_pass(tmp_path):
    case = wb.Case(name="c", build=lambda device: (torch.randn(4, 8, device=device),))
    study = wb.Study(
        "s", lambda x: (x * x).sum(1), [case], device="cpu", logs=tmp_path, backward=True, budget=0
    )
    study.iterate("x", lambda x: x.square().flip(1).sum(1), ulps=1000)
    forward, backward, whole = study.results().tolerance
    assert (forward, whole) == ("1000 ULP", "") and backward.startswith("4 ULP or an error of")


def test_many_cases_are_summed_up_with_their_outliers(tmp_path):
    times = {"a": [10] * 30 + [80], "b": [5, 20] * 10}
    rows = [result(f"c{i}", t, operator=name) for name in times for i, t in enumerate(times[name])]
    boxes, names = overview.ratios(wb.read_logs(logs(tmp_path, rows), "s")).axes
    assert [each.get_text() for each in boxes.get_yticklabels()] == ["a", "b"]
    assert [each.get_text() for each in names.texts[:3]] == ["31", "0.25x  c30", "2.00x  c0"]
    assert [list(line.get_xdata()) for line in boxes.lines if line.get_marker() == "."] == [[0.25], []]
    assert [1, 4] in [list(line.get_xdata()) for line in boxes.lines]


@pytest.mark.parametrize("which", "xy")
def test_the_labels_of_a_ratio_axis_never_overprint(which):
    figure = style.Plot(figsize=(3.5, 2))
    axes = figure.subplots()
    style.ratio_scale(axes, which)
    for limits in ((0.98, 1.01), (0.4, 1.1), (0.9, 15), (0.07, 30), (1e-3, 1.2), (1e-4, 1e4)):
        axes.set(**{f"{which}lim": limits})
        ticks = zip(
            getattr(axes, f"get_{which}ticks")(), getattr(axes, f"get_{which}ticklabels")(), strict=True
        )
        shown = {x: label.get_window_extent() for x, label in ticks if limits[0] <= x <= limits[1]}
        assert len(shown) >= 2 and any(math.isclose(x, 1) for x in shown), limits
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(shown.values())), limits


def test_the_commands_force_the_profile_that_a_run_had(tmp_path):
    store = Store(logs(tmp_path, [result(environment={"command": "workbench run s"})]), "s")
    store.write("i0", GPU | {"profile": "portable"}, [result(environment={"command": "workbench run s"})], {})
    assert CliRunner().invoke(main, ["report", "s", "--logs", str(tmp_path)]).exit_code == 0
    runs = re.findall(r"^(.*workbench run s) --logs", (tmp_path / "s/README.md").read_text(), re.MULTILINE)
    assert sorted(runs) == ["WORKBENCH_PROFILE=portable workbench run s", "workbench run s"]


def test_a_looping_kernel_shows_no_elements_a_thread_whatever_its_log_says(tmp_path):
    looping = {"kernel": "looping", "elements a thread": 32768}
    flat = {"kernel": "flat", "elements a thread": 8, "instructions an element": 3}
    logs(tmp_path, [result(assembly={"target": "sm_90", "kernels": [looping, flat]})])
    table = profiles.assembly(wb.read_logs(tmp_path, "s")).set_index("kernel")
    assert table["elements a thread"].dropna().to_dict() == {"flat": 8}


def test_the_commands_name_the_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = ["workbench run s -p n 3", "python s.py --n 3", "workbench tune f --logs x"]
    logs(tmp_path / "my logs", [result(each, environment={"command": each}) for each in commands])
    assert CliRunner().invoke(main, ["report", "s", "--logs", "my logs"]).exit_code == 0
    assert (tmp_path / "my logs/s/README.md").read_text().splitlines()[-5:-1] == [
        "workbench run s -p n 3 --logs 'my logs'",
        *commands[1:],
        "workbench report s --logs 'my logs'",
    ]


@pytest.mark.parametrize(
    ("given", "logged"),
    [
        ("x --tokens 8 --key rows token 3 'a b'", "x --tokens 8 --key rows token 3 'a b'"),
        ("x --hf-token a --api_key=b -p password c d", "x --hf-token ? --api_key=? -p password ? d"),
        ("x https://me:a@host/f", "x https://?@host/f"),
    ],
)
def test_a_logged_command_keeps_all_but_its_secrets(given, logged, monkeypatch):
    monkeypatch.setenv(journal.COMMAND, given)
    assert journal.command() == logged.replace("?", "REDACTED")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_html_sorts_and_filters_offline(tmp_path):
    from playwright.sync_api import sync_playwright

    times = [1, 40, 2, 10, 4, 5, 8, 20]
    logs(tmp_path, [result(f"case {each}", each) for each in times])
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page(
            offline=True
        )
        page.goto(report.export(tmp_path, "s", format="html").as_uri())
        fold = page.locator("details", has_text="worst first")

        def shown():
            return [int(x.split()[1]) for x in fold.locator("tr:visible td:first-child").all_inner_texts()]

        fold.locator("summary").click()
        for column, backwards in (("Ratio", True), ("Ratio", False), ("Case", False)):
            fold.get_by_role("button", name=column).click()
            assert shown() == sorted(times, reverse=backwards)
        fold.get_by_role("searchbox").fill("CASE 0.50x")
        assert shown() == [40] and fold.locator("output").inner_text() == "1 of 8 rows"
        for typed, count in (("ase", 0), ("cas", 8)):
            fold.get_by_role("searchbox").fill(typed)
            assert len(shown()) == count
        assert page.evaluate("words('f16 bf16 uint8_t')") == ["float16", "bfloat16", "uint8", "t"]


@pytest.mark.slow
def test_a_wrong_gradient_is_not_blamed_on_special_values_or_rounding(tmp_path):
    def example(device, rows):
        return torch.randn(rows, 40, device=device), torch.randn(40, device=device)

    def reference(x, w):
        return x * w / x.norm(dim=1, keepdim=True)

    cases = [wb.Case(name="tall", build=example, sizes={"rows": 64})]
    study = wb.Study("s", reference, cases, backward=True, budget=0, device="cpu", logs=tmp_path)
    study.iterate("no projection", lambda x, w: x * w / x.norm(dim=1, keepdim=True).detach())
    backward, text = study.results().iloc[1], report.export(tmp_path, "s").read_text()
    # Some elements have the wrong sign, and so lie about 2^31 floats away.
    assert backward.accuracy["candidate"]["special"] == 0 and 1e9 < backward.ulp < 2**32
    assert re.fullmatch("the gradient of x: 4 ULP .*; the gradient of w: .*", backward.tolerance)
    assert re.search(r"exceed the tolerance of 4 ULP [^,]*\. The worst .* was set from", backward.reason)
    assert study.results().status.tolist() == ["passed", "wrong", "wrong"] and "NaN" not in text
    assert "(interpreter), s (backward), tall: in the gradient" in text


def test_the_sizes_that_the_interpreter_ran_are_named(tmp_path):
    cases = [
        {"name": "llama", "sizes": {"rows": 272}},
        {"name": "big", "shape": [8, 9]},
        {"name": "int8 4", "shape": [4]},
    ]
    cpu = {"device": "CPU", "profile": "interpreter"}
    Store(logs(tmp_path, []), "s").write("i0", cpu, [result(**UNTIMED) | {"case": x} for x in cases], {})
    assert "It ran llama at rows=272; big at 8x9.\n" in first_screen(tmp_path)
    assert "| llama | rows=272 |" in (tmp_path / "s/README.md").read_text()


@pytest.mark.parametrize(
    ("misrounded", "worst", "dtype", "words"),
    [
        (5, 7, "float32", "7 ULP, and 2 of 9 with a wrong sign, zero, infinity or NaN"),
        (2, 0, "float32", "2 of 9 with a wrong sign, zero, infinity or NaN"),
        (2, 0, "int32", "2 of 9 wrong"),
    ],
)
def test_errors_without_a_size_are_counted(misrounded, worst, dtype, words):
    figures = {"inputs": 9, "misrounded": misrounded, "special": 2, "worst_ulp": worst}
    assert correctness.worst(figures, dtype) == words


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"accuracy": {"candidate": errors(0, 0)["candidate"] | {"misrounded": 0}}}, "0 ULP | none needed"),
        ({"accuracy": errors(3, 3)}, "| the operator's default |"),
        ({"accuracy": errors(3, 3), "looser": True}, "| as the iteration declares |"),
        ({"accuracy": errors(3, 3), "tolerance": "4 ULP; 8 ULP"}, "| by output: 4 ULP; 8 ULP |"),
    ],
)
def test_the_tolerance_of_an_older_record(fields, words, tmp_path):
    assert words in first_screen(logs(tmp_path, [result(**fields)]))


@pytest.mark.parametrize(
    ("names", "shown"),
    [(["reference"], ["s"]), (["torch_gelu"], ["s"]), (["refine"], ["refine"]), (["ref", "b"], ["b", "ref"])],
)
def test_only_a_lone_operator_whose_name_says_nothing_takes_the_studys(names, shown, tmp_path):
    frame = wb.read_logs(logs(tmp_path, [result(operator=name) for name in names]), "s")
    assert sorted(selection.named(frame, "s").operator) == shown


@pytest.mark.parametrize("groups", [2, 5])
def test_a_few_groups_are_shown_openly(groups, tmp_path):
    folder = logs(tmp_path, [result() | {"case": {"name": f"c{i}", "group": f"g{i}"}} for i in range(groups)])
    assert ("| g1 | 1 | 2.00x |" in first_screen(folder)) == (groups == 2)
    assert (folder / "s/README.md").read_text().count("| g1 | 1 | 2.00x |") == 1


def test_every_panel_names_the_iterations(tmp_path):
    both = [result(operator="a"), result(operator="b")]
    plot = overview.ratios(wb.read_logs(logs(tmp_path, both, both), "s"))
    assert [[x.get_text() for x in axes.get_xticklabels()[:2]] for axes in plot.axes] == [["i0", "i1"]] * 2


def test_the_numbers_of_crowded_points_do_not_overprint():
    axes = style.Plot().add_subplot(xlim=(0, 1), ylim=(0, 1))
    points = np.array([[0.5, 0.5], [0.501, 0.5], [0.52, 0.5]])
    axes.plot(*points.T, "o")
    numbering.write(numbering.Track(axes, points + 0.005 * i, [1, 2, 10], "k") for i in range(3))
    axes.figure.draw_without_rendering()
    assert [each.get_text() for each in axes.texts] == ["1,2", "10"] * 3
    boxes = [Text.get_window_extent(each) for each in axes.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_studys_own_folder_is_not_taken_for_empty_logs(tmp_path):
    with pytest.raises(ValueError, match="one study's folder; pass its parent"):
        report.export(logs(tmp_path, [result()]) / "s", "s")


def test_every_slower_case_is_named_and_a_forced_profile_is_no_gap(tmp_path):
    slower = [result(f"slow{n}", 20.2, verdict="slower") for n in range(7)]
    logs(tmp_path, [*slower, *(result(f"noisy{n}", 21, verdict="unclear") for n in range(6))])
    Store(tmp_path, "s").write("i0", {**GPU, "profile": "portable"}, slower[:1], {})
    text = first_screen(tmp_path)
    assert [f"| slow{n} |" in text for n in range(7)] == [True] * 7
    assert "**Passed.**" in text and "A name in brackets (portable)" in text


def test_no_two_platforms_of_a_plot_share_a_marker():
    names = ["NVIDIA H100 PCIe", "NVIDIA H100 NVL", *(f"card {n} (published: x)" for n in range(5))]
    looks = style.platform_looks(pd.DataFrame({"platform": names, "origin": "measured"}))
    assert len({each["marker"] for each in looks.values()}) == len(names)


def test_a_built_case_has_its_dtype_on_every_platform(tmp_path):
    case = wb.Case(name="built", build=lambda device: (torch.arange(4), torch.randn(4, 3).bfloat16()))
    study = wb.Study("s", lambda i, x: x[i], [case], device="cpu", logs=tmp_path, budget=0)
    study.iterate("x", lambda i, x: x[i])
    [operator] = study.operators
    Store(tmp_path, "s").write("x", GPU, [result(operator=operator) | {"case": {"name": "built"}}], {})
    assert study.results().dtype.tolist() == ["bfloat16"] * 2


def test_a_ratio_over_a_python_loop_is_not_the_headline(tmp_path):
    host = {"candidate": 8, "baseline": 19_000}
    text = first_screen(logs(tmp_path, [result(torch_time=20_000, host_us=host)]))
    assert "2000.00x" not in text and "slow loop" in text and "| Test GPU | 1 | 2.00x |" in text
