"""The command that runs notebooks."""

import os
import sys
from pathlib import Path

import click

from workbench.cli.common import LOGS, bad_input_exits

_MOST_PROBLEMS = 20


@click.command()
@click.argument("studies", nargs=-1, required=True, metavar="STUDY|NOTEBOOK...")
@click.option("--device", default="auto", help="cpu, cuda:N or all. By default the GPU if there is one.")
@click.option(
    "-p", "pairs", type=(str, str), multiple=True, metavar="NAME VALUE", help="A notebook parameter."
)
@click.option("--resume", is_flag=True, help="Measure only what is missing or stale.")
@LOGS
def run(
    studies: tuple[str, ...], device: str, pairs: tuple[tuple[str, str], ...], resume: bool, logs: Path
) -> None:
    """Execute notebooks through papermill, once per device."""
    from workbench.batch import notebooks

    failed = False
    with bad_input_exits():
        jobs = [(path, notebooks.parameters(path, pairs)) for path in map(notebooks.find, studies)]
        from workbench.batch import runner

        for target in runner.devices(device):
            for path, parameters in jobs:
                click.echo(f"Running {path.stem} on {target}")
                outcome = runner.run(path, target, logs, parameters, resume)
                for problem in outcome.problems[:_MOST_PROBLEMS]:
                    click.echo(f"  {problem}", err=True)
                verdict = f"Problems: {len(outcome.problems)}" if outcome.problems else "Passed"
                logged = ", ".join(map(os.path.relpath, outcome.folders)) or "none"
                click.echo(f"{verdict}. Logs: {logged}. Notebook: {os.path.relpath(outcome.executed)}")
                failed |= bool(outcome.problems)
    sys.exit(int(failed))
