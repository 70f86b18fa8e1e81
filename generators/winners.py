"""Tunes the built-in operators on the GPU at hand, and writes its winners to kernels/winners.json.

Name operators on the command line to tune only those.
"""

import os
import sys
from tempfile import TemporaryDirectory

import workbench as wb
from workbench import catalog
from workbench.backend.device import resolve
from workbench.kernels.elementwise import winners
from workbench.study import stored_winners
from workbench.study.sweep import default_dtypes
from workbench.study.tuning.space import LAUNCH_SPACE

_ELEMENTS = 1 << 24
_AT_FLOOR = 1.02  # a kernel this near the memory floor has nothing to gain
_SPACES = {name: LAUNCH_SPACE | {"registers": [64, 96, 168]} for name in ("lcm", "gcd")}
# These iterations are thrown away: it is the studies that measure the winners.
_BRIEFLY = wb.Timer(rounds=7, warmup_ms=0.2, rep_ms=0.5)


def main(names: list[str]) -> None:
    device = resolve("cuda")
    with TemporaryDirectory() as folder:
        os.environ["WORKBENCH_CACHE"] = folder
        for name in names or catalog.OPERATORS:
            operator, kernel = catalog.load(name)
            cases = [
                wb.Case(dtype, _ELEMENTS, values=values)
                for dtype in default_dtypes(operator, device)
                for values in catalog.usual_values(operator, dtype)
            ]
            study = wb.Study(
                name, operator, cases, device=device, logs=folder, timer=_BRIEFLY, other_layouts=False
            )
            own = study.iterate("own", kernel).dropna(subset="ratio")
            slow = {
                case.dtype
                for case, each in zip(cases, own.time_us / own.floor_us, strict=True)
                if each > _AT_FLOOR
            }
            if cases := [case for case in cases if case.dtype in slow]:
                tuned = study.tune("tuned", kernel, _SPACES.get(name), cases=cases)
                print(tuned.to_string(index=False, header=False))
            for entry in winners.read(winners.own_file()):
                stored_winners.add(entry, winners.SHIPPED)
    winners.SHIPPED.with_suffix(".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    main(sys.argv[1:])
