"""All 2^32 inputs, a chunk at a time. A fast screen proposes the results, and the oracle settles doubts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from tqdm import tqdm

from workbench.checking import answers, exact
from workbench.checking.answers import Answers, Tensors
from workbench.checking.tally import Tally, magnitude
from workbench.errors import BadInput

CHUNK = 1 << 25
_RUN = 1 << 16
# A float64 result this near a tie could round either way: 64 ULP, far more than a library's error.
_CLOSE = 2.0**-46
_BATCH = 2048
_MOST_DOUBTS = 1 << 17  # in a chunk


def applies(dtype: torch.dtype, count: int) -> bool:
    return dtype.itemsize * count == 4


def chunks(dtype: torch.dtype, count: int, device: torch.device) -> Iterator[list[torch.Tensor]]:
    """Every 32-bit pattern, cut into `count` inputs. The first changes slowest."""
    for start in range(-(1 << 31), 1 << 31, CHUNK):
        patterns = torch.arange(CHUNK, dtype=torch.int32, device=device) + start
        yield [x.contiguous() for x in reversed(patterns.view(dtype).view(CHUNK, count).unbind(1))]


@dataclass(frozen=True)
class Screen:
    reference: Callable[..., Any]
    oracle: exact.Oracle | None
    in_float64: bool
    """Whether the reference comes closer to the right results in float64 than in the inputs' own dtype."""

    def run(
        self,
        function: Callable[..., Any],
        ours: Tally,
        theirs: Tally,
        dtype: torch.dtype,
        count: int,
        device: torch.device,
    ) -> dict[str, torch.Tensor]:
        """Tally `function` and the reference. Returns a first input and both worst errors for each run."""
        rows = []
        every = chunks(dtype, count, device)
        for inputs in tqdm(every, "all inputs", (1 << 32) // CHUNK, leave=False, mininterval=1, unit="chunk"):
            got = exact.as_outputs(function(*inputs))
            own = exact.as_outputs(self.reference(*inputs))
            found = self._proposed(inputs, own)
            if self.oracle is not None:
                self._settle_doubts(found, got, ours)
                self._settle_doubts(found, own, theirs)
            worst = [
                tally.add(found, each).view(-1, _RUN).amax(1) for tally, each in ((ours, got), (theirs, own))
            ]
            rows.append(torch.stack([inputs[0][_RUN // 2 :: _RUN].double(), *worst]).cpu())
        return dict(zip(("input", "ours", "reference"), torch.cat(rows, 1), strict=True))

    def _proposed(self, inputs: Tensors, own: Tensors) -> Answers:
        precise = answers.in_float64(self.reference, inputs) if self.in_float64 else ()
        found = Answers(inputs, [x.clone() for x in (answers.rounded(precise, own) if precise else own)], own)
        if precise and self.oracle is not None:
            below, above = (answers.rounded([x * (1 + e) for x in precise], own) for e in (-_CLOSE, _CLOSE))
            for pair in zip(below, above, strict=True):
                self._settle(found, exact.differing(*pair).nonzero().flatten())
        return found

    def _settle_doubts(self, found: Answers, got: Tensors, tally: Tally) -> None:
        """The screen never has the last word on the worst error, nor on the smallest failure."""
        for errors, failing in tally.errors(found, got):
            runs = errors.nan_to_num(posinf=0).view(-1, _RUN).max(1)
            beyond = (runs.values > tally.worst).nonzero().flatten()
            self._settle(found, beyond * _RUN + runs.indices[beyond])
            if len(doubts := failing.nonzero().flatten()):
                batches = doubts[magnitude([x[doubts] for x in found.inputs]).argsort()].split(_BATCH)
                for count, batch in enumerate(batches):
                    if count * _BATCH >= _MOST_DOUBTS:
                        raise BadInput("the reference is wrong too often to screen an exhaustive check")
                    self._settle(found, batch)
                    ours = answers.picked(got, got[0].shape, batch)
                    if any(fails.any() for _, fails in tally.errors(found.at(batch), ours)):
                        break

    def _settle(self, found: Answers, positions: torch.Tensor) -> None:
        if self.oracle is not None and len(positions):
            results = answers.from_oracle(self.oracle, found.at(positions).inputs, found.wanted)
            for wanted, right in zip(found.wanted, results, strict=True):
                exact.bits(wanted)[positions] = exact.bits(right)
