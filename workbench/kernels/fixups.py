"""The few inputs that a 16-bit kernel misrounds, each with its right result."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
import triton
import triton.language as tl

from workbench.backend.profile import architecture
from workbench.kernels.primitives import signed

SHIPPED = Path(__file__).with_name("fixups.json")


@dataclass(frozen=True, repr=False)
class Fixups:
    """For "float16" or "bfloat16", pairs of an input's bits and its right result's.

    A fix-up replaces a result and does not nudge it, so on any chip it can only make that result right.
    """

    dtype: str
    pairs: tuple[tuple[int, int], ...]

    def __repr__(self) -> str:
        pairs = "".join(f"(0x{given:04X}, 0x{right:04X}), " for given, right in self.pairs)
        return f"Fixups({self.dtype!r}, ({pairs.rstrip()}))"

    def widened(self, bits: int) -> int:
        """The same value's bits as a float32, signed."""
        value = torch.tensor(bits, dtype=torch.uint16, device="cpu").view(getattr(torch, self.dtype))
        return int(value.float().view(torch.int32))


@dataclass(frozen=True)
class Swept:
    """An operator's fix-ups on each architecture that was swept, and under "portable" for IEEE arithmetic."""

    lists: tuple[tuple[str, Fixups], ...]


def shipped(operator: str) -> tl.constexpr:
    lists = [
        (
            chip,
            Fixups(dtype, tuple((int(given, 16), int(right, 16)) for given, right in pairs.items())),
        )
        for chip, operators in json.loads(SHIPPED.read_text()).items()
        for dtype, pairs in operators[operator].items()
    ]
    return tl.constexpr(Swept(tuple(lists)))


@triton.constexpr_function
def _was_swept(swept: Swept, chip: str, dtype: tl.dtype) -> bool:
    """Whether this chip's approximate instructions are known on every input of this dtype."""
    return dtype.primitive_bitwidth == 16 and chip != "portable" and chip in dict(swept.lists)


@triton.constexpr_function
def _listed(swept: Swept, chip: str, dtype: tl.dtype) -> Fixups | None:
    name = {"fp16": "float16", "bf16": "bfloat16"}.get(dtype.name)
    return next((each for where, each in swept.lists if (where, each.dtype) == (chip, name)), None)


@triton.constexpr_function
def _count(fixups: Fixups | None) -> int:
    return len(fixups.pairs) if fixups else 0


@triton.constexpr_function
def _widened(fixups: Fixups, index: int, side: int) -> int:
    return fixups.widened(fixups.pairs[index][side])


@triton.jit
def fix_up(x: tl.tensor, result: tl.tensor, FIXUPS: tl.constexpr) -> tl.tensor:
    """`result`, or the right one where `x` is listed. Both are float32, as `@elementwise` math has them."""
    given, bits = x.to(tl.int32, bitcast=True), result.to(signed(result.dtype), bitcast=True)
    for i in tl.static_range(_count(FIXUPS)):
        bits = tl.where(given == _widened(FIXUPS, i, 0), _widened(FIXUPS, i, 1), bits)
    return bits.to(result.dtype, bitcast=True)


@triton.jit
def evaluate(
    x: tl.tensor,
    HARDWARE: tl.constexpr,
    POLYNOMIAL: tl.constexpr,
    BASE: tl.constexpr,
    SWEPT: tl.constexpr,
    dtype: tl.constexpr,
) -> tl.tensor:
    """By approximate instructions only where they were swept, and otherwise in IEEE arithmetic."""
    if _was_swept(SWEPT, architecture(), dtype):
        result = fix_up(x, HARDWARE(x, BASE, dtype), _listed(SWEPT, architecture(), dtype))
    elif dtype.primitive_bitwidth == 16:
        result = fix_up(x, POLYNOMIAL(x, BASE), _listed(SWEPT, "portable", dtype))
    else:
        result = POLYNOMIAL(x, BASE)
    return result
