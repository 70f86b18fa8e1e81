"""A verdict as plain data, which `workbench check --format json` prints. docs/checking.md lists its keys."""

import math
from dataclasses import asdict
from typing import Any

import torch

from workbench.checking.judging.error_stats import ErrorStats
from workbench.checking.judging.exact import picked
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.variations.coverage import Coverage
from workbench.checking.verdict import Verdict
from workbench.kernels.elementwise.promotion import dtype_name

_MOST_VALUES = 256


def as_data(verdict: Verdict) -> dict[str, Any]:
    """Every key is always there, with null or an empty list where it does not apply."""
    call, failure = verdict.call, verdict.failure
    return {
        "status": verdict.status,
        "detail": verdict.detail,
        "in_backward": verdict.in_backward,
        "call": call and {name: _argument(each) for name, each in call.leaves().items()},
        "mismatches": [_mismatch(each) for each in verdict.mismatches],
        "failure": failure and {"kind": failure.kind, "reason": failure.reason, **_place(failure.line)},
        "suspects": [asdict(each) for each in verdict.suspects],
        "faults": [as_data(each) for each in verdict.faults[1:]],
        "signature": verdict.signature and repr(verdict.signature),
        "variations": verdict.variations,
        "refused": list(verdict.refused),
        "coverage": _coverage(verdict.coverage),
        "limits": [asdict(each) for each in verdict.limits],
        "errors": {
            "forward": _errors(verdict.candidate, verdict.reference, verdict.tolerances[0]),
            "backward": _errors(*verdict.gradients, verdict.tolerances[1]),
        },
    }


def _plain(value: Any) -> Any:
    """JSON has no infinity and no NaN, so those are spelt as text."""
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, bool | int | str | None) else repr(value)


def _argument(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return _plain(x)
    is_strided = x.layout == torch.strided
    is_listed = is_strided and x.numel() <= _MOST_VALUES and not x.is_meta
    return {
        "dtype": dtype_name(x.dtype),
        "shape": list(x.shape),
        "strides": list(x.stride()) if is_strided else None,
        "values": [*map(_plain, x.flatten().tolist())] if is_listed else None,
    }


def _mismatch(mismatch: Mismatch) -> dict[str, Any]:
    shape, worst = mismatch.wrong.shape, None
    if mismatch.wrong.any():
        position = mismatch.telling()[0]
        got, wanted = picked((mismatch.got, mismatch.wanted), shape, position.reshape(1))
        index = [int(each) for each in torch.unravel_index(position, shape)]
        worst = {"index": index, "got": _plain(got.item()), "wanted": _plain(wanted.item())}
    return {
        "output": mismatch.output,
        "is_gradient": mismatch.is_gradient,
        "shape": list(shape),
        "wrong": int(mismatch.wrong.sum()),
        "example": worst,
    }


def _place(line: tuple[str, int] | None) -> dict[str, Any]:
    return dict(zip(("file", "line"), line or (None, None), strict=True))


def _coverage(coverage: Coverage) -> dict[str, Any]:
    return {
        "sizes": coverage.sizes,
        "unvaried": coverage.unvaried,
        "dropped": dict(coverage.dropped),
        "refused": dict(coverage.refused),
        "branches": [{**_place(line), "always": way} for line, way in coverage.branches.items()],
        "masks": [_place(line) for line in coverage.masks],
        "recompiles": coverage.recompiles,
        "out_of_time": coverage.out_of_time,
    }


def _errors(ours: ErrorStats, reference: ErrorStats, tolerance: str) -> dict[str, Any] | None:
    if not ours.inputs:
        return None
    return {
        "elements": ours.inputs,
        "worst_ulp": _plain(float(ours.worst)),
        "reference_worst_ulp": _plain(float(reference.worst)),
        "tolerance": tolerance,
    }
