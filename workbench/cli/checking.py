"""The command that judges a kernel, with or without a GPU."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from workbench.cli.checking_child import Step, steps
from workbench.cli.common import DEVICE, Number, bad_input_exits
from workbench.errors import BadInput

_EXIT_STATUS = {"wrong": 1, "failed": 1, "not run": 2, "passed": 0}
_WORST_FIRST = list(_EXIT_STATUS)


def _sizes(context: click.Context, option: click.Parameter, words: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for name, _, size in (word.partition("=") for word in words):
        if not size.isdecimal():
            raise click.BadParameter("a size is NAME=N, such as batch_size=4")
        sizes[name] = int(size)
    return sizes


@click.command()
@click.argument("location", metavar="FILE.py:FUNCTION|SOLUTION.py")
@click.option("--op", metavar="NAME", help="A built-in operator, whose exact oracle is the judge.")
@click.option(
    "--against", metavar="torch.NAME|FILE.py:NAME", help="A reference function, module or Operator."
)
@click.option(
    "--example",
    metavar="FILE.py:NAME",
    help="Arguments, a Case, or a function of the device that builds them.",
)
@click.option("--problem", metavar="PROBLEM.py", help="A KernelBench problem, which SOLUTION.py solves.")
@click.option(
    "--size", "sizes", multiple=True, callback=_sizes, metavar="NAME=N", help="One of the problem's sizes."
)
@click.option(
    "--signature", metavar="FILE.py:NAME", help="The calls that are valid. By default they are inferred."
)
@click.option("--backward", is_flag=True, help="Judge the gradients too.")
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    metavar="D",
    help="With no example. By default each that the operator takes.",
)
@click.option(
    "--ulp", type=click.IntRange(min=0), help="The error allowed. By default the contract's, or torch's own."
)
@click.option(
    "--contract",
    multiple=True,
    metavar="NAME[=N]",
    help="What may differ, such as EitherZero or Within=0.01.",
)
@click.option("--exhaustive", is_flag=True, help="All 2^32 inputs, where there are that many. Needs a GPU.")
@click.option("--budget", type=click.IntRange(min=0), help="The most variations of the example.")
@click.option("--seconds", type=Number(0, 1e6, min_open=True), help="The time after which no more are tried.")
@click.option("--pin", multiple=True, metavar="SIZE", help="A size that is not varied, by name or value.")
@click.option("--skip", multiple=True, metavar="NAME", help="A variation, or a kind of them, to leave out.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=0, help="That of the example and its variations."
)
@click.option("--target", metavar="CHIP", help="With no GPU, what launches are held to. By default sm_90.")
@click.option("--sanitize", is_flag=True, help="Run under compute-sanitizer. Needs a GPU.")
@DEVICE
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.png", help="Error against input."
)
@click.option(
    "--timeout",
    type=Number(0, 1e6, min_open=True),
    default=1800,
    show_default=True,
    metavar="SECONDS",
    help="For the whole check.",
)
@click.option(
    "--format",
    "output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With json, the whole verdict is printed as data, and nothing else is.",
)
def check(location: str, output: str, sanitize: bool, timeout: float, **given: Any) -> None:
    """Judge a function, and name the smallest call on which it fails."""
    plot = given["plot"]
    if sum(given[each] is not None for each in ("op", "against", "problem")) != 1:
        raise click.UsageError("give either --op NAME or --against torch.NAME or --problem PROBLEM.py")
    if given["problem"] is None and given["sizes"]:
        raise click.UsageError("--size is for a --problem")
    if given["problem"] is not None and (given["example"] or given["dtypes"] or plot):
        raise click.UsageError("a --problem has its own inputs, and takes no --example, --dtype or --plot")
    if given["signature"] and not given["example"]:
        raise click.UsageError("--signature needs an --example")
    if plot and plot.suffix.lower() != ".png":
        raise click.UsageError(f"--plot writes a PNG file, so {plot} should end in .png")
    if given["example"] and (given["dtypes"] or plot):
        raise click.UsageError("--dtype and --plot are for an elementwise function, which needs no --example")
    with bad_input_exits():
        is_json = output == "json"
        if sanitize:
            checks = _under_the_sanitizer(given["device"], is_json)
        else:
            checks = _supervised(
                location, partial(steps, location, is_json=is_json, **given), timeout, is_json
            )
    worst = min(checks, key=lambda each: _WORST_FIRST.index(each["status"]))
    if is_json:
        click.echo(json.dumps({"format": 1, **worst, "checks": checks}, indent=1, allow_nan=False))
    elif plot and not sanitize and plot.exists():
        click.echo(f"Plot: {plot}")
    sys.exit(_EXIT_STATUS[worst["status"]])


def _supervised(location: str, work: Any, timeout: float, is_quiet: bool) -> list[dict[str, Any]]:
    from workbench.cli.supervisor import Died, supervised

    checks, step = [], Step(location, activity="starting")

    def add(verdict: dict[str, Any]) -> None:
        checks.append({"subject": step.subject, **verdict})
        if not is_quiet:
            click.echo(f"{step.subject}: {verdict['status']}: {verdict['detail']}")

    try:
        for step in supervised(work, timeout):
            if step.verdict:
                add(step.verdict)
    except Died as death:
        reason = f"{death} while {step.activity}"
        add(
            _bare("failed", reason)
            | {"failure": {"kind": "died", "reason": reason, "file": None, "line": None}}
        )
    return checks


def _bare(status: str, detail: str) -> dict[str, Any]:
    from workbench.checking.explaining.as_data import as_data
    from workbench.checking.verdict import Verdict

    return as_data(Verdict(status, detail))


def _under_the_sanitizer(device: str, is_quiet: bool) -> list[dict[str, Any]]:
    from workbench.backend.device import resolve
    from workbench.cli.sanitizer import sanitized

    if resolve(device).type != "cuda":
        raise BadInput("--sanitize needs a GPU; without one, every check tests each access and race")
    words = [each for each in sys.argv[1:] if each != "--sanitize"]
    printed, status, detail = sanitized([sys.executable, "-m", "workbench", *words, "--format", "json"])
    if not printed:  # The inner command has named its bad input already.
        sys.exit(2)
    checks = [*json.loads(printed)["checks"], {"subject": "compute-sanitizer", **_bare(status, detail)}]
    if not is_quiet:
        for each in checks:
            click.echo(f"{each['subject']}: {each['status']}: {each['detail']}")
    return checks
