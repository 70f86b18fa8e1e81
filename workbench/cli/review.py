"""The commands that need only the logs."""

import sys
import warnings
from pathlib import Path

import click

from workbench import examples
from workbench.cli.common import FOLDER, LOGS, Number, bad_input_exits, is_default
from workbench.errors import BadInput


@click.command()
@click.argument("studies", nargs=-1, required=True, metavar="STUDY...")
@LOGS
@click.option("--format", type=click.Choice(["md", "html", "csv"]), default="md", show_default=True)
@click.option("--out", type=FOLDER, metavar="DIR", help="Write into DIR instead of beside the logs.")
@click.option(
    "--link-base", default="", metavar="URL", help="Where the report's folder is served, for its images."
)
def report(studies: tuple[str, ...], logs: Path, format: str, out: Path | None, link_base: str) -> None:
    """Export the logs of one or several studies for review."""
    from workbench.reporting.report import export

    with bad_input_exits(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        for study in studies if is_default("logs") else ():
            examples.add_logs(study, logs)
        click.echo(f"Report: {export(logs, studies, out, link_base, format)}")


@click.command()
@click.argument("base")
@click.argument("new")
@click.option("--study", "studies", multiple=True, metavar="NAME", help="By default every study.")
@click.option("--min-ratio", type=Number(0, 1e6), help="Fail on any ratio below this.")
@click.option(
    "--noise",
    type=Number(0, 1),
    default=0.03,
    show_default=True,
    help="A slowdown to allow besides the intervals.",
)
@click.option(
    "--logs", type=FOLDER, default="logs", show_default=True, help="The log folder in a git revision."
)
def compare(
    base: str, new: str, studies: tuple[str, ...], min_ratio: float | None, noise: float, logs: Path
) -> None:
    """Compare two log folders or git revisions, and exit with 1 on a regression."""
    from workbench.records.revisions import logs_at
    from workbench.records.store import studies_in
    from workbench.reporting import comparison

    with bad_input_exits(), logs_at(base, logs) as before, logs_at(new, logs) as after:
        if unknown := set(studies) - {*studies_in(before), *studies_in(after)}:
            raise BadInput(f"neither side has a study {min(unknown)!r}")
        found = comparison.compare(before, after, studies, min_ratio, noise)
    click.echo(found.text)
    sys.exit(int(not found.passed))


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.csv")
@click.option("--study", metavar="NAME", help="By default the file's stem.")
@click.option("--own", is_flag=True, help="They are your own measurements, and count toward the gate.")
@click.option("--credit", metavar="TEXT", help="Whose kernels they are. By default the file's name.")
@LOGS
def import_timings(file: Path, study: str | None, own: bool, credit: str | None, logs: Path) -> None:
    """Log timings that were measured elsewhere."""
    from workbench.records import importing
    from workbench.records.store import Store

    if own and credit:
        raise click.UsageError("--credit is for others' figures, and --own for yours")
    with bad_input_exits():
        store = Store(logs, file.stem if study is None else study)
        is_new = not store.manifest_path.exists()
        timings = importing.add(store, file, None if own else credit or file.name)
    platforms = ", ".join(dict.fromkeys(each.platform for each in timings))
    origin = "your own" if own else "published"
    where = f"{store.folder}{', a new study' * is_new}"
    click.echo(f"Logged as {origin} in {where}. Rows: {len(timings)}. Platforms: {platforms}.")
