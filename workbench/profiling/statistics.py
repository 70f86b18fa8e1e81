"""From samples grouped by round to a ratio, its interval and a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its submodules load at their first use, which spares a run with no timings half a second.

Rounds = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Comparison:
    ratio: float
    low: float
    high: float
    verdict: str


def typical(rounds: Rounds) -> float:
    """The median of the rounds' medians."""
    return float(np.median(_medians(rounds)))


def compare(baseline: Rounds, candidate: Rounds, tolerance: float, confidence: float) -> Comparison:
    """The baseline's time over the candidate's.

    Samples within a round share the clock and temperature of that moment, so they are not
    independent. Whole rounds are resampled instead, in pairs.
    """
    interval = scipy.stats.bootstrap(
        (_medians(baseline), _medians(candidate)),
        lambda theirs, ours, axis: np.median(theirs, axis) / np.median(ours, axis),
        paired=True,
        vectorized=True,
        n_resamples=4000,
        confidence_level=confidence,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    low, high = float(interval.low), float(interval.high)
    return Comparison(typical(baseline) / typical(candidate), low, high, verdict(low, high, tolerance))


def verdict(low: float, high: float, tolerance: float) -> str:
    """Each verdict but "unclear" holds over the whole interval."""
    if low > 1 + tolerance:
        return "faster"
    if high < 1 - tolerance:
        return "slower"
    return "same" if low >= 1 - tolerance and high <= 1 + tolerance else "unclear"


def _medians(rounds: Rounds) -> np.ndarray:
    return np.array([np.median(samples) for samples in rounds])
