"""Choosing which variation to try next, until the budget or the time is spent."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, count, cycle
from math import prod

from workbench.checking.judging.contracts import FiniteInputs, declares
from workbench.checking.running.failure import is_working
from workbench.checking.running.outcome import Outcome
from workbench.checking.variations import plan
from workbench.checking.variations.coverage import Coverage
from workbench.checking.variations.edits import (
    INTEGERS,
    LAYOUTS,
    LENGTHS,
    NUMBERS,
    SIZES,
    STATE,
    VALUES,
    Edit,
)
from workbench.checking.variations.far_sizes import far
from workbench.checking.variations.isolating import Fault, isolated
from workbench.checking.variations.limits import BUDGET, Limits
from workbench.checking.variations.steering import Steering
from workbench.checking.variations.trials import Ending, Trial, Trials
from workbench.checking.variations.variation import Variation
from workbench.progress import progress
from workbench.provenance.source import literals_in

__all__ = ["Fault", "Findings", "Search"]

# A launch past these limits would take the interpreter, or the compiler, longer than all the rest.
_MOST_PROGRAMS, _MOST_STEPS, _LARGEST_BLOCK = 140, 3000, 1 << 14
_LARGEST_TILES, _TILE_GROWTH = {"cpu": 1 << 18, "cuda": 1 << 14}, 4
_ALIGNMENTS = (2, 4, 8, 16, 32, 64)
_MOST_REFUSALS = 2


@dataclass
class Findings:
    coverage: Coverage
    passed: Counter[str] = field(default_factory=Counter)
    refused: list[Trial] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    configurations: int = 1


class Search:
    """Small ragged sizes come first, since they show tails and make all that follows quick. On that base,
    half of the budget goes to one change at a time, each kind in turn, and the rest to pairs of kinds.

    formula: whether the operator is an elementwise formula, which also gets hard values.
    any_shape: whether it was declared elementwise, so that its example may be folded into any shape.
    """

    def __init__(
        self, trials: Trials, limits: Limits, formula: bool = False, any_shape: bool = False
    ) -> None:
        example, origin = trials.example, trials.origin
        skipped = set(limits.skip)
        if trials.start:  # The sweep has covered the values.
            skipped.add(VALUES)
        # A predicate on random results may be a statistic, which needs the example's values.
        if example.random:
            skipped |= {SIZES, LENGTHS, VALUES, INTEGERS, NUMBERS}
        if declares(example.operator, FiniteInputs):
            skipped |= {"nan", "-inf", "-inf rows"}
        self._limits = replace(limits, skip=tuple(skipped))
        self._formula, self._any_shape = formula, any_shape
        self._deadline = time.monotonic() + limits.seconds
        self._trials, self._origin, self._turns = trials, origin, count()
        self._sizes = {} if SIZES in skipped else origin.sizes
        self._base: dict[str, int] = {}
        self._alignments: dict[str, int] = {}
        self._refusals: Counter[str] = Counter()
        self._settled: set[str] = set()
        self._settled_sizes: set[str] = set()
        self._steering = Steering(self._sizes, varies_lengths=LENGTHS not in skipped)
        self._good: dict[str, deque[Variation]] = {}
        leaves = origin.space.call.leaves()
        unvaried = [name for name in origin.space.roles if leaves[name] is not None]
        sizes = origin.named if origin.build else origin.space.sizes
        self._found = Findings(Coverage({name: [n] for name, n in sizes.items()}, unvaried))

    def run(self) -> Findings:
        """Try variations of an example that has passed."""
        found, budget = self._found, self._limits.budget
        with progress(None, "variations", total=budget) as bar:
            for trial in self._all_trials():
                self._record(trial)
                bar.update(trial.ending is Ending.PASSED)
                if trial.ending is Ending.FAULTY:
                    if not found.faults:  # Other kinds of fault get a shorter search.
                        budget = min(budget, found.passed.total() + budget // 3)
                    self._explain(trial)
                    if STATE in self._settled or not is_working(self._trials.device):
                        break
                if found.passed.total() >= budget:
                    break
                if time.monotonic() > self._deadline:
                    found.coverage.out_of_time = True
                    break
        return found

    def shrink(self, failure: Trial) -> Fault:
        """Find the changes that a failure needs, and then the smallest call that shows the same fault."""
        deadline = max(self._deadline, time.monotonic() + self._limits.seconds / 4)
        return isolated(failure, self._trials, self._sizes, deadline)

    def _explain(self, trial: Trial) -> None:
        """Note a fault, and go on without the kinds of change that it needs."""
        fault = self.shrink(trial)
        needed, kinds = fault.needed.variation, fault.kinds
        if not kinds <= self._settled:
            self._found.faults.append(fault)
        self._settled |= kinds
        # Lengths and the sizes that hold them change together, and would only show the same fault again.
        tied = plan.tied_to_lengths(self._origin)
        if SIZES in kinds:
            self._base = {name: n for name, n in self._base.items() if name not in needed.sizes}
            if self._trials(Variation(self._base)).ending is not Ending.PASSED:
                self._base = {}
            if tied & needed.sizes.keys():
                self._settled.add(LENGTHS)
        elif LENGTHS in kinds:
            self._settled_sizes = tied

    def _record(self, trial: Trial) -> None:
        found, coverage = self._found, self._found.coverage
        if trial.ending is Ending.DROPPED:
            coverage.dropped[trial.cause] += 1
        elif trial.ending is Ending.REFUSED:
            coverage.refused[trial.cause] += 1
            found.refused.append(trial)
        elif trial.ending is Ending.PASSED and trial.space and trial.outcome:
            found.passed[trial.variation.kind] += 1
            coverage.add(trial.space, self._origin.space)
            good = self._good.setdefault(trial.variation.kind, deque())
            # A variation that reached new code is the first to be paired with others.
            is_new = coverage.reach(trial.outcome.trace)
            if bool(trial.variation.about) + len(trial.variation.edits) == 1:
                (good.appendleft if is_new else good.append)(trial.variation)
            self._steering.learn(trial.variation, trial.space, trial.outcome.trace, coverage.branches)

    def _all_trials(self) -> Iterator[Trial]:
        # The first run also shows the kernel's blocks, grids and configurations.
        first = self._trials(Variation())
        hints = self._learn(first.outcome)
        if not self._any_shape and (STATE not in self._limits.skip or first.ending is Ending.FAULTY):
            yield first
        elif first.outcome:
            self._found.coverage.reach(first.outcome.trace)
        yield from map(self._try, self._varied(plan.of_state(self._origin.space)))
        if self._any_shape:
            lengths = [Variation({name: n}, about=name) for name in self._sizes for n in (1, 17, 1023, 4099)]
            for variation in (*lengths, *self._varied(plan.of_any_shape(self._origin.space))):
                yield from self._alone(variation)
            return
        yield from self._choose_base()
        queues = self._queues(hints)
        singles = _in_turn(list(queues.values()))
        while self._found.passed.total() < self._limits.budget // 2 and (single := next(singles, None)):
            yield from self._alone(single)
        while self._steering.urgent:
            yield from self._alone(self._steering.urgent.popleft())
        if SIZES not in self._settled:
            for name in self._sizes:
                yield from self._far(name)
        yield from self._pairs(queues)

    def _far(self, name: str) -> Iterator[Trial]:
        """Try the largest value of a size that the interpreter has time for, and that the kernel accepts."""
        # Together the sizes may take as long as two of the longest runs, which leaves time for the pairs.
        most_steps = self._trials.conditions.most_steps * min(1, 2 / len(self._sizes))
        for variation in far(name, self._origin, self._base, self._trials.device.type):
            if self._steering.expected_steps(name, variation.sizes[name]) > most_steps:
                continue
            trials = list(self._alone(variation))
            yield from trials
            if not trials or trials[-1].ending in (Ending.PASSED, Ending.FAULTY):
                return

    def _learn(self, outcome: Outcome | None) -> plan.Hints:
        launches = outcome.launches if outcome else ()
        constants = {n for each in launches for n in each.constants}
        self._found.configurations = max([1, *(len(each.configurations) for each in launches)])
        tile = _LARGEST_TILES[self._trials.device.type]
        scale = max(1, self._limits.budget // BUDGET)
        conditions = replace(
            self._trials.conditions,
            largest_block=max([_LARGEST_BLOCK, *constants]),
            largest_tile=max([tile, *(_TILE_GROWTH * prod(each.blocks) for each in launches)]),
            most_programs=max([_MOST_PROGRAMS * scale, *(each.programs for each in launches)]),
            most_steps=max(_MOST_STEPS * scale, 2 * outcome.trace.steps if outcome else 0),
            deadline=self._deadline,
        )
        self._trials = replace(self._trials, conditions=conditions)
        return plan.Hints(
            sorted((n for n in constants if 16 <= n <= 8192 and not n & n - 1), reverse=True),
            sorted({each.programs for each in launches if 1 < each.programs <= 1024}),
            sorted(n for n in literals_in(self._trials.function) - constants if 16 <= n <= 8192),
        )

    def _choose_base(self) -> Iterator[Trial]:
        options = {name: each for name, each in plan.ragged(self._origin).items() if name in self._sizes}
        together = {name: each[0] for name, each in options.items() if each[0] != self._sizes[name]}
        if together:
            yield (trial := self._try(Variation(together)))
            if trial.ending is Ending.PASSED:
                self._base = together
                return
        for name, values in options.items():
            for n in dict.fromkeys(each for each in values if each != self._sizes[name]):
                trials = list(self._alone(Variation({name: n}, about=name)))
                yield from trials
                if trials and trials[-1].ending is Ending.PASSED:
                    self._base[name] = trials[-1].variation.sizes[name]
                    break

    def _queues(self, hints: plan.Hints) -> dict[str, deque[Variation]]:
        space, example = self._origin.space, self._trials.example
        reference = example.reference
        written = example.writable() + [
            name for name, x in reference.arguments.tensors().items() if reference.returns(x)
        ]
        sizes = (
            plan.of_sizes(self._origin, self._base, hints, self._trials.device.type) if self._sizes else ()
        )
        configurations = range(1, self._found.configurations) if STATE not in self._limits.skip else ()
        queues = {
            SIZES: sizes,
            LENGTHS: self._varied(plan.of_lengths(space, hints)),
            VALUES: self._varied(plan.of_values(space, written, self._formula)),
            LAYOUTS: self._varied(plan.of_layouts(space, written)),
            INTEGERS: self._varied(plan.of_integers(space)),
            NUMBERS: self._varied(plan.of_numbers(space)),
            STATE: (Variation(configuration=each) for each in configurations),
        }
        return {kind: queue for kind, each in queues.items() if (queue := deque(each))}

    def _varied(self, edits: Iterable[Sequence[Edit]]) -> Iterator[Variation]:
        return (Variation(edits=tuple(each)) for each in edits if all(map(self._limits.allows, each)))

    def _pairs(self, queues: dict[str, deque[Variation]]) -> Iterator[Trial]:
        """Try two changes at once.

        Each pair takes two variations that are still untried, or ones that passed once those run out.
        """
        yield from (trial for each in queues.pop(STATE, ()) for trial in self._alone(each))
        tried: list[Variation] = []
        fruitless = 0
        for kinds in cycle(list(combinations(queues, 2)) or [tuple(queues)]):
            chosen = [
                (queues[kind].popleft(), True) if queues[kind] else (self._passed_one(kind), False)
                for kind in kinds
                if kind not in self._settled
            ]
            parts = [each for each, _ in chosen if each and each.about not in self._settled_sizes]
            fresh = [each for each, is_fresh in chosen if each and is_fresh]
            pair = sum(parts[1:], parts[0]) if len(parts) == 2 else None
            if not fresh and (pair is None or pair in tried):
                if (fruitless := fruitless + 1) > 4 * len(queues) ** 2:
                    return
                continue
            if pair is not None:
                tried.append(pair)
                trial = self._try(self._on_base(pair))
                if trial.ending in (Ending.PASSED, Ending.FAULTY):
                    yield trial
                    continue
                fruitless += not fresh
            # One of the two may be to blame, and must not keep the other from being tried.
            for each in fresh:
                yield from self._alone(each)
            if fruitless > 4 * len(queues) ** 2 or time.monotonic() > self._deadline:
                return

    def _passed_one(self, kind: str) -> Variation | None:
        if not (good := self._good.get(kind)):
            return None
        good.rotate(-1)
        return replace(good[-1], configuration=0)

    def _alone(self, variation: Variation) -> Iterator[Trial]:
        """Try it on the base. After a refusal of a size, try the nearest that is aligned in some way."""
        name = variation.about
        is_settled = variation.kind in self._settled or name in self._settled_sizes
        if is_settled or self._refusals[name] >= _MOST_REFUSALS:
            return
        yield (trial := self._try(variation := self._on_base(variation)))
        if not name or not _was_turned_down(trial):
            return
        n = variation.sizes[name]
        steps = [each for each in _ALIGNMENTS if each > self._alignments.get(name, 1)]
        options = {_odd_multiple(n, step): step for step in steps} | {1 << (n - 1).bit_length(): 0}
        for other, step in options.items():
            if other not in (n, self._sizes[name]) and other == self._origin.space.nearest(name, other):
                trial = self._try(replace(variation, sizes={**variation.sizes, name: other}))
                if not _was_turned_down(trial):
                    # A size of 1 may be refused for being too small, which says nothing about alignment.
                    if step and n > 1:
                        self._alignments[name] = step
                    yield trial
                    return
        self._refusals[name] += 1

    def _on_base(self, variation: Variation) -> Variation:
        if variation.configuration:
            return variation
        sizes, name = dict(self._base), variation.about
        if name:
            # A very large size comes with the others made smaller than the base, and they must stay so.
            sizes = {key: min(n, variation.sizes.get(key, n)) for key, n in sizes.items()}
            sizes[name] = _odd_multiple(variation.sizes[name], self._alignments.get(name, 0))
        return replace(variation, sizes=sizes)

    def _try(self, variation: Variation) -> Trial:
        if not variation.configuration and STATE not in self._limits.skip:
            variation = replace(variation, configuration=next(self._turns) % self._found.configurations)
        return self._trials(variation)


def _was_turned_down(trial: Trial) -> bool:
    fault = trial.outcome and trial.outcome.fault
    return trial.ending is Ending.REFUSED or bool(fault and fault.in_interpreter)


def _odd_multiple(n: int, step: int) -> int:
    """Round up to a multiple of `step` that twice the step does not divide, and so no larger tile does."""
    return (-(-n // step) | 1) * step if step else n


def _in_turn(queues: Sequence[deque[Variation]]) -> Iterator[Variation]:
    """Take from each queue in turn, and leave in them whatever is not asked for."""
    while any(queues):
        yield from (queue.popleft() for queue in queues if queue)
