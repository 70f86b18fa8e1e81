"""The search against a full sweep: how long each takes from a cold cache, and how near their winners are.

Run it on a GPU: python benchmarks/tuning.py
"""

import os
import time
from tempfile import TemporaryDirectory

import triton
import triton.language as tl

import workbench as wb
from workbench import catalog
from workbench.kernels import euclid

SPACE = {
    "block": [128, 256, 512, 1024, 2048],
    "warps": [1, 2, 4, 8],
    "FIRST": [4, 6, 8, 10],
    "BETWEEN": [1, 2, 4],
}


@wb.elementwise
def gcd(a: tl.tensor, b: tl.tensor, FIRST: tl.constexpr = 4, BETWEEN: tl.constexpr = 1) -> tl.tensor:
    """For int16: FIRST steps, and then a test for the end after every BETWEEN."""
    x, y = euclid.steps(euclid.to_real(a, tl.float32), euclid.to_real(b, tl.float32), FIRST)
    while tl.max(tl.minimum(tl.abs(x), tl.abs(y)).to(tl.int32, bitcast=True)) > 0:
        x, y = euclid.steps(x, y, BETWEEN)
    return euclid.to_integer(tl.abs(x + y))


def main() -> None:
    with TemporaryDirectory() as folder:
        os.environ["WORKBENCH_CACHE"] = folder
        study = wb.Study(
            "tuning", catalog.OPERATORS["gcd"], [wb.Case("int16", 1 << 24)], device="cuda", logs=folder
        )
        study.iterate("untuned", gcd)  # neither method pays for the oracle or for starting up
        seconds, best = {}, {}
        for name in ("search", "sweep"):
            triton.knobs.cache.dir = os.path.join(folder, f"binaries of the {name}")
            # A definition of its own, since the engine keeps the binaries that it has loaded.
            kernel, start = wb.elementwise(gcd.math), time.monotonic()
            print(study.tune(name, kernel, SPACE, sweep=name == "sweep").to_string(index=False))
            seconds[name], best[name] = (
                time.monotonic() - start,
                study.results().query("iteration == @name").tuning,
            )
        swept = study.trials("sweep").set_index(list(SPACE)).time_us
        [found] = [each["fastest"] for each in best["search"] if each]
        ours = swept[tuple(found.values())]
        print(f"The search took {seconds['search']:.1f} s, and the sweep {seconds['sweep']:.1f} s.")
        print(f"The sweep timed the search's winner at {ours} us, and its best at {swept.min()} us.")


if __name__ == "__main__":
    main()
