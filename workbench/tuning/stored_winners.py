"""Writing tuning's winners, and naming those that an iteration's kernels take."""

import json
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from workbench.backend.device import platform_of
from workbench.folders import write_atomically
from workbench.kernels.elementwise import Elementwise, winners
from workbench.provenance.source import Source
from workbench.records.format import Platform


def add(entry: winners.Entry, path: Path) -> None:
    """The entry replaces the one for the same source, platform and dtype."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        entries = {tuple(each[name] for name in winners.KEY): each for each in [*winners.read(path), entry]}
        write_atomically(path, "[\n" + ",\n".join(sorted(map(json.dumps, entries.values()))) + "\n]\n")


def in_use(source: Source, device: torch.device) -> dict[str, dict[str, dict[str, Any]]]:
    """Return settings by platform, dtype and kernel. This device's platform is there even if it has none."""
    latest = {
        (Platform(entry["device"], entry["profile"]).stem, entry["dtype"], entry["kernel"]): entry["settings"]
        for kernel in source.configured
        if isinstance(kernel, Elementwise)
        for entry in winners.stored(kernel.definition)
    }
    found: dict[str, dict[str, dict[str, Any]]] = {platform_of(device).stem: {}}
    for (platform, dtype, kernel), settings in sorted(latest.items()):
        by_dtype = found.setdefault(platform, {})
        if settings:
            by_dtype.setdefault(dtype, {})[kernel] = settings
    # The winners that we ship change with upgrades, which must not make a user's other platforms stale.
    if source.users and all(each.is_built_in for each in source.configured):
        return {platform_of(device).stem: found[platform_of(device).stem]}
    return found
