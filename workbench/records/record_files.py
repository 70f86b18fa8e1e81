"""A record on disk: its file, and the results that a run has appended beside it.

Writing a large record takes too long to do after every case. So a run appends each finished result to a file
of lines, and the next whole write takes them in. Readers see both, however the run ended.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from workbench.errors import BadInput
from workbench.folders import naming, write_atomically
from workbench.records import format
from workbench.records.schema import Manifest, Record

SUFFIXES = (".json", ".jsonl")


Document = TypeVar("Document", Record, Manifest)


def read(path: Path, kind: type[Document]) -> Document:
    try:
        return kind.model_validate(format.loads(path))
    except ValidationError as error:
        first = error.errors()[0]
        fault = "lacks a field" if first["type"] == "missing" else "has a damaged field"
        where = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} {fault}, {where}; restore it from git or delete it") from None


def read_record(path: Path) -> Record:
    # The lines are read first, so that a writer who takes them in meanwhile loses us none.
    appended = []
    with suppress(FileNotFoundError):
        for line in _appended(path).read_bytes().splitlines():
            with suppress(ValueError):  # A run that died may have left half a line.
                appended.append(Record.model_validate_json(line))
    record = read(path, Record)
    return merged(record, appended) if appended else record


def write(path: Path, record: Record) -> None:
    """Replace the record, which must hold the appended results already. Unused texts are left out."""
    hashes, keys = {x.source_hash for x in record.results}, {x.files for x in record.results}
    record = record.updated(sources={key: text for key, text in record.sources.items() if key in hashes})
    record = record.having(files={key: files for key, files in record.files.items() if key in keys})
    content = format.dumps(record.as_data()).encode()
    if len(content) > format.MOST_BYTES:
        raise BadInput(f"{path} would be larger than the {format.MOST_BYTES >> 20} MiB that can be read back")
    write_atomically(path, content)
    _appended(path).unlink(missing_ok=True)


def append(path: Path, news: Record) -> None:
    with naming(_appended(path)), _appended(path).open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps(news.as_data()))


def merged(record: Record, news: Sequence[Record]) -> Record:
    """A new result replaces the one for its operator and case, unless it only says that one is missing."""
    results, sources, files = {each.key: each for each in record.results}, record.sources, record.files
    for new in news:
        sources, files = sources | new.sources, files | new.files
        for result in new.results:
            if not result.is_missing or results.get(result.key, result).is_missing:
                results[result.key] = result
    return record.updated(sources=sources, results=[*results.values()]).having(files=files)


def _appended(path: Path) -> Path:
    return path.with_suffix(SUFFIXES[1])
