"""What limits a kernel and what usually helps, from ncu's figures and the timings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

Figures = Mapping[str, Any]
"""A row of `profiles.table`. A figure that is not known is NaN, and so passes no test here."""

_AT_FLOOR = 1.1
_BUSY_PCT = 60  # below this for every unit, NVIDIA's guide looks for latency
_BY_PIPE = {
    "fma": "use fewer multiplies and additions, or pack two float16 in each",
    "integer": "move work to multiply-adds, which run at twice the rate of logic, comparisons and selects",
    "float64": "do in float32 whatever needs no more digits",
    "special": "replace reciprocals, logarithms, conversions and bit counts with multiply-adds",
    "tensor": "only a narrower dtype or less work will help",
    "memory": "use fewer and wider loads, stores and shuffles",
}
_BY_STALL = {
    "long_scoreboard": "warps wait for loads, so give each thread more elements",
    "short_scoreboard": "warps wait for shared memory or special functions, so give them independent work",
    "barrier": "warps wait at barriers, so use fewer warps to a program",
    "wait": "each instruction waits for the last, so give each thread more independent elements",
    "no_instruction": "warps wait for instructions, so unroll less",
}


def diagnose(figures: Figures) -> tuple[str, str]:
    """The bound in a word or two, and a few sentences on it."""
    bound, on_gpu = _on_gpu(figures)
    host, gpu = figures["host_s"] * 1e6, figures["duration_s"] * 1e6
    if not host > gpu:
        return bound, on_gpu
    why = f"Bound by the host: a call costs the CPU {host:.1f} µs and the GPU {gpu:.1f} µs"
    advice = "Fuse calls, replay them in a CUDA graph, or give each more elements"
    # In a model other kernels hide the host's time, so the GPU's own limit still matters.
    return "host", f"{why}. {advice}. On the GPU: {on_gpu[0].lower()}{on_gpu[1:]}"


def _on_gpu(figures: Figures) -> tuple[str, str]:
    bound, why, usual = _bound(figures)
    over_floor = figures["over_floor"]
    if over_floor <= _AT_FLOOR:
        return bound, f"{why}, at {over_floor:.2f}x the floor. Only moving fewer bytes can gain much."
    advice = "; ".join(list(_faults(figures, bound))[:2]) or usual
    return bound, f"{why}, at {over_floor:.2f}x the floor. {advice[0].upper()}{advice[1:]}."


def _bound(f: Figures) -> tuple[str, str, str]:
    pipe = f["pipe"]
    if any(math.isnan(f[name]) for name in ("dram_pct", "l2_pct", "l1_pct", "issue_pct", "pipe_pct")):
        return "unknown", "This GPU's counters do not say what binds it", "see its assembly"
    levels = {"DRAM": f["dram_pct"], "L2": f["l2_pct"], "L1": f["l1_pct"]}
    level = max(
        levels, key=lambda name: levels[name] + 10 * (name == "DRAM")
    )  # its bytes pass the caches too
    memory, compute = levels[level], max(f["issue_pct"], f["pipe_pct"])
    if f["over_floor"] <= _AT_FLOOR or (memory >= _BUSY_PCT and not compute > memory):
        return "memory", f"Bound by memory ({level} {memory:.0f}% busy)", "try other block and warp sizes"
    if compute >= _BUSY_PCT and f["pipe_pct"] >= 0.85 * compute:
        return (
            f"{pipe} pipe",
            f"Bound by the {pipe} pipe ({f['pipe_pct']:.0f}% busy)",
            _BY_PIPE.get(pipe, "do less"),
        )
    if compute >= _BUSY_PCT:
        why = f"Bound by instruction issue ({compute:.0f}% busy, and the {pipe} pipe {f['pipe_pct']:.0f}%)"
        return "issue", why, "only fewer instructions will help"
    stall = f["stalls"].partition(" ")[0]
    usual = _BY_STALL.get(stall, f"warps mostly stall on {stall or 'nothing that ncu names'}")
    return "latency", f"Bound by latency (no unit is over {max(memory, compute):.0f}% busy)", usual


def _faults(f: Figures, bound: str) -> Iterator[str]:
    """List the likely causes of slowness, the gravest first."""
    traffic, waiting = f["bytes_moved"] / f["bytes_needed"], bound in ("memory", "latency", "memory pipe")
    spills = f["spill_bytes"] > 0.1 * f["bytes_needed"]
    diverges = f["active_lanes"] < 24
    if spills:
        size = f["spill_bytes"] / 1e6
        yield f"registers spill ({size:.0f} MB), so give each thread fewer elements or more registers"
    if waiting and f["sector_use_pct"] < 50:
        yield (
            f"access is uncoalesced ({f['sector_use_pct']:.0f}% of each sector is used), so let neighbouring "
            "threads touch neighbouring addresses, or shrink a table that they look up"
        )
    elif not diverges and f["load_bytes"] <= (4 if waiting else 2):  # idle lanes load nothing
        yield (
            f"loads are scalar ({f['load_bytes']:.2g} B a thread), so make sizes and strides multiples "
            "of 16, or give each thread 16 bytes"
        )
    elif waiting and traffic > 1.25 and not spills:
        fix = f"fuse its {f['launches']} launches" if f["launches"] > 1 else "reuse what is loaded"
        yield f"it moves {traffic:.1f} times the bytes needed, so {fix}"
    if bound == "latency" and f["occupancy_pct"] < 30:
        if f["waves"] < 0.5:
            fix = f"launch more programs than {f['programs']:.0f}"
        elif f["possible_occupancy_pct"] < 50:
            fix = f"use less of what limits it, {f['occupancy_limit']}"
        else:
            fix = "use larger blocks, since these end as fast as they can be launched"
        yield f"occupancy is low ({f['occupancy_pct']:.0f}%), so {fix}"
    if diverges and not waiting:
        yield f"warps diverge ({f['active_lanes']:.0f} of 32 lanes work), so branch less"
