"""Adding ncu's figures to the timed results of a study."""

from collections.abc import Collection, Sequence
from pathlib import Path

import torch

from workbench.errors import BadInput
from workbench.profiling import ceilings, ncu
from workbench.study.logbook import Logbook


def require_ncu(device: torch.device, keep: Path | None) -> None:
    if keep and keep.suffix != ".ncu-rep":
        raise BadInput(f"ncu's report is a .ncu-rep file, so {keep} should end in that")
    if device.type != "cuda":
        raise ncu.Unavailable("ncu needs a GPU. Without one, `workbench inspect` shows the assembly.")
    ncu.command()


def add(
    log: Logbook,
    names: Sequence[str],
    cases: Collection[str] | None,
    keep: Path | None,
    timeout_s: float,
    again: bool,
) -> None:
    """One run of ncu serves them all. A result that has a profile keeps it, unless `again` or `keep`."""
    bench = log.bench
    require_ncu(bench.device, keep)
    calls: dict[tuple[str | None, str, str], ncu.Call] = {}
    lacking, timed, facts = [], 0, bench.facts()
    for name in names:
        for attempt in log.attempts.get(name, ()):
            logged, operator = log.logged(name, attempt), attempt.operator
            heads = bench.heads(attempt, [(case, bench.dtype_of(operator, case)) for case in attempt.cases])
            for case, head in zip(attempt.cases, heads, strict=True):
                result = logged.get(case.name, {})
                if (cases is None or case.name in cases) and bench.holds(result, head):
                    timed += 1
                    if again or keep or "profile" not in result:
                        arguments = bench.trial(attempt, case).arguments
                        calls[name, operator.name, case.name] = attempt.as_run(result), arguments
                        calls[None, operator.name, case.name] = operator.reference, arguments
                        lacking.append((name, (operator.name, case.name), result))
    if not timed:
        raise ncu.Unavailable(f"{', '.join(names)} has no timed result on these cases; iterate it first.")
    if not calls:
        return
    launches = dict(
        zip(calls, ncu.profile([*calls.values()], bench.device.index, timeout_s, keep), strict=True)
    )
    common = {"date": facts["date"], "commit": facts["commit"], "ceilings": ceilings.measure(bench.device)}
    for name, where, result in lacking:
        result["profile"] = common | {"candidate": launches[name, *where], "baseline": launches[None, *where]}
    for name in names:
        if own := [result for each, _, result in lacking if each == name]:
            log.write(name, own)
