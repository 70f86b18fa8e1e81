"""Naming the lines that are likeliest to be at fault."""

import linecache
import time
from collections.abc import Iterator, Sequence

from workbench.backend.interpreter.syntax import TREES, editing
from workbench.backend.interpreter.trace import Line
from workbench.checking.explaining.evidence import Clue, clues, filled
from workbench.checking.explaining.replay import Replay, Replayer
from workbench.checking.explaining.slips import Slip, slips_in
from workbench.checking.judging.bounds import fully_measured
from workbench.checking.reference.expected import Expected
from workbench.checking.verdict import Suspect

MENDED = 100
_MOST_SUSPECTS, _MOST_SLIPS, _SECONDS = 5, 150, 5.0


def suspects_of(
    replayer: Replayer, failing: Replay, passing: Replay | None, trials: Sequence[Expected]
) -> tuple[Suspect, ...]:
    """An edit mends the kernel if it then passes all the `trials`, of which the first should be quick."""
    found = sorted(clues(failing, passing), key=lambda clue: -clue.weight)
    best: dict[Line, Clue] = {}
    for clue in (*_mending(replayer, failing, found, trials), *found):
        best.setdefault(clue.line, clue)
    return tuple(
        Suspect(*line, clue.reason, linecache.getline(*line).strip(), clue.weight == MENDED)
        for line, clue in list(best.items())[:_MOST_SUSPECTS]
    )


def _mending(
    replayer: Replayer, failing: Replay, found: Sequence[Clue], trials: Sequence[Expected]
) -> Iterator[Clue]:
    """Try the usual slips, first on the lines that other evidence points to, until one mends the kernel."""
    record, weights = failing.recording, {clue.line: clue.weight for clue in reversed(found)}
    options = [
        (code, Line(code.co_filename, code.co_firstlineno - 1 + slip.node.lineno), slip)
        for code, masks in record.masks.items()
        for slip in slips_in(TREES[code], masks)
    ]
    options = [each for each in options if each[1] in record.lines]
    options.sort(key=lambda each: each[2].rank - weights.get(each[1], 0) / 25)
    measured = [fully_measured(each) for each in trials] if options else []
    deadline = time.monotonic() + _SECONDS
    for code, line, slip in options[:_MOST_SLIPS] if measured else ():
        if time.monotonic() > deadline:
            return
        with editing(code, slip.node, slip.new):
            replays = (replayer(each, records=False) for each in measured)
            if all(each and each.verdict for each in replays):
                yield Clue(MENDED, line, _reason(slip, line, failing))
                return


def _reason(slip: Slip, line: Line, failing: Replay) -> str:
    loads = [x for x in failing.recording.accesses if x.line == line and not x.is_store and not x.mask.all()]
    if slip.rank == 0 and loads:
        return f"{filled(loads[0])}; {slip.words or f'with {slip.new} it passes'}"
    return slip.reason
