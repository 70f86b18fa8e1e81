"""Tunes the built-in operators on the GPU at hand, and writes its winners to kernels/winners.json.

Name operators on the command line to tune only those.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import median

import workbench as wb
from workbench import catalog
from workbench.backend.device import resolve
from workbench.backend.source import source_of
from workbench.checking.exact import as_outputs
from workbench.kernels.elementwise import winners
from workbench.profiling import floor
from workbench.profiling.sampling import Sampler
from workbench.study import stored_winners
from workbench.study.bench import Attempt, Bench
from workbench.study.sweep import default_dtypes
from workbench.study.tuning.space import LAUNCH_SPACE
from workbench.study.tuning.tunings import Tunings

_ELEMENTS = 1 << 24
_AT_FLOOR = 1.02  # a kernel this near the memory floor has nothing to gain
_SAMPLES = 31
_LOOPS = {"block": [128, 256, 512, 1024, 2048, 4096], "warps": [1, 2, 4]}


def _over_floor(bench: Bench, attempt: Attempt, case: wb.Case) -> float:
    inputs = bench.builder(attempt.operator, case)()
    mover = floor.mover(floor.traffic_of(inputs, as_outputs(attempt.function(*inputs))), bench.device)
    time = partial(Sampler([], {}, bench.device).times_us, count=_SAMPLES)
    return median(time(partial(attempt.function, *inputs))) / median(time(mover))


def main(names: list[str]) -> None:
    bench = Bench(resolve("cuda"), Path(), wb.Timer(), seed=0, exhaustive=False, other_layouts=False)
    for name in names or catalog.OPERATORS:
        operator, kernel = catalog.load(name)
        tunings = Tunings(bench, _LOOPS if name in ("lcm", "gcd") else LAUNCH_SPACE, sweep=False, store=False)
        for dtype in default_dtypes(operator, bench.device):
            cases = [wb.Case(dtype, _ELEMENTS, values=each) for each in catalog.usual_values(operator, dtype)]
            attempt = tunings.prepared(Attempt(operator, kernel, source_of(kernel), cases))
            if max(_over_floor(bench, attempt, case) for case in cases) > _AT_FLOOR:
                entry = tunings.entry(attempt, dtype, tunings.tune(attempt, dtype))
                stored_winners.add(entry, winners.SHIPPED)
                print(name, entry["dtype"], entry["settings"], entry["gain"], flush=True)
    winners.SHIPPED.with_suffix(".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    main(sys.argv[1:])
