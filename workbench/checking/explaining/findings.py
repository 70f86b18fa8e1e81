"""What a search found, as a Verdict in words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from workbench.backend.device import chip_of
from workbench.backend.interpreter.trace import Line
from workbench.calls.roles import Data, Lengths, Offsets, lengths_of
from workbench.calls.space import Invalid
from workbench.checking.explaining.locating import located
from workbench.checking.explaining.replay import Replayer
from workbench.checking.explaining.reproducer import Reproducer
from workbench.checking.production.limits import Reach
from workbench.checking.reference.expected import Expected
from workbench.checking.running.failure import Failure, is_working
from workbench.checking.variations import edits
from workbench.checking.variations.edits import KINDS, LAYOUTS, LENGTHS
from workbench.checking.variations.search import Fault, Findings
from workbench.checking.variations.trials import Trial, Trials
from workbench.checking.variations.variation import Origin, Variation
from workbench.checking.verdict import Verdict
from workbench.records.format import WRONG

_MOST_CALL, _MOST_LINES = 400, 6


def of_pass(on_example: Verdict, found: Findings, origin: Origin) -> Verdict:
    coverage, tried = found.coverage, _passed_by_kind(found)
    first = f"It is right on the example and {found.passed.total()} variations"
    if tried:
        first += f" ({', '.join(f'{n} of {kind}' for kind, n in tried.items())})"
    if coverage.out_of_time:
        first += ", after which its time ran out"
    if constant := [*coverage.unvaried, *(f"the size {name}" for name in coverage.constant_sizes)]:
        first += f", but {_listed(constant)} never varied"
    sentences = [first, _capitalised(on_example.detail)]
    refused = tuple(f"{described(each.variation, origin)} ({each.cause})" for each in found.refused)
    if refused:
        sentences.append(f"It refused {len(refused)}, such as {refused[0]}")
    if coverage.recompiles:
        sentences.append(
            f"It is compiled anew for each value of {_listed(coverage.recompiles)}, which changes in use"
        )
    if coverage.branches:
        sentences.append(f"A branch only ever went one way on {_lines(list(coverage.branches))}")
    if coverage.masks:
        sentences.append(f"A mask never left out a lane on {_lines(coverage.masks)}")
    return replace(on_example, detail=". ".join(sentences) + ".", variations=tried, refused=refused)


def _passed_by_kind(found: Findings) -> dict[str, int]:
    return {kind: found.passed[kind] for kind in KINDS if found.passed[kind]}


def of_faults(found: Findings, trials: Trials) -> Verdict:
    """The first fault gives the verdict, and its detail names the others too."""
    first, *others = verdicts = [
        of_fault(each, trials, found.configurations, mends=each is found.faults[0]) for each in found.faults
    ]
    more = "".join(f"\nAnother kind of change shows this fault or a second one. {x.detail}" for x in others)
    passed = _passed_by_kind(found)
    return replace(
        first, detail=first.detail + more, faults=tuple(verdicts), coverage=found.coverage, variations=passed
    )


def of_fault(fault: Fault, trials: Trials, configurations: int = 1, mends: bool = True) -> Verdict:
    needed, smallest, origin = fault.needed, fault.smallest, trials.origin
    assert (
        needed.verdict is not None and needed.expected and smallest.verdict is not None and smallest.expected
    )
    variation, verdict = needed.variation, needed.verdict
    is_example = needed.outcome is None
    if is_working(trials.device):
        replayer = Replayer(trials.function, variation.configuration, trials.out)
        if is_example or trials.device.type == "cuda":
            replayer = replace(replayer, processors=chip_of(trials.device).processors)
        passing = [] if is_example else [_nearest_passing(variation, trials)]
        failing = [needed.expected, smallest.expected]
        verdict = located(verdict, replayer, failing, passing, needed.space or origin.space, mends)
    sentences, lengths = [verdict.detail.rstrip(". ")], _other_lengths(needed, origin)
    if not is_example:
        sentences[0] = (
            f"{_contrast(variation, verdict.status, origin, configurations)}{lengths}: {sentences[0]}"
        )
    call = smallest.verdict.call
    if smallest.variation != Variation() and len(str(call)) < _MOST_CALL:
        sentences.append(f"The smallest call found to show it is {call}")
    # Where an edit mends the kernel, or a size alone makes it stray, a way around would only hide the fault.
    strays = verdict.status == WRONG and verdict.failure and not variation.edits
    if not (lengths or strays or any(each.mends for each in verdict.suspects)):
        sentences += filter(None, [_way_out(variation, smallest.variation, origin)])
    return replace(
        verdict,
        detail=". ".join(sentences) + ".",
        call=call,
        recipe=smallest.variation.as_data(),
        subject=Reproducer(
            trials.function, smallest.expected, smallest.verdict.mismatches, smallest.verdict.failure
        ),
    )


def _nearest_passing(needed: Variation, trials: Trials) -> Expected:
    """Return the call without the failure's last change. It passes, since each change is needed."""
    with suppress(Invalid):
        if needed.edits:
            return trials.expected(replace(needed, edits=needed.edits[:-1]))[1]
    return trials.example


