"""The settings that tuning found best, for each kernel source, platform and dtype."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from workbench.backend.device import Platform
from workbench.errors import BadInput
from workbench.folders import cache_folder
from workbench.kernels.elementwise.definition import Definition
from workbench.kernels.elementwise.promotion import dtype_name

SHIPPED = Path(__file__).parents[1] / "winners.json"
KEY = ("kernel", "source_hash", "device", "profile", "dtype")

Entry = dict[str, Any]


def own_file() -> Path:
    return cache_folder() / "winners.json"


def read(path: Path) -> list[Entry]:
    try:
        entries = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} cannot be read ({error}); delete it and tune again") from None
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        raise BadInput(f"{path} is not a list of tuning's winners; delete it and tune again")
    return entries


def _is_entry(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("settings"), dict)
        and all(isinstance(entry.get(name), str) for name in KEY)
    )


def stored(definition: Definition) -> Iterator[Entry]:
    """Those that a function takes, on any platform. The user's own come last, and overrule the shipped."""
    for path in (SHIPPED, own_file()) if definition.tuned else ():
        try:
            for entry in read(path):
                if entry["kernel"] == definition.name and entry["source_hash"] == definition.source_hash:
                    definition.varied(entry["settings"])
                    yield entry
        except BadInput as error:  # a call must not fail for want of tuning
            warnings.warn(str(error), stacklevel=2)
        except (TypeError, ValueError) as error:
            warnings.warn(f"{path} has bad settings ({error}); delete it and tune again", stacklevel=2)


def find(definition: Definition, platform: Platform, dtype: torch.dtype) -> dict[str, Any]:
    """Empty where nothing is stored, or nothing beat the function's own settings."""
    if platform.profile == "interpreter":
        return {}
    here = (platform.device, platform.profile, dtype_name(dtype))
    found = [each for each in stored(definition) if (each["device"], each["profile"], each["dtype"]) == here]
    return dict(found[-1]["settings"]) if found else {}
