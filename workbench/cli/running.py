"""The command that runs notebooks and scripts."""

import os
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workbench import examples
from workbench.cli.common import LOGS, Number, bad_input_exits, is_default
from workbench.errors import BadInput
from workbench.processes import terminated_as_interrupted

if TYPE_CHECKING:
    from workbench.batch.job import Outcome

_MOST_PROBLEMS = 20


class _Command(click.Command):
    """click drops the `--` that tells a script's arguments from the studies."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        has_script, after = any(each.endswith(".py") for each in args[:end]), len(args[end + 1 :])
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if has_script:
                hint = "A script's own arguments go after --."
                raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
            raise
        words = ctx.params.get("studies") or ()
        count = len(words) - after
        if not any(each.endswith(".py") for each in words[:count]):
            count = len(words)
        ctx.params.update(studies=words[:count], arguments=words[count:])
        return rest


@click.command(cls=_Command)
@click.argument(
    "studies", nargs=-1, required=True, metavar="STUDY|NOTEBOOK|SCRIPT.py|PLAN.yaml... [-- ARGUMENT...]"
)
@click.option("--device", help="cpu, cuda:N or all. By default the GPU if there is one.")
@click.option(
    "-p", "pairs", type=(str, str), multiple=True, metavar="NAME VALUE", help="A notebook parameter."
)
@click.option("--resume", is_flag=True, help="Measure only what is missing or stale.")
@click.option(
    "--timeout",
    type=Number(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="For each job. By default two hours.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@LOGS
def run(
    studies: tuple[str, ...],
    arguments: tuple[str, ...],
    device: str | None,
    pairs: tuple[tuple[str, str], ...],
    resume: bool,
    timeout: float | None,
    scheduler: str | None,
    logs: Path,
) -> None:
    """Execute notebooks through papermill, or scripts, once per device.

    A script gets the words after -- as its own arguments.
    """
    from workbench.batch import local, plan

    with bad_input_exits(), terminated_as_interrupted():
        if scheduler and device not in (None, "all"):
            raise BadInput("with --scheduler a study runs on every kind of device that the workers have")
        planned = [
            (
                replace(job, arguments=arguments, own_logs=is_default("logs")) if job.is_script else job,
                devices,
            )
            for job, devices in plan.jobs(studies, pairs, device, resume, timeout)
        ]
        if scheduler:
            from workbench.batch import cluster

            outcomes = cluster.run([job for job, _ in planned], scheduler, logs, click.echo)
        else:
            outcomes = local.run(local.assign(planned), logs, click.echo)
        for job, _ in planned if is_default("logs") else ():
            if job.path.parent.resolve() == examples.NOTEBOOKS.resolve():
                examples.add_logs(job.parameters.get("name", job.path.stem), logs)
        finished = [*map(_shown, outcomes)]
    if len(finished) > 1:
        counts = Counter(bool(each.problems) for each in finished)
        click.echo(f"Summary: {counts[False]} passed, {counts[True]} failed.")
        for each in finished:
            click.echo(f"  {'FAILED' if each.problems else 'passed'}  {each.title}")
    sys.exit(2 if any(each.bad_input for each in finished) else int(any(each.problems for each in finished)))


def _shown(outcome: "Outcome") -> "Outcome":
    verdict = "Failed" if outcome.problems else "Passed"
    logged = ", ".join(map(os.path.relpath, outcome.folders)) or "none"
    executed = f". Notebook: {os.path.relpath(outcome.executed)}" if outcome.executed else ""
    click.echo(f"{verdict}: {outcome.title}. Logs: {logged}{executed}")
    problems = [f"  {each}" for each in outcome.problems]
    if more := problems[_MOST_PROBLEMS:]:
        problems[_MOST_PROBLEMS:] = [f"  and {len(more)} more"]
    if problems:
        click.echo("\n".join(problems), err=True)
    return outcome
