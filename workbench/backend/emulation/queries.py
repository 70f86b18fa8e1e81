"""What torch and Triton would say about a GPU that is not here."""

from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import triton

from workbench.backend.device import Chip

GPU = torch.device("cuda", 0)

_MEMORY = 80 << 30
_NOTHING = "synchronize set_device empty_cache init ipc_collect set_stream "
_NOTHING += "reset_peak_memory_stats reset_max_memory_allocated"
_ZERO = "current_device memory_allocated max_memory_allocated memory_reserved max_memory_reserved"


class _Stream:
    """All work is done at once here, so the one stream has nothing to wait for."""

    cuda_stream, device = 0, GPU

    def synchronize(self, *_: Any) -> None:
        return

    wait_stream = wait_event = synchronize


def driver(chip: Chip, processors: int) -> Any:
    """Answer what launchers ask of Triton's driver."""
    limits = {
        "max_shared_mem": chip.shared_bytes,
        "max_num_regs": 65536,
        "warpSize": chip.target.warp_size,
        "multiprocessor_count": processors,
    }
    return SimpleNamespace(
        get_current_device=lambda: 0,
        set_current_device=lambda _: None,
        get_device_capability=cuda_queries(chip, processors)["get_device_capability"],
        get_current_stream=lambda _=0: 0,
        get_current_target=lambda: chip.target,
        get_active_torch_device=lambda: GPU,
        get_device_interface=lambda: torch.cuda,
        get_benchmarker=lambda: triton.testing.do_bench,
        utils=SimpleNamespace(get_device_properties=lambda _: limits),
    )


def cuda_queries(chip: Chip, processors: int) -> dict[str, Callable[..., Any]]:
    """Return a stand-in for each function of `torch.cuda` that needs no real GPU."""
    major, minor = divmod(chip.target.arch, 10) if chip.target.backend == "cuda" else (9, 4)
    properties = SimpleNamespace(
        name="NVIDIA H100 80GB HBM3" if chip.name == "sm_90" else chip.name,
        major=major,
        minor=minor,
        multi_processor_count=processors,
        total_memory=_MEMORY,
        warp_size=chip.target.warp_size,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=chip.shared_bytes,
        shared_memory_per_multiprocessor=chip.shared_bytes + 1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        L2_cache_size=50 << 20,
    )
    answers = {
        **dict.fromkeys(_NOTHING.split()),
        **dict.fromkeys(_ZERO.split(), 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream"), _Stream()),
        "stream": nullcontext(),
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_capability": (major, minor),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "mem_get_info": (_MEMORY, _MEMORY),
    }
    generator = {name: getattr(torch, name) for name in ("manual_seed", "initial_seed")}
    generator["manual_seed_all"] = torch.manual_seed
    generator["get_rng_state"] = lambda device=None: torch.get_rng_state()
    generator["set_rng_state"] = lambda state, device=None: torch.set_rng_state(state)
    return _always(answers) | generator


def accelerator_queries(chip: Chip, processors: int) -> dict[str, Callable[..., Any]]:
    """`torch.accelerator` has many of `torch.cuda`'s functions, and a few of its own."""
    own = {"current_accelerator": torch.device("cuda"), "current_device_index": 0, "set_device_index": None}
    every = cuda_queries(chip, processors) | _always(own | {"get_memory_info": (_MEMORY, _MEMORY)})
    return {name: answer for name, answer in every.items() if hasattr(torch.accelerator, name)}


def _always(answers: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    return {name: lambda *_, _answer=answer, **__: _answer for name, answer in answers.items()}
