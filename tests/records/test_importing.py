import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import GPU, ROOT, result
from workbench.cli import main
from workbench.records import timings_file
from workbench.records.store import Store
from workbench.reporting.document import report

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
        CLEAN.replace("candidate_ms,torch_ms", "candidate ms,Torch (ms)"),
        CLEAN.replace("ratio\n", "ratio\n,,,ms,[ms],-\n") + "Total,,,1.75 ms,2.988,\n,Geomean:,,,,1.8x\n",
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
        ('lcm,c,L4,"1,250",2.5,', "like 1.5 or 1250"),
        ("lcm,c,L4,1.0,,", "it needs a ratio"),
        ("lcm,c,L4,1.00,2.00,0.50", "torch_ms over candidate_ms is 2"),
        ("LCM,A,l4,,,1", "line 2 has this case"),
        ("sum,c,,,,1", "platform is empty"),
        ("Sum,f16,,,,1", "platform is empty"),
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
    store.declare("last", "", {"lcm": "h1", "gcd": "h2"}, None, 1.0)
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


def test_a_file_of_many_lines_is_read_whole(tmp_path):
    rows = "".join(f"f,{'c' * 50}{number},P,1.5\n" for number in range(101_000))
    (tmp_path / "long.csv").write_text("op,case,platform,ratio\n" + rows)
    assert len(timings_file.read(tmp_path / "long.csv")) == 101_000


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (['f,a,P,"1,250",980'], "line 2: candidate_ms must be a positive number like 1.5 or 1250"),
        (["f;a;P;1.250;980"], "line 2: candidate_ms must be a positive number like 1,5 or 1250"),
        (["f\ta\tP\t1,250\t980"], "line 2: candidate_ms must be"),
        ([",,,µs,µs", "f,a,P,1,2"], "line 2: candidate_ms cannot be in 'µs'"),
        (["f,a,,,", "f,b,P,1,2"], "line 2: platform is empty"),
    ],
)
def test_a_doubtful_number_or_unit_is_named(rows, message, tmp_path):
    header = rows[-1][1].join(["op", "case", "platform", "candidate_ms", "torch_ms"])
    outcome = imported(tmp_path, "\n".join([header, *rows]))
    assert outcome.exit_code == 2 and message in outcome.output


@pytest.mark.parametrize("title", ["candidate (us)", "candidate_s", "ratio (%)"])
def test_a_column_in_another_unit_is_refused(title, tmp_path):
    outcome = imported(tmp_path, f"op,case,platform,{title}\nf,a,P,97")
    assert outcome.exit_code == 2 and "line 1: unknown column" in outcome.output


@pytest.mark.parametrize("options", [[], ["--own"]])
def test_an_operator_that_the_study_lacks_is_refused(options, tmp_path):
    store = Store(tmp_path / "logs", "s")
    store.declare("last", "", {"lcm": "h1"}, None, None)
    outcome = imported(tmp_path, CLEAN, "--study", "s", *options)
    assert outcome.exit_code == 2 and "line 4: s has no operator 'gcd'; it has lcm" in outcome.output
    assert not store.record_paths()


@pytest.mark.parametrize(
    ("first", "content", "second", "origins"),
    [
        ([], CLEAN, ["--own"], {"imported": 3}),
        (["--credit", "me"], CLEAN, ["--own"], {"imported": 3}),
        (["--own"], CLEAN, [], {"published": 3}),
        ([], CLEAN.replace(",3", ",4"), ["--own"], {"imported": 3}),
        ([], CLEAN.replace("gcd,a,L4,,,3", ""), ["--own"], {"imported": 2, "published": 1}),
        (["--credit", "a paper"], CLEAN.replace(",3", ",4"), ["--own"], {"imported": 3, "published": 3}),
        (["--own"], CLEAN.replace(",3", ",4"), [], {"imported": 3, "published": 3}),
    ],
)
def test_importing_again_moves_a_copy_and_keeps_other_figures(first, content, second, origins, tmp_path):
    imported(tmp_path, CLEAN, *first)
    outcome = imported(tmp_path, content, *second)
    assert wb.read_logs(tmp_path / "logs", "theirs").origin.value_counts().to_dict() == origins
    assert ("no longer logged" in outcome.output) == (sum(origins.values()) == 3)


@pytest.mark.parametrize("column", ["candidate_us", "Candidate (µs)", "candidate_ns", "candidate_s"])
def test_a_column_in_another_unit_is_not_just_to_be_renamed(column, tmp_path):
    done = imported(tmp_path, CLEAN.replace("candidate_ms", column))
    assert done.exit_code == 2 and "milliseconds, so convert" in done.output and "mean" not in done.output
