import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import GPU, result
from workbench.errors import BadInput
from workbench.records import format, importing
from workbench.records.frame import read_logs
from workbench.records.store import Store

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, "s")


@given(st.dictionaries(st.text(), JSON, max_size=4))
def test_the_text_is_json_for_the_same_document(document):
    assert json.loads(format.dumps(document)) == document


@given(
    st.sets(
        st.text(min_size=1).filter(str.strip) | st.sampled_from(["a", "A", "a ", "../a", ".."]), max_size=6
    )
)
def test_different_names_get_different_plain_folders(names):
    folders = {format.file_name(name) for name in names}
    assert len(folders) == len(names)
    assert all(set(folder) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-") and folder for folder in folders)


pytestmark = pytest.mark.filterwarnings("ignore:.*manifest.json is missing")  # most write records alone


def test_concurrent_writers_lose_nothing(store, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: Store(tmp_path, "s").write("x", GPU, [result(f"c{i}")], {}), range(24)))
    assert sorted(read_logs(tmp_path, "s").case) == sorted(f"c{i}" for i in range(24))


def test_a_failed_write_leaves_the_old_record(store, tmp_path, monkeypatch):
    store.write("x", GPU, [result(time=10)], {})

    def full_disk(_):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        store.write("x", GPU, [result(time=1)], {})
    assert read_logs(tmp_path, "s").time_us.tolist() == [10]
    assert [path.name for path in (store.folder / "x").iterdir()] == ["test-gpu.nvidia.json"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{ torn", "not valid JSON"),
        ('{"format": 2}', "has format 2"),
        ("[]", "not a workbench log"),
        ('{"format": 1, "iteration": "x", "platform": {}, "sources": {}, "results": []}', "lacks a field"),
    ],
)
def test_an_unusable_record_is_named_and_never_overwritten(content, message, store, tmp_path):
    for name in ("x", "y"):
        store.write(name, GPU, [result()], {})
    path = store.record_paths()[0]
    path.write_text(content)
    with pytest.raises(BadInput, match=message):
        store.write("x", GPU, [result()], {})
    with pytest.warns(UserWarning, match=message):
        assert read_logs(tmp_path, "s").iteration.tolist() == ["y"]
    assert path.read_text() == content


def test_an_iteration_inserted_in_a_notebook_takes_its_place(store):
    for names in ("ac", "abc"):
        for earlier, name in zip([None, *names], names, strict=False):
            store.declare(name, "", {}, earlier, None)
    assert [each.name for each in store.manifest().iterations] == ["a", "b", "c"]


def test_a_wrong_case_takes_the_ratio_from_cases_timed_before(store, tmp_path):
    store.write("x", GPU, [result("a"), result("a", operator="other")], {})
    store.write("x", GPU, [result("b", status="wrong", ratio=None)], {})
    assert read_logs(tmp_path, "s").ratio.fillna(0).tolist() == [0, 2, 0]


def test_published_ratios_are_labelled(store, tmp_path):
    table = tmp_path / "p.csv"
    table.write_text(
        "op;iteration;platform;dtype;shape;ratio\nOp.;I1;A100;int8;4x4;0,43\nelse;i1;A100;int8;4;2\n"
    )
    importing.add_selected(store, table, "their paper", {"i1": "x"}, {"op"})
    [row] = read_logs(tmp_path, "s").itertuples()
    assert (row.platform, row.ratio, row.stale) == ("A100 (published: their paper)", 0.43, False)
    table.write_text("op,iteration,platform,dtype,shape,ratio\nop,i1,A100,int8,4x4,nan\n")
    with pytest.raises(ValueError, match="line 2: ratio must be a positive number"):
        importing.add_selected(store, table, "", {"i1": "x"}, {"op"})


def test_an_iteration_from_a_panel_stays_last_until_the_notebook_is_edited(tmp_path):
    store = Store(tmp_path, "s")
    for name in ("cell", "panel"):
        store.declare(name, "", {}, None, None, files={"op": {"s.ipynb": "1"}})
    store.put_last("cell")
    assert [each.name for each in store.manifest().iterations] == ["cell", "panel"]
    store.declare("cell", "", {}, None, None, files={"op": {"s.ipynb": "2"}})
    store.put_last("cell")
    assert [each.name for each in store.manifest().iterations] == ["panel", "cell"]
