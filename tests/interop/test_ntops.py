"""Our operators under the names of ntops, on torch's tensors and on those of a stand-in for InfiniCore."""

import inspect
import sys
from importlib import import_module, util
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench
from tests.support import assert_same, python
from workbench import ops
from workbench.interop import ntops_operators

INPUTS = {"rad2deg": 1, "lgamma": 1, "copysign": 2, "nextafter": 2, "lcm": 2}


@pytest.fixture(autouse=True)
def _neither_package():
    def forget():
        names = [name for name in sys.modules if name.partition(".")[0] in ("ntops", "infinicore")]
        return {name: sys.modules.pop(name) for name in names}

    before = forget()
    yield
    forget()
    sys.modules.update(before)
    vars(ntops_operators).pop("torch", None)


@pytest.fixture
def ntops():
    workbench.interop.ntops.install()
    return import_module("ntops")


@pytest.fixture
def infinicore(ntops):
    spec = util.spec_from_file_location("infinicore", Path(__file__).with_name("infinicore_stand_in.py"))
    module = sys.modules["infinicore"] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def inputs_of(name, device, dtype=torch.float32):
    """The first is transposed and starts inside its memory, and the second is broadcast."""
    dtype = torch.int32 if name == "lcm" else dtype
    first, second = ((torch.randn(size, device=device) * 9).to(dtype) for size in ((8, 5), (7,)))
    return (first[1:].t(), second)[: INPUTS[name]]


def write_package(folder, monkeypatch, text):
    (folder / "ntops/torch").mkdir(parents=True)
    (folder / "ntops/__init__.py").write_text("from ntops import torch")
    (folder / "ntops/torch/__init__.py").write_text(text)
    monkeypatch.syspath_prepend(folder)


def test_importing_the_workbench_installs_nothing_and_loads_no_torch():
    code = (
        "import sys, workbench; workbench.interop.ntops.install; print({'torch', 'ntops'} & {*sys.modules})"
    )
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize("name", INPUTS)
def test_an_operator_has_their_signature_and_torchs_values(ntops, name, device):
    operator, inputs = getattr(ntops.torch, name), inputs_of(name, device)
    keywords = dict(zip(("input", "other"), inputs, strict=False))
    assert [*inspect.signature(operator).parameters] == [*keywords, "out"]
    wanted = getattr(torch, name)(*inputs)
    torch.testing.assert_close(operator(**keywords), wanted)
    out = wanted.new_empty(1)
    with pytest.warns(UserWarning, match="resized"):
        assert operator(*inputs, out=out) is out
    torch.testing.assert_close(out, wanted)
    with pytest.raises(TypeError, match="positional"):
        operator(*inputs, out)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("lcm", torch.bool), ("lcm", torch.float32), ("nextafter", torch.int32), ("lgamma", torch.complex64)],
)
def test_an_unsupported_dtype_is_not_implemented_there_and_a_type_error_here(ntops, name, dtype):
    inputs = [torch.ones(2, dtype=dtype)] * INPUTS[name]
    with pytest.raises(NotImplementedError, match=str(dtype).removeprefix("torch.")):
        getattr(ntops.torch, name)(*inputs)
    with pytest.raises(TypeError):
        getattr(ops, name)(*inputs)


@pytest.mark.parametrize(
    ("inputs", "out"), [((4, 6), None), ((torch.tensor(4), "6"), None), ((torch.tensor(4), 6), 5)]
)
def test_an_argument_of_the_wrong_class_is_still_a_type_error(ntops, inputs, out):
    with pytest.raises(TypeError):
        ntops.torch.lcm(*inputs, out=out)


def test_their_tests_can_limit_the_tuning_and_installing_twice_changes_nothing(ntops):
    import_module("ntops.torch.utils").set_default_max_num_configs(3)
    workbench.interop.ntops.install()
    assert import_module("ntops") is ntops
    assert ntops.torch.__all__ == sorted(INPUTS)
    assert ntops.torch.lcm(torch.tensor([4, 21]), torch.tensor(6)).tolist() == [12, 42]


@pytest.mark.parametrize("listed", ["__all__ = ['add', 'lcm']", ""])
def test_an_installed_ntops_keeps_its_other_operators(listed, tmp_path, monkeypatch):
    write_package(tmp_path, monkeypatch, f"{listed}\nadd = lcm = lambda a, b: a + b")
    workbench.interop.ntops.install()
    theirs, pair = import_module("ntops").torch, (torch.tensor(4), torch.tensor(6))
    assert (theirs.add(*pair), theirs.lcm(*pair)) == (10, 12)
    assert theirs.__all__ == ["add", *sorted(INPUTS)]


