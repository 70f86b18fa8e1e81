"""All 2^32 inputs, a chunk at a time. A fast screen proposes the results, and the oracle settles doubts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pandas as pd
import torch

from workbench.calls.call import Call, Function
from workbench.checking.judging import exact
from workbench.checking.judging.error_stats import ErrorStats, error_stats, failures
from workbench.checking.judging.exact import Tensors
from workbench.checking.judging.judge import judge, verdict_on
from workbench.checking.judging.mismatch import magnitude
from workbench.checking.judging.tolerance import Source
from workbench.checking.reference import oracles
from workbench.checking.reference.expected import ORACLE_BATCH, Expected
from workbench.checking.running.outcome import evaluate
from workbench.checking.running.run import run
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.progress import progress

CHUNK = 1 << 25
_RUN = 1 << 16
# A float64 result this near a tie could round either way: 64 ULP, far more than a library's error.
_CLOSE = 2.0**-46
_MOST_DOUBTS_IN_A_CHUNK = 1 << 17


def applies(call: Call) -> bool:
    return sum(x.itemsize for x in call.args) == 4


def chunks(dtype: torch.dtype, count: int, device: torch.device) -> Iterator[list[torch.Tensor]]:
    """Yield every 32-bit pattern, cut into `count` inputs, of which the first changes slowest."""
    for start in range(-(1 << 31), 1 << 31, CHUNK):
        patterns = torch.arange(CHUNK, dtype=torch.int32, device=device) + start
        yield [x.contiguous() for x in reversed(patterns.view(dtype).view(CHUNK, count).unbind(1))]


def check(function: Function, sweep: Expected, device: torch.device) -> Verdict:
    """Judge every input. The verdict's table has the worst errors of each run of neighbours."""
    # Where the reference's errors set the tolerance, all of them have to be known first.
    for chunk in _screened(sweep, device) if sweep.tolerances[0].source is Source.REFERENCE else ():
        sweep = sweep.holding(chunk.holding(sweep.tolerances).learnt().tolerances)
    candidate, reference, rows = ErrorStats(), ErrorStats(), []
    for chunk in _screened(sweep, device):
        outcome = run(function, chunk.call.copy(), device)
        if not outcome.fault and not exact.form_fault(
            got := chunk.outputs_of(outcome), chunk.reference.results
        ):
            _settle_worst(chunk, got, candidate.worst)
            _settle_failures(chunk, got)
        verdict = judge(outcome, chunk)
        if not verdict and not verdict.candidate.failing:
            return verdict
        candidate, reference = candidate + verdict.candidate, reference + verdict.reference
        sides = (each.errors for each in (verdict.candidate, verdict.reference))
        worst = [errors.view(-1, _RUN).amax(1) for errors in sides if errors is not None]
        rows.append(torch.stack([chunk.call.args[0][_RUN // 2 :: _RUN].double(), *worst]).cpu())
    table = pd.DataFrame(torch.cat(rows, 1).T.numpy(), columns=["input", "ours", "reference"])
    first = sweep.outputs[0].name
    return replace(verdict_on({first: candidate}, {first: reference}, sweep), call=None, errors=table)


def _screened(sweep: Expected, device: torch.device) -> Iterable[Expected]:
    """Yield each chunk with the reference's results for exact ones, corrected where they are in doubt."""
    reference, in_float64, worst = sweep.operator.reference, _closer_in_float64(sweep), 0.0
    every = chunks(sweep.call.args[0].dtype, len(sweep.call.args), device)
    for inputs in progress(every, "all inputs", total=(1 << 32) // CHUNK, unit="chunk"):
        outputs = evaluate(reference, call := Call(*inputs)).results
        precise = oracles.in_float64(reference, call) if in_float64 else outputs
        chunk = sweep.on(call, outputs, [x.clone() for x in oracles.rounded(precise, outputs)])
        if sweep.operator.oracle:
            if in_float64:
                below, above = (
                    oracles.rounded([x * (1 + e) for x in precise], outputs) for e in (-_CLOSE, _CLOSE)
                )
                for pair in zip(below, above, strict=True):
                    _settle(chunk, exact.differing(*pair).nonzero().flatten())
            _settle_worst(chunk, outputs, worst)
            errors = map(chunk.errors, outputs, chunk.outputs)
            worst = max(worst, *(float(each.nan_to_num(posinf=0).max()) for each in errors))
        yield chunk


def _closer_in_float64(sweep: Expected) -> bool:
    if not sweep.dtype.is_floating_point:
        return False
    outputs, right, nan_sign = sweep.reference.results, sweep.outputs[0].right, sweep.operator.nan_sign
    try:
        wide = oracles.rounded(oracles.in_float64(sweep.operator.reference, sweep.call), outputs)
    except (RuntimeError, TypeError):
        return False
    wide_misses, misses = (int(exact.differing(each[0], right, nan_sign).sum()) for each in (wide, outputs))
    return wide_misses <= misses


def _settle_worst(chunk: Expected, results: Tensors, worst_so_far: float) -> None:
    """Have the oracle confirm each new worst error."""
    for errors in map(chunk.errors, results, chunk.outputs):
        runs = errors.nan_to_num(posinf=0).view(-1, _RUN).max(1)
        beyond = (runs.values > worst_so_far).nonzero().flatten()
        _settle(chunk, beyond * _RUN + runs.indices[beyond])


def _settle_failures(chunk: Expected, results: Tensors) -> None:
    """The oracle goes through the failures from the smallest, until it confirms one."""
    for position, (got, output) in enumerate(zip(results, chunk.outputs, strict=True)):
        doubts = failures({output.name: got}, chunk.errors(got, output), output, chunk).nonzero().flatten()
        if not (len(doubts) and chunk.operator.oracle):
            continue
        doubts = doubts[magnitude([x[doubts] for x in chunk.call.args]).argsort()]
        for count, batch in enumerate(doubts.split(ORACLE_BATCH)):
            if count * ORACLE_BATCH >= _MOST_DOUBTS_IN_A_CHUNK:
                raise BadInput("the reference is wrong too often to screen an exhaustive check")
            _settle(chunk, batch)
            part, [values] = chunk.at(batch), exact.picked([got], got.shape, batch)
            if error_stats({output.name: values}, part.outputs[position], part).failing:
                break


def _settle(chunk: Expected, positions: torch.Tensor) -> None:
    """Replace the reference's results at these positions with the oracle's."""
    if chunk.operator.oracle and len(positions):
        settled = oracles.from_oracle(
            chunk.operator.oracle, chunk.at(positions).call.args, chunk.reference.results
        )
        for output, right in zip(chunk.outputs, settled, strict=True):
            exact.bits(output.right)[positions] = exact.bits(right)
