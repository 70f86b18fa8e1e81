"""The command that judges a kernel, with or without a GPU."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from workbench.cli.common import DEVICE, Number, bad_input_exits
from workbench.errors import BadInput

Line = tuple[str, str | None, str]
"""A subject with its status and detail, or with no status and what is about to be done."""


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
def check(location: str, sanitize: bool, timeout: float, **given: Any) -> None:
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
    if sanitize:
        sys.exit(_under_the_sanitizer(given["device"]))
    from workbench.cli.supervisor import Died, supervised

    statuses, subject, activity = set(), location, "starting"
    with bad_input_exits():
        try:
            for subject, status, detail in supervised(partial(_check, location, **given), timeout):
                if status:
                    statuses.add(status)
                    click.echo(f"{subject}: {status}: {detail}")
                else:
                    activity = detail
        except Died as death:
            click.echo(f"{subject}: failed: {death} while {activity}")
            sys.exit(1)
    if plot:
        click.echo(f"Plot: {plot}")
    sys.exit(1 if statuses & {"wrong", "failed"} else 2 if "not run" in statuses else 0)


def _under_the_sanitizer(device: str) -> int:
    from workbench.backend.device import resolve
    from workbench.cli.sanitizer import sanitized

    with bad_input_exits():
        if resolve(device).type != "cuda":
            raise BadInput("--sanitize needs a GPU; without one, every check tests each access and race")
        words = [each for each in sys.argv[1:] if each != "--sanitize"]
        exit_status, status, detail = sanitized([sys.executable, "-m", "workbench", *words])
    click.echo(f"compute-sanitizer: {status}: {detail}")
    return 1 if status == "wrong" else exit_status or 2 * (status != "passed")


def _check(
    location: str,
    op: str | None,
    against: str | None,
    example: str | None,
    signature: str | None,
    problem: str | None,
    sizes: dict[str, int],
    dtypes: tuple[str, ...],
    ulp: int | None,
    device: str,
    plot: Path | None,
    pin: tuple[str, ...],
    contract: tuple[str, ...],
    **options: Any,
) -> Iterator[Line]:
    from workbench.backend.device import resolve
    from workbench.calls.case import Case, parse_dtype
    from workbench.checking.check import check
    from workbench.checking.variations.sweep import default_dtypes
    from workbench.folders import write_atomically
    from workbench.interop import kernelbench
    from workbench.kernels.elementwise.promotion import dtype_name
    from workbench.reporting.plots import error_plot

    yield location, None, "importing it"
    target = resolve(device)
    options = {name: each for name, each in options.items() if each is not None}
    options |= {"device": target, "ulps": ulp, "pin": [int(x) if x.isdecimal() else x for x in pin]}
    options["contract"] = [*map(_contract, contract)] or None
    if problem is not None:
        yield location, None, f"checking it against {problem}"
        verdict = kernelbench.check(location, problem, sizes=sizes, **options)
        yield location, verdict.status, verdict.detail
        return
    function, operator, given, options["signature"] = _load(location, op, against, example, signature)
    if example:
        yield location, None, f"checking it on {example} and its variations"
        is_build = callable(given) and not isinstance(given, Case)
        verdict = check(
            function, operator, example=Case(name=example, build=given) if is_build else given, **options
        )
        yield location, verdict.status, verdict.detail
        return
    errors = {}
    for dtype in [*map(parse_dtype, dtypes)] or default_dtypes(operator, target):
        yield dtype_name(dtype), None, f"checking {location}"
        verdict = check(function, operator, dtype, **options)
        yield dtype_name(dtype), verdict.status, verdict.detail
        errors[verdict.title] = verdict.errors
    if plot:
        yield location, None, "plotting its errors"
        write_atomically(plot, error_plot.errors(errors).png())


def _contract(word: str) -> Any:
    from workbench.checking.judging import contracts

    name, _, number = word.partition("=")
    with suppress(ValueError):
        if name == "Within":
            return contracts.Within(float(number))
        if name == "Indices":
            return contracts.Indices(dim=int(number or -1))
    if word in (plain := ("EitherZero", "FiniteInputs", "AtomicSum", "Quantised")):
        return getattr(contracts, word)()
    raise BadInput(f"a contract is Within=FRACTION, Indices[=DIM], {', '.join(plain)}, not {word!r}")


def _load(
    location: str, op: str | None, against: str | None, example: str | None, signature: str | None
) -> tuple[Any, Any, Any, Any]:
    """Return the function, its operator, its example and its signature."""
    from workbench import catalog
    from workbench.catalog.loading import load_all
    from workbench.checking.operator import Operator, as_operator

    if not (example or ":" in (against or "")):
        return *catalog.load(location, op, against)[::-1], None, None
    in_files = [
        each
        for each in (location, against, example, signature)
        if each and (":" in each or each in (example, signature))
    ]
    found = dict(zip(in_files, load_all(*in_files), strict=True))
    function = found[location] if location in found else catalog.load(location)[1]
    if against in found:
        reference = found[against]
    else:
        reference = catalog.against(against) if against else catalog.load(op or "", op)[0]
    if not callable(function) or not (callable(reference) or isinstance(reference, Operator)):
        raise BadInput(f"{against if callable(function) else location} is nothing to call")
    return function, as_operator(reference), found.get(example or ""), found.get(signature or "")
