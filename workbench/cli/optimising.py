"""The commands that profile and tune a kernel. Each is a study of one iteration."""

import ast
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import click

from workbench.cli.common import DEVICE, LOGS, Number, bad_input_exits
from workbench.errors import BadInput

_MOST_FAULTS = 10
_SUBJECT = (
    click.argument("location", metavar="OP|FILE.py:FUNCTION"),
    click.option("--op", metavar="NAME", help="The built-in operator that the function computes."),
    click.option("--against", metavar="torch.NAME", help="Its reference. By default torch.FUNCTION."),
    click.option("--dtype", "dtypes", multiple=True, metavar="D", help="By default float32, or else int32."),
    click.option("--shape", default="4096x4096", show_default=True),
    click.option("--layout", default="contiguous", show_default=True),
    click.option("--values", multiple=True, metavar="RANGE", help="Such as full or uniform:1:128."),
    click.option("--ulp", type=click.IntRange(min=0), help="The error allowed, in place of the contract's."),
    DEVICE,
    LOGS,
)


def _subject(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SUBJECT):
        command = option(command)
    return command


def _study(purpose: str, location: str, given: dict[str, Any]) -> tuple[Any, Any]:
    """The study, and the function. `given` gets the full names of its dtypes."""
    import workbench as wb
    from workbench.calls.case import parse_dtype
    from workbench.kernels.elementwise.promotion import dtype_name

    operator, function = wb.catalog.load(location, given["op"], given["against"])
    dtypes = map(parse_dtype, given["dtypes"] or [wb.catalog.usual_dtype(operator)])
    given["dtypes"] = list(dict.fromkeys(map(dtype_name, dtypes)))
    cases = [
        wb.Case(dtype, given["shape"], given["layout"], values)
        for dtype in given["dtypes"]
        for values in dict.fromkeys(given["values"]) or wb.catalog.usual_values(operator, dtype)
    ]
    name = f"{operator.name}-{purpose}"
    return wb.Study(
        name, operator, cases, device=given["device"], logs=given["logs"], skip=("sizes", "layouts")
    ), function


@click.command()
@_subject
@click.option(
    "--keep",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.ncu-rep",
    help="Keep ncu's report.",
)
@click.option(
    "--timeout", type=Number(0, 1e6, min_open=True), default=120, show_default=True, help="In seconds."
)
def profile(location: str, keep: Path | None, timeout: float, **given: Any) -> None:
    """Run Nsight Compute on a kernel and on torch's, and say what limits each."""
    from workbench.study import evidence

    with bad_input_exits():
        study, function = _study("profile", location, given)
        evidence.require_ncu(study.device, keep)
        checked = study.iterate(location, function, ulps=given["ulp"], again=True)
        if not checked.status.eq("passed").all():
            sys.exit(1)
        with redirect_stdout(None):
            table = study.profile(location, keep=keep, timeout_s=timeout)
    table = table[(table.platform == study.platform) & table.case.isin(checked.case)]
    if table.empty:
        sys.exit(2)
    for case, rows in table.groupby("case", sort=False):
        rows = rows.set_index("iteration").rename_axis(None)
        figures = rows.drop(
            columns=["platform", "operator", "case", "baseline", "kernel", "stalls", "diagnosis"]
        )
        click.echo(f"{case}\n{figures.T.to_string(float_format='{:.4g}'.format)}\n")
        for name, row in rows.iterrows():
            click.echo(f"{name}: {row.diagnosis} Stalls: {row.stalls}.\n")
    click.echo(f"Logs: {study.folder}")


@click.command()
@_subject
@click.option(
    "--space",
    "axes",
    multiple=True,
    metavar="NAME=A,B,...",
    help="Values to try. By default block and warps.",
)
@click.option("--sweep", is_flag=True, help="Time every configuration, instead of searching.")
def tune(location: str, axes: tuple[str, ...], sweep: bool, **given: Any) -> None:
    """Find the fastest right launch settings and constexprs, and store them for this GPU."""
    with bad_input_exits():
        space = dict(map(_axis, axes))
        if len(space) < len(axes):
            raise BadInput("--space names a parameter twice; give all its values at once")
        study, function = _study("tuning", location, given)
        summary = study.tune(location, function, space or None, ulps=given["ulp"], sweep=sweep, again=True)
    trials, summary = (
        each[(each.platform == study.platform) & each.dtype.isin(given["dtypes"])]
        for each in (study.trials(location), summary)
    )
    for trial in trials[trials.status != "passed"].to_dict("records")[:_MOST_FAULTS]:
        settings = ", ".join(f"{name}={trial[name]}" for name in space or ("block", "warps"))
        click.echo(f"{trial['status']}: {trial['dtype']}, {settings}: {trial['reason']}")
    click.echo(summary.dropna(axis="columns", how="all").to_string(index=False))
    click.echo(f"Logs: {study.folder}")
    sys.exit(int(summary.empty or (summary.settings == "none is right").any()))


def _axis(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    if not name.strip() or not all(each.strip() for each in values.split(",")):
        raise BadInput(f"--space takes a name and values, such as warps=2,4,8, not {text!r}")
    return name.strip(), [_literal(each.strip()) for each in values.split(",")]


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text
