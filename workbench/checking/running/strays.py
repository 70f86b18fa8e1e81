"""On a GPU, looking in the interpreter for the faults that leave no mark on the results.

A load just past a tensor reads its neighbour, and two programs that race mostly end in the same order. Both
pass on a GPU until the day that they do not. The interpreter sees the access itself.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from workbench.backend.interpreter import PROCESSORS
from workbench.backend.interpreter.trace import TooSlow
from workbench.calls.call import Call, Function
from workbench.checking.running.failure import Failure
from workbench.checking.running.run import Conditions, run
from workbench.records.format import WRONG

_CPU = torch.device("cpu")
_MOST_ELEMENTS = 1 << 20
_SMALL = Conditions(most_programs=140, most_steps=1000, processors=PROCESSORS)


@dataclass
class Strays:
    """A GPU's check gives the interpreter a few calls, and as many as it takes to shrink a fault."""

    calls: int = 4
    seconds: float = 2
    has_found: bool = False

    def of(self, function: Function, call: Call, configuration: int) -> Failure | None:
        is_spent = not self.has_found and (self.calls <= 0 or self.seconds <= 0)
        if is_spent or any(x.numel() > _MOST_ELEMENTS for x in call.tensors().values()):
            return None
        start, fault = time.monotonic(), None
        with suppress(TooSlow):
            conditions = replace(_SMALL, configuration=configuration)
            outcome = run(function, call.copy(_CPU), _CPU, conditions=conditions)
            self.calls -= 1
            # The interpreter does not know the bounds of a tensor that the launcher keeps on the GPU.
            if all(x.is_cpu for each in outcome.launches for x in each.tensors.values()):
                fault = outcome.fault if outcome.fault and outcome.fault.status == WRONG else None
        self.seconds -= time.monotonic() - start
        self.has_found |= fault is not None
        return fault
