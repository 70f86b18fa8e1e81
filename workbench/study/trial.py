"""One callable on one workload: is it right, and how long does it take?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from triton.compiler import CompilationError
from triton.runtime.errors import OutOfResources

from workbench.backend import environment
from workbench.backend.interpreter import running_on
from workbench.checking import exact
from workbench.kernels.elementwise import Elementwise
from workbench.profiling import floor, statistics, timing
from workbench.records.format import FAILED, NOT_RUN, PASSED, WRONG
from workbench.study.operator import Operator

_ORACLE_SAMPLE = 4096
_POISON = 0x55
_COMPILE_TARGET = "sm_90"
_INTERPRETER_LACKS = ("libdevice", "inline_asm_elementwise", "map_elementwise")


class _CandidateError(Exception):
    """The candidate raised, as opposed to the reference or the case, whose errors are the study's."""


@dataclass(frozen=True)
class Trial:
    operator: Operator
    function: Callable[..., Any]
    source: str
    build: Callable[[], Sequence[Any]]
    """Makes the same arguments at every call."""
    out: bool
    device: torch.device
    judge_all: bool = False

    def check(self) -> dict[str, Any]:
        """The status, and the reason for any other than "passed"."""
        try:
            fault = self._fault()
        except torch.OutOfMemoryError as error:
            return {"status": NOT_RUN, "reason": explain(error)}
        except _CandidateError as wrapper:
            return self._status_of(wrapper.__cause__ or wrapper)
        return {"status": WRONG, "reason": fault} if fault else {"status": PASSED}

    def _fault(self) -> str | None:
        operator, on_cpu = self.operator, self.device.type == "cpu"
        inputs, theirs = self.build(), self.build()
        # With an oracle, the CPU reference only gives the result's form: torch.lcm of the minimum can trap.
        blind = on_cpu and operator.oracle is not None
        stand_ins = [torch.ones_like(x) if blind and isinstance(x, torch.Tensor) else x for x in theirs]
        wanted = exact.as_outputs(operator.reference(*stand_ins))
        outs = _poisoned(wanted)
        if not self.out:
            outs.clear()  # freed, so the allocator offers the poisoned memory to the candidate
        with self._guarded():
            got = exact.as_outputs(self.function(*inputs, **_out_keyword(outs)))
        if on_cpu and isinstance(self.function, Elementwise):
            with _blamed():
                self.function.compile_for(_COMPILE_TARGET, *inputs)

        if fault := exact.form_fault(got, wanted):
            return fault
        if outs and any(ours.data_ptr() != out.data_ptr() for ours, out in zip(got, outs, strict=True)):
            return "the result is not the tensor passed as out="
        if fault := exact.input_fault(inputs, theirs):
            return fault
        if operator.oracle is None:
            return exact.reference_fault(theirs, got, wanted, operator.nan_sign)
        return exact.oracle_fault(
            theirs, got, self._to_judge(got, wanted), operator.oracle, operator.nan_sign
        )

    def _to_judge(self, got: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]) -> torch.Tensor:
        """Every element on which the reference disagrees, and a sample of the rest, in case both err."""
        count = got[0].numel()
        if self.judge_all or self.device.type == "cpu" or count <= _ORACLE_SAMPLE:
            return torch.arange(count)
        sample = torch.randint(count, (_ORACLE_SAMPLE,), generator=torch.Generator().manual_seed(0))
        disputed = [
            exact.differing(a, b, self.operator.nan_sign).flatten() for a, b in zip(got, wanted, strict=True)
        ]
        return torch.cat([*(each.nonzero().flatten().cpu() for each in disputed), sample])

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with _blamed(), running_on(self.device):
            yield
            if self.device.type == "cuda":
                torch.cuda.synchronize()

    def _status_of(self, error: BaseException) -> dict[str, Any]:
        causes = list(_causes(error))
        if self.device.type == "cpu" and not isinstance(error, CompilationError):
            unsupported = any(isinstance(each, NotImplementedError) for each in causes)
            for feature in _INTERPRETER_LACKS:
                # The shipped primitives name inline assembly too, behind a test that the interpreter fails.
                if feature in self.source and (unsupported or feature != "inline_asm_elementwise"):
                    return {
                        "status": NOT_RUN,
                        "reason": f"the interpreter has no {feature}; this needs a GPU",
                    }
        cannot = any(
            isinstance(each, NotImplementedError | OutOfResources | torch.OutOfMemoryError) for each in causes
        )
        return {"status": NOT_RUN if cannot else FAILED, "reason": explain(error)}

    def time(self, timer: timing.Timer) -> dict[str, Any]:
        """The timing fields of a record."""
        with torch.cuda.device(self.device):
            first = self.build()
            results = exact.as_outputs(self.operator.reference(*first))
            traffic = floor.traffic_of(first, results)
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
            measured = timing.measure(contenders, timer, sum(traffic.read + traffic.written))
            clocks = environment.clocks(self.device)
            times = {name: statistics.typical(rounds) for name, rounds in measured.samples.items()}
            host = {
                name: timing.host_cost(contenders[name](0), times[name]) for name in ("candidate", "baseline")
            }
        comparison = statistics.compare(
            measured.samples["baseline"], measured.samples["candidate"], timer.tolerance, timer.confidence
        )
        return {
            "timer": asdict(measured.timer),
            "bytes": {"read": sum(traffic.read), "written": sum(traffic.written)},
            "time_us": {name: round(value, 4) for name, value in times.items()},
            "host_us": {name: round(value, 2) for name, value in host.items()},
            "host_bound": host["candidate"] > times["candidate"],
            "ratio": round(comparison.ratio, 4),
            "interval": [round(comparison.low, 4), round(comparison.high, 4)],
            "verdict": comparison.verdict,
            "clocks": clocks,
            "samples_us": measured.samples,
        }


@contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _CandidateError from error


def _poisoned(results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Tensors laid out like the results, so filled that an element left unwritten shows."""
    tensors = [torch.empty_like(each) for each in results]
    for tensor in tensors:
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(_POISON)
    return tensors


def _out_keyword(outs: Sequence[torch.Tensor]) -> dict[str, Any]:
    return {"out": outs[0] if len(outs) == 1 else tuple(outs)} if outs else {}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def explain(error: BaseException) -> str:
    """The innermost cause. Triton wraps it once for every function on the way."""
    *_, cause = _causes(error)
    return f"{type(cause).__name__}: {cause}".strip()[-2000:]
