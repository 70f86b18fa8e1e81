"""Isolating a fault: which of a variation's changes it needs, and the smallest call that shows it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from workbench.checking.running.failure import is_working
from workbench.checking.variations import shrinker
from workbench.checking.variations.edits import SIZES, STATE
from workbench.checking.variations.trials import Trial, Trials
from workbench.checking.variations.variation import Variation


@dataclass(frozen=True)
class Fault:
    """`needed` has only the changes that the failure needs. `smallest` is the least call that shows it."""

    needed: Trial
    smallest: Trial

    @property
    def kinds(self) -> set[str]:
        """The kinds of change that show it."""
        variation = self.needed.variation
        return {each.kind for each in variation.edits} or {SIZES if variation.sizes else STATE}


def isolated(failure: Trial, trials: Trials, sizes: Mapping[str, int], deadline: float) -> Fault:
    """Take back changes, and then make these sizes smaller, while the symptom stays the same."""
    trials = replace(trials, conditions=replace(trials.conditions, deadline=deadline))
    best = failure

    def fails(variation: Variation) -> bool:
        nonlocal best
        # A wrong kernel may have crashed the GPU, and then nothing more can run.
        if time.monotonic() > deadline or not is_working(trials.device):
            return False
        if is_same := (trial := trials(variation)).symptom == failure.symptom:
            best = trial
        return is_same

    shrinker.shrunk(failure.variation, shrinker.fewer_changes, fails, shrinker.by_changes)
    needed = best
    smaller = partial(shrinker.smaller, given=sizes, nearest=trials.origin.space.nearest)
    shrinker.shrunk(needed.variation, smaller, fails, partial(shrinker.by_size, given=sizes))
    return Fault(needed, best)
