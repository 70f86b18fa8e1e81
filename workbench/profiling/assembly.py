"""What the compiler made of one launch."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from workbench.backend.ahead_of_time import disassemble
from workbench.backend.program import Compiled
from workbench.profiling import instructions

_BY_TMA = {"load": "UTMALDG", "store": "UTMASTG"}
# A loop's body is the lines that are indented further than its first, and the `} do {` of a while loop.
_LOOP = re.compile(r"^( +)(?:%.* = )?scf\.(?:for|while)\b.*\n((?:\1[ ^].*\n|\1\} do.*\n)*)", re.MULTILINE)
_ACCESS = re.compile(r"tt\.(descriptor_)?(load|store)")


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

    walks = any(_ACCESS.search(body) for _, body in _LOOP.findall(listings["ttir"]))
    summary = {
        "settings": _settings(kernel, walks),
        "warps": kernel.metadata.num_warps,
        "registers": registers,
        "spilled bytes": spilled,
        "shared bytes": kernel.metadata.shared,
        "loads": widths("load"),
        "stores": widths("store"),
        "length of the code": len(opcodes),
    }
    products = Counter(filter(None, map(instructions.product, opcodes)))
    if products:
        summary["tensor instructions"] = ", ".join(f"{count} {each}" for each, count in products.items())
    # A loop that walks through memory runs the same code for ever more elements, so their ratio says nothing.
    # Its grid often follows the number of processors too, which a launcher cannot see on meta tensors.
    if not walks:
        summary["elements a thread"] = round(per_thread, 2)
        pipes = Counter(map(instructions.pipe, opcodes)).most_common()
        summary["instructions an element"] = _rounded(len(opcodes) / per_thread)
        summary |= {f"{pipe} pipe": _rounded(count / per_thread) for pipe, count in pipes}
    return Assembly(name, summary, listings)


def _settings(kernel: Any, walks: bool) -> str:
    """Spell the numbers that the kernel was compiled with, whether a launcher, a default or a tuner chose."""
    parameters = kernel.src.fn.params
    numbers = {
        parameters[path[0]].name: value
        for path, value in kernel.src.constants.items()
        if len(path) == 1 and parameters[path[0]].is_constexpr and isinstance(value, int | float)
    }
    if walks:  # Only a loop over memory is pipelined.
        numbers["num_stages"] = kernel.metadata.num_stages
    return ", ".join(f"{name}={value}" for name, value in numbers.items())


def _rounded(share: float) -> float:
    """A pipe may have far fewer instructions than there are elements, and must not round to zero."""
    return round(share, 2) or float(f"{share:.1g}")


def _figure(pattern: str, text: str) -> int:
    [found] = re.findall(pattern, text)
    return int(found)