def with_signature(verdict: Verdict, origin: Origin) -> Verdict:
    """Show a guess that goes beyond the shapes of plain tensors, so that the user can correct it."""
    space = origin.space
    guessed = origin.prober is not None and any(
        role.shape and not isinstance(role, Data) for role in space.roles.values()
    )
    shown = f"\nThe calls came from this inferred signature, which signature= can correct:\n{space.signature}"
    return replace(verdict, signature=space.signature, detail=verdict.detail + (shown if guessed else ""))


def with_reach(passed: Verdict, reach: Reach) -> Verdict:
    """A limit below the sizes in production makes a kernel wrong. Otherwise the pass names its first."""
    if limit := reach.exceeded:
        detail = f"It passes at small sizes, and is wrong at those in production. It is only {limit}."
        fault = Failure(WRONG, detail, limit.cause, Line(limit.file, limit.line))
        return Verdict(WRONG, detail, limits=reach.limits, coverage=passed.coverage, failure=fault)
    sentences = [f"It is {each}" for each in reach.limits[:1]]
    if reach.unknown:
        sentences.append(f"Whether it breaks at a large {' or '.join(reach.unknown)} could not be found")
    detail = ". ".join([passed.detail.rstrip("."), *sentences]) + "." if sentences else passed.detail
    return replace(passed, detail=detail, limits=reach.limits)


def described(variation: Variation, origin: Origin) -> str:
    named = [name for name in variation.sizes if variation.about in ("", name)]
    sizes = [f"{name} at {variation.sizes[name]}" for name in named if not variation.edits or variation.about]
    return (
        _listed([*(edits.described(each, origin.space) for each in variation.edits), *sizes])
        or "another configuration"
    )


def _contrast(needed: Variation, status: str, origin: Origin, configurations: int) -> str:
    fails = "is wrong" if status == WRONG else "fails"
    changes = [edits.described(each, origin.space) for each in needed.edits]
    if needed.configuration:
        changes.append(f"configuration {needed.configuration + 1} of its autotuner's {configurations}")
    if len(needed.sizes) == 1 and not changes:
        [(name, n)] = needed.sizes.items()
        return f"It passes where {name} is {origin.sizes[name]}, and {fails} where it is {n}"
    changes += [f"{name} at {n}" for name, n in needed.sizes.items()]
    return f"It passes on the example, and {fails} with {_listed(changes) or 'poison in new memory'}"


def _other_lengths(trial: Trial, origin: Origin) -> str:
    """Word the lengths that a new size brought with it, since they may be the real cause."""
    if trial.space is None or any(each.kind == LENGTHS for each in trial.variation.edits):
        return ""
    for name, role in origin.space.having(Offsets | Lengths).items():
        old, new = (lengths_of(role, x.call.leaves()[name]).tolist() for x in (origin.space, trial.space))
        if old != new and len(new) <= _MOST_LINES:
            return f", which gives {name} the lengths {new}"
        if 0 in new and 0 not in old:
            return f", which gives {name} empty sequences"
    return ""


def _way_out(needed: Variation, smallest: Variation, origin: Origin) -> str:
    """Say how to declare that the kernel does not accept such a call. That is no way to mend it."""
    if not needed.edits:
        if needed.sizes:
            name = next(iter(needed.sizes))
            return (
                f"If the kernel accepts only some values of {name}, pin={name!r} or a signature states that"
            )
        return (
            "If only its first configuration is ever used, skip='state' says so"
            if needed.configuration
            else ""
        )
    edit = needed.edits[-1]
    needs_an_empty_one = any(each.kind == LENGTHS and 0 in each.parameter for each in smallest.edits)
    if edit.kind == LENGTHS and needs_an_empty_one and origin.space.having(Offsets | Lengths):
        return "If no sequence is ever empty, least=1 in the signature says so"
    if edit.kind == LAYOUTS:
        return (
            "If the kernel only accepts some layouts, assert that in its launcher, or say so with "
            "layouts= in its signature or skip='layouts'"
        )
    # A declared signature has said that such ids and numbers do come.
    is_declared = origin.prober is None and edit.kind in (edits.INTEGERS, edits.NUMBERS)
    if is_declared or edit.kind == LENGTHS or edit.name == "nan":
        return ""
    return f"If the kernel is never given such a call, skip={edit.name!r} says so"


def _lines(lines: Sequence[Line]) -> str:
    several = len({each.file for each in lines}) > 1
    numbers = [f"{each.number} of {Path(each.file).name}" if several else str(each.number) for each in lines]
    if len(numbers) > _MOST_LINES:
        numbers[_MOST_LINES:] = [f"{len(numbers) - _MOST_LINES} more"]
    return f"{'lines' if len(lines) > 1 else 'line'} {_listed(numbers)}"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _capitalised(text: str) -> str:
    return f"In {text}" if not text[:1].isdecimal() else text
