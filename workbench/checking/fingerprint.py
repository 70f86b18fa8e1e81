"""What a candidate runs on a case, as a hash. With an equal one, an earlier check still holds."""

from contextlib import suppress
from functools import partial
from itertools import count

import torch

from workbench.backend import trace
from workbench.calls.call import Call
from workbench.calls.case import Case
from workbench.checking.candidate import Candidate, HardInputs
from workbench.checking.checker import Checker
from workbench.checking.judging import exact
from workbench.checking.running.outcome import evaluate
from workbench.checking.variations.exhaustive import chunks
from workbench.provenance.source import source_of


def fingerprint(checker: Checker, candidate: Candidate, row: Case | HardInputs) -> str | None:
    """Hash what a candidate runs on a case, or on a chunk of all its inputs, with their values."""
    operator, device = candidate.operator, checker.device
    on_cpu = device.type == "cpu"
    if isinstance(row, Case):
        call = checker.build_with_out(operator, row)
    else:
        call = Call(*next(chunks(row.dtype, operator.input_count(), device)))
    with suppress(Exception):  # Whatever it raises is for the check to report.
        sums = [int(exact.bits(x).sum()) for x in call.tensors().values() if not x.is_complex()]
        calls = (
            partial(evaluate, candidate.function, call.copy("meta" if on_cpu else None)) for _ in count()
        )
        with torch.cuda.device(-1 if on_cpu else device):
            ran = trace.fingerprint(calls, device)
        return ran and source_of((ran, sums)).hash
    return None
