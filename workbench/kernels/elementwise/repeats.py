"""The shortest way to a plan: recognising a call on operands like those of an earlier call.

Reading each tensor's dtype, shape, strides and device in Python costs as much as the launch. One
guard in C++ compares them all, along with the type, the negative bit and whether a gradient is needed.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor

from workbench.backend import torch_compat
from workbench.kernels.elementwise.geometry import VECTOR_BYTES
from workbench.kernels.elementwise.plan import Plan

Matcher = Callable[[Sequence[Any]], list[Any] | None]
"""It returns the addresses and numbers of operands that fit."""

Repeats = dict[Any, list[tuple[Matcher, Plan, bool]]]
"""By the first operand's shape, newest first: a matcher, its plan, and whether an input needs a gradient."""

_MOST_PER_SHAPE = 8
_MATCHER = """
def matcher(fits):
    def match(operands):
        if len(operands) == {count}:
            {names}, = operands
            if {tests}:
                return [{arguments}]
    return match
"""


class _SameAs(NamedTuple):
    position: int


def remember(repeats: Repeats, operands: Sequence[Any], plan: Plan) -> None:
    # A dtype that no input has may be torch's default, which can change between calls.
    if any(getattr(x, "dtype", None) == plan.common for x in operands[: len(operands) - plan.outs]):
        known = repeats.setdefault(getattr(operands[0], "shape", None), [])
        # torch's guard refuses a tensor that it is given twice, so it gets each once.
        tensors = list(dict.fromkeys(x for x in operands if isinstance(x, Tensor)))
        if len(known) < _MOST_PER_SHAPE and (fits := torch_compat.guard(tensors)):
            kinds = [_kind(operands, position) for position in range(len(operands))]
            known.insert(0, (_matcher(*kinds)(fits), plan, any(x.requires_grad for x in tensors)))


def _kind(operands: Sequence[Any], position: int) -> int | type | _SameAs:
    if not isinstance(x := operands[position], Tensor):
        return type(x)
    first = next(i for i, each in enumerate(operands) if each is x)
    return x.data_ptr() % VECTOR_BYTES if first == position else _SameAs(first)


@cache
def _matcher(*kinds: int | type | _SameAs) -> Callable[[Callable[..., bool]], Matcher]:
    """Each kind is a new tensor's misalignment, an earlier tensor, or a number's type.

    The test is written out as code, since loops over the operands would double its cost.
    """
    tensors = {i: kind for i, kind in enumerate(kinds) if isinstance(kind, int)}
    again = {i: kind.position for i, kind in enumerate(kinds) if isinstance(kind, _SameAs)}
    tests = [f"type(x{i}) is kinds[{i}]" for i, kind in enumerate(kinds) if isinstance(kind, type)]
    tests += [f"x{i} is x{first}" for i, first in again.items()]
    tests.append(f"fits({', '.join(f'x{i}' for i in tensors)})")
    tests += [f"(a{i} := x{i}.data_ptr()) & {VECTOR_BYTES - 1} == {kind}" for i, kind in tensors.items()]
    source = _MATCHER.format(
        count=len(kinds),
        names=", ".join(f"x{i}" for i in range(len(kinds))),
        tests=" and ".join(tests),
        arguments=", ".join(
            f"x{i}" if isinstance(kind, type) else f"a{again.get(i, i)}" for i, kind in enumerate(kinds)
        ),
    )
    scope: dict[str, Any] = {"kinds": kinds}
    exec(source, scope)
    return scope["matcher"]
