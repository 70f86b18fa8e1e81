"""What a GPU would refuse of a launch that the interpreter ran."""

import operator
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources

from workbench.backend.ahead_of_time import compile_launch, specialised
from workbench.backend.device import Chip
from workbench.backend.interpreter.trace import Line
from workbench.backend.launches import GRID_LIMITS, Launch
from workbench.backend.program import LANGUAGE_LOCK

_MOST_THREADS = 1024
_ACCESS = re.compile(
    r"\b(?:ld|st|atom|red)\.global\S*?(?:\.v(\d))?\.[a-z]+(\d+)\s"
    r"|cp\.async\.c[ag]\S*\s.*?,.*?, *(\w+)"
)
_INLINE_ASSEMBLY = re.compile(r"begin inline asm.*?end inline asm", re.DOTALL)
# A launcher may make thousands of launches of one binary.
_ACCEPTED: set[tuple[Any, ...]] = set()


def require_grid(launch: Launch) -> None:
    for axis, (size, most) in enumerate(zip(launch.sizes, GRID_LIMITS, strict=False)):
        if isinstance(size, float):
            raise TypeError(f"the grid {launch.sizes} holds a float; round it with triton.cdiv or //")
        if not 0 <= operator.index(size) <= most:
            raise RuntimeError(f"axis {axis} of a grid has 0 to {most:,} programs, and this one has {size:,}")


def require_launchable(launch: Launch, chip: Chip) -> None:
    """Compile it for the chip, and raise what the compiler or the driver would."""
    threads = (launch.options.get("num_warps") or 4) * chip.target.warp_size
    if threads > _MOST_THREADS:
        raise OutOfResources(threads, _MOST_THREADS, "threads")
    source, _, options = specialised(launch, chip)
    if (key := (source.hash(), options.hash(), chip.name)) in _ACCEPTED:
        return
    with LANGUAGE_LOCK:
        metadata = compile_launch(launch, chip).metadata
    if metadata.shared > chip.shared_bytes:
        raise OutOfResources(metadata.shared, chip.shared_bytes, "shared memory")
    if not getattr(metadata, "global_scratch_size", 0):
        _ACCEPTED.add(key)
    elif isinstance(_allocation._allocator.get(), _allocation.NullAllocator):
        raise RuntimeError(
            "tl.make_tensor_descriptor needs memory at launch: call triton.set_allocator first"
        )


def require_translating(launch: Launch, chip: Chip) -> None:
    """Run only the compiler's front end, which finds errors of types and shapes in a tenth of the time."""
    source, backend, options = specialised(launch, chip)
    source.attrs = {}  # Alignment only matters to the later passes.
    if (key := (source.hash(), chip.name)) in _ACCEPTED:
        return
    with LANGUAGE_LOCK:
        ir.load_dialects(context := ir.context())
        backend.load_dialects(context)
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        source.make_ir(chip.target, options, functions, modules, context)
    _ACCEPTED.add(key)


def vector_bytes(launch: Launch, chip: Chip) -> dict[tuple[Line, bool], int]:
    """Return the bytes of the narrowest load, and of the narrowest store, in the PTX of each line."""
    with LANGUAGE_LOCK:
        ptx = compile_launch(launch, chip).asm.get("ptx", "")
    files = dict(re.findall(r'\.file\s+(\d+) "([^"]*)"', ptx))
    widths, line = defaultdict(list), Line("", 0)
    # Triton 3.8 counts the lines of an inline assembly as if they were further lines of the kernel.
    ptx = _INLINE_ASSEMBLY.sub(lambda found: re.sub(r"\.loc.*", "", found[0]), ptx)
    for text in ptx.splitlines():
        if place := re.match(r"\s*\.loc\s+(\d+) (\d+)", text):
            line = Line(Path(files.get(place[1], "")).name, int(place[2]))
        elif found := _ACCESS.search(text):
            count, bits, copied = found.groups()
            widths[line, found[0].startswith(("ld", "cp"))].append(
                int(copied, 0) if copied else int(count or 1) * int(bits) // 8
            )
    return {key: min(each) for key, each in widths.items()}
