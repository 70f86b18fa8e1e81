"""The behaviour of a candidate on one row, by which a check on one device vouches for another's result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from workbench.backend.device import chip_of, seeded
from workbench.backend.emulation import pretending
from workbench.backend.emulation.placing import AllOnTheGpu
from workbench.calls.case import Case
from workbench.checking.candidate import Candidate, HardInputs
from workbench.checking.checker import Checker
from workbench.checking.running.outcome import backward, variables
from workbench.provenance import behaviour
from workbench.provenance.source import users_hash
from workbench.study.contract import contract_of

_CPU, _META = torch.device("cpu"), torch.device("meta")
_SIDE = 64


def behaviour_of(checker: Checker, candidate: Candidate, row: Case | HardInputs) -> str | None:
    """Digest a run of the candidate and the reference, with all else that a verdict rests on.

    The case has its real size, on meta tensors. Code that reads values cannot run on those, and gets the
    interpreter's form of the case. If that fails too, nothing can vouch for the result.
    """
    operator = candidate.operator
    if isinstance(row, HardInputs):
        case = Case(row.dtype, (_SIDE,) * len(row.shape or [_SIDE]))
    else:
        case = next(each for each in candidate.cases if each.name == row.name)
    judges = [operator.reference, operator.oracle, operator.hard_inputs, case.build]
    own = [each for each in judges if not str(getattr(each, "__module__", "")).startswith("workbench.")]
    setup: tuple[Any, ...] = (users_hash(own), contract_of(candidate), case.as_data(), checker.seed)
    if operator.signature:
        setup += (repr(operator.signature),)
    for device in (_META, _CPU):
        with suppress(Exception):  # Whatever it raises on a real device is for the check to report.
            there = replace(checker, device=device)
            if device == _CPU:
                [case] = there.cases(replace(candidate, cases=[case], known={}))
            ran = behaviour.digest(partial(_run, there, candidate, case), bool(candidate.source.kernels))
            return users_hash((ran, setup))
    return None


def _run(checker: Checker, candidate: Candidate, case: Case, recording: behaviour.Recording) -> None:
    operator = candidate.operator
    with seeded(_CPU, checker.seed):
        if case.build:
            with recording():
                case.build(checker.device, **case.sizes or {})
        call = checker.build(operator, case)
        # On the CPU some integers make torch trap, so a reference that has an oracle gets ones.
        blind = operator.oracle and not any(x.is_floating_point() for x in call.tensors().values())
        for function, given in (
            (operator.reference, call.map(torch.ones_like) if blind else call.copy()),
            (candidate.function, call),
        ):
            placing = AllOnTheGpu(checker.device.type)
            with recording(), torch.enable_grad(), pretending(chip_of(_CPU), placing=placing):
                backward(given, variables(given), given.bind(function)())
