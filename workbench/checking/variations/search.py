"""Trying the variations of an example until one fails, and shrinking that one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice

import torch

from workbench.backend.launches import Launch, steering
from workbench.calls.call import Call, Function
from workbench.calls.sizes import Sizes
from workbench.checking.judging import exact
from workbench.checking.judging.judge import judge
from workbench.checking.judging.tolerance import Tolerance, near
from workbench.checking.operator import Ulps
from workbench.checking.reference.asking import expect
from workbench.checking.reference.expected import Expected, Output
from workbench.checking.running.outcome import evaluate, run_fenced, with_incoming, with_out
from workbench.checking.variations import edits as changes
from workbench.checking.variations import plan as variations
from workbench.checking.variations.legality import Legality, is_meaningful
from workbench.checking.variations.plan import (
    INTEGERS,
    KINDS,
    LAYOUTS,
    SIZES,
    STATE,
    VALUES,
    Limits,
    Variation,
)
from workbench.checking.verdict import Verdict
from workbench.progress import progress
from workbench.records.format import FAILED, NOT_RUN, WRONG

# A launch past these limits would take the interpreter, or the compiler, longer than all the rest.
_MOST_PROGRAMS = 140
_LARGEST_BLOCK = 1 << 14
_REFUSED, _MOST_REASON = "refused", 120


class _TooLarge(BaseException):
    """It passes through a launcher's own handlers."""


