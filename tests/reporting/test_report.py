import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support import GPU, python, result
from workbench.records.frame import read_logs
from workbench.records.store import Store
from workbench.reporting import markdown, plots, report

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
    assert "| Test GPU | op | 2 | 1 | 0.50x | 2.00x | 0.65x | 24.00x |" in text
    assert "| Test GPU | 2 | 1 | 0.50x | 2.00x | 4.00x |" in text
    assert "1 of 2 timed results are below it" in text
    assert "| old | 1000.00x (stale) |" in text
    assert "### A100 (published: them)" in text


def test_notes_and_changes_stay_text(logs):
    html = PARSER.render(report.export(logs, "s").read_text())
    assert "<p>&lt;script&gt;a|b&lt;/script&gt; *c*</p>" in html
    assert "+fence = '```'\n</code></pre>" in html


@given(st.text(st.sampled_from("ab1 _*`|<>&[]()!#\\~.-+=$\n"), min_size=1).filter(str.strip))
def test_any_text_renders_as_written(text):
    for document in (markdown.text(text), markdown.table(["x"], [[text]])):
        inline = [token for token in PARSER.parse(document) if token.type == "inline"][-1]
        assert [(child.type, child.content) for child in inline.children] == [
            ("text", " ".join(text.split()))
        ]


def test_link_base_and_out(logs):
    path = report.export(logs, "s", logs / "elsewhere", "https://example.com/a b/")
    assert "](https://example.com/a%20b/s-ratios.png)" in path.read_text()
    assert (logs / "elsewhere/s-ratios.png").read_bytes().startswith(b"\x89PNG")


def test_the_plot_has_a_panel_a_platform_with_the_ratios_and_the_floor(logs):
    ours, theirs = plots.ratios(read_logs(logs, "s")).axes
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
