import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import GPU, ROOT, result
from workbench.cli import main
from workbench.records import timings_file
from workbench.records.store import Store
from workbench.reporting import report

CLEAN = """op,case,platform,candidate_ms,torch_ms,ratio
lcm,a,L4,0.5,0.488,0.976
lcm,b,L4,1.25,2.5,
gcd,a,L4,,,3
"""


def imported(folder, content, *options):
    (folder / "theirs.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return CliRunner().invoke(
        main, ["import", str(folder / "theirs.csv"), "--logs", str(folder / "logs"), *options]
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeffTimings of May\n\n"
        + CLEAN.replace("op,case", "OP,Case").replace("lcm", "LCM").replace("\n", "\r\n,,,,,\r\n"),
        CLEAN.replace("0.976", "0.976x").replace("1.25", "1.25 ms"),
    ],
)
def test_files_as_people_save_them_give_the_same_logs(content, tmp_path):
    assert imported(tmp_path, content).exit_code == 0
    rows = wb.read_logs(tmp_path / "logs", "theirs").fillna(0)
    assert rows[["operator", "case", "ratio", "time_us"]].to_numpy().tolist() == [
        ["lcm", "a", 0.976, 500],
        ["lcm", "b", 2, 1250],
        ["gcd", "a", 3, 0],
    ]
    assert set(rows.platform) == {"L4 (published: theirs.csv)"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("lcm,c,L4,fast,1,", "candidate_ms must be a positive number"),
        ("lcm,c,L4,,,-1", "ratio must be a positive number"),
        ("lcm,c,L4,,,nan", "ratio must be a positive number"),
        ('lcm,c,L4,"1,250",2.5,', "like 1.5, as elsewhere in the file"),
        ("lcm,c,L4,1.0,,", "it needs a ratio"),
        ("lcm,c,L4,1.00,2.00,0.50", "torch_ms over candidate_ms is 2"),
        ("LCM,A,l4,,,1", "line 2 has this case"),
        ("lcm,,L4,,,1", "it names no case"),
        ("lcm,c,L4,0,5,1,0,2,0", "more cells than the header"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(row, message, tmp_path):
    outcome = imported(tmp_path, CLEAN + row)
    assert outcome.exit_code == 2 and "line 5: " in outcome.output and message in outcome.output
    assert not (tmp_path / "logs").exists()


@given(st.lists(st.integers(1, 10**8), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,"]))
def test_any_number_in_any_notation(tmp_path_factory, numbers, marks):
    cells = [f"{each / 10**4:,.4f}".translate(str.maketrans(",.", marks)) for each in numbers]
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    path.write_text("op;platform;case;ratio\n" + "".join(f"f;p;{i};{cell}\n" for i, cell in enumerate(cells)))
    assert [each.figures["ratio"] for each in timings_file.read(path)] == [each / 10**4 for each in numbers]


@pytest.mark.parametrize(("options", "sentence"), [([], "0 of 1 timed"), (["--own"], "1 of 4 timed")])
def test_only_ones_own_count_toward_the_gate(options, sentence, tmp_path):
    store = Store(tmp_path / "logs", "s")
    store.declare("last", "", {"lcm": "h1"}, None, 1.0)
    store.write("last", GPU, [result(operator="lcm")], {})
    assert imported(tmp_path, CLEAN, "--study", "s", *options).exit_code == 0
    assert sentence in report.export(tmp_path / "logs", "s").read_text()


def test_a_misspelt_iteration_cannot_become_a_studys_result(tmp_path):
    Store(tmp_path / "logs", "s").declare("fused", "", {"f": "h1"}, None, None)
    outcome = imported(tmp_path, "op,case,platform,ratio,iteration\nf,a,P,2,fusd", "--study", "s", "--own")
    assert outcome.exit_code == 2 and "no iteration 'fusd'; it has fused" in outcome.output


def test_the_shipped_tables_read(tmp_path):
    imported(tmp_path, (ROOT / "workbench/catalog/data/published_lcm_iterations.csv").read_bytes())
    rows = wb.read_logs(tmp_path / "logs", "theirs")
    assert rows.iteration.unique().tolist() == ["iter01", "iter02", "iter03", "iter04"]
    assert (rows.case[0], rows.ratio[0]) == ("int8 1024x5632", 0.43)
    published = wb.read_logs(ROOT / "logs", "operators").query("origin == 'published'")
    assert published.groupby("platform").size().tolist() == [100] * 3


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(65 << 20)
    with pytest.raises(ValueError, match="larger than 64 MiB"):
        timings_file.read(tmp_path / "big.csv")
