"""The work of `workbench check`, which runs in a child process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import BadInput


class Step(NamedTuple):
    """A subject with its verdict as data, or with what is about to be done to it."""

    subject: str
    verdict: dict[str, Any] | None = None
    activity: str = ""


def steps(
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
    is_json: bool,
    **options: Any,
) -> Iterator[Step]:
    if is_json:  # Whatever the user's code prints must not get into the data.
        os.dup2(2, 1)
        sys.stdout = sys.stderr
    from workbench.backend.device import TARGET, resolve, targeting
    from workbench.backend.emulation import pretending_on
    from workbench.calls.case import Case, parse_dtype
    from workbench.checking.check import check
    from workbench.checking.explaining.as_data import as_data
    from workbench.checking.variations.sweep import default_dtypes
    from workbench.folders import write_atomically
    from workbench.interop import kernelbench
    from workbench.kernels.elementwise.promotion import dtype_name
    from workbench.reporting.plots import error_plot

    yield Step(location, activity="importing it")
    target = resolve(device)
    options = {name: each for name, each in options.items() if each is not None}
    options |= {"device": target, "ulps": ulp, "pin": [int(x) if x.isdecimal() else x for x in pin]}
    options["contract"] = [*map(_contract, contract)] or None
    if problem is not None:
        yield Step(location, activity=f"checking it against {problem}")
        verdict = kernelbench.check(location, problem, sizes=sizes, **options)
        yield Step(location, as_data(verdict))
        return
    with targeting(options.get("target", TARGET)), pretending_on(target):
        function, operator, given, options["signature"] = _load(location, op, against, example, signature)
    if example:
        yield Step(location, activity=f"checking it on {example} and its variations")
        is_build = callable(given) and not isinstance(given, Case)
        case = Case(name=example, build=given) if is_build else given
        with _blaming(operator.reference):
            verdict = check(function, operator, example=case, **options)
        yield Step(location, as_data(verdict))
        return
    errors = {}
    for dtype in [*map(parse_dtype, dtypes)] or default_dtypes(operator, target):
        yield Step(dtype_name(dtype), activity=f"checking {location}")
        verdict = check(function, operator, dtype, **options)
        yield Step(dtype_name(dtype), as_data(verdict))
        errors[verdict.title] = verdict.errors
    if plot:
        yield Step(location, activity="plotting its errors")
        write_atomically(plot, error_plot.errors(errors).png())


@contextmanager
def _blaming(reference: Any) -> Iterator[None]:
    """A kernel's error is a verdict, so one that comes out of the reference is bad input."""
    from workbench.provenance.refresh import place_of
    from workbench.provenance.source import source_of

    try:
        yield
    except Exception as error:
        if isinstance(error, BadInput) or not (place := place_of([error], source_of(reference))):
            raise
        raise BadInput(f"the reference raised {type(error).__name__} in {place}: {error}") from error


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
