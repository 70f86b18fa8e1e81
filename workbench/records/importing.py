"""Timings from elsewhere, as records."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from workbench.errors import BadInput
from workbench.records import timings_file
from workbench.records.csv_rows import loosely
from workbench.records.format import IMPORTED, PASSED, PUBLISHED, Platform, slug
from workbench.records.schema import CaseData, Result
from workbench.records.store import Store
from workbench.records.timings_file import Timing


def add(
    store: Store, path: str | Path, credit: str | None, encoding: str | None = None
) -> tuple[list[Timing], int]:
    """Without a credit they are the user's own. A row that names no iteration is for the study's last.

    Return the timings, and how many of them replace a copy that was imported with the other origin.
    """
    timings = timings_file.read(path, encoding)
    if problem := store.lost_manifest():
        raise BadInput(problem)
    entries = store.manifest().iterations
    names = [each.name for each in entries]
    new = {loosely(each.iteration) for each in timings} - {"", *map(loosely, names)}
    # A misspelt iteration would come last, and so become the study's result.
    if new and credit is None and any(each.source_hashes for each in entries):
        raise BadInput(f"{store.study} has no iteration {min(new)!r}; it has {', '.join(names)}")
    iterations = _spellings([*names, *(each.iteration for each in timings)])
    operators = _spellings(name for each in entries for name in each.source_hashes)
    if operators and (stray := next((each for each in timings if each.operator not in operators), None)):
        raise BadInput(
            f"{path}, line {stray.line}: {store.study} has no operator {stray.operator!r}; "
            f"it has {', '.join(sorted(operators.values()))}"
        )
    last = entries[-1].name if entries else IMPORTED
    timings = [
        each._replace(
            iteration=iterations[loosely(each.iteration)] or last,
            operator=operators.get(each.operator, each.operator),
        )
        for each in timings
    ]
    records = _records(store, timings, credit)
    copies = {place: _copies(store, *place, results, Path(path).name) for place, results in records.items()}
    for (iteration, platform), results in records.items():
        store.add_iteration(iteration)
        store.write(iteration, platform, results, {})
        if keys := copies[iteration, platform]:
            store.remove(iteration, _other_origin(platform), keys)
    return timings, sum(map(len, copies.values()))


def add_selected(
    store: Store,
    path: str | Path,
    credit: str,
    iterations: Mapping[str, str],
    operators: Collection[str],
    encoding: str | None = None,
) -> None:
    """Add only the rows of these operators and iterations, which `iterations` renames."""
    known, ours = _spellings(operators), {loosely(theirs): name for theirs, name in iterations.items()}
    timings = [
        each._replace(operator=known[each.operator], iteration=ours[loosely(each.iteration)])
        for each in timings_file.read(path, encoding)
        if each.operator in known and loosely(each.iteration) in ours
    ]
    if not timings:
        raise BadInput(
            f"{path} has no row for {', '.join(operators)} in the iterations {', '.join(iterations)}"
        )
    for (iteration, platform), results in _records(store, timings, credit).items():
        store.write(iteration, platform, results, {})


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Map each loose form to its first spelling."""
    return {loosely(name): name for name in reversed(list(names))}


def _records(
    store: Store, timings: Sequence[Timing], credit: str | None
) -> dict[tuple[str, Platform], list[Result]]:
    """Group the timings by iteration and platform."""
    origin = IMPORTED if credit is None else PUBLISHED
    devices = _spellings(each.platform for each in timings)
    stems = {slug(device): device for device in devices.values()}
    if clash := next((each for each in devices.values() if stems[slug(each)] != each), None):
        raise BadInput(f"the platforms {clash!r} and {stems[slug(clash)]!r} would share a file; rename one")
    records: defaultdict[tuple[str, Platform], list[Result]] = defaultdict(list)
    for each in timings:
        fields = each.figures if credit is None else each.figures | {"credit": credit}
        result = Result(
            case=CaseData(**each.case), status=PASSED, operator=each.operator, origin=origin, **fields
        )
        platform = Platform(devices[loosely(each.platform)], origin)
        records[each.iteration, platform].append(result)
    for place in records:  # A damaged record stops the import before anything is written.
        store.results(*place)
    return records


def _other_origin(platform: Platform) -> Platform:
    return Platform(platform.device, PUBLISHED if platform.profile == IMPORTED else IMPORTED)


def _copies(
    store: Store, iteration: str, platform: Platform, results: Sequence[Result], file_name: str
) -> set[tuple[str, str]]:
    """Find these rows under the other origin, by their figures or by the file's name as their credit.

    Others' figures for the same cases stay, even where one of them happens to equal ours.
    """
    logged = store.results(iteration, _other_origin(platform))
    pairs = [(logged[new.key], new) for new in results if new.key in logged]
    differing = {old.credit for old, new in pairs if (old.ratio, old.time_us) != (new.ratio, new.time_us)}
    return {old.key for old, _ in pairs if old.credit == file_name or old.credit not in differing}
