"""Time cheap operators on every layout at randomly drawn sizes, over the memory floor and torch's.

Each size has 2^24 to 2^25 elements. Its sides are drawn on a logarithmic scale, so few are aligned.
"""

import argparse
import math
import random
from collections.abc import Iterator
from functools import partial
from itertools import product
from statistics import median

import pandas as pd
import torch

import workbench as wb
from workbench import catalog, ops
from workbench.calls.case import LAYOUTS
from workbench.profiling.clock import Clock
from workbench.profiling.events import Step
from workbench.profiling.floor import traffic_of

OPERATORS = {
    name: catalog.OPERATORS[name].input_count() for name in ("rad2deg", "exp", "copysign", "nextafter", "div")
}
DTYPES = ("float16", "float32")
TARGET = 1.2
LEAD_US = 100  # The GPU idles this long before a call, so that the host's cost is not timed.


def drawn(rng: random.Random, layout: str) -> tuple[int, ...]:
    count = 2 ** rng.uniform(24, 25)
    if LAYOUTS[layout] is None:
        return (int(count),)
    width = int(2 ** rng.uniform(1, 23))
    height = int(count / width)
    if LAYOUTS[layout] == 2:
        return height, width
    depth = int(2 ** rng.uniform(0, math.log2(height)))
    return depth, height // depth, width


def cases(draws: int, seed: int) -> Iterator[tuple[wb.Case, list[str]]]:
    rng = random.Random(seed)
    for layout, dtype, _ in product(LAYOUTS, DTYPES, range(draws)):
        needed = 2 if layout in ("mixed", "outer", "row") else 1
        yield wb.Case(dtype, drawn(rng, layout), layout), [x for x, n in OPERATORS.items() if n >= needed]


def measured(clock: Clock, case: wb.Case, name: str) -> dict[str, object]:
    inputs = case.arguments(OPERATORS[name], clock.device)
    ours, theirs = (partial(getattr(module, name), *inputs) for module in (ops, torch))
    torch.testing.assert_close(result := ours(), theirs(), equal_nan=True)
    steps = map(Step, (ours, theirs, clock.floor(traffic_of(inputs, [result]))))
    time, baseline, floor = map(median, clock.event_times_us(([each] * 12 for each in steps), LEAD_US))
    facts = {"layout": case.layout, "dtype": case.as_data()["dtype"], "shape": case.shape, "operator": name}
    return facts | {"over floor": time / floor, "ratio": baseline / time}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=8, help="sizes for each layout and dtype")
    parser.add_argument("--seed", type=int, default=0)
    options, clock = parser.parse_args(), Clock(torch.device("cuda", 0))
    rows = pd.DataFrame(
        measured(clock, case, name) for case, names in cases(options.draws, options.seed) for name in names
    )
    missed = rows[rows["over floor"] > TARGET]
    print(f"{torch.cuda.get_device_name()}: {len(missed)} of {len(rows)} take over {TARGET} times the floor")
    summary = rows.groupby(["layout", "dtype"]).agg(
        {"over floor": ["median", "max"], "ratio": ["median", "min"]}
    )
    print(summary.round(2).to_string(), missed.round(2).to_string(index=False), sep="\n\n")
