"""Whether the problems of KernelBench's levels 1 and 2 pass their own model, and reject one that is 1% off.

FOLDER is a checkout of KernelBench. It needs no GPU: python benchmarks/kernelbench.py FOLDER
"""

import json
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import pandas as pd

from workbench.interop import kernelbench

SOLUTIONS = {
    "own": "ModelNew = Model",
    "off": """
class ModelNew(Model):
    def forward(self, *inputs):
        right = super().forward(*inputs)
        return right * 1.01 if right.is_floating_point() else (right * 1.01).round().to(right.dtype)
""",
}
MOST_SECONDS = 60


def measured(problem: Path) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for kind, text in SOLUTIONS.items():
        with TemporaryDirectory() as folder:
            (solution := Path(folder, "solution.py")).write_bytes(problem.read_bytes() + f"\n{text}".encode())
            start = time.process_time()
            try:
                verdict = kernelbench.check(solution, problem, device="cpu")
                status, detail = verdict.status, verdict.detail
            except Exception as error:
                status, detail = "raised", f"{type(error).__name__}: {error}"
        row |= {kind: status, f"{kind}_detail": detail, f"{kind}_seconds": time.process_time() - start}
    return row


def commit() -> str:
    words = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(words, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--results", type=click.Path(dir_okay=False, path_type=Path), help="Keep rows here, to resume.")
@click.option("--only", multiple=True, metavar="LEVEL/NUMBER", help="A problem, such as 2/66.")
def main(folder: Path, results: Path | None, only: tuple[str, ...]) -> None:
    found = {
        (int(x.parent.name[-1]), int(x.name.partition("_")[0])): x for x in folder.glob("**/level[12]/*_*.py")
    }
    problems = {f"{level}/{number}": path for (level, number), path in sorted(found.items())}
    if not (names := [name for name in problems if not only or name in only]):
        raise click.UsageError(f"{folder} has no such problem in a folder named level1 or level2")
    lines = results.read_text().splitlines() if results and results.exists() else []
    rows, version = {row["problem"]: row for row in map(json.loads, lines)}, commit()
    for name in (each for each in names if each not in rows):
        rows[name] = row = {"problem": name, "commit": version, **measured(problems[name])}
        print(
            name, *(f"{x}: {row[x]} in {row[x + '_seconds']:.1f} s" for x in SOLUTIONS), sep=", ", flush=True
        )
        if results:
            with results.open("a") as file:
                print(json.dumps(row), file=file)

    table = pd.DataFrame(rows[name] for name in names)
    seconds = table[["own_seconds", "off_seconds"]].max(axis=1)
    met = (table.own == "passed") & (table.off == "wrong") & (seconds < MOST_SECONDS)
    print(f"\n{met.sum()} of {len(table)} pass their own model and reject one that is 1% off")
    print(f"CPU seconds for the slower check: median {seconds.median():.1f}, most {seconds.max():.1f}")
    print(f"Commit: {', '.join(table.commit.unique())}")
    for each in table[~met].itertuples():
        cause = each.off_detail if each.own == "passed" else each.own_detail
        print(f"\n{each.problem} {problems[each.problem].stem}: own {each.own}, 1% off {each.off}. {cause}")


if __name__ == "__main__":
    main()
