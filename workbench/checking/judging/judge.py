"""The one judge, which gives its Verdict on a candidate's Outcome beside the reference's."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from workbench.checking.explaining import messages
from workbench.checking.explaining.hints import hint, on_approximations
from workbench.checking.judging import aggregate, bounds, contracts, exact, ulp
from workbench.checking.judging.error_stats import ErrorStats, error_stats, failures, mismatch_of
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.judging.tolerance import Source
from workbench.checking.reference.expected import ORACLE_BATCH, Expected, Output
from workbench.checking.running.outcome import Outcome
from workbench.checking.verdict import Verdict
from workbench.records.format import NOT_RUN, PASSED, WRONG

Named = Mapping[str, torch.Tensor]
Stats = Mapping[str, ErrorStats]

_MOST_DISPUTED = 1 << 17


def judge(outcome: Outcome, expected: Expected) -> Verdict:
    if outcome.fault:
        return Verdict(
            outcome.fault.status,
            outcome.fault.reason,
            expected.call,
            failure=outcome.fault,
            in_backward=outcome.fault.in_backward,
        )
    if outcome.race:
        race, other = outcome.race
        verdicts = [judge(each, expected) for each in (replace(outcome, race=None), other)]
        if verdicts[0].status == verdicts[1].status != WRONG or _are_wrong_alike(*verdicts):
            return verdicts[0]
        return Verdict(
            WRONG, f"{race.reason}, and not both values are within the tolerance", expected.call, failure=race
        )
    got = expected.outputs_of(outcome)
    if fault := form_fault(outcome, got, expected) or _argument_fault(outcome, expected):
        return Verdict(WRONG, fault, expected.call, in_backward=_is_only_of_gradients(got, expected))
    if not got:
        return _not_judged("the reference returns nothing and changes no argument", expected)
    if expected.call.incoming is not None and not any(x is not None for x in expected.call.incoming):
        return _not_judged("no result of the reference has a gradient", expected)
    named = {x.name: each.detach().to_dense() for x, each in zip(expected.outputs, got, strict=True)}
    verdict = compare(named, expected)
    if verdict.mismatches:
        verdict = replace(verdict, in_backward=all(each.is_gradient for each in verdict.mismatches))
    remark = hint(verdict.mismatches[0], expected, outcome.trace) if verdict.mismatches else ""
    if all(each.elementwise for each in expected.outputs):
        remark = f"{remark} {on_approximations(outcome.trace)}".strip()
    return replace(verdict, detail=f"{verdict.detail}. {remark}") if remark else verdict


def _is_only_of_gradients(got: list[Any], expected: Expected) -> bool:
    """Say whether an output of the wrong form is a gradient, and all others have the right form."""
    pairs = zip(expected.outputs, got, strict=True)
    return {x.role for x, each in pairs if exact.form_fault([each], [x.reference])} == {"gradient"}


def _are_wrong_alike(first: Verdict, second: Verdict) -> bool:
    """Say whether two runs have the same wrong elements, so that the race between them is not to blame."""
    pairs = list(zip(first.mismatches, second.mismatches, strict=False))
    return bool(pairs) and all(torch.equal(a.wrong, b.wrong) for a, b in pairs if a.output == b.output)


def compare(named: Named, expected: Expected) -> Verdict:
    """Judge the values of outputs whose form is right."""
    verdict = _compared(named, expected)
    if verdict.status == WRONG and all(map(_could_be_rounding, verdict.mismatches)):
        for measured in bounds.with_sensitivity(expected):
            if (verdict := _compared(named, measured)).status != WRONG:
                break
    return verdict


def _could_be_rounding(mismatch: Mismatch) -> bool:
    if mismatch.tolerance.source is Source.EXACT:
        return True
    return mismatch.tolerance.source is Source.MEASURED and bool(
        mismatch.got[mismatch.wrong].isfinite().all()
    )


def _compared(got: Named, expected: Expected) -> Verdict:
    candidate: dict[str, ErrorStats] = defaultdict(ErrorStats)
    reference: dict[str, ErrorStats] = defaultdict(ErrorStats)
    judged: dict[str, Output] = {}
    for part, values in _parts(expected, got):
        references = {each.name: each.reference for each in part.outputs}
        for output in part.outputs:
            if expected.random and output.tolerance.source is not Source.PREDICATE:
                return _not_judged(_random(output), expected)
            judged[output.name] = output
            candidate[output.name] += error_stats(values, output, part)
            if not (part.blind or part.example):
                reference[output.name] += error_stats(references, output, part)
        excused = part.outputs[0].tolerance.ulps == math.inf
        if any(each.failing or (each.special and excused) for each in candidate.values()):
            break
    whole = replace(expected, outputs=tuple(judged.values()))
    verdict = verdict_on(candidate, reference, whole)
    if verdict.status != PASSED:
        return verdict
    for output in whole.outputs:
        bound = output.tolerance.bound
        if exact.same([got[output.name]], [output.reference]):
            continue
        if bound and (excess := aggregate.excess(got[output.name], bound, output.before)):
            differing = exact.differing(got[output.name], output.right)
            mismatch = replace(mismatch_of(got[output.name], differing, output, whole), excess=excess)
            detail = messages.of_mismatch(mismatch, 0, 0)
            return replace(verdict, status=WRONG, detail=detail, call=expected.call, mismatches=(mismatch,))
    if blank := _accepting_blanks(got, whole):
        what = "zeros" if blank.before is None else "an unchanged argument"
        return _not_judged(
            f"the tolerance of {blank.name}, {blank.tolerance}, from {blank.tolerance.source.value}, "
            f"would accept {what}",
            expected,
        )
    return verdict


def verdict_on(candidate: Stats, reference: Stats, expected: Expected) -> Verdict:
    def total(stats: Stats, gradients: bool) -> ErrorStats:
        chosen = [
            stats[x.name] for x in expected.outputs if (x.role == "gradient") == gradients and x.name in stats
        ]
        whole = sum(chosen, ErrorStats())
        return replace(whole, inputs=chosen[0].inputs, errors=chosen[0].errors) if chosen else whole

    def held_to(gradients: bool) -> str:
        names = defaultdict(list)
        for x in expected.outputs:
            if (x.role == "gradient") == gradients:
                names[str(x.tolerance)].append(x.name)
        return "; ".join(f"{', '.join(x)}: " * (len(names) > 1) + limit for limit, x in names.items())

    forward, backward = ((total(candidate, each), total(reference, each)) for each in (False, True))
    verdict = Verdict(
        PASSED, "", None, *forward, gradients=backward, tolerances=(held_to(False), held_to(True))
    )
    if wrong := [(each, each.mismatch) for each in candidate.values() if each.mismatch]:
        stats, first = wrong[0]
        detail = messages.of_mismatch(first, stats.failing, stats.inputs)
        mismatches = tuple(mismatch for _, mismatch in wrong)
        return replace(verdict, status=WRONG, detail=detail, call=expected.call, mismatches=mismatches)
    if all(each.elementwise for each in expected.outputs):
        allowed = "; ".join(dict.fromkeys(map(str, expected.tolerances)))
        detail = f"{verdict.candidate.inputs} inputs, {allowed} allowed; {verdict.candidate}"
        return replace(
            verdict, detail=detail + f" (the reference: {verdict.reference})" * bool(verdict.reference.inputs)
        )
    sentences = [
        f"{x.name}: {candidate[x.name].inputs} elements "
        + (
            "meet your predicate"
            if x.tolerance.source is Source.PREDICATE
            else f"within {x.tolerance}, from {x.tolerance.source.value}"
        )
        for x in expected.outputs
    ]
    return replace(verdict, detail="; ".join(sentences))


def form_fault(outcome: Outcome, got: list[Any], expected: Expected) -> str | None:
    results, wanted = expected.results_of(outcome), expected.reference.results
    if wanted and not results:
        return "returned None; if it writes its result into an argument, name that with result_in="
    if len(results) != len(wanted):
        return f"returned {len(results)} outputs, wanted {len(wanted)}"
    for output, each in zip(expected.outputs, got, strict=True):
        if each is None and outcome.has_graph:
            return f"{output.name} is missing: the backward pass returns None for it"
        if each is None:
            return (
                f"{output.name} is missing. A kernel's backward pass needs a torch.autograd.Function; "
                "to leave an input out, set requires_grad on the others alone"
            )
        if fault := exact.form_fault([each], [output.reference]):
            return fault.replace("the result", output.name)
    out = None if "out" in expected.call.kwargs else outcome.arguments.kwargs.get("out")
    targets = zip(results, () if out is None else exact.as_outputs(out), strict=False)
    if any(result.data_ptr() != target.data_ptr() for result, target in targets):
        return "the result is not the tensor passed as out="
    return None


def _argument_fault(outcome: Outcome, expected: Expected) -> str | None:
    """An argument that is an output has a tolerance, and every other must be as the reference leaves it."""
    given, after = (expected.given or expected.call).tensors(), outcome.arguments.tensors()
    results, free = expected.results_of(outcome), expected.writable()
    changed: dict[str, int | str] = {}
    for name, left in expected.reference.arguments.tensors().items():
        poisoned = expected.given and exact.same([left], [expected.call.tensors()[name]])
        wanted = given[name] if expected.blind or poisoned else left
        returned = any(after[name] is each for each in results) and expected.reference.returns(left)
        if name not in free and not returned and not exact.same([after[name]], [wanted]):
            if not exact.same([wanted], [given[name]]):
                return f"{name} is not as the reference leaves it"
            key = name.partition("[")[0]
            positions = {expected.call.name_of(i): i for i in range(len(expected.call.args))}
            changed[name] = positions.get(key, key)
    if not (keys := tuple(dict.fromkeys(changed.values()))):
        return None
    declared = f"overwrites={keys if len(keys) > 1 else keys[0]!r}"
    return (
        f"{' and '.join(changed)} {'were' if len(changed) > 1 else 'was'} changed; "
        f"if that may be, declare {declared}"
    )


def _accepting_blanks(got: Named, expected: Expected) -> Output | None:
    """Find an output on which a kernel that does nothing would pass, although there is something to do.

    A gradient may be all rounding error, as that of a bias before a norm is. Another must then tell.
    """

    def accepts(output: Output) -> bool:
        if output.elementwise or output.tolerance.ulps == math.inf or output.tolerance.source is Source.NAN:
            return False
        blank = torch.zeros_like(output.right) if output.before is None else output.before
        errors = expected.errors(blank, output)
        differs = (
            bool((blank.double() != output.right.double()).any())
            if not blank.is_complex()
            else bool(errors.any())
        )
        if not differs or failures({**got, output.name: blank}, errors, output, expected).any():
            return False
        return not (output.tolerance.bound and aggregate.excess(blank, output.tolerance.bound, output.before))

    gradients = [each for each in expected.outputs if each.role == "gradient"]
    found = next((each for each in expected.outputs if each.role != "gradient" and accepts(each)), None)
    return found or (gradients[0] if gradients and all(map(accepts, gradients)) else None)


def _not_judged(reason: str, expected: Expected) -> Verdict:
    return Verdict(NOT_RUN, f"it cannot be judged: {reason}", expected.call)


def _random(output: Output) -> str:
    form = f"{{{output.name!r}: predicate}}" if output.role == "gradient" else "predicate"
    return (
        f"the reference is random. Say what must hold with contract={form}, "
        f"a function of {output.name} and the arguments"
    )


def _parts(expected: Expected, got: Named) -> Iterator[tuple[Expected, Named]]:
    """Yield what is known in full, and then the batches that the oracle is asked for."""
    if known := tuple(each for each in expected.outputs if each.exact is not None):
        yield contracts.applied(replace(expected, outputs=known)), got
    pending = replace(expected, outputs=tuple(each for each in expected.outputs if each.exact is None))
    for positions in _for_the_oracle(pending, got) if pending.outputs else ():
        part = pending.at(positions).learnt()
        pending = pending.holding(part.tolerances)
        values = exact.picked(
            [got[x.name] for x in part.outputs], pending.outputs[0].reference.shape, positions
        )
        yield contracts.applied(part), {x.name: each for x, each in zip(part.outputs, values, strict=True)}


def _for_the_oracle(expected: Expected, got: Named) -> Iterator[torch.Tensor]:
    """Yield the positions to give the oracle, which is too slow for them all.

    They are a random sample, the largest differences from the reference, and every special mismatch.
    """
    count = expected.outputs[0].reference.numel()
    sample = torch.randint(count, (ORACLE_BATCH,), generator=torch.Generator().manual_seed(0))
    for output in expected.outputs:
        gaps = ulp.distance(got[output.name], output.reference, expected.operator.nan_sign).flatten()
        furthest = gaps.nan_to_num(posinf=0).topk(ORACLE_BATCH)
        yield torch.cat([furthest.indices[furthest.values > 0].cpu(), sample])
        yield from filter(len, gaps.isinf().nonzero().flatten()[:_MOST_DISPUTED].split(ORACLE_BATCH))
