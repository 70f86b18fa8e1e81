"""The logs as a DataFrame."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.errors import BadInput
from workbench.records.format import MEASURED, PUBLISHED, WRONG, platform_stem
from workbench.records.store import Store, read_record

_TEXT = "iteration platform operator case group dtype shape layout values origin status reason verdict timer"
_FIGURES = ["ratio", "low", "high", "time_us", "torch_us", "floor_us", "host_us", "torch_host_us"]
_FIGURES += ["over_compiled", "gb_per_s", "tflops"]
_ERRORS = ["ulp", "torch_ulp"]
_FLAGS = ["check_only", "stale", "host_bound", "throttled", "looser", "calls_torch"]
DETAILS = ["accuracy", "assembly", "profile", "tuning", "bytes", "environment"]
_COLUMNS = ["order", *_TEXT.split(), *_FIGURES, *_ERRORS, *_FLAGS, *DETAILS, "source"]


def read_logs(logs: str | Path, study: str) -> pd.DataFrame:
    """One row for each iteration, platform, operator and case, in the study's order.

    A record that cannot be read is named in a warning, and the rest still load.
    """
    frame, problems = read_noting_problems(logs, study)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return frame


def read_noting_problems(logs: str | Path, study: str) -> tuple[pd.DataFrame, list[str]]:
    store, problems = Store(logs, study), []
    entries = {each["name"]: (order, each) for order, each in enumerate(store.manifest()["iterations"])}
    rows: list[dict[str, Any]] = []
    if problem := store.lost_manifest():
        problems.append(problem)
    for path in store.record_paths():
        try:
            record = read_record(path)
            # A record that was copied in without its manifest goes last.
            order, entry = entries.setdefault(record["iteration"], (len(entries), {"source_hashes": {}}))
            rows += [_row(record, result, order, entry) for result in record["results"]]
        except (BadInput, OSError) as error:
            problems.append(str(error))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            problems.append(f"{path} has a damaged result ({error}); restore it from git or delete it")
    frame = pd.DataFrame(rows, columns=_COLUMNS).astype(
        dict.fromkeys(_FIGURES + _ERRORS, float) | dict.fromkeys(_FLAGS, bool)
    )
    # A kernel that is wrong on one case has no ratio on the others, whenever those were timed.
    keys = [frame.iteration, frame.platform, frame.operator]
    unsound = ((frame.status == WRONG) & ~frame.stale).groupby(keys).transform("any").astype(bool)
    frame.loc[unsound, _FIGURES] = float("nan")
    frame.loc[unsound, "verdict"] = ""
    # A case's few values say little, so its error is also that of the checks in its dtype.
    checked = (
        frame[_ERRORS].where(frame.check_only & ~frame.stale).groupby([*keys, frame.dtype]).transform("max")
    )
    frame[_ERRORS] = np.fmax(frame[_ERRORS], checked.reindex(columns=_ERRORS).astype(float))
    return frame.sort_values(["order", "origin", "platform"], kind="stable", ignore_index=True), problems


def _row(record: dict[str, Any], result: dict[str, Any], order: int, entry: dict[str, Any]) -> dict[str, Any]:
    case, times, host = result["case"], result.get("time_us", {}), result.get("host_us", {})
    low, high = result.get("interval", (None, None))
    source_hash = result.get("source_hash")
    if result.get("ratio") is not None:
        timed = [times["candidate"], times["baseline"]] if result["origin"] == MEASURED else []
        if not all(0 < each < np.inf for each in (result["ratio"], *timed, *times.values())):
            raise ValueError("a time or a ratio is not a positive number")
    figures = (
        result.get("ratio"),
        low,
        high,
        *(times.get(name) for name in ("candidate", "baseline", "floor")),
        *(host.get(name) for name in ("candidate", "baseline")),
        *extra_figures(result).values(),
    )
    return {
        "order": order,
        "iteration": record["iteration"],
        "platform": _label(record["platform"], result),
        "case": case["name"],
        "shape": "x".join(map(str, case.get("shape", ()))),
        **{key: str(case.get(key, "")) for key in ("group", "dtype", "layout", "values")},
        **{key: str(result.get(key, "")) for key in ("operator", "origin", "status", "reason", "verdict")},
        "timer": result.get("timer", {}).get("method", ""),
        **{
            name: None if value is None else float(value)
            for name, value in zip(_FIGURES, figures, strict=True)
        },
        "ulp": worst_error(result, "candidate"),
        "torch_ulp": worst_error(result, "baseline"),
        **{key: dict(result.get(key, {})) for key in DETAILS},
        "calls_torch": result.get("calls_reference", False),
        "looser": result.get("looser", False),
        "check_only": case.get("check_only", False),
        "stale": result["origin"] == MEASURED and _is_stale(result, record["platform"], entry),
        "host_bound": result.get("host_bound", False),
        "throttled": bool((result.get("clocks") or {}).get("throttled_by")),
        "source": str(record["sources"].get(source_hash, "")),
    }


def _is_stale(result: dict[str, Any], platform: dict[str, str], entry: dict[str, Any]) -> bool:
    if (current := entry["source_hashes"].get(result["operator"])) is None:
        return False
    by_dtype = entry.get("winners", {}).get(result["operator"], {}).get(platform_stem(platform), {})
    # A case that builds its own arguments names no dtype, and its dtype's checks go stale for it.
    winners = by_dtype.get(result["case"]["dtype"]) if "dtype" in result["case"] else result.get("winners")
    return bool(result.get("source_hash") != current or result.get("winners") != winners)


def extra_figures(result: dict[str, Any]) -> dict[str, float | None]:
    time = result.get("time_us", {}).get("candidate")
    moved, flops = sum(result.get("bytes", {}).values()), result["case"].get("flops")
    return {
        "over_compiled": result.get("compiled", {}).get("ratio"),
        "gb_per_s": moved / time / 1e3 if time and moved else None,
        "tflops": flops / time / 1e6 if time and flops else None,
    }


def worst_error(result: dict[str, Any], whose: str) -> float | None:
    """In ULPs, and infinite if a zero, a sign, an infinity or a NaN was wrong."""
    figures = result.get("accuracy", {}).get(whose, {})
    return np.inf if figures.get("special") else figures.get("worst_ulp")


def _label(platform: dict[str, str], result: dict[str, Any]) -> str:
    if result["origin"] == PUBLISHED:
        return f"{platform['device']} (published: {result.get('credit')})"
    return platform_label(platform)


def platform_label(platform: dict[str, str]) -> str:
    return platform["device"] + ("" if platform["profile"] == "nvidia" else f" ({platform['profile']})")
