"""The one place that decides which code paths a Triton backend gets."""

import os
from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl


@dataclass(frozen=True)
class Profile:
    name: str
    ptx: bool
    fast_float64: bool


PROFILES = {
    profile.name: profile
    for profile in (
        Profile("nvidia", ptx=True, fast_float64=True),
        Profile("nvidia-fp32", ptx=True, fast_float64=False),
        Profile("portable", ptx=False, fast_float64=True),
        Profile("portable-fp32", ptx=False, fast_float64=False),
    )
}

# Data-centre chips. The others run float64 at 1/16 to 1/64 of the float32 rate, or not at all.
_FAST_FLOAT64 = {"80", "90", "100", "gfx90a", "gfx942", "gfx950"}


def _forced_name() -> str:
    name = os.environ.get("WORKBENCH_PROFILE", "")
    if name and name not in PROFILES:
        raise ValueError(f"WORKBENCH_PROFILE is {name!r}; unset it or choose from {', '.join(PROFILES)}")
    return name


FORCED = _forced_name()


def select(backend: str, arch: object, warp_size: int, forced: str = FORCED) -> Profile:
    """The profile for a Triton target. `backend` is "interpreter" on the CPU."""
    arch = str(arch).removeprefix("sm")
    # Some vendors' builds call themselves "cuda" too, but their warps are 64 wide.
    nvidia = backend == "cuda" and warp_size == 32 and arch.isdigit() and int(arch) >= 80
    if forced:
        return replace(PROFILES[forced], ptx=PROFILES[forced].ptx and nvidia)
    fast_float64 = backend == "interpreter" or ((nvidia or backend == "hip") and arch in _FAST_FLOAT64)
    return PROFILES[("nvidia" if nvidia else "portable") + ("" if fast_float64 else "-fp32")]


@dataclass(frozen=True)
class _Capability:
    """A question that a kernel asks while it is compiled, or interpreted."""

    field: str
    forced: str
    __triton_builtin__ = True

    def __call__(self, _semantic: Any = None) -> tl.constexpr:
        # Asks the compiler, not the driver: ahead of time the target is not this machine.
        options = _semantic.builder.options if _semantic else None
        profile = select(
            getattr(options, "backend_name", "") if options else "interpreter",
            getattr(options, "arch", ""),
            getattr(options, "warp_size", 0),
            self.forced,
        )
        if self.field == "architecture":
            return tl.constexpr(
                f"sm_{str(options.arch).removeprefix('sm')}" if options and profile.ptx else "portable"
            )
        return tl.constexpr(getattr(profile, self.field))


# Import these by name. A constexpr global is then part of Triton's cache key, so that a forced
# profile never shares a compiled kernel with another.
has_ptx = tl.constexpr(_Capability("ptx", FORCED))
has_fast_float64 = tl.constexpr(_Capability("fast_float64", FORCED))
architecture = tl.constexpr(_Capability("architecture", FORCED))  # such as "sm_90"; without PTX, "portable"
