"""Tunes the built-in operators on the GPU at hand, and writes its winners to kernels/winners.json.

Name operators on the command line to tune only those.
"""

import sys
from functools import partial
from statistics import median

import workbench as wb
from workbench import catalog
from workbench.backend.device import resolve
from workbench.calls.call import Call
from workbench.checking.candidate import Candidate
from workbench.checking.checker import Checker
from workbench.checking.judging.exact import as_outputs
from workbench.checking.variations.limits import limits
from workbench.checking.variations.sweep import default_dtypes
from workbench.kernels.elementwise import winners
from workbench.profiling import floor
from workbench.profiling.sampling import Sampler
from workbench.provenance.source import source_of
from workbench.tuning import stored_winners
from workbench.tuning.space import LAUNCH_SPACE
from workbench.tuning.tunings import Tunings

_ELEMENTS = 1 << 24
_AT_FLOOR = 1.02  # A kernel this near the memory floor has nothing to gain.
_SAMPLES = 31
_LOOPS = {"block": [128, 256, 512, 1024, 2048, 4096], "warps": [1, 2, 4]}


def _over_floor(checker: Checker, candidate: Candidate, case: wb.Case) -> float:
    call = checker.build(candidate.operator, case)
    run = call.bind(candidate.function)
    mover = floor.mover(floor.traffic_of(call.args, as_outputs(run())), checker.device)
    time = partial(Sampler(Call(), checker.device).times_us, count=_SAMPLES)
    return median(time(run)) / median(time(mover))


def main(names: list[str]) -> None:
    checker = Checker(resolve("cuda"), limits=limits(skip=("sizes", "layouts")))
    for name in names or catalog.OPERATORS:
        operator, kernel = catalog.load(name)
        space = _LOOPS if name in ("lcm", "gcd") else LAUNCH_SPACE
        for dtype in default_dtypes(operator, checker.device):
            cases = [wb.Case(dtype, _ELEMENTS, values=each) for each in catalog.usual_values(operator, dtype)]
            given = Candidate(operator, kernel, source_of(kernel), cases)
            tunings = Tunings(checker, wb.Timer(), given, space, sweep=False)
            if max(_over_floor(checker, tunings.candidate, case) for case in cases) > _AT_FLOOR:
                entry = tunings.winner(dtype, tunings.search(tunings.candidate))
                stored_winners.add(entry, winners.SHIPPED)
                print(name, entry["dtype"], entry["settings"], entry["gain"], flush=True)
    winners.SHIPPED.with_suffix(".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    main(sys.argv[1:])
