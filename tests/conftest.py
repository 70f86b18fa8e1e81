import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from workbench.backend import interpreter
from workbench.kernels.elementwise import geometry

# Tests run side by side, and torch's threads would spin while they wait for each other's cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# Every process that the tests start, pytest's workers too, finds this checkout and runs startup/.
_TESTS = Path(__file__).parent
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(_TESTS.parent), str(_TESTS / "startup"), os.environ.get("PYTHONPATH")])
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def pytest_collection_finish():
    """The imported modules live to the end, so the garbage collector need not scan them again."""
    gc.freeze()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path_factory):
    """No test sees the winners that its user has stored, or adds to them."""
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _gpu_memory_returned():
    """The workers share one GPU, which the memory that torch caches for each of them would fill."""
    yield
    torch.cuda.empty_cache()


@pytest.fixture(autouse=True)
def _no_lasting_pretence():
    """The manual's and the templates' cells call `interpret_without_gpu`, which lasts for the process."""
    yield
    interpreter._FOR_GOOD.close()
    interpreter.interpret_without_gpu.cache_clear()


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small tensors take many programs, and the walks of large ones."""
    monkeypatch.setattr(geometry, "INTERPRETER_BLOCK", 256)
    monkeypatch.setattr(geometry, "_SMALL", 1 << 10)
