"""What the record of a failing run says about the kernel's lines."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.backend.interpreter.recording import Access, Recording
from workbench.backend.interpreter.syntax import TREES
from workbench.backend.interpreter.trace import Line
from workbench.checking.explaining.replay import Replay
from workbench.checking.judging.mismatch import Mismatch

# What was seen to go wrong on a line outweighs what only sets it apart from the others.
SEEN, LIKELY, POSSIBLE = 80, 60, 40
_MOST_DEPTH = 3


class Clue(NamedTuple):
    weight: float
    line: Line
    reason: str


def clues(failing: Replay, passing: Replay | None) -> Iterator[Clue]:
    """Collect the evidence against each line. `passing` is a nearby call on which the kernel is right."""
    record, failure = failing.recording, failing.verdict.failure
    if failure and failure.line:
        reason = failure.reason.partition(", ")[2].partition(", ")[2].partition(";")[0] or failure.reason
        yield from _with_its_sources(Clue(SEEN, failure.line, reason), record)
    mismatch = next(iter(failing.verdict.mismatches), None)
    if mismatch:
        yield from _of_stores(failing, mismatch)
        if not mismatch.got.is_complex() and not mismatch.got.double()[mismatch.wrong].isfinite().all():
            for what, line in record.special.items():
                article = "a" if what == "NaN" else "an"
                yield Clue(LIKELY + (what == "NaN"), line, f"it is the first to make {article} {what}")
    if passing:
        yield from _of_loads(failing, passing)
        yield from _of_differences(record, passing.recording)


def _of_stores(failing: Replay, mismatch: Mismatch) -> Iterator[Clue]:
    wrong, (writers, stores) = mismatch.wrong.cpu().numpy(), failing.writers_of(mismatch.output)
    addresses = failing.addresses_of(mismatch.output)
    unwritten = addresses[wrong & (writers < 0)]
    own = [stores[each] for each in np.unique(writers) if each >= 0]
    for store in stores if unwritten.size else ():
        if np.isin(store.addresses[~store.mask], unwritten).any():
            reason = "its mask leaves out elements that are never written"
            yield from _with_its_sources(Clue(SEEN - 5, store.line, reason), failing.recording)
            return
    if unwritten.size and own:
        reason = "it stores the other elements, and no program reaches those that are never written"
        yield from _with_its_sources(Clue(LIKELY, own[-1].line, reason), failing.recording)
        return
    guilty = [stores[each] for each in np.unique(writers[wrong]) if each >= 0]
    if guilty and not wrong.all():
        yield Clue(POSSIBLE - 15, guilty[0].line, "it stores the wrong elements")
    programs = {each.program for each in guilty}
    if programs and programs < {each.program for each in own}:
        for line, ran in failing.recording.lines.items():
            if ran == programs:
                yield Clue(LIKELY, line, "only the programs that are wrong run it")
        for line, masked in _masked(failing.recording).items():
            if {each.program for each in masked} == programs:
                yield Clue(LIKELY - 5, line, "its mask leaves out lanes only in the programs that are wrong")


def _of_loads(failing: Replay, passing: Replay) -> Iterator[Clue]:
    """Where both calls hold the same values, the first load that differs has read another element."""
    first, second = (each.expected.call.tensors() for each in (failing, passing))
    is_alike = first.keys() == second.keys() and all(
        x.shape == second[name].shape and x.is_floating_point() == second[name].is_floating_point()
        for name, x in first.items()
    )
    if not is_alike or not all(x.equal(second[name]) or 0 in x.stride() for name, x in first.items()):
        return
    for own, other in zip(failing.recording.accesses, passing.recording.accesses, strict=False):
        if own.line != other.line or own.values.shape != other.values.shape:
            return
        tensor = own.tensor
        # A broadcast tensor has other values, and the stray lanes of its own show as out of bounds.
        if not own.is_store and 0 not in tensor.stride():
            both = own.mask & other.mask
            if not np.array_equal(own.values[both], other.values[both], equal_nan=True):
                reason = f"it reads the wrong elements of {own.name}, whose strides are {tensor.stride()}"
                if failing.expected.given and not tensor.storage_offset():
                    reason = f"it reads elements of {own.name} that the reference does not use"
                yield from _with_its_sources(Clue(SEEN, own.line, reason), failing.recording)
                return
        elif own.is_store and not np.array_equal(_places(own), _places(other)):
            reason = f"it writes the wrong elements of {own.name}, whose strides are {tensor.stride()}"
            yield from _with_its_sources(Clue(SEEN, own.line, reason), failing.recording)
            return


def _places(store: Access) -> np.ndarray:
    """Turn a store's addresses into indices, which do not depend on the tensor's layout."""
    x = store.tensor
    offsets, indices = (store.addresses[store.mask] - x.data_ptr()) // x.itemsize, {}
    for dim in sorted(range(x.dim()), key=lambda each: -x.stride(each)):
        if x.shape[dim] > 1 and x.stride(dim):
            indices[dim], offsets = np.divmod(offsets, x.stride(dim))
    return np.array([*(indices[dim] for dim in sorted(indices)), offsets])


def _of_differences(failing: Recording, passing: Recording) -> Iterator[Clue]:
    for line in sorted(failing.lines.keys() - passing.lines.keys()):
        yield Clue(LIKELY - 10, line, "it runs in this call, and not in one that passes")
    before = _masked(passing)
    for line, accesses in _masked(failing).items():
        if line not in before and not accesses[0].is_store:
            yield Clue(POSSIBLE, line, f"{filled(accesses[0])}, and none in a call that passes")


def filled(load: Access) -> str:
    return f"it fills {int((~load.mask).sum())} lanes with {load.values[~load.mask][0]:g}"


def _masked(record: Recording) -> dict[Line, list[Access]]:
    found = defaultdict(list)
    for access in record.accesses:
        if not access.mask.all():
            found[access.line].append(access)
    return found


def _with_its_sources(clue: Clue, record: Recording) -> Iterator[Clue]:
    """Extend a clue to the lines that compute the access's mask or address.

    The access is often right in itself, and the slip is on one of those.
    """
    yield clue
    for code in (each for each in record.masks if each.co_filename == clue.line.file):
        first = code.co_firstlineno - 1
        statements = [
            x for x in ast.walk(TREES[code]) if isinstance(x, ast.Assign | ast.AugAssign | ast.For | ast.Expr)
        ]
        statements = [x for x in statements if Line(clue.line.file, first + x.lineno) in record.lines]
        own = [x for x in statements if x.lineno <= clue.line.number - first <= (_value(x).end_lineno or 0)]
        names = {name for statement in own for name in _address_names(statement)}
        seen = set(own)
        for depth in range(1, _MOST_DEPTH + 1):
            sources = [x for x in statements if x not in seen and _assigned(x) & names]
            for each in sources:
                # A bound or a stride is easier to get wrong than a program's id or a range of lanes.
                steps = sum(isinstance(x, ast.BinOp | ast.Compare) for x in ast.walk(each))
                steps += isinstance(each, ast.For | ast.AugAssign)
                weight = clue.weight - 4 * depth - 12 + 2 * min(steps, 4) - 10 * (not steps)
                name = min(_assigned(each) & names)
                reason = f"it makes `{name}`, which the access on line {clue.line.number} depends on"
                yield Clue(weight, Line(clue.line.file, first + each.lineno), reason)
            seen.update(sources)
            names = {name for each in sources for name in names_in(_value(each))}


def _value(statement: ast.stmt) -> ast.expr:
    return statement.iter if isinstance(statement, ast.For) else statement.value  # type: ignore[attr-defined]


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _assigned(statement: ast.stmt) -> set[str]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", ast.Pass())]
    return {name for each in targets for name in names_in(each)}


def _address_names(statement: ast.stmt) -> set[str]:
    """Name what the pointers and masks of a statement's accesses are made from, and not what is stored."""
    found: set[str] = set()
    for call in (each for each in ast.walk(_value(statement)) if isinstance(each, ast.Call)):
        name = getattr(call.func, "attr", "")
        if name in ("load", "store") or name.startswith("atomic_"):
            parts = [x for place, x in enumerate(call.args) if name == "load" or place != 1]
            found |= {x for part in (*parts, *call.keywords) for x in names_in(part)}
    return found
