"""How the report, the gate and the explorer grow with the logs. It needs no GPU.

The logs are copies of the operators study's, under new case names: python benchmarks/scale.py
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import workbench as wb
from workbench import examples
from workbench.records.record_files import read
from workbench.records.schema import Record
from workbench.records.store import Store


def enlarge(logs: Path, rows: int) -> None:
    """The copies have no samples, which no reader uses and which would be gigabytes."""
    store = Store(logs, "large")
    store.declare("current", "", {}, None, 0.9)
    records = [read(path, Record) for path in examples.LOGS.glob("operators/current/*.nvidia.json")]
    for record in records:
        light = [each.updated(samples_us={}) for each in record.results]
        copies = (light[i % len(light)] for i in range(rows // len(records)))
        results = [each.updated(case=each.case.updated(name=f"case {i}")) for i, each in enumerate(copies)]
        store.write("current", record.platform, results, record.sources)


def seconds(call: Callable[[], object]) -> str:
    start = time.perf_counter()
    call()
    return f"{time.perf_counter() - start:.2f} s"


def command(*words: object) -> str:
    return seconds(
        partial(
            subprocess.run,
            [sys.executable, "-m", "workbench", *map(str, words)],
            capture_output=True,
            check=True,
        )
    )


def main() -> None:
    for rows in (20, 10_000, 30_000, 100_000):
        with TemporaryDirectory() as logs:
            enlarge(Path(logs), rows)
            redraw = partial(setattr, wb.explore(logs).controls["metric"], "value", "time_us")
            print(f"{rows} rows: report", command("report", "large", "--logs", logs), end=", ")
            print("compare", command("compare", logs, logs), end=", ")
            print("a redraw of the explorer", seconds(redraw))


if __name__ == "__main__":
    main()
