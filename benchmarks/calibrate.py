"""Count the timer's false alarms. Name `do_bench` or `kernel` on the command line to try only that one."""

import sys
from collections import Counter
from collections.abc import Sequence

import torch

import workbench as wb
from workbench.calls.call import Call
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step
from workbench.profiling.floor import traffic_of
from workbench.profiling.timing import measure

CLOCK = Clock(torch.device("cuda", 0))


def false_alarms(method: str, sizes: Sequence[int], trials: int = 100) -> None:
    timer, verdicts = wb.Timer(method), Counter[str]()
    cases = [wb.Case(dtype, size) for dtype in ("float16", "float32") for size in sizes]
    for trial in range(trials):
        call = Call(*cases[trial % len(cases)].arguments(2, "cuda", seed=trial))
        contenders = dict.fromkeys(("candidate", "baseline"), lambda each: Step(each.bind(torch.copysign)))
        measured = measure(contenders, call, traffic_of(call.args, call.args[:1]), timer, CLOCK)
        verdicts[measured.compare("baseline").verdict] += 1
        if (trial + 1) % 25 == 0:
            print(f"{method}: torch against itself, {trial + 1} times: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for name in sys.argv[1:] or ("do_bench", "kernel"):
        false_alarms(name, [1 << 20, 1 << (21 if name == "kernel" else 24)])
