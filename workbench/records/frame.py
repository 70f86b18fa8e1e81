"""The logs as a DataFrame."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.errors import BadInput
from workbench.records import staleness
from workbench.records.format import BACKWARD, FORWARD, MEASURED, MISSING, PASSED, PUBLISHED, STEP, WRONG
from workbench.records.record_files import read_record
from workbench.records.schema import Errors, Iteration, Record, Result, contender
from workbench.records.store import Store

# The gradient of a matrix product is two such products.
_FLOPS_BY_PASS = {FORWARD: 1, BACKWARD: 2, STEP: 3}
_TEXT = "iteration platform operator case group dtype shape layout values origin status reason verdict timer"
_FIGURES = ["ratio", "low", "high", "time_us", "torch_us", "floor_us", "host_us", "torch_host_us"]
_FIGURES += ["over_compiled", "gb_per_s", "tflops", "memory_floor_us"]
OPTIONAL_FIGURES = ["over_rival", "tensor_share", "peak_mb", "torch_peak_mb", "compiled_peak_mb"]
_FIGURES += OPTIONAL_FIGURES
_ERRORS = ["ulp", "torch_ulp"]
_FLAGS = ["check_only", "stale", "host_bound", "throttled", "looser", "calls_torch", "interrupted"]
DETAILS = ["accuracy", "assembly", "profile", "tuning", "bytes", "environment"]
_COLUMNS = ["order", *_TEXT.split(), *_FIGURES, *_ERRORS, *_FLAGS, *DETAILS, "contract", "source"]
_COLUMNS += ["base_operator", "timed_pass", "sizes", "best_rival", "rivals", "variations", "refused"]
_COLUMNS += ["limits", "suspects", "error_map", "calls", "settings"]
_COLUMNS += ["tolerance", "files", "edited", "against"]


def read_logs(logs: str | Path, study: str) -> pd.DataFrame:
    """Return one row for each iteration, platform, operator and case, in the study's order.

    operator: it names the pass too, so that each is summed apart. `base_operator` does not.
    files, edited: the digests of the code for which a result holds, and the files that a run found changed.
    floor_us: the time to move the case's bytes (`memory_floor_us`), or to do its flops if that is longer.
    settings: those that a tuning chose, and the stored winners that ran.
    calls: the case's `count`, which is how often it came in a real run.
    against: whose time `ratio` and `torch_us` are: "torch", or the rival that is the study's baseline.
    rivals: by name, each one's status, reason, over, time_us and peak_mb.
    best_rival, over_rival: the fastest of torch.compile and the rivals that passed, and its time over ours.
    peak_mb, torch_peak_mb, compiled_peak_mb: the most memory that a call took, in millions of bytes.
    tflops, tensor_share: the case's flops over our time, and that as a share of the measured ceiling.

    A kernel that is wrong on one case has no such figure on any.
    A record that cannot be read is named in a warning, and the rest still load.
    """
    frame, problems = read_noting_problems(logs, study)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return frame


def read_noting_problems(logs: str | Path, study: str) -> tuple[pd.DataFrame, list[str]]:
    store, problems = Store(logs, study), []
    manifest = store.manifest()
    entries = {each.name: each for each in manifest.iterations}
    places = {name: place for place, name in enumerate(entries)}
    last = {operator: name for name, entry in entries.items() for operator in entry.source_hashes}
    rows: list[dict[str, Any]] = []
    if problem := store.lost_manifest():
        problems.append(problem)
    for path in store.record_paths():
        try:
            record = read_record(path)
            # A record that was copied in without its manifest goes last.
            order = places.setdefault(record.iteration, len(places))
            rows += _rows(record, order, entries.get(record.iteration), last)
        except (BadInput, OSError) as error:
            problems.append(str(error))
        except (ValueError, OverflowError) as error:
            problems.append(f"{path} has a damaged result ({error}); restore it from git or delete it")
    frame = pd.DataFrame(rows, columns=_COLUMNS).astype(
        dict.fromkeys([*_FIGURES, *_ERRORS, "calls"], float) | dict.fromkeys(_FLAGS, bool)
    )
    frame["dtype"] = _dtypes(frame, manifest.dtypes)
    # A kernel that is wrong on one case has no ratio on the others, whenever those were timed.
    kernels = [frame.iteration, frame.platform, frame.base_operator]
    unsound = ((frame.status == WRONG) & ~frame.stale).groupby(kernels).transform("any").astype(bool)
    frame.loc[unsound, _FIGURES] = float("nan")
    frame.loc[unsound, ["verdict", "best_rival"]] = ""
    frame["rivals"] = frame.rivals.mask(unsound, frame.rivals[unsound].map(_untimed))
    # A case's few values say little, so its error is also that of the checks in its dtype.
    keys = [frame.iteration, frame.platform, frame.operator, frame.dtype]
    checked = frame[_ERRORS].where(frame.check_only & ~frame.stale).groupby(keys).transform("max")
    frame[_ERRORS] = np.fmax(frame[_ERRORS], checked.reindex(columns=_ERRORS).astype(float))
    return frame.sort_values(["order", "origin", "platform"], kind="stable", ignore_index=True), problems


def _dtypes(frame: pd.DataFrame, built: dict[str, dict[str, str]]) -> list[str]:
    """A case that is built, or published without a dtype, takes the one that is known for its name."""
    keys = list(zip(frame.base_operator, frame.case, strict=True))
    known = {(operator, case): dtype for operator, each in built.items() for case, dtype in each.items()}
    known |= {key: dtype for key, dtype in zip(keys, frame.dtype, strict=True) if dtype}
    return [dtype or known.get(key, "") for key, dtype in zip(keys, frame.dtype, strict=True)]


def latest(frame: pd.DataFrame) -> pd.DataFrame:
    """Select each operator's last iteration that has results that are not published ones."""
    ours = frame[frame.origin != PUBLISHED]
    return ours[ours.order == ours.groupby("base_operator").order.transform("max")]