class Search:
    """`start` has an elementwise operator's tolerances, whose hard values its sweep has covered.

    out: whether the candidate is given `out=`.
    """

    def __init__(
        self,
        function: Function,
        example: Expected,
        sizes: Sizes,
        legality: Legality,
        limits: Limits,
        device: torch.device,
        *,
        seed: int = 0,
        ulps: Ulps = None,
        start: tuple[Tolerance, ...] = (),
        elementwise: bool = False,
        out: bool = False,
    ) -> None:
        self._function, self._example, self._legality, self._device = function, example, legality, device
        self._limits, self._seed, self._ulps, self._start, self._out = limits, seed, ulps, start, out
        # A predicate on random results may be a statistic, which needs the example's many values.
        self._skipped = {*limits.skip, *[VALUES] * bool(start), *[SIZES, VALUES, INTEGERS] * example.random}
        self._sizes = sizes.without(sizes.given if SIZES in self._skipped else limits.pin)
        reference = example.reference
        returned = [name for name, x in reference.arguments.tensors().items() if reference.returns(x)]
        self._changes = variations.of_changes(example.call, example.writable() + returned, elementwise)
        self._launches: list[Launch] = []
        self._tried: Counter[str] = Counter()
        self._refused: list[str] = []
        self._base: dict[str, int] = {}

    def verdict(self, on_example: Verdict) -> Verdict:
        """Go on from a pass of the example to the variations, or shrink its failure."""
        if on_example.status == WRONG:
            return self._shrunk(Variation(STATE), on_example, "")
        if not on_example or not self._limits.budget:
            return on_example
        with progress(None, "variations", total=self._limits.budget) as bar:
            for variation, verdict in self._verdicts():
                if verdict.status in (WRONG, FAILED):
                    return self._explained(variation, verdict)
                if verdict.status == _REFUSED:
                    self._refused.append(f"{self._described(variation)} ({verdict.detail})")
                self._tried[variation.kind] += bool(verdict)
                bar.update(bool(verdict))
                if self._tried.total() >= self._limits.budget:
                    break
        tried = {kind: self._tried[kind] for kind in KINDS if self._tried[kind]}
        detail = f"{on_example.detail}. {self._tried.total()} variations passed"
        detail += f": {', '.join(f'{n} of {kind}' for kind, n in tried.items())}" * bool(tried)
        if self._refused:
            detail += f". It refused {len(self._refused)}, such as {self._refused[0]}"
        return replace(on_example, detail=detail, variations=tried, refused=tuple(self._refused))

    def rebuilt(self, sizes: Mapping[str, int], text: str) -> Call | None:
        known = [
            Variation(kind, sizes, x)
            for kind, every in self._changes.items()
            for x in every
            if x.text == text
        ]
        return self._call(known[0] if known else Variation(SIZES, sizes))

    def _verdicts(self) -> Iterator[tuple[Variation, Verdict]]:
        turns = count()

        def tried(variation: Variation) -> tuple[Variation, Verdict]:
            if variation.configuration is None:
                variation = replace(variation, configuration=0 if STATE in self._skipped else next(turns))
            return variation, self._try(variation)

        # The first run also shows the kernel's blocks, grids and configurations.
        first = tried(Variation(STATE))
        launches = list(self._launches)
        if STATE not in self._skipped:
            yield first
            yield from (tried(Variation(STATE, change=each)) for each in self._changes[STATE])
        # Small ragged sizes show tails and padding, and make all that follows quick.
        options = variations.ragged(self._sizes)
        for attempt in [{name: each[0] for name, each in options.items()}] * bool(options):
            yield (found := tried(Variation(SIZES, attempt)))
            self._base = attempt if found[1] else {}
        for name, each in options.items() if not self._base else ():
            for size in dict.fromkeys(n for n in each if n != self._sizes.given[name]):
                yield (found := tried(Variation(SIZES, self._base | {name: size}, about=name)))
                if found[1]:
                    self._base[name] = size
                    break

        kind, queues = self._device.type, []
        queues.append(variations.of_sizes(self._sizes, self._base, launches, kind))
        queues += [
            iter([Variation(k, self._base, x) for x in self._changes[k]]) for k in (VALUES, LAYOUTS, INTEGERS)
        ]
        configurations = max([1, *(len(each.configurations) for each in launches)])
        queues.append(Variation(STATE, configuration=each) for each in range(1, configurations))
        queue = (each for each in variations.in_turn(*queues) if each.kind not in self._skipped)
        yield from map(tried, islice(queue, self._limits.budget // 3))
        for name in self._sizes.given:
            for variation in variations.far(
                name, self._sizes, self._base, self._legality, self._example.call, kind
            ):
                yield (found := tried(variation))
                if found[1]:
                    break
        yield from map(tried, queue)

    def _try(self, variation: Variation) -> Verdict:
        """A variation that is no fair test is "not run"."""
        expected = self._expected(variation)
        if expected is None:
            return Verdict(NOT_RUN, "")
        call = with_out(expected.call, expected.reference.results) if self._out else expected.call
        note = (
            self._launches.append if expected is self._example or not variation.sizes else self._require_quick
        )
        try:
            outcome = run_fenced(
                self._function, call, self._device, within=steering(variation.configuration or 0, note)
            )
        except _TooLarge:
            return Verdict(NOT_RUN, "")
        if outcome.fault and outcome.refused and expected is not self._example:
            return Verdict(_REFUSED, outcome.fault[1].strip().splitlines()[-1][:_MOST_REASON])
        return judge(outcome, expected)

    def _require_quick(self, launch: Launch) -> None:
        usual = max((n for each in self._launches for n in each.constants), default=0)
        many = launch.programs > _MOST_PROGRAMS * max(1, self._limits.budget // variations.BUDGET)
        if (many and self._device.type == "cpu") or any(
            n > max(usual, _LARGEST_BLOCK) and not n & n - 1 for n in launch.constants
        ):
            raise _TooLarge

    def _call(self, variation: Variation) -> Call | None:
        """A layout applies to the incoming gradient too, so it comes after that is drawn."""
        call = self._sizes.at(variation.sizes) if variation.sizes else self._example.call
        if any(x.numel() > variations.most_elements(self._example.call) for x in call.tensors().values()):
            return None
        late = variation.kind == LAYOUTS
        early = variation.change.apply(call) if variation.change and not late else call
        if early is None or not self._legality.accepts(early):
            return None
        call = with_incoming(self._example.operator.reference, early.changed(incoming=None), self._seed)
        return variation.change.apply(call) if variation.change and late else call

    def _expected(self, variation: Variation) -> Expected | None:
        example, text = self._example, variation.change.text if variation.change else ""
        if not variation.sizes and not text:
            return example
        # Whatever the reference, a predicate or a case's own function raises makes the variation illegal.
        with suppress(Exception):
            if (call := self._call(variation)) is None or not self._is_special(variation):
                return None
            finely = variation.kind == STATE and not variation.sizes
            expected = expect(
                example.operator, call, self._ulps, self._start, example=None if finely else example
            )
            if text.startswith(changes.FOR_ZEROS) and self._is_scratch(variation, expected):
                return None
            if text.startswith(changes.HARD):
                return _where_stable(expected, example)
            return (
                expected
                if is_meaningful(expected) and judge(expected.reference, expected.as_pure())
                else None
            )
        return None

    def _is_scratch(self, variation: Variation, expected: Expected) -> bool:
        """Zeros that make no difference to the reference are a buffer, which a kernel may need zeroed."""
        call = self._call(replace(variation, change=None))
        return call is None or exact.same(
            evaluate(expected.operator.reference, call.copy()).results, expected.reference.results
        )

    def _is_special(self, variation: Variation) -> bool:
        """A negative index is a special value only if the reference rejects its neighbour."""
        value, _, name = variation.change.text.partition(" in ") if variation.change else ("", "", "")
        if variation.kind != INTEGERS or not value.startswith("-"):
            return True
        neighbour = changes.with_special(name, int(value) - 1, self._sizes.at(variation.sizes))
        return neighbour is None or not self._legality.accepts(neighbour)

    def _explained(self, variation: Variation, verdict: Verdict) -> Verdict:
        most = max([1, *(len(x.configurations) for x in self._launches)])
        fault = "is wrong" if verdict.status == WRONG else "fails"
        place = (variation.configuration or 0) % most
        if place and verdict.status == WRONG and self._try(replace(variation, configuration=0)):
            detail = f"It passes in its first configuration, and is wrong in number {place + 1} of {most}"
            told = replace(verdict, detail=f"{detail}: {verdict.detail.rstrip('.')}.")
            return self._shrunk(variation, told, " skip='state' tries the first alone.")
        if variation.kind == SIZES and not variation.about and verdict.status == WRONG:
            for name, size in variation.sizes.items():
                alone = replace(variation, sizes={name: size}, about=name)
                if (found := self._try(alone)).status == WRONG:
                    variation, verdict = alone, found
                    break
        if name := variation.about:
            size = self._sizes.given[name]
            sentence = f"It passes where {name} is {size}, and {fault} where it is {variation.sizes[name]}"
            way_out = f"pin={size if name.startswith('dimension ') else name!r} keeps that size"
        else:
            sentence = f"It passes on the example, and {fault} with {self._described(variation)}"
            way_out = f"skip={variation.kind!r} leaves such variations out"
        told = replace(verdict, detail=f"{sentence}: {verdict.detail.rstrip('.')}.")
        return self._shrunk(variation, told, f" If that is never asked of it, {way_out}.")

    def _shrunk(self, variation: Variation, verdict: Verdict, way_out: str) -> Verdict:
        """Make each size in turn as small as still shows the fault."""
        call = verdict.call
        # A wrong kernel may have crashed the GPU, and then nothing more can run.
        for name, given in (
            self._sizes.given.items() if verdict.status == WRONG and self._limits.budget else ()
        ):
            size = variation.sizes.get(name, given)
            for smaller in sorted(
                {n for n in (1, 2, 3, size // 16 + 1, size // 4 + 1, size // 2 + 1) if n < size}
            ):
                attempt = replace(variation, sizes={**variation.sizes, name: smaller})
                if (found := self._try(attempt)).status == WRONG:
                    variation, call = attempt, found.call
                    break
        recipe = {
            "sizes": dict(variation.sizes),
            "variation": variation.change.text if variation.change else "",
        }
        shown = f" The smallest call found to show it is {call}." * bool(
            variation.sizes and len(str(call)) < 300
        )
        detail = verdict.detail + "." * bool(shown and not verdict.detail.endswith("."))
        return replace(verdict, detail=detail + shown + way_out, call=call, recipe=recipe)

    def _described(self, variation: Variation) -> str:
        if variation.change:
            return variation.change.text
        changed = {name: n for name, n in variation.sizes.items() if n != self._sizes.given[name]}
        sizes = " and ".join(f"{name} at {n}" for name, n in changed.items() if variation.about in ("", name))
        return sizes or ("another configuration" if variation.configuration else "poison in new memory")


def _where_stable(expected: Expected, example: Expected) -> Expected:
    """Hard values span all sizes, so each element is held to its own, or to the example's tolerance."""

    def tolerance(output: Output, usual: Output) -> Tolerance:
        if not output.reference.is_floating_point():
            return output.tolerance
        gaps = (output.reference.double() - output.right.double()).abs()
        own = Tolerance(output.tolerance.ulps * 8, output.tolerance.source, 4 * usual.tolerance.absolute)
        return own.allowing(near(output.right, 4 * gaps)).allowing(lambda *_: ~gaps.isfinite())

    return expected.holding(map(tolerance, expected.outputs, example.outputs))
