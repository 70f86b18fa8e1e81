import csv
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import workbench as wb
from tests.support import GPU, python, result
from workbench.records.frame import read_logs
from workbench.records.store import Store
from workbench.reporting.document import report
from workbench.reporting.plots import overview
from workbench.reporting.tables import markdown

pytestmark = pytest.mark.slow

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SOURCE = "".join(f"line{i} = {i}\n" for i in range(30))


@pytest.fixture
def logs(tmp_path):
    store = Store(tmp_path, "s")
    store.declare("first", "The plain way.", {"op": "h1"}, None, None)
    store.declare("second", "<script>a|b</script> *c*", {"op": "h2"}, "first", 0.9)
    store.write("first", GPU, [result("a", 20, 20), result("b", 240, 60)], {"h1": SOURCE})
    results = [result("a", 2.5, 20, source_hash="h2"), result("b", 120, 60, source_hash="h2")]
    store.write("second", GPU, [*results, result("old", 1, 1000)], {"h2": SOURCE + "fence = '```'\n"})
    published = result("a", 1, 50, origin="published", credit="them")
    store.write("first", {"device": "A100", "profile": "published"}, [published], {})
    return tmp_path


def test_the_sums_leave_out_stale_and_published_results(logs):
    text = report.export(logs, "s").read_text()
    # Ratios of 8 and 0.5; 80 us over 122.5 us; 120 us over a floor of 5 us.
    assert "| Test GPU | 2 | 2.00x, worst 0.50x | 0.65x | 3.46x, worst 24.00x |" in text
    assert "| Test GPU | 2 | 1 | 2 of 2 cases | 2.00x, worst 0.50x | 4.00x, worst 2.00x |" in text
    assert "1 of 2 timed results are below it" in text
    assert "| old | 1000.00x (stale) |" in text
    assert "### A100 (published: them)" in text


def test_notes_and_changes_stay_text(logs):
    html = PARSER.render(report.export(logs, "s").read_text())
    assert "<p>&lt;script&gt;a|b&lt;/script&gt; *c*</p>" in html
    assert "+fence = '```'\n</code></pre>" in html


@given(st.text(st.sampled_from("ab1 _*`|<>&[]()!#\\~.-+=$@\n"), min_size=1).filter(str.strip))
def test_any_text_renders_as_written(text):
    for document in (markdown.text(text), markdown.table(["x"], [[text]])):
        inline = [token for token in PARSER.parse(document) if token.type == "inline"][-1]
        assert {child.type for child in inline.children} <= {"text", "code_inline"}
        assert "".join(child.content for child in inline.children) == " ".join(text.split())
        prose = [child.content for child in inline.children if child.type == "text"]
        assert not re.search(r"#\d|(?<![ab1\0])@\w", "\0".join(prose))


def test_mentions_and_issue_numbers_become_code():
    note = "@triton.autotune, @org/team; see #12, o/r#3 and GH-4. a@b"
    assert markdown.text(note) == "`@triton.autotune`, `@org/team`; see `#12`, o/r`#3` and `GH-4`. a@b"


def test_link_base_and_out(logs):
    path = report.export(logs, "s", logs / "elsewhere", "https://example.com/a b/")
    assert "](https://example.com/a%20b/s-ratios.png)" in path.read_text()
    assert (logs / "elsewhere/s-ratios.png").read_bytes().startswith(b"\x89PNG")


def test_the_plot_has_a_panel_a_platform_with_the_ratios_and_the_floor(logs):
    ours, theirs = overview.ratios(read_logs(logs, "s")).axes
    assert (ours.get_title(), theirs.get_title()) == ("Test GPU", "A100 (published: them)")
    drawn = [[float(y) for y in line.get_ydata()] for line in ours.lines]
    for line in ([1, 8], [0.25, 0.5], [4], [12], [1, 1]):
        assert line in drawn


def test_the_report_loads_neither_torch_nor_triton(logs):
    finished = python("-X", "importtime", "-m", "workbench", "report", "s", "--logs", logs)
    modules = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert finished.returncode == 0
    assert "pandas" in modules
    assert not {"torch", "triton"} & modules