def _rows(record: Record, order: int, entry: Iteration | None, last: dict[str, str]) -> list[dict[str, Any]]:
    """`last` names each operator's last iteration."""
    forwards = {(x.operator, x.case.name): x for x in record.results if x.timed_pass == FORWARD}
    rows = []
    for result in record.results:
        standing = staleness.Standing(False, {}, [])
        if entry and result.origin == MEASURED:
            standing = staleness.standing(result, record, entry, last.get(result.operator) == entry.name)
        # A run without `backward` leaves the older passes in the record, and they are stale from then on.
        forward = forwards.get((result.operator, result.case.name), result)
        if result.setup_hash != forward.setup_hash:
            standing = standing._replace(stale=True)
        rows.append(_row(record, result, forward, order) | standing._asdict())
    return rows


def _row(record: Record, result: Result, forward: Result, order: int) -> dict[str, Any]:
    case, details = result.case, result.model_dump(include=set(DETAILS), exclude_unset=True)
    if result.ratio is not None:
        timed = [result.time_us.get(name, 0) for name in ("candidate", "baseline")] * (
            result.origin == MEASURED
        )
        if not all(0 < each < np.inf for each in (result.ratio, *timed, *result.time_us.values())):
            raise ValueError("a time or a ratio is not a positive number")
    published = f"{record.platform.device} (published: {result.credit})"
    return {
        "order": order,
        "iteration": record.iteration,
        "platform": published if result.origin == PUBLISHED else record.platform.label,
        "case": case.name,
        "shape": "x".join(map(str, case.shape)),
        **{name: getattr(case, name) for name in ("group", "dtype", "layout", "values", "check_only")},
        "sizes": case.sizes,
        "calls": case.count,
        "operator": result.label,
        "base_operator": result.operator,
        **{
            name: getattr(result, name) for name in ("timed_pass", "origin", "reason", "verdict", "tolerance")
        },
        "variations": result.variations,
        "refused": result.refused,
        "limits": result.limits,
        "suspects": [each.as_data() for each in result.suspects],
        "error_map": result.error_map.as_data() if result.error_map else {},
        "against": result.against or "torch",
        "best_rival": best_rival(result),
        "rivals": {name: rival_figures(result, name) for name in result.rivals},
        "status": MISSING if result.is_missing else result.status,
        "interrupted": result.interrupted,
        "contract": result.contract,
        "timer": result.timer.method if result.timer else "",
        **figures(result, forward),
        "settings": {
            k: v for each in (*(result.winners or {}).values(), result.settings) for k, v in each.items()
        },
        **{name: details.get(name) or {} for name in DETAILS},
        "calls_torch": result.calls_reference,
        "looser": result.looser,
        "host_bound": result.host_bound,
        "throttled": bool(result.clocks and result.clocks.throttled_by),
        "source": record.sources.get(result.source_hash or "", ""),
    }


