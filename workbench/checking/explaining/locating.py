"""Saying where a kernel is wrong: the pattern of its elements, their map, and the suspect lines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.backend.interpreter.recording import Access
from workbench.calls.space import Space
from workbench.checking.explaining import patterns
from workbench.checking.explaining.replay import Replay, Replayer
from workbench.checking.explaining.suspects import suspects_of
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.reference.expected import Expected
from workbench.checking.verdict import Verdict
from workbench.provenance.refresh import name_of_line
from workbench.provenance.source import source_of
from workbench.records.format import WRONG
from workbench.reporting.plots.error_map import ErrorMap


def located(
    verdict: Verdict,
    replayer: Replayer,
    failing: Sequence[Expected],
    passing: Sequence[Expected] = (),
    space: Space | None = None,
    mends: bool = True,
) -> Verdict:
    """Add the pattern of wrong elements and the suspect lines to a verdict.

    The verdict is about the first of the `failing` calls, which is large enough to show a pattern.

    The last of them is the smallest. The first of the `passing` calls is the one most like it.
    """
    if verdict.status != WRONG:
        return verdict
    replay, has_kernels = None, bool(source_of(replayer.function).kernels)
    for expected in failing if has_kernels else ():
        if (found := replayer(expected)) and _is_alike(found.verdict, verdict):
            replay = found
            break
    if verdict.mismatches:
        # Only in the replay is an element that was never written sure to hold poison.
        own = replay if replay and replay.expected is failing[0] and replay.verdict.mismatches else None
        verdict = _with_pattern(verdict, own, space)
    if replay is None or not replay.recording.lines:
        return verdict
    trials = [failing[-1], *([replay.expected] if replay.expected is not failing[-1] else [])]
    neighbour = replayer(passing[0]) if passing else None
    trials += [neighbour.expected] if neighbour and neighbour.verdict else []
    suspects = suspects_of(
        replayer, replay, neighbour if neighbour and neighbour.verdict else None, trials * mends
    )
    detail = verdict.detail.rstrip(". ")
    if suspects:
        first, failure = suspects[0], verdict.failure
        is_said = failure and failure.line == (first.file, first.line) and not first.mends
        why = "" if is_said else f": {first.reason}"
        detail += f". The first suspect is {name_of_line(first.file, first.line)}, `{first.source}`{why}"
    return replace(verdict, detail=detail, suspects=suspects)


def _is_alike(replayed: Verdict, original: Verdict) -> bool:
    """Say whether the replay shows the same fault.

    On a GPU a stray access shows only by its effect, and the interpreter sees the access itself.
    """
    return replayed.status == WRONG and (bool(replayed.failure) or not original.failure)


def _with_pattern(verdict: Verdict, replay: Replay | None, space: Space | None) -> Verdict:
    mismatch = (replay.verdict if replay else verdict).mismatches[0]
    writers, stores = replay.writers_of(mismatch.output) if replay else (np.zeros(0, int), [])
    pattern = "" if mismatch.inputs and not replay else patterns.pattern_of(mismatch, space, writers, stores)
    detail = ". ".join(filter(None, [verdict.detail.rstrip(". "), pattern]))
    return replace(verdict, detail=detail, error_map=_map_of(mismatch, space, writers, stores))


def _map_of(
    mismatch: Mismatch, space: Space | None, writers: np.ndarray, stores: Sequence[Access]
) -> ErrorMap:
    programs = None
    if writers.shape == mismatch.wrong.shape and stores:
        numbers = {program: number for number, program in enumerate({each.program for each in stores})}
        programs = np.array([*(numbers[each.program] for each in stores), -1])[writers]
    starts = patterns.sequence_starts(mismatch.wrong.shape, space)
    return ErrorMap.of(mismatch.output, mismatch.wrong.cpu().numpy(), programs, starts)
