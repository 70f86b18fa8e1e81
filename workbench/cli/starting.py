"""The commands to begin with."""

import sys
from pathlib import Path

import click

from workbench.cli.common import bad_input_exits


@click.command()
@click.argument("name")
@click.option(
    "--against", metavar="torch.NAME", help="The function to match and beat. By default torch.NAME."
)
@click.option("--dtype", "dtypes", multiple=True, metavar="D", help="By default those that suit it.")
@click.option("--backward", is_flag=True, help="Judge and time its gradients too, on cases with named sizes.")
@click.option(
    "--template",
    "kind",
    type=click.Choice(["packed", "paged"]),
    help="Start from a kernel over packed sequences, or over a paged cache, with its signature.",
)
def new(name: str, against: str | None, dtypes: tuple[str, ...], backward: bool, kind: str | None) -> None:
    """Start a study at notebooks/NAME.ipynb."""
    if kind and (against or backward):
        raise click.UsageError("a --template has its own reference, and takes no --against or --backward")
    from workbench.starting import template

    with bad_input_exits():
        path = template.write(name, against or name, list(dtypes), Path("notebooks"), backward, kind or "")
    click.echo(f"Wrote {path}. Edit it in `workbench lab`, or run it with `workbench run {name}`.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def lab(options: tuple[str, ...]) -> None:
    """Open JupyterLab here, on this Python and on loopback. OPTIONS such as --port=8890 go to it."""
    from workbench.starting.lab import launch

    with bad_input_exits():
        launch(options)


@click.command()
def doctor() -> None:
    """Say what works on this machine, and how to fix what does not."""
    from workbench.starting.doctor import examine

    broken = False
    for each in examine():
        click.echo(f"{'yes' if each.works else 'NO':<4}{each.subject:<15}{each.detail}")
        broken |= each.essential and not each.works
    sys.exit(int(broken))