def test_an_installed_ntops_that_is_broken_is_not_hidden(tmp_path, monkeypatch):
    write_package(tmp_path, monkeypatch, "import what_it_needs")
    with pytest.raises(ModuleNotFoundError, match="what_it_needs"):
        workbench.interop.ntops.install()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int16])
@pytest.mark.parametrize("name", INPUTS)
def test_infinicore_gets_a_tensor_of_its_own_and_torch_still_gets_one(ntops, infinicore, name, dtype, device):
    operator = getattr(ntops.torch, name)
    inputs = inputs_of(name, device, torch.float16 if (name, dtype) == ("nextafter", torch.int16) else dtype)
    wanted = operator(*inputs).cpu()
    result = operator(*map(infinicore.over, inputs))
    if device.type == "cuda":
        torch.cuda.synchronize()
    assert infinicore.memory[result].is_contiguous()
    assert_same(infinicore.memory[result].cpu(), wanted)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_infinicore_tensors_may_be_scalars_or_empty(ntops, infinicore, shape):
    x = torch.full(shape, 2.0)
    assert_same(infinicore.memory[ntops.torch.copysign(infinicore.over(x), -1.0)], -x)


def test_out_is_written_in_its_own_memory_at_any_layout(ntops, infinicore):
    @settings(max_examples=15)
    @given(st.permutations(range(3)), st.lists(st.integers(1, 3), min_size=3, max_size=3), st.booleans())
    def check(order, steps, in_place):
        def part(whole):
            return whole[1 :: steps[0], :: steps[1], 1 :: steps[2]].permute(order)

        source = torch.randn(4, 5, 6)
        target = source if in_place else torch.zeros(4, 5, 6)
        wanted = target.clone()
        part(wanted).copy_(-part(source).abs())
        out = infinicore.over(part(target))
        assert ntops.torch.copysign(infinicore.over(part(source)), -1.0, out=out) is out
        assert_same(target, wanted)

    check()


def test_what_cannot_be_done_is_refused_before_anything_is_written(ntops, infinicore):
    values = torch.ones(4)
    x = infinicore.over(values)

    def like_x(strides=(1,), dtype=x.dtype, device=x.device):
        return infinicore.Tensor(x.data_ptr(), x.shape, strides, dtype, device)

    on_npu = like_x(device=infinicore.device("npu"))
    for inputs, out, error, cause in [
        ((x, values), x, TypeError, "all must be"),
        ((x, x), values, TypeError, "all must be"),
        ((x, on_npu), x, RuntimeError, "share a device"),
        ((on_npu, on_npu), None, RuntimeError, "not on npu"),
        ((x, like_x(dtype=infinicore.float8)), x, NotImplementedError, "float8"),
        ((x, like_x(strides=(-1,))), x, NotImplementedError, "negative strides"),
        ((like_x(dtype=infinicore.int32), 1), x, NotImplementedError, "int32"),
        ((x, 2.0), like_x(dtype=infinicore.int32), RuntimeError, "can't be cast"),
        ((x, 2.0), infinicore.over(values[:2]), RuntimeError, "cannot be resized"),
        ((infinicore.over(values[1:]), 2.0), infinicore.over(values[:3]), RuntimeError, "overlaps"),
    ]:
        with pytest.raises(error, match=cause):
            ntops.torch.nextafter(*inputs, out=out)
    infinicore.recording = True
    with pytest.raises(RuntimeError, match="graph"):
        ntops.torch.nextafter(x, 2.0, out=x)
    assert values.tolist() == [1.0] * 4


@pytest.mark.parametrize("inplace", [False, True])
def test_infinicore_keeps_its_silu(infinicore, inplace):
    x = infinicore.over(values := torch.randn(5))
    wanted = torch.nn.functional.silu(values)
    result = infinicore.nn.functional.silu(x, inplace)
    assert (result is x) == inplace
    assert_same(infinicore.memory[result], wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("name", INPUTS)
def test_it_runs_on_infinicores_stream_and_nothing_is_copied(ntops, infinicore, name):
    operator, inputs = getattr(ntops.torch, name), inputs_of(name, "cuda")
    wanted, saved = operator(*inputs), inputs[0].clone()
    theirs, out = [*map(infinicore.over, inputs)], infinicore.over(result := torch.empty_like(wanted))
    stream = infinicore.stream_of(out.device)
    torch.cuda.synchronize()
    operator(*theirs, out=out)  # This compiles, which would outlast the wait below.
    stream.synchronize()
    inputs[0].zero_()
    result.zero_()
    torch.cuda.synchronize()

    # The input arrives late on that stream, so a launch on any other would read zeros.
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1 << 30)
        inputs[0].copy_(saved)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    operator(*theirs, out=out)
    assert not stream.query(), "the call waited for the stream"
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    stream.synchronize()
    assert_same(result, wanted)
