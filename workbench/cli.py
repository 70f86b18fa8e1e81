"""The command line: parse, call, print. Imports are late, so that each command loads only what it needs."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

import workbench
from workbench.errors import BadInput

_FOLDER = click.Path(file_okay=False, path_type=Path)
_LOGS = click.option("--logs", type=_FOLDER, default="logs", show_default=True, help="The log folder.")
_MOST_PROBLEMS = 20


@contextmanager
def _bad_input_exits() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


@click.group()
@click.version_option(workbench.__version__, prog_name="workbench")
def main() -> None:
    """Check, time and report Triton kernels.

    Exit status: 0 all well, 1 a kernel is wrong or below its gate or a notebook failed, 2 bad input.
    """


@main.command()
@click.argument("studies", nargs=-1, required=True, metavar="STUDY|NOTEBOOK...")
@click.option("--device", default="auto", help="cpu, cuda:N or all. By default the GPU if there is one.")
@click.option(
    "-p", "pairs", type=(str, str), multiple=True, metavar="NAME VALUE", help="A notebook parameter."
)
@_LOGS
def run(studies: tuple[str, ...], device: str, pairs: tuple[tuple[str, str], ...], logs: Path) -> None:
    """Execute notebooks through papermill, once per device."""
    from workbench.batch import notebooks

    failed = False
    with _bad_input_exits():
        jobs = [(path, notebooks.parameters(path, pairs)) for path in map(notebooks.find, studies)]
        from workbench.batch import runner

        for target in runner.devices(device):
            for path, parameters in jobs:
                click.echo(f"Running {path.stem} on {target}")
                outcome = runner.run(path, target, logs, parameters)
                for problem in outcome.problems[:_MOST_PROBLEMS]:
                    click.echo(f"  {problem}", err=True)
                verdict = f"Problems: {len(outcome.problems)}" if outcome.problems else "Passed"
                logged = ", ".join(map(os.path.relpath, outcome.folders)) or "none"
                click.echo(f"{verdict}. Logs: {logged}. Notebook: {os.path.relpath(outcome.executed)}")
                failed |= bool(outcome.problems)
    sys.exit(int(failed))


@main.command()
@click.argument("studies", nargs=-1, required=True, metavar="STUDY...")
@_LOGS
@click.option(
    "--out", type=_FOLDER, help="Write DIR/STUDY.md instead of README.md beside the logs.", metavar="DIR"
)
@click.option(
    "--link-base", default="", metavar="URL", help="Where the report's folder is served, for its images."
)
def report(studies: tuple[str, ...], logs: Path, out: Path | None, link_base: str) -> None:
    """Export logs as Markdown for a pull request."""
    from workbench.reporting.report import export

    with _bad_input_exits(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        for study in studies:
            click.echo(f"Report: {export(logs, study, out, link_base)}")


@main.command()
@click.argument("location", metavar="FILE.py:FUNCTION")
@click.option("--op", metavar="NAME", help="A built-in operator, whose exact oracle is the judge.")
@click.option("--against", metavar="torch.NAME", help="A torch function, evaluated in float64.")
@click.option(
    "--dtype", "dtypes", multiple=True, metavar="D", help="By default each that the operator takes."
)
@click.option(
    "--ulp", type=click.IntRange(min=0), help="The error allowed. By default the contract's, or torch's own."
)
@click.option("--exhaustive", is_flag=True, help="All 2^32 inputs, where there are that many. Needs a GPU.")
@click.option("--device", default="auto", help="cpu or cuda:N. By default the GPU if there is one.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.png", help="Error against input."
)
def check(
    location: str,
    op: str | None,
    against: str | None,
    dtypes: tuple[str, ...],
    ulp: int | None,
    exhaustive: bool,
    device: str,
    plot: Path | None,
) -> None:
    """Judge an elementwise function, and name the smallest input on which it fails."""
    if (op is None) == (against is None):
        raise click.UsageError("give either --op NAME or --against torch.NAME")
    if plot and plot.suffix.lower() != ".png":
        raise click.UsageError(f"--plot writes a PNG file, so {plot} should end in .png")
    from workbench import catalog
    from workbench.backend.device import resolve
    from workbench.kernels.elementwise.promotion import dtype_name
    from workbench.records.store import write_atomically
    from workbench.reporting import error_plot
    from workbench.study import accuracy, sweep
    from workbench.study.case import parse_dtype
    from workbench.study.loading import load_function

    verdicts = []
    with _bad_input_exits():
        if op is not None and op not in catalog.OPERATORS:
            raise BadInput(f"there is no operator {op!r}; choose from {', '.join(catalog.OPERATORS)}")
        operator = catalog.OPERATORS[op] if op else catalog.against(against or "")
        function, target = load_function(location), resolve(device)
        for dtype in [*map(parse_dtype, dtypes)] or sweep.default_dtypes(operator, target):
            verdict = accuracy.check(
                function, operator, dtype, device=target, ulps=ulp, exhaustive=exhaustive
            )
            click.echo(f"{dtype_name(dtype)}: {verdict.status}: {verdict.detail}")
            verdicts.append(verdict)
        if plot:
            write_atomically(plot, error_plot.errors({each.title: each.errors for each in verdicts}).png())
            click.echo(f"Plot: {plot}")
    statuses = {each.status for each in verdicts}
    sys.exit(1 if statuses & {"wrong", "failed"} else 2 if "not run" in statuses else 0)


@main.command()
@click.argument("location", metavar="OP|FILE.py:FUNCTION")
@click.option("--dtype", metavar="D", help="By default float32, or int32 for an integer operator.")
@click.option("--target", default="sm_90", show_default=True, help="Such as sm_80 or gfx942.")
@click.option("--show", type=click.Choice(["ttir", "ptx", "sass", "amdgcn"]), help="A listing to print.")
@click.option("--diff", "other", metavar="OP|FILE.py:FUNCTION", help="Another function to compare with.")
def inspect(location: str, dtype: str | None, target: str, show: str | None, other: str | None) -> None:
    """Registers, spills and instructions by pipe. It needs no GPU."""
    from workbench import catalog
    from workbench.study import failure, inspection

    with _bad_input_exits():
        calls = [catalog.dense_call(each, dtype) for each in (location, other) if each]
        try:
            first, *rest = (
                inspection.inspect(function, *inputs, target=target) for function, inputs in calls
            )
        except BadInput:
            raise
        except Exception as error:
            raise click.ClickException(failure.explain(error)) from None
        if rest:
            click.echo(first.diff(rest[0], show) if show else first.beside(rest[0]).to_string())
        else:
            click.echo(first.listing(show) if show else first)
