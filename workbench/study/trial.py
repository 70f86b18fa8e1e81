"""One callable on one workload: is it right, and how long does it take?"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from workbench.backend import environment
from workbench.backend.device import chip_of
from workbench.backend.torch_compat import compiled_afresh, uncompiled
from workbench.checking import answers, borrowing, exact, sums, ulp
from workbench.checking.answers import Answers, Tensors
from workbench.checking.tally import Tally
from workbench.errors import BadInput
from workbench.profiling import floor, statistics, timing
from workbench.records.format import PASSED, WRONG
from workbench.study import failure, inspection
from workbench.study.operator import Operator, Tolerance

_ORACLE_BATCH = 2048
_MOST_DISPUTED = 1 << 17
_POISON = 0x55


@dataclass(frozen=True)
class Trial:
    operator: Operator
    function: Callable[..., Any]
    build: Callable[[], Sequence[Any]]
    """Makes the same arguments at every call."""
    out: bool
    device: torch.device
    ulps: Tolerance = None
    swept: Answers | None = None
    """The checker's inputs, if the operator is elementwise. The reference's errors on them count too."""
    has_kernels: bool = True
    judge_all: bool = False

    def check(self) -> dict[str, Any]:
        """The status, the reason for any other than "passed", and the error if it came to values."""
        try:
            found = self._judge()
        except (failure.CandidateError, torch.OutOfMemoryError) as error:
            status, reason = failure.status_of(error, self.function, self.device)
            return {"status": status, "reason": reason}
        if isinstance(found, str):
            return {"status": WRONG, "reason": found}
        verdict = {"status": WRONG, "reason": fault} if (fault := found[0].fault()) else {"status": PASSED}
        tallies = zip(("candidate", "baseline"), found, strict=True)
        return verdict | {"accuracy": {name: each.as_data() for name, each in tallies if each.inputs}}

    def _judge(self) -> str | tuple[Tally, Tally]:
        operator, on_cpu = self.operator, self.device.type == "cpu"
        inputs, theirs = self.build(), self.build()
        # On the CPU, torch.lcm of the minimum can trap, so with an oracle it only gives the result's form.
        blind = on_cpu and operator.oracle is not None and not any(map(_is_float, theirs))
        stand_ins = [torch.ones_like(x) if blind and isinstance(x, torch.Tensor) else x for x in theirs]
        try:
            own = _results(operator.reference, *stand_ins)
        except TypeError as error:
            cause = str(error).partition("\n")[0]
            raise BadInput(
                f"the reference {operator.name} does not take this case's arguments: {cause}. In a study, "
                "give it the others as in `lambda x: x.sum(-1)`, or let `workbench new` find them."
            ) from error
        outs = _poisoned(own)
        if not self.out:
            outs.clear()  # freed, so the allocator offers the poisoned memory to the candidate
        got = _results(partial(failure.call, self.function, self.device), *inputs, **_out_keyword(outs))
        if on_cpu and self.has_kernels:
            with failure.blamed():
                inspection.require_compiling(self.function, inputs, chip_of(self.device))

        if fault := exact.form_fault(got, own):
            return fault
        if outs and any(ours.data_ptr() != out.data_ptr() for ours, out in zip(got, outs, strict=True)):
            return "the result is not the tensor passed as out="
        # An input that is also a result is judged as one, by the contract.
        untouched = [
            None if any(x is each for each in got) and any(y is each for each in own) else x
            for x, y in zip(inputs, stand_ins, strict=True)
        ]
        if fault := exact.input_fault(untouched, theirs):
            in_place = not blind and exact.input_fault(theirs, self.build())
            return fault.replace("was changed", "is not as the reference leaves it") if in_place else fault

        tally, reference = operator.tallies(own[0].dtype, self.ulps)
        if reference.teaches and self.swept is None:
            reference.teaches.of_sums = sums.limits(partial(_results, operator.reference), self.build, own)
        if reference.teaches and self.swept and self.swept.own:
            replace(reference).add(self.swept, self.swept.own)
        for known, ours in self._batches(self.build(), got, own, blind):
            if known.own is not None:
                reference.add(known, known.own)
            tally.add(known, ours)
            if tally.failing or (tally.special and tally.allowed == math.inf):
                break
        return tally, reference

    def _batches(
        self, inputs: Sequence[Any], got: Tensors, own: Tensors, blind: bool
    ) -> Iterator[tuple[Answers, Tensors]]:
        """Right results beside the candidate's: all of them, or as many as an oracle has time for."""
        oracle = self.operator.oracle_for(own[0].dtype)
        if oracle is None:
            wanted = answers.from_reference(partial(_results, self.operator.reference), inputs, own)
            # Only an elementwise result has inputs of its own to name.
            yield Answers(self.build() if self.swept or self.operator.domain else [], wanted, own), got
            return
        for positions in self._to_judge(got, own):
            given, ours, theirs = (
                answers.picked(each, got[0].shape, positions) for each in (inputs, got, own)
            )
            yield Answers(given, answers.from_oracle(oracle, given, got), None if blind else theirs), ours

    def _to_judge(self, got: Tensors, own: Tensors) -> Iterator[torch.Tensor]:
        """A sample in case both err, the furthest from the reference, and those of another kind."""
        count = got[0].numel()
        if self.judge_all or self.device.type == "cpu" or count <= 2 * _ORACLE_BATCH:
            yield torch.arange(count)
            return
        sample = torch.randint(count, (_ORACLE_BATCH,), generator=torch.Generator().manual_seed(0))
        for ours, theirs in zip(got, own, strict=True):
            gaps = ulp.distance(ours, theirs, self.operator.nan_sign).flatten()
            furthest = gaps.nan_to_num(posinf=0).topk(_ORACLE_BATCH)
            yield torch.cat([furthest.indices[furthest.values > 0].cpu(), sample])
            yield from filter(len, gaps.isinf().nonzero().flatten()[:_MOST_DISPUTED].split(_ORACLE_BATCH))

    def calls_reference(self) -> bool:
        """Whether the function does its work with the very torch operations that it is compared with."""
        # Ones, because on the CPU some integers make torch trap.
        harmless = [
            torch.ones_like(x) if isinstance(x, torch.Tensor) and not _is_float(x) else x
            for x in self.build()
        ]
        with suppress(Exception), uncompiled():
            theirs = borrowing.operations(self.operator.reference, harmless)
            candidate = partial(failure.call, self.function, self.device)
            return bool(theirs) and theirs <= borrowing.operations(candidate, self.build())
        return False

    @property
    def arguments(self) -> Callable[[], tuple[Sequence[Any], dict[str, Any]]]:
        """What makes fresh inputs, and `out=` if the case passes it. It can be sent to another process."""
        return partial(_arguments, self.build, self.operator.reference if self.out else None)

    def time(self, timer: timing.Timer, moved: int | None = None, compiled: bool = False) -> dict[str, Any]:
        """The timing fields of a record. `moved` is the case's own count of bytes."""
        with torch.cuda.device(self.device):
            first = self.build()
            results = _results(self.operator.reference, *first)
            traffic = floor.traffic_of(first, results, moved)
            buffers = {0: (first, _out_keyword(_poisoned(results) if self.out else []))}

            def call(function: Callable[..., Any], copy: int) -> timing.Call:
                if copy not in buffers:
                    buffers[copy] = (self.build(), _out_keyword(_poisoned(results) if self.out else []))
                return partial(function, *buffers[copy][0], **buffers[copy][1])

            contenders: dict[str, timing.Contender] = {
                "candidate": partial(call, self.function),
                "baseline": partial(call, self.operator.reference),
                "floor": lambda _: floor.mover(traffic, self.device),
            }
            if compiled:
                contenders |= self._compiled(call)
            measured = timing.measure(contenders, timer, sum(traffic.read + traffic.written))
            clocks = environment.clocks(self.device)
            times = {name: statistics.typical(rounds) for name, rounds in measured.samples.items()}
            host = {
                name: timing.host_cost(contenders[name](0), times[name]) for name in ("candidate", "baseline")
            }
        comparison = statistics.compare(
            measured.samples["baseline"], measured.samples["candidate"], timer.tolerance, timer.confidence
        )
        second = {}
        if "compiled" in times:
            found = statistics.compare(
                measured.samples["compiled"], measured.samples["candidate"], timer.tolerance, timer.confidence
            )
            second["compiled"] = _comparison(found)
        return {
            "timer": asdict(measured.timer),
            "bytes": {"read": sum(traffic.read), "written": sum(traffic.written)},
            "time_us": {name: round(value, 4) for name, value in times.items()},
            "host_us": {name: round(value, 2) for name, value in host.items()},
            "host_bound": host["candidate"] > times["candidate"],
            **_comparison(comparison),
            **second,
            "clocks": clocks,
            "samples_us": measured.samples,
        }

    def _compiled(self, call: Callable[..., timing.Call]) -> dict[str, timing.Contender]:
        contender = partial(call, compiled_afresh(self.operator.reference))
        try:
            contender(0)()
        except Exception as error:
            warnings.warn(f"torch.compile is left out: {failure.explain(error)[:300]}", stacklevel=2)
            return {}
        return {"compiled": contender}


def _comparison(found: statistics.Comparison) -> dict[str, Any]:
    interval = [round(found.low, 4), round(found.high, 4)]
    return {"ratio": round(found.ratio, 4), "interval": interval, "verdict": found.verdict}


def _arguments(
    build: Callable[[], Sequence[Any]], reference: Callable[..., Any] | None
) -> tuple[Sequence[Any], dict[str, Any]]:
    return build(), _out_keyword(_poisoned(_results(reference, *build())) if reference else [])


def _results(function: Callable[..., Any], *inputs: Any, **out: Any) -> tuple[Any, ...]:
    """What it returns, or its tensors if it works in place and returns nothing."""
    returned = function(*inputs, **out)
    return (
        tuple(x for x in inputs if isinstance(x, torch.Tensor))
        if returned is None
        else exact.as_outputs(returned)
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _poisoned(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Tensors laid out like the results, so filled that an element left unwritten shows."""
    tensors = [torch.empty_like(each) for each in results]
    for tensor in tensors:
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(_POISON)
    return tensors


def _out_keyword(outs: Sequence[torch.Tensor]) -> dict[str, Any]:
    return {"out": outs[0] if len(outs) == 1 else tuple(outs)} if outs else {}
