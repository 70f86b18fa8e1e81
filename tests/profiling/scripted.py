from contextlib import nullcontext
from dataclasses import replace

import workbench as wb
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step
from workbench.study.timed import Bench

BRIEF = wb.Timer(warmup_ms=0, rep_ms=0.01, rounds=5)


class ScriptedClock(Clock):
    """A call takes the microseconds that it spends or returns, or else 10, and `drift` more at each batch."""

    def __init__(self, drift=0.0, floor_run=lambda: 5):
        vars(self).update(device=None, drift=drift, floor_run=floor_run, batches=[], spent=[])

    def spend(self, microseconds):
        self.spent.append(microseconds)

    def cost(self, step):
        step.before()
        self.spent.clear()
        returned = step.run()
        step.after(returned)
        return sum(self.spent) or (returned if isinstance(returned, int | float) else 10)

    def event_times_us(self, batches, lead_us=0):
        for batch in batches:
            self.batches.append(len(batch))
            yield [self.cost(step) * (1 + self.drift * len(self.batches)) for step in batch]

    def kernel_times_us(self, batches, lead_us):
        return [[each - 1 for each in times] for times in self.event_times_us(batches)]

    def graph(self, steps):
        return Step(lambda: sum(map(self.cost, steps)))

    def escapes(self, steps, always):
        return None

    def host_us(self, step, gpu_us):
        return 25

    def peak_bytes(self, step):
        return 1000 * int(self.cost(step))

    def tensor_flops(self, dtype):
        return 1e12

    def floor(self, traffic):
        return self.floor_run

    def current(self):
        return nullcontext()

    def state(self):
        return None


def timed_by(clock, study):
    """Give a study on the CPU this clock, so that it times as it would on a GPU."""
    if study.device.type == "cpu":
        bench = Bench(study.device, clock, study._timer, False, study._baseline)
        study._runner = replace(study._runner, bench=bench)
    return study
