import json
import sys
from types import ModuleType, SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.errors import BadInput
from workbench.reporting.tables.summaries import weighted


def captured(*calls, **options):
    owner = SimpleNamespace(f=lambda *args, **kwargs: None)
    with wb.capture(owner, "f", **options) as found:
        for each in calls:
            owner.f(*each.args, **each.kwargs)
    return found


def built(calls):
    return [each.call(0, "cpu") for each in calls.cases()]


def test_calls_are_told_apart_by_shapes_numbers_and_indices_but_not_by_floats():
    def call(rows=4, ids=(1, 2), scale=0.5):
        return wb.Call(torch.randn(rows, 8), torch.tensor(ids), scale=scale)

    calls = captured(call(ids=(2, 1)), call(), call(), call(), call(rows=5), call(rows=5), call(scale=2.0))
    assert repr(calls) == "7 calls of f, 4 of them distinct"
    assert [each.count for each in calls.cases()] == [3, 2, 1, 1]
    assert len({each.name for each in calls.cases()}) == 4
    seen = [(len(x.args[0]), x.args[1].tolist(), x.kwargs["scale"]) for x in built(calls)]
    assert seen == [(4, [1, 2], 0.5), (5, [1, 2], 0.5), (4, [2, 1], 0.5), (4, [1, 2], 2.0)]


@settings(max_examples=40)
@given(
    st.permutations(range(3)), st.integers(0, 2), st.integers(1, 2), st.sampled_from(["int32", "bfloat16"])
)
def test_views_of_one_buffer_come_back_from_a_file_as_they_were(tmp_path_factory, order, start, step, dtype):
    whole = torch.randint(99, (2, 3, 4, 5)).to(getattr(torch, dtype))
    views = [each.permute(order)[start:, ::step] for each in whole] + [whole[0, 0, :1].expand(3, 5)]
    path = tmp_path_factory.mktemp("saved") / "calls.json"
    captured(wb.Call(*views, again=[views[0]]), values=True).save(path)
    [call] = built(wb.read_capture(path))
    for got, wanted in zip(call.args, views, strict=True):
        assert torch.equal(got, wanted) and got.stride() == wanted.stride()
        assert got.data_ptr() - call.args[0].data_ptr() == wanted.data_ptr() - views[0].data_ptr()
    assert call.kwargs["again"][0] is call.args[0]


def test_plain_values_keep_their_types(tmp_path):
    values = (None, True, 1, 1.0, float("-inf"), "inf", torch.float16, (1, [2]), {"a": 1, 2: None})
    [call] = built(wb.read_capture(captured(wb.Call(*values)).save(tmp_path / "calls.json")))
    assert repr(call.args) == repr(values)


def test_floats_keep_only_their_spread_and_the_run_is_not_disturbed(tmp_path):
    x = 10 + 2 * torch.randn(200, 200)
    state = torch.get_rng_state()
    calls = captured(wb.Call(x))
    assert torch.equal(state, torch.get_rng_state())
    assert calls.save(tmp_path / "calls.json").stat().st_size < 1000
    [drawn] = built(calls)[0].args
    assert not torch.equal(drawn, x)
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((10, 2), rel=0.1)


def test_a_long_run_stays_bounded_and_keeps_its_counts_and_its_shapes():
    steps = [wb.Call(torch.tensor([step])) for step in range(50)]
    calls = captured(*steps, wb.Call(torch.zeros(2)), *(wb.Call(torch.zeros(n)) for n in range(3, 9)), most=4)
    assert sorted(each.count for each in calls.cases()) == [1, 1, 1, 50]
    assert calls.dropped == 4
    assert len(captured(*steps, most_bytes=80)) == 10


def test_it_hears_a_function_under_another_name_a_module_and_a_class(monkeypatch):
    home, user = ModuleType("home"), ModuleType("user")
    home.f = user.g = original = lambda x: x + 1
    monkeypatch.setitem(sys.modules, "home", home)
    monkeypatch.setitem(sys.modules, "user", user)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 5))
    with wb.capture(home, "f") as plain, wb.capture(model[2]) as one, wb.capture(torch.nn.Linear) as every:
        assert user.g(1) == 2
        model(torch.randn(2, 3))
    model(torch.randn(7, 3))
    assert home.f is user.g is original and "forward" not in vars(model[2])
    assert [x.args for x in built(plain)] == [(1,)]
    assert [x.name for x in one.cases()] == ["float32 2x4"]
    assert "float32 2x3" in [x.name for x in every.cases()]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.update(dtype="load"), "no dtype 'load'"),
        (lambda x: x.update(shape=[3]), "do not fill its shape"),
        (lambda x: x.update(strides=[]), "one stride for each"),
    ],
)
def test_a_damaged_file_gets_one_line(tmp_path, change, words):
    path = captured(wb.Call(torch.arange(2))).save(tmp_path / "calls.json")
    data = json.loads(path.read_text())
    change(data["calls"][0]["call"]["tensors"][0])
    path.write_text(json.dumps(data))
    with pytest.raises(BadInput, match=words):
        wb.read_capture(path)


def test_a_method_of_tensors_still_works_while_it_is_heard():
    with wb.capture(torch.Tensor, "add") as calls:
        assert torch.ones(1).add(2).item() == 3
        torch.ones(1).to("meta").add(torch.ones(1, device="meta"))
    assert built(calls)[0].args == (2,) and len(calls) == 2


def test_an_object_serves_a_live_capture_and_is_named_in_a_saved_one(tmp_path):
    calls = captured(wb.Call(torch.relu, 1))
    assert built(calls)[0].args == (torch.relu, 1)
    with pytest.raises(BadInput, match="builtin_function_or_method, which a saved capture does not hold"):
        built(wb.read_capture(calls.save(tmp_path / "calls.json")))


def test_many_calls_give_a_signature_that_one_cannot():
    def reference(x, bias, scale):
        return x * scale + bias[: len(x), None]  # The slice would take a longer bias in silence.

    shapes = [(4, 4, 0.5), (7, 4, 2.0), (1, 4, 0.5)]
    calls = captured(*(wb.Call(torch.randn(m, n), torch.randn(m), scale) for m, n, scale in shapes))
    signature = calls.signature(reference)
    assert (
        repr(signature.arguments)
        == "{'x': 'x_rows x_columns', 'bias': 'x_rows', 'scale': wb.Between(0.125, 2.0)}"
    )
    assert signature.largest == {"x_rows": 7}


def test_a_study_logs_the_counts_and_varies_one_case_of_a_kind(tmp_path):
    calls = captured(*(wb.Call(torch.randn(rows, 8)) for rows in (3, 3, 3, 5)))
    study = wb.Study(
        "captured", lambda x: x.softmax(-1), calls.cases(), logs=tmp_path, device="cpu", budget=4
    )
    study.iterate("same", lambda x: x.softmax(-1))
    rows = wb.read_logs(tmp_path, "captured").query("not check_only")
    assert rows.calls.tolist() == [3, 1] and [bool(each) for each in rows.variations] == [True, False]
    assert weighted(rows.assign(torch_us=[2.0, 10.0], time_us=[1.0, 13.0])) == 1.0
