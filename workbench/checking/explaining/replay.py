"""Running a call again in the interpreter, also one that failed on a GPU."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from workbench.backend.interpreter import PROCESSORS
from workbench.backend.interpreter.recording import Access, Recording, recording
from workbench.backend.interpreter.trace import TooSlow
from workbench.calls.call import Function
from workbench.checking.judging.judge import judge
from workbench.checking.reference.expected import Expected
from workbench.checking.running.outcome import Outcome, with_out
from workbench.checking.running.run import Conditions, run_fenced
from workbench.checking.verdict import Verdict

_CPU = torch.device("cpu")
_MOST_PROGRAMS, _MOST_STEPS, _MOST_ELEMENTS = 600, 4000, 1 << 22


class Replay(NamedTuple):
    verdict: Verdict
    outcome: Outcome
    expected: Expected
    recording: Recording

    def addresses_of(self, output: str) -> np.ndarray:
        """Give the address that each element of an output had in the run."""
        names = [each.name for each in self.expected.outputs]
        x = self.expected.outputs_of(self.outcome)[names.index(output)]
        if x.layout != torch.strided:
            return np.zeros(x.shape, np.int64)
        offsets = sum(np.ix_(*(np.arange(n) * step for n, step in zip(x.shape, x.stride(), strict=True))))
        return np.asarray(x.data_ptr() + x.itemsize * offsets)

    def writers_of(self, output: str) -> tuple[np.ndarray, list[Access]]:
        """Return the stores, and for each element the position of the last that wrote it, or else -1."""
        addresses = self.addresses_of(output)
        stores = [each for each in self.recording.accesses if each.is_store]
        flat, writers = addresses.ravel(), np.full(addresses.size, -1)
        order = np.argsort(flat)
        for position, store in enumerate(stores if flat.size else ()):
            written = store.addresses[store.mask]
            places = order[np.searchsorted(flat, written, sorter=order).clip(max=flat.size - 1)]
            writers[places[flat[places] == written]] = position
        return writers.reshape(addresses.shape), stores


@dataclass(frozen=True)
class Replayer:
    """With `out`, the function is given `out=`. It is told of a GPU with so many `processors`."""

    function: Function
    configuration: int = 0
    out: bool = False
    processors: int = PROCESSORS

    def __call__(self, expected: Expected, records: bool = True) -> Replay | None:
        """Return None if the call is too large for the interpreter."""
        call = expected.given or expected.call
        if any(x.numel() > _MOST_ELEMENTS for x in call.tensors().values()):
            return None
        call = with_out(call, expected.reference.results) if self.out else call
        device = next((x.device for x in call.tensors().values() if x.is_cuda), None)
        conditions = Conditions(
            self.configuration,
            most_programs=_MOST_PROGRAMS,
            most_steps=_MOST_STEPS,
            processors=self.processors,
        )
        with warnings.catch_warnings(action="ignore"):
            try:
                with (
                    recording() if records else nullcontext(Recording()) as record,
                ):
                    outcome = run_fenced(self.function, call.copy(_CPU), _CPU, conditions=conditions)
            except TooSlow:
                return None
            verdict = judge(_moved(outcome, device) if device else outcome, expected)
        return Replay(verdict, outcome, expected, record)


def _moved(outcome: Outcome, device: torch.device) -> Outcome:
    """Move an outcome to a device. It goes as one call, so a result that is an argument stays one."""
    arguments = outcome.arguments
    whole = arguments.changed(args=(arguments.args, outcome.returned, dict(outcome.gradients))).copy(device)
    args, returned, gradients = whole.args
    race = outcome.race and (outcome.race[0], _moved(outcome.race[1], device))
    return replace(
        outcome, arguments=whole.changed(args=args), returned=returned, gradients=gradients, race=race
    )