def best_rival(result: Result) -> str:
    """Name the fastest of the rivals that passed."""
    ratios = _over_rivals(result)
    return min(ratios, key=ratios.__getitem__, default="")


def _over_rivals(result: Result) -> dict[str, float]:
    """Where there are rivals, torch.compile is one too, or beating the best would say too much."""
    ratios = {name: x.over.ratio for name, x in result.rivals.items() if x.over and x.status == PASSED}
    return ratios | ({"torch.compile": result.compiled.ratio} if result.rivals and result.compiled else {})


def rival_figures(result: Result, name: str) -> dict[str, Any]:
    rival = result.rivals[name]
    return {
        "status": rival.status,
        "reason": rival.reason,
        "over": rival.over and rival.over.ratio,
        "time_us": result.time_us.get(contender(name)) if rival.over else None,
        "peak_mb": _peak_mb(result, contender(name)),
    }


def _untimed(rivals: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {name: each | dict.fromkeys(("over", "time_us", "peak_mb")) for name, each in rivals.items()}


def _peak_mb(result: Result, name: str) -> float | None:
    return result.peak_bytes[name] / 1e6 if name in result.peak_bytes else None


def figures(result: Result, forward: Result) -> dict[str, float | None]:
    """Name a result's numbers as the tables' columns do. Only its `forward` pass states the flops."""
    time, floor = result.time_us.get("candidate"), result.time_us.get("floor")
    flops = (forward.case.flops or 0) * _FLOPS_BY_PASS.get(result.timed_pass, 0)
    computing_us = flops / forward.tensor_flops * 1e6 if forward.tensor_flops else 0
    moved = result.bytes.read + result.bytes.written if result.bytes else 0
    low, high = result.interval or (None, None)
    return {
        "ulp": _worst_error(result.accuracy.get("candidate")),
        "torch_ulp": _worst_error(result.accuracy.get("baseline")),
        "ratio": result.ratio,
        "low": low,
        "high": high,
        "time_us": time,
        "torch_us": result.time_us.get("baseline"),
        "floor_us": floor and max(floor, computing_us),
        "memory_floor_us": floor,
        "over_compiled": result.compiled.ratio if result.compiled else None,
        "gb_per_s": moved / time / 1e3 if time and moved else None,
        "tflops": flops / time / 1e6 if time and flops else None,
        "tensor_share": computing_us / time if time and computing_us else None,
        "over_rival": min(_over_rivals(result).values(), default=None),
        "peak_mb": _peak_mb(result, "candidate"),
        "torch_peak_mb": _peak_mb(result, "baseline"),
        "compiled_peak_mb": _peak_mb(result, "compiled"),
        "host_us": result.host_us.get("candidate"),
        "torch_host_us": result.host_us.get("baseline"),
    }


def _worst_error(errors: Errors | None) -> float | None:
    """The error is infinite if a zero, a sign, an infinity or a NaN was wrong."""
    return None if errors is None else np.inf if errors.special else errors.worst_ulp
