"""Keeping the logs of a user's unchanged kernel current, when the workbench code that it calls changes."""

from dataclasses import replace

from workbench.checking.candidate import Candidate
from workbench.provenance.source import Source
from workbench.records.store import Store


def under_its_logged_hash(candidate: Candidate, store: Store, iteration: str) -> Candidate:
    """Give a candidate the hash of its logs, if only the workbench's own code has changed.

    A source hash covers our functions too, and an upgrade must not make a user's logs stale.
    """
    entry = next((each for each in store.manifest().iterations if each.name == iteration), None)
    source, operator = candidate.source, candidate.operator.name
    if not (entry and source.users) or (logged := entry.source_hashes.get(operator)) in (None, source.hash):
        return candidate
    if operator in entry.user_hashes:
        unchanged = entry.user_hashes[operator] == source.users.hash
    else:
        unchanged = _only_ours_differs(source, source.users, store.source_text(iteration, str(logged)))
    return replace(candidate, source=replace(source, hash=str(logged))) if unchanged else candidate


def _only_ours_differs(source: Source, users: Source, logged_text: str) -> bool:
    """An older manifest has no hash of the user's part alone, but its records have the text."""
    now, own, before = (set(text.rstrip().split("\n\n\n")) for text in (source.text, users.text, logged_text))
    return own <= before and not now <= before
