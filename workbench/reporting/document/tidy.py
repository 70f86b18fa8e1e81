"""The logs as CSV, with one row for each study, iteration, platform, operator and case."""

from collections.abc import Mapping

import pandas as pd

from workbench.records.frame import DETAILS, OPTIONAL_FIGURES
from workbench.reporting.tables import rivals, selection, summaries

_FACTS = ("torch", "triton", "driver", "commit", "date")
_ADDED = [*OPTIONAL_FIGURES, "base_operator", "timed_pass", "sizes", "best_rival", "variations", "refused"]
_ADDED += ["tolerance", "limits", "suspects", "error_map", "calls", "settings", "memory_floor_us"]
_ADDED += ["against"]


def as_csv(frames: Mapping[str, pd.DataFrame]) -> str:
    frame = pd.concat(frames, names=["study"]).reset_index(level="study").reset_index(drop=True)
    facts = {
        f"{name}_version" if name in ("torch", "triton") else name: [
            str(each.get(name) or "") for each in frame.environment
        ]
        for name in _FACTS
    }
    added, reasons = _added(frame), selection.reasons_once(frame, "study")
    frame = frame.drop(
        columns=[*DETAILS, *_ADDED, "rivals", "contract", "interrupted", "source", "files", "edited"]
    )
    frame = frame.assign(reason=reasons, **facts).join(added)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        # A spreadsheet would run such a cell as a formula. The apostrophe is its own mark for text.
        frame[column] = frame[column].astype(str).str.replace(r"^(?=\s*[-=+@]|[\t\r])", "'", regex=True)
    return str(frame.to_csv(index=False, float_format="%.6g", lineterminator="\r\n"))


def _added(frame: pd.DataFrame) -> pd.DataFrame:
    """Make the columns that only some studies have, and leave out those that no row fills."""
    columns = {
        name: frame[name] for name in ("base_operator", "timed_pass") if selection.several_passes(frame)
    }
    columns |= {
        "against": frame.against.replace("torch", ""),
        "sizes": frame.sizes.map(summaries.size_words),
        "variations": frame.variations.map(summaries.kinds),
        "refused": frame.refused.map("; ".join),
        "limits": frame.limits.map("; ".join),
        **{name: frame[name] for name in ("tolerance", "best_rival", "calls", *OPTIONAL_FIGURES)},
    }
    for name, own in rivals.table(frame).groupby("rival", sort=False):
        texts = {
            "status": own.status,
            "reason": selection.reasons_once(own.assign(study=frame.study), "study"),
        }
        columns |= {f"rival {name} {key}": x.reindex(frame.index, fill_value="") for key, x in texts.items()}
        columns |= {f"rival {name} {key}": own[key] for key in rivals.FIGURES}
    filled = {name: each for name, each in columns.items() if (each.notna() & (each != "")).any()}
    return pd.DataFrame(filled, frame.index)
