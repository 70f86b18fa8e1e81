"""Whether a result is of the code that its study last ran, as far as the logs alone can tell."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.records.format import MEASURED
from workbench.records.schema import Digests, Iteration, Record, Result

OUR_FOLDER = "workbench/"


class Standing(NamedTuple):
    """`files` are those for which a result holds, and `edited` names those that have changed since."""

    stale: bool
    files: Digests
    edited: list[str]


def standing(result: Result, record: Record, entry: Iteration, is_last: bool) -> Standing:
    """Compare a result's own evidence with the manifest's.

    The last iteration stands for the study, so after an edit only a check with the same outcome renews it.
    An earlier one is history, and stays so while it is seen to run the same code.
    """
    latest = entry.files.get(result.operator, {})
    files = latest if result.files is None else record.files.get(result.files, {})
    status = entry.behaviours.get(result.operator, {}).get(result.behaviour or "")
    if status == result.status or (status == "" and not is_last):
        files = files | latest
    edited = differing(files, latest)
    return Standing(bool(edited) or _has_other_source(result, record, entry), files, edited)


def differing(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Name the files that were edited or replaced. A module that only one run had to load is no edit."""
    edited = [name for name in then if name in now and then[name] != now[name]]
    # An upgrade may move the workbench's own functions between its files.
    lost, added = (
        {x for x in a.keys() - b.keys() if not x.startswith(OUR_FOLDER)}
        for a, b in ((then, now), (now, then))
    )
    return sorted([*edited, *(lost if added else ())])


def has_same_files(one: Iteration, other: Iteration) -> bool:
    first, second = (
        {k: v for files in each.files.values() for k, v in files.items()} for each in (one, other)
    )
    return bool(first.keys() & second.keys()) and not differing(first, second)


def with_files(entry: Iteration, files: Mapping[str, Digests], complete: bool) -> Iteration:
    """Give an iteration the files that a run has loaded, and forget what was found with others.

    Until its checks are `complete`, a run may not yet have loaded all that an earlier one did.
    """
    latest, behaviours, unchecked = dict(entry.files), dict(entry.behaviours), set(entry.unchecked)
    for operator, new in files.items():
        old = latest.get(operator, {})
        if not new.items() <= old.items():
            behaviours.pop(operator, None)
        if edited := differing(old, new):
            unchecked.add(operator)
        if new:
            latest[operator] = new if edited or complete else old | new
    return entry.having(files=latest, behaviours=behaviours, unchecked=sorted(unchecked))


def with_behaviours(entry: Iteration, found: Sequence[Result], checked: bool) -> Iteration:
    behaviours = {operator: dict(each) for operator, each in entry.behaviours.items()}
    for result in found:
        if result.behaviour:
            known = behaviours.setdefault(result.operator, {})
            known[result.behaviour] = result.status if checked else known.get(result.behaviour, "")
    return entry.having(behaviours=behaviours)


def with_own_files(record: Record, entry: Iteration) -> Record:
    """Write the manifest's files into the results that rely on them, before they are replaced."""
    results, files = [], dict(record.files)
    for result in record.results:
        if result.origin == MEASURED and result.files is None and not result.is_missing:
            own = entry.files.get(result.operator, {})
            files[key_of(own)] = own
            result = result.updated(files=key_of(own))
        results.append(result)
    return record.updated(results=results).having(files=files)


def with_own_behaviours(record: Record, entry: Iteration, found: Sequence[Result]) -> Record:
    """A result that lacks its behaviour learns it from a run of the very files that it was checked with."""
    seen = {(each.operator, each.case.name): each.behaviour for each in found}
    results = []
    for result in record.results:
        if result.origin == MEASURED and not result.behaviour and not result.is_missing:
            own = standing(result, record, entry, is_last=True)
            if own.files and not own.stale:
                result = result.updated(behaviour=seen.get((result.operator, result.case.name)))
        results.append(result)
    return record.updated(results=results)


def key_of(files: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:8]


def _has_other_source(result: Result, record: Record, entry: Iteration) -> bool:
    if (current := entry.source_hashes.get(result.operator)) is None:
        return False
    by_dtype = entry.winners.get(result.operator, {}).get(record.platform.stem, {})
    # A case that builds its own arguments names no dtype, and its dtype's checks go stale for it.
    winners = by_dtype.get(result.case.dtype) if result.case.dtype else result.winners
    return result.source_hash != current or result.winners != winners
