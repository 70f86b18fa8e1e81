"""Making a call small enough for the interpreter, by halving its sizes for as long as that helps."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from math import inf
from typing import Any

import torch

from workbench.backend.device import seeded
from workbench.backend.operators import Intercepting, kept_small
from workbench.backend.torch_compat import pytree, uncompiled

Sizes = Mapping[str, int]

# The interpreter has time for tensors of about 256 by 256.
INTERPRETER_ELEMENTS = 1 << 16
# Halving stops at this size, so small numbers such as windows, strides and paddings are left alone.
LEAST = 8
_MOST_PARTNERS = 2
_MOST_REAL = 1 << 16


@dataclass(frozen=True)
class Trial:
    """The shapes that were made at some sizes, as far as it got before any `error`."""

    shapes: tuple[torch.Size, ...]
    error: str

    @property
    def largest(self) -> int:
        return max((each.numel() for each in self.shapes), default=0)

    def excess(self, limit: int) -> int:
        return sum(max(each.numel() - limit, 0) for each in self.shapes)


class _Enough(BaseException):
    """It ends a sketch early, and no `except Exception` in the user's code stops it."""


def sketched(run: Callable[[], Any], device: torch.device | None = None, most: float = inf) -> Trial:
    """Run a function with its large tensors on the meta device, and stop once it has made `most` tensors.

    That takes little memory, and the function can still read its small tensors, such as lengths.
    """
    made: list[torch.Size] = []

    def note(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = kept_small(_MOST_REAL, op, args, kwargs)
        made.extend(x.shape for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor))
        if len(made) > most:
            raise _Enough
        return result

    try:
        with (
            suppress(_Enough),
            warnings.catch_warnings(action="ignore"),
            seeded(device or torch.device("cpu"), 0),
            torch.no_grad(),
            uncompiled(),
            Intercepting(note),
        ):
            run()
    except Exception as error:  # Whatever the user's code raises is its answer to these sizes.
        return Trial(tuple(made), f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")
    return Trial(tuple(made), "")


@dataclass(frozen=True)
class Fitter:
    """It halves the largest size that helps, with any that are tied to it, until every tensor is small.

    trial: what happens at some sizes. It is asked about the same ones often, so it should remember.
    least: for each size that may be halved, where that stops.
    batches: the sizes that go to 2 first. `tied` are those that may have to follow another.
    accepts: a further test of smaller sizes.
    """

    trial: Callable[[Sizes], Trial]
    least: Sizes
    batches: Collection[str] = ()
    tied: Collection[str] = ()
    accepts: Callable[[Sizes], bool] = lambda _: True

    def fitted(self, sizes: Sizes, limit: int) -> dict[str, int]:
        now = dict(sizes)
        while self.trial(now).largest > limit:
            better = (each for each in self._steps(now) if self._is_better(each, now, limit))
            if (found := next(better, None)) is None:
                break
            now = found
        return now

    def _steps(self, now: Sizes) -> Iterator[dict[str, int]]:
        """Yield the smaller sizes to try next.

        Batch sizes are cut first. Equal sizes are halved together if they can be, since a kernel may rely on
        a square.
        """
        yield from ({**now, name: 2} for name in self.batches if now[name] > 2)
        large = [name for name, least in self.least.items() if now[name] >= 2 * least]
        for name in sorted(large, key=lambda each: -now[each]):
            equal = [each for each in large if now[each] == now[name]]
            tied = [each for each in self.tied if name in self.tied and now[each] > 3]
            for count in range(_MOST_PARTNERS + 1):
                for partners in combinations(tied, count):
                    for group in (equal, [name]):
                        yield {**now, **{each: halved(now[each]) for each in (*group, *partners)}}

    def _is_better(self, sizes: Sizes, now: Sizes, limit: int) -> bool:
        new, old = self.trial(sizes), self.trial(now)
        return new.error in ("", old.error) and new.excess(limit) < old.excess(limit) and self.accepts(sizes)


def halved(n: int) -> int:
    """Return about half of a size. A large one keeps its remainder by 16, and so its alignment."""
    return n // 2 if n < 64 or n % 32 == 0 else n // 32 * 16 + n % 16
