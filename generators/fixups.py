"""Updates workbench/kernels/fixups.json. Run it as `python -m generators.fixups`.

It sweeps the polynomials in the interpreter, and on an NVIDIA GPU that chip's approximate instructions
too. From then on, the 16-bit logarithms and exponentials use those instructions on that architecture.
"""

import json
from typing import Any

import torch
import triton.language as tl

import workbench as wb
from workbench import catalog
from workbench.backend.device import platform_of, resolve
from workbench.kernels import exponentials, fixups, logarithms
from workbench.kernels.bases import TEN, TWO, E

NAMES = ("log", "log2", "log10", "exp", "exp2", "exp10")
DTYPES = ("float16", "bfloat16")


@wb.elementwise
def _unfixed(
    x: tl.tensor, dtype: tl.constexpr, LOGARITHM: tl.constexpr, SUFFIX: tl.constexpr, HARDWARE: tl.constexpr
) -> tl.tensor:
    BASE: tl.constexpr = TWO if SUFFIX == "2" else (TEN if SUFFIX == "10" else E)
    if LOGARITHM:
        return logarithms.by_hardware(x, BASE, dtype) if HARDWARE else logarithms.by_polynomial(x, BASE)
    else:
        return exponentials.by_hardware(x, BASE, dtype) if HARDWARE else exponentials.by_polynomial(x, BASE)


def unfixed(name: str, hardware: bool) -> Any:
    """A shipped operator without its fix-ups."""
    return _unfixed.configure(LOGARITHM=name.startswith("log"), SUFFIX=name[3:], HARDWARE=hardware)


def sweep(name: str, hardware: bool, device: torch.device) -> dict[str, dict[str, str]]:
    found = [
        wb.find_fixups(unfixed(name, hardware), catalog.OPERATORS[name], d, device=device) for d in DTYPES
    ]
    return {each.dtype: {f"0x{given:04X}": f"0x{right:04X}" for given, right in each.pairs} for each in found}


def architecture(device: torch.device) -> str | None:
    """The name that this device's own list has or would have."""
    if not platform_of(device).profile.startswith("nvidia"):
        return None
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


if __name__ == "__main__":
    lists, here = json.loads(fixups.SHIPPED.read_text()), resolve(None)
    lists["portable"] = {name: sweep(name, False, torch.device("cpu")) for name in NAMES}
    if chip := architecture(here):
        lists[chip] = {name: sweep(name, True, here) for name in NAMES}
    fixups.SHIPPED.write_text(json.dumps(lists, indent=2) + "\n")