def test_a_report_too_long_for_a_comment_links_to_the_rest(logs):
    many = [result(f"case {i}", source_hash="h2") for i in range(1500)]
    Store(logs, "s").write("second", GPU, many, {})
    text = report.export(logs, "s").read_text()
    assert len(text) <= 65536
    assert "[The full report](s-full.md)" in text
    assert "fence = " in text
    assert "| case 1499 | 2.00x |" in (logs / "s/s-full.md").read_text()


def test_the_parts_come_in_the_reviewers_order_for_several_studies(logs):
    Store(logs, "t").declare("only", "", {}, None, None)
    Store(logs, "t").write("only", GPU, [result(environment={"command": "workbench run t -p n 3"})], {})
    text = report.export(logs, ["s", "t"]).read_text()
    titles = ["Result", "Plots", "Iterations", "Cases", "Environment", "To reproduce"]
    assert re.findall(r"^## (.*)", text, re.MULTILINE) == titles
    assert "2 passed, 0 wrong, 0 failed, 0 not run, 1 stale, 0 missing" in text
    assert "No gate was set" in text and "workbench run t -p n 3\n" in text


def test_cases_that_a_platform_lacks_are_marked_missing(logs):
    Store(logs, "s").write("second", GPU | {"device": "Other"}, [result("a", source_hash="h2")], {})
    text = report.export(logs, "s").read_text()
    assert "| Other | 1 |  | 2 | 1 case in int32 |" in text and "| b | **missing** |" in text


@pytest.mark.parametrize("format", ["md", "html", "csv"])
def test_the_same_logs_give_the_same_bytes_wherever_they_are(format, logs, tmp_path_factory):
    (logs / "s/first/damaged.json").write_text("[" * 100_000)
    copy = shutil.copytree(logs, tmp_path_factory.mktemp("copy") / "logs")
    with pytest.warns(UserWarning, match="damaged.json is not valid JSON"):
        first, second = (report.export(each, "s", format=format).read_bytes() for each in (logs, copy))
    assert first == second


def test_the_html_is_one_file_in_which_text_stays_text(logs):
    Store(logs, "s").write("second", GPU, [result("<img src=x>", source_hash="h2")], {})
    html = report.export(logs, "s", logs / "out", format="html").read_text()
    assert [path.name for path in (logs / "out").iterdir()] == ["s.html"]
    assert html.count("<script") == 1 and "&lt;script&gt;a|b" in html
    assert set(re.findall(r"<\w+ [^>]*(?:src|href)=\"?([^,]*)", html)) == {"data:image/png;base64"}


def test_the_csv_is_tidy_and_holds_no_formula(logs):
    Store(logs, "s").write(
        "second", GPU, [result("=1+1", source_hash="h2"), result('a,"b"\n', source_hash="h2")], {}
    )
    with report.export(logs, "s", format="csv").open(newline="") as file:
        rows = [
            (each["iteration"], each["case"], each["origin"], each["stale"], each["ratio"])
            for each in csv.DictReader(file)
        ]
    assert rows[2:] == [
        ("first", "a", "published", "False", "50"),
        ("second", "a", "measured", "False", "8"),
        ("second", "b", "measured", "False", "0.5"),
        ("second", "old", "measured", "True", "1000"),
        ("second", "'=1+1", "measured", "False", "2"),
        ("second", 'a,"b"\n', "measured", "False", "2"),
    ]


def test_even_a_vast_note_leaves_a_report_that_fits(logs):
    Store(logs, "s").declare("second", "word " * 20_000, {}, "first", None)
    text = report.export(logs, "s").read_text()
    assert len(text) <= 65536 and "| Test GPU | 2 | 2.00x, worst 0.50x |" in text


def test_a_legend_of_long_names_stays_inside_its_plot(tmp_path):
    store, names = Store(tmp_path, "s"), [f"a case with rather a long name {i}" for i in range(6)]
    for iteration in "ab":
        store.declare(iteration, "", {"op": "h1"}, None, None)
        store.write(iteration, GPU, [*map(result, names)], {})
    figure = overview.ratios(wb.read_logs(tmp_path, "s"))
    figure.draw_without_rendering()
    [legend] = figure.subfigs[0].legends
    box = legend.get_window_extent()
    assert [each.get_text() for each in legend.texts] == names and 0 <= box.x0 < box.x1 <= figure.bbox.width
