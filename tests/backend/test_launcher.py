from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import triton
from triton import knobs
from triton.backends.nvidia import driver as nvidia
from triton.compiler.compiler import LazyDict, max_shared_mem

from workbench.backend import gpu, torch_compat
from workbench.backend.device import chip_named
from workbench.kernels.copysign import copysign
from workbench.kernels.elementwise import promotion
from workbench.kernels.elementwise.program import Programs

CHIP = chip_named("sm_90")


@pytest.fixture
def launches(monkeypatch):
    """Triton's own Python runs, and what it would hand to its C launcher is kept."""
    calls = []

    def launch(*arguments):
        calls.append(arguments)

    utils = SimpleNamespace(
        launch=launch,
        build_signature_metadata=tuple,
        unload_module=lambda _: None,
        load_binary=lambda *_: ("module", "function", 32, 0, 1024),
        get_device_properties=lambda _: {"max_shared_mem": 1 << 16},
    )
    driver = SimpleNamespace(
        utils=utils,
        launcher_cls=nvidia.CudaLauncher,
        get_current_device=lambda: 0,
        get_current_stream=lambda _: "stream",
        get_current_target=lambda: CHIP.target,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(nvidia, "PyKernelArg", dict, raising=False)
    monkeypatch.setattr(nvidia, "compile_module_from_src", lambda **_: utils, raising=False)
    monkeypatch.setattr(nvidia, "library_dirs", list)
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(torch_compat, "current_stream", driver.get_current_stream)
    monkeypatch.setattr(torch_compat, "gpu_count", lambda: 1)
    monkeypatch.setattr(gpu, "_loaded", gpu._loaded.__wrapped__)
    yield calls
    max_shared_mem.cache_clear()


def test_our_launch_hands_the_c_launcher_what_tritons_own_does(launches, monkeypatch):
    inputs = torch.empty(4096, device="meta"), 2.0
    programs = Programs(copysign.definition, CHIP.platform, 32, lambda _: [], lambda x: gpu.launcher(x, 0))
    launch, grid, fixed = programs.prepare(inputs, promotion.describe(copysign.definition, inputs), {})
    hooks = knobs.runtime.launch_enter_hook
    hooks.add(id)
    try:
        launch(grid, (1024, 2.0, 2048), fixed)
    finally:
        hooks.remove(id)
    monkeypatch.setattr(nvidia.CudaLauncher, "__call__", lambda *_: pytest.fail("it took Triton's wrapper"))
    launch(grid, (1024, 2.0, 2048), fixed)
    tritons, ours = launches
    assert sum(isinstance(each, LazyDict | type(hooks)) for each in tritons) == 3
    assert list(ours) == [None if isinstance(each, LazyDict | type(hooks)) else each for each in tritons]


def test_the_fast_path_is_given_up_where_tritons_wrapper_changes_the_arguments(monkeypatch):
    assert gpu.has_fast_path()
    monkeypatch.setattr(nvidia.CudaLauncher, "__call__", lambda self, *given: self.launch(*given, "more"))
    assert not gpu.has_fast_path()
