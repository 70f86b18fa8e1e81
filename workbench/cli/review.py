"""The commands that need only the logs."""

import warnings
from pathlib import Path

import click

from workbench.cli.common import FOLDER, LOGS, bad_input_exits


@click.command()
@click.argument("studies", nargs=-1, required=True, metavar="STUDY...")
@LOGS
@click.option(
    "--out", type=FOLDER, help="Write DIR/STUDY.md instead of README.md beside the logs.", metavar="DIR"
)
@click.option(
    "--link-base", default="", metavar="URL", help="Where the report's folder is served, for its images."
)
def report(studies: tuple[str, ...], logs: Path, out: Path | None, link_base: str) -> None:
    """Export logs as Markdown for a pull request."""
    from workbench.reporting.report import export

    with bad_input_exits(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        for study in studies:
            click.echo(f"Report: {export(logs, study, out, link_base)}")
