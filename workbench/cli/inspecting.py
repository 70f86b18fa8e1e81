"""The command that shows a kernel's assembly, with or without a GPU."""

import click

from workbench.cli.common import bad_input_exits
from workbench.errors import BadInput


@click.command()
@click.argument("location", metavar="OP|FILE.py:FUNCTION")
@click.option("--dtype", metavar="D", help="By default float32, or int32 for an integer operator.")
@click.option("--shape", default="4096x4096", show_default=True, help="That of every input.")
@click.option("--target", default="sm_90", show_default=True, help="Such as sm_80 or gfx942.")
@click.option("--show", type=click.Choice(["ttir", "ptx", "sass", "amdgcn"]), help="A listing to print.")
@click.option("--diff", "other", metavar="OP|FILE.py:FUNCTION", help="Another function to compare with.")
def inspect(
    location: str, dtype: str | None, shape: str, target: str, show: str | None, other: str | None
) -> None:
    """Registers, spills and instructions by pipe. It needs no GPU."""
    from workbench import catalog
    from workbench.checking.running import failure
    from workbench.profiling import inspection

    with bad_input_exits():
        calls = [catalog.dense_call(each, dtype, shape) for each in (location, other) if each]
        try:
            first, *rest = (
                inspection.inspect(function, *inputs, target=target) for function, inputs in calls
            )
        except BadInput:
            raise
        except Exception as error:
            raise click.ClickException(failure.explain(error)) from None
        if rest:
            click.echo(
                (first.diff(rest[0], show) or "They are the same.")
                if show
                else first.beside(rest[0]).to_string()
            )
        else:
            click.echo(first.listing(show) if show else first)
