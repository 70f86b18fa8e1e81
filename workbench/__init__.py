"""A Jupyter-driven workbench for developing Triton GPU kernels."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# The public names are imported on first use, so that commands which only read logs never load torch.
_HOMES = {
    "elementwise": "workbench.kernels.elementwise",
    "Launch": "workbench.kernels.elementwise",
    "Timer": "workbench.profiling.timing",
    "Call": "workbench.calls.call",
    "Case": "workbench.calls.case",
    "Signature": "workbench.calls.signature",
    **dict.fromkeys(
        ("Offsets", "Lengths", "Ids", "Between", "MultipleOf", "Fixed", "Distribution"),
        "workbench.calls.roles",
    ),
    "capture": "workbench.capturing.capture",
    "read_capture": "workbench.capturing.calls",
    "read_cases": "workbench.calls.table",
    "Operator": "workbench.checking.operator",
    "Study": "workbench.study.study",
    "check": "workbench.checking.check",
    "assert_correct": "workbench.checking.check",
    **dict.fromkeys(
        ("Within", "EitherZero", "FiniteInputs", "AtomicSum", "Quantised", "Indices"),
        "workbench.checking.judging.contracts",
    ),
    "mpfr_oracle": "workbench.checking.reference.mpfr",
    "find_fixups": "workbench.checking.fixup_search",
    "Fixups": "workbench.kernels.fixups",
    "fix_up": "workbench.kernels.fixups",
    **dict.fromkeys(("interpreting", "interpret_without_gpu"), "workbench.backend.interpreter"),
    "inspect": "workbench.profiling.inspection",
    "explore": "workbench.widgets.explorer",
    "tuning_panel": "workbench.widgets.tuning_panel",
    "accuracy_view": "workbench.widgets.accuracy_view",
    "read_logs": "workbench.records.frame",
}
__all__ = list(_HOMES)

# This import is cheap, and makes `workbench.interop.ntops` reachable as an attribute.
import_module("workbench.interop.ntops")


def __getattr__(name: str) -> Any:
    if name in ("ops", "catalog", "language"):
        return import_module(f"workbench.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "catalog", "interop", "language", "ops"]
