"""The commands that need only the logs."""

import sys
import warnings
from contextlib import ExitStack
from pathlib import Path

import click

from workbench import examples
from workbench.cli.common import FOLDER, LOGS, Number, bad_input_exits, is_default
from workbench.errors import BadInput
from workbench.processes import terminated_as_interrupted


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
    from workbench.reporting.document.report import export

    with bad_input_exits(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        for study in studies if is_default("logs") else ():
            examples.add_logs(study, logs)
        path = export(logs, studies, out, link_base, format, name_logs=not is_default("logs"))
        click.echo(f"Report: {path}")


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
@click.option("--format", type=click.Choice(["md", "json"]), default="md", show_default=True)
@click.option(
    "--run",
    "runs",
    multiple=True,
    metavar="STUDY",
    help="Run this on the code of both sides, and compare that.",
)
@click.option("--device", help="With --run: cpu, cuda:N or all.")
@click.option(
    "-p", "pairs", type=(str, str), multiple=True, metavar="NAME VALUE", help="With --run: a parameter."
)
def compare(
    base: str,
    new: str,
    studies: tuple[str, ...],
    min_ratio: float | None,
    noise: float,
    logs: Path,
    format: str,
    runs: tuple[str, ...],
    device: str | None,
    pairs: tuple[tuple[str, str], ...],
) -> None:
    """Compare two log folders or git revisions, and exit with 1 on a regression."""
    from workbench.batch import at_revision
    from workbench.provenance.revisions import logs_at
    from workbench.records.store import studies_in
    from workbench.reporting.gate import comparison, comparison_text

    if (device or pairs) and not runs:
        raise click.UsageError("--device and -p need --run")
    with bad_input_exits(), terminated_as_interrupted(), ExitStack() as stack:
        base_ran = new_ran = True
        project = None
        if runs:
            arguments = ["--device", device] if device else []
            arguments += [word for pair in pairs for word in ("-p", *pair)] + ["--", *runs]
            for place in (base, new):
                at_revision.require(place)
            before, base_ran = stack.enter_context(at_revision.fresh_logs(base, arguments))
            after, new_ran = stack.enter_context(at_revision.fresh_logs(new, arguments))
        else:
            before, _ = stack.enter_context(logs_at(base, logs))
            after, project = stack.enter_context(logs_at(new, logs))
        if unknown := set(studies) - {*studies_in(before), *studies_in(after)}:
            raise BadInput(f"neither side has a study {min(unknown)!r}")
        found = comparison.compare(before, after, studies, min_ratio, noise, project)
    if not new_ran:
        found.problems.insert(0, f"The run of {new} failed.")
    if not base_ran:
        found.caveats.insert(0, f"The run of {base} failed.")
    click.echo(comparison_text.as_json(found) if format == "json" else comparison_text.as_markdown(found))
    sys.exit(int(not found.passed))


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.csv")
@click.option("--study", metavar="NAME", help="By default the file's stem.")
@click.option("--own", is_flag=True, help="They are your own measurements, and count toward the gate.")
@click.option("--credit", metavar="TEXT", help="Whose kernels they are. By default the file's name.")
@click.option("--encoding", metavar="NAME", help="Such as gbk. By default UTF-8, UTF-16 or Windows-1252.")
@LOGS
def import_timings(
    file: Path, study: str | None, own: bool, credit: str | None, encoding: str | None, logs: Path
) -> None:
    """Log timings that were measured elsewhere."""
    from workbench.records import importing
    from workbench.records.store import Store

    if own and credit:
        raise click.UsageError("--credit is for others' figures, and --own for yours")
    with bad_input_exits():
        store = Store(logs, file.stem if study is None else study)
        is_new = not store.manifest_path.exists()
        timings, replaced = importing.add(store, file, None if own else credit or file.name, encoding)
    platforms = ", ".join(dict.fromkeys(each.platform for each in timings))
    origin = "your own" if own else "published"
    where = f"{store.folder}{', a new study' * is_new}"
    click.echo(f"Logged as {origin} in {where}. Rows: {len(timings)}. Platforms: {platforms}.")
    if replaced:
        click.echo(f"Rows that are no longer logged as {'published' if own else 'your own'}: {replaced}.")
