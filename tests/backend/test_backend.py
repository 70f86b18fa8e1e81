import importlib.util
import sys
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl

from tests.support import assert_same, python, random_bits
from workbench import ops
from workbench.backend import environment, gpu, profile, torch_compat
from workbench.backend.device import resolve
from workbench.backend.interpreter import interpreting
from workbench.backend.patching import patched
from workbench.kernels.rad2deg import rad2deg

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (("cuda", 90, 32), "nvidia"),
        (("cuda", "sm89", 32), "nvidia-fp32"),
        (("hip", "gfx942", 64), "portable"),
        (("hip", "gfx1100", 32), "portable-fp32"),
        (("maca", 80, 64), "portable-fp32"),
        (("cuda", 80, 64), "portable-fp32"),
    ],
)
def test_a_target_gets_the_profile_that_it_can_run(target, name):
    assert profile.select(*target, forced="") == profile.PROFILES[name]


def test_forcing_never_gives_ptx_to_a_backend_without_it():
    assert not profile.select("hip", "gfx942", 64, forced="nvidia").ptx


def test_the_environment_variable_forces_a_profile_past_the_compile_cache():
    script = (
        "import torch; from workbench.kernels.lcm import lcm; x = torch.empty(64, dtype=torch.int64);"
        "ir = lcm.compile_for('sm_90', x, x).asm['ttir']; print('inline_asm' in ir, 'f64' in ir)"
    )
    answers = [python("-c", script, WORKBENCH_PROFILE=name) for name in ("", "portable-fp32", "potable")]
    assert [each.stdout.strip() for each in answers] == ["True True", "False False", ""]
    assert "WORKBENCH_PROFILE is 'potable'" in answers[2].stderr


def test_int64_is_right_without_float64():
    tests = "tests/kernels/test_lcm_gcd.py"
    finished = python(
        "-m",
        "pytest",
        "-q",
        tests,
        "-k",
        "hard_inputs or limit or factors",
        "-m",
        "not gpu",
        WORKBENCH_PROFILE="portable-fp32",
    )
    assert finished.returncode == 0, finished.stdout[-2000:]


@pytest.mark.parametrize("first", ["import triton", "import os; os.environ['TRITON_INTERPRET'] = '1'"])
def test_cpu_tensors_run_whatever_was_imported_first(first):
    script = f"{first}; import torch; from workbench import ops; print(ops.lcm(torch.tensor([4]), 6).item())"
    assert python("-c", script).stdout.strip() == "12"


@triton.jit
def _total(x):
    return x.sum() + tl.max(~x.to(tl.uint32)).to(tl.int32)


@triton.jit
def _kernel(source, target):
    tl.store(target, _total(tl.load(source + tl.arange(0, 4))))


def test_a_users_launch_is_interpreted_and_triton_is_left_as_it_was():
    load, x = tl.load, torch.arange(4, dtype=torch.int32)
    with interpreting():
        _kernel[(1,)](x, x)
    assert x[0] == 6 - 1
    assert tl.load is load
    with pytest.raises(RuntimeError, match="outside of the scope of a kernel"):
        _total(x)


@triton.autotune([triton.Config({"BLOCK": 4096}), triton.Config({"BLOCK": 1})], key=[])
@triton.jit
def _bfloat16_kernel(a, b, out, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    x, y = tl.load(a + i), tl.load(b + i)
    tl.store(out + i, tl.where(x < y, x * y + 2, (x.to(tl.float32) / 3).to(tl.bfloat16)))


def test_a_users_autotuned_bfloat16_kernel_is_interpreted_exactly():
    a, b, out = random_bits(torch.bfloat16, 3, 4096)
    with interpreting():
        _bfloat16_kernel[(1,)](a, b, out)
    assert_same(out, torch.where(a < b, a * b + 2, a / 3))


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99", "cpu:1"])
def test_a_bad_device_is_named(name):
    with pytest.raises(ValueError, match=name):
        resolve(name)


def test_without_torchs_private_calls(device, monkeypatch):
    with monkeypatch.context() as hidden:
        for name in (
            "_cuda_getDevice",
            "_cuda_getCurrentRawStream",
            "_len_torch_dispatch_stack",
            "_dynamo",
            "_increment_version",
        ):
            hidden.delattr(torch._C, name, raising=False)
        spec = importlib.util.spec_from_file_location("public_only", torch_compat.__file__)
        public = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(public)
    assert public.is_watched()
    assert public.current_device is torch.cuda.current_device
    monkeypatch.setattr("workbench.kernels.elementwise.function.is_watched", public.is_watched)
    for name in ("current_device", "current_stream", "allocator", "mark_written", "guard"):
        monkeypatch.setattr(torch_compat, name, getattr(public, name))
    x, fresh = torch.randn(100, device=device), rad2deg.configure()
    assert_same(fresh(x), torch.rad2deg(x))
    assert_same(fresh(x, out=torch.empty_like(x)), torch.rad2deg(x))


@pytest.mark.gpu
@pytest.mark.parametrize("missing", ["the launcher's internals", "a known version"])
def test_without_tritons_private_launcher(missing, monkeypatch):
    if missing == "a known version":
        monkeypatch.setattr(gpu.triton, "__version__", "0")
    else:
        monkeypatch.setattr(gpu, "_entry_point", lambda compiled: compiled.no_such_attribute)
    x = torch.randn(100, device="cuda")
    assert_same(rad2deg.configure()(x), torch.rad2deg(x))


def test_without_nvml(monkeypatch):
    environment._nvml.cache_clear()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert environment.clocks(torch.device("cuda", 0)) is None


@pytest.mark.gpu
def test_nvml_gives_the_driver_and_clocks():
    ops.rad2deg(torch.ones(1, device="cuda"))
    assert environment.clocks(resolve("cuda"))["memory_mhz"] > 100
    assert environment.describe(resolve("cuda"))["driver"][0].isdigit()


@pytest.mark.parametrize("prefix", ["GPU-", "MIG-"])
@pytest.mark.parametrize("reasons", ["EventReasons", "ThrottleReasons"])
def test_nvml_finds_a_gpu_or_a_mig_instance_with_an_old_or_a_new_driver(prefix, reasons, monkeypatch):
    nvml = SimpleNamespace(
        NVMLError=KeyError,
        NVML_CLOCK_SM=0,
        NVML_CLOCK_MEM=1,
        NVML_TEMPERATURE_GPU=0,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID={"GPU-abc" if prefix == "GPU-" else "MIG-abc": prefix}.__getitem__,
        nvmlDeviceGetDeviceHandleFromMigDeviceHandle={"MIG-": "GPU-"}.__getitem__,
        nvmlDeviceGetClockInfo=lambda handle, _: {"GPU-": 1500}[handle],
        nvmlDeviceGetTemperature=lambda *_: 40,
        **{f"nvmlDeviceGetCurrentClocks{reasons}": lambda _: 0x04},
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="abc"))
    monkeypatch.setattr(environment, "_nvml", environment._nvml.__wrapped__)
    found = environment.clocks(torch.device("cuda", 0))
    assert (found["sm_mhz"], found["throttled_by"]) == (1500, ["power cap"])


def test_a_patch_whose_target_is_missing_is_an_error():
    with pytest.raises(RuntimeError, match="has no renamed"), patched(triton.JITFunction, "renamed", None):
        pass
    with patched(triton.JITFunction, "added", 1, new=True):
        assert triton.JITFunction.added == 1
    assert not hasattr(triton.JITFunction, "added")
