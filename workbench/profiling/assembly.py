"""What the compiler made of one launch."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from workbench.backend.ahead_of_time import disassemble
from workbench.backend.program import Compiled
from workbench.profiling import instructions

_BY_TMA = {"load": "UTMALDG", "store": "UTMASTG"}


@dataclass(frozen=True)
class Assembly:
    """summary: the figures by name. listings: the text of "ttir", and "ptx" and "sass" or else "amdgcn"."""

    name: str
    summary: dict[str, Any]
    listings: dict[str, str] = field(repr=False)


def describe(name: str, compiled: Compiled, elements: int) -> Assembly:
    """`elements` is the size of the work, which the launch's threads share."""
    kernel = compiled.kernel
    listings = {stage: kernel.asm[stage] for stage in ("ttir", "ptx", "amdgcn") if stage in kernel.asm}
    if "cubin" in kernel.asm:
        listings["sass"], usage = disassemble(kernel.asm["cubin"])
        registers, spilled = _figure(r"REG:(\d+)", usage), _figure(r"STACK:(\d+)", usage)
    else:
        registers = _figure(r"\.vgpr_count:\s*(\d+)", listings["amdgcn"])
        spilled = _figure(r"\.private_segment_fixed_size:\s*(\d+)", listings["amdgcn"])
    opcodes = instructions.opcodes(listings.get("sass") or listings["amdgcn"])
    threads = kernel.metadata.num_warps * kernel.metadata.target.warp_size
    per_thread = elements / (compiled.programs * threads)
    accesses = Counter(filter(None, map(instructions.access, opcodes)))

    def widths(kind: str) -> str:
        found = sorted(
            ((size, count) for (each, size), count in accesses.items() if each == kind), reverse=True
        )
        words = [f"{count} of {size} B" for size, count in found]
        if tiles := sum(each.startswith(_BY_TMA[kind]) for each in opcodes):
            words.append(f"{tiles} by TMA")
        return ", ".join(words) or "none"

    pipes = Counter(map(instructions.pipe, opcodes)).most_common()
    summary = {
        "warps": kernel.metadata.num_warps,
        "elements a thread": round(per_thread, 2),
        "registers": registers,
        "spilled bytes": spilled,
        "shared bytes": kernel.metadata.shared,
        "loads": widths("load"),
        "stores": widths("store"),
        "instructions an element": _rounded(len(opcodes) / per_thread),
        **{f"{pipe} pipe": _rounded(count / per_thread) for pipe, count in pipes},
    }
    return Assembly(name, summary, listings)


def _rounded(share: float) -> float:
    """A tiled kernel has far fewer instructions than elements, and its figures must not round to zero."""
    return round(share, 2) or float(f"{share:.1g}")


def _figure(pattern: str, text: str) -> int:
    [found] = re.findall(pattern, text)
    return int(found)
