"""One function on all its cases: check everything, and time it only if nothing was wrong."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import torch

import workbench
from workbench.backend import environment
from workbench.backend.device import platform_of
from workbench.backend.live import forget_old_code
from workbench.backend.source import Source, source_of
from workbench.backend.torch_compat import compiling_every_shape, is_compiled
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.profiling.timing import Timer
from workbench.records import journal
from workbench.records.format import MEASURED, PASSED, WRONG, platform_stem
from workbench.study import failure
from workbench.study.accuracy import check
from workbench.study.case import Case, parse_dtype, reduced
from workbench.study.operator import Operator, Tolerance
from workbench.study.progress import progress
from workbench.study.stored_winners import in_use
from workbench.study.sweep import sample_result, swept
from workbench.study.trial import Trial

Function = Callable[..., Any]
Result = dict[str, Any]

_SAME_FOR_REUSE = ("torch", "triton", "workbench", "seed")


@dataclass(frozen=True)
class Attempt:
    """One function for one operator. `source` is what its results are logged under."""

    operator: Operator
    function: Function
    source: Source
    cases: Sequence[Case]
    ulps: Tolerance = None
    vary: Callable[[Function, Mapping[str, Any]], Function] | None = None
    """For a tuned iteration, what applies settings to the function."""

    def as_run(self, result: Result) -> Function:
        """The function with the settings that this result was measured with."""
        return self.vary(self.function, result.get("settings", {})) if self.vary else self.function

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within it, calls use the code as it now stands, compiled for each shape."""
        forget_old_code(self.source)
        with compiling_every_shape():
            yield


@dataclass(frozen=True)
class Bench:
    device: torch.device
    logs: Path
    timer: Timer
    seed: int
    exhaustive: bool
    other_layouts: bool
    compiled: bool = False

    def run(self, attempt: Attempt, earlier: Mapping[str, Result], results: list[Result]) -> None:
        """Add to `results` as each is finished, so that an interruption keeps it.

        Those of `earlier`, by case name, that still hold are added as they are.
        """
        checked: list[tuple[Result, Trial | None]] = []
        on_gpu, done = self.device.type == "cuda", 0
        try:
            checked.extend(self.verdicts(attempt, earlier))
            for result, trial in checked:
                if trial and result["status"] == PASSED:  # one case is enough to tell
                    result |= {"calls_reference": True} if trial.calls_reference() else {}
                    break
            sound = all(result["status"] != WRONG for result, _ in checked)
            for result, trial in progress(checked, f"timing {attempt.operator.name}"):
                if trial and on_gpu and sound and result["status"] == PASSED:
                    result |= trial.time(self.timer, result["case"].get("bytes"), self.compiled)
                results.append(result)
                done += 1
        finally:  # a fault, or a check that needs no timing, is finished too
            results += [
                result
                for result, trial in checked[done:]
                if not (trial and on_gpu) or result["status"] != PASSED
            ]

    def verdicts(
        self, attempt: Attempt, earlier: Mapping[str, Result]
    ) -> Iterator[tuple[Result, Trial | None]]:
        """The checker's for each dtype, and then each case's, with its trial if that is still to be timed."""
        cases = [(case, self.dtype_of(attempt.operator, case)) for case in self.sized(attempt.cases)]
        checks = [(None, dtype) for dtype in dict.fromkeys(dtype for _, dtype in cases) if dtype]
        work = [*checks, *cases]
        for (case, dtype), head in zip(
            progress(work, f"checking {attempt.operator.name}"), self.heads(attempt, work), strict=True
        ):
            if self.holds(old := earlier.get(head["case"]["name"], {}), head):
                yield old, None
            elif case:
                trial = self.trial(attempt, case)
                yield head | trial.check(), trial
            elif verdict := self._check(attempt, dtype):
                yield head | verdict, None
            failure.require_working(self.device)

    def facts(self) -> dict[str, Any]:
        return {
            **environment.describe(self.device, self.logs),
            "workbench": workbench.__version__,
            "seed": self.seed,
            "command": journal.command(),
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
        }

    def heads(self, attempt: Attempt, work: Iterable[tuple[Case | None, Any]]) -> Iterator[Result]:
        """What the result for each case and dtype says before anything has run. No case is the checker."""
        winners = in_use(attempt.source, self.device)[platform_stem(asdict(platform_of(self.device)))]
        setup, facts = (attempt.operator, attempt.ulps, self.exhaustive, self.other_layouts), self.facts()
        plain = source_of((*setup, None, bool(attempt.vary)))
        for case, dtype in work:
            name = dtype_name(dtype) if dtype else ""
            hard_inputs = {"name": f"{name} hard inputs", "dtype": name, "check_only": True}
            own = source_of((*setup, case.build, bool(attempt.vary))) if case and case.build else plain
            yield {
                "case": case.as_data() if case else hard_inputs,
                "operator": attempt.operator.name,
                "origin": MEASURED,
                "source_hash": attempt.source.hash,
                "setup_hash": own.hash,
                **({"winners": winners[name]} if name in winners else {}),
                **({} if attempt.ulps is None else {"looser": True}),
                "environment": facts,
            }

    def holds(self, old: Result, head: Result) -> bool:
        """Whether a logged result is a pass of the same code on the same work, measured in the same way."""
        timed = self.device.type == "cuda" and not head["case"].get("check_only")
        return (
            old.get("status") == PASSED
            and all(
                old.get(key) == head.get(key)
                for key in ("case", "origin", "source_hash", "winners", "looser")
            )
            and old.get("setup_hash") in (None, head["setup_hash"])
            and all(
                old.get("environment", {}).get(key) == head["environment"][key] for key in _SAME_FOR_REUSE
            )
            and (
                not timed
                or (old.get("timer") == asdict(self.timer) and ("compiled" in old or not self.compiled))
            )
        )

    def sized(self, cases: Sequence[Case]) -> list[Case]:
        return list(cases if self.device.type == "cuda" else map(reduced, cases))

    def builder(self, operator: Operator, case: Case) -> Callable[[], Sequence[Any]]:
        return partial(case.arguments, 0 if case.build else operator.input_count(), self.device, self.seed)

    def trial(self, attempt: Attempt, case: Case) -> Trial:
        operator, dtype = attempt.operator, self.dtype_of(attempt.operator, case)
        elementwise = dtype and sample_result(operator, dtype, self.device) is not None
        known = swept(operator, dtype, self.device) if elementwise else None
        return self._trial_on(attempt, self.builder(operator, case), out=case.out, swept=known)

    def _trial_on(self, attempt: Attempt, build: Callable[[], Sequence[Any]], **options: Any) -> Trial:
        return Trial(
            attempt.operator,
            attempt.function,
            build,
            device=self.device,
            ulps=attempt.ulps,
            has_kernels=bool(attempt.source.kernels),
            **options,
        )

    def dtype_of(self, operator: Operator, case: Case) -> torch.dtype | None:
        return case.dtype or self._built_dtype(operator, case)

    def _built_dtype(self, operator: Operator, case: Case) -> torch.dtype | None:
        """That of a case's own arguments, if they are the operator's inputs and all have the same."""
        arguments = case.arguments(0, self.device, self.seed)
        dtypes = {each.dtype if isinstance(each, torch.Tensor) else None for each in arguments}
        with suppress(BadInput):  # an unknown arity, or a dtype that the checker has no inputs for
            if len(dtypes) == 1 and len(arguments) == operator.input_count():
                return parse_dtype(dtypes.pop())
        return None

    def _check(self, attempt: Attempt, dtype: Any) -> Result:
        """The checker's verdict in one dtype. Unless it is elementwise, an operator has only hard inputs."""
        operator, function, ulps = attempt.operator, attempt.function, attempt.ulps
        if sample_result(operator, dtype, self.device) is not None:
            verdict = check(
                function,
                operator,
                dtype,
                device=self.device,
                ulps=ulps,
                exhaustive=self.exhaustive and self.device.type == "cuda",
                # There they are a compiler's or the engine's work, and each would cost a compile.
                other_layouts=self.other_layouts
                and not (isinstance(function, Elementwise) or is_compiled(function)),
            )
            reason = {} if verdict.status == PASSED else {"reason": verdict.detail}
            return {"status": verdict.status, **reason, "accuracy": verdict.figures}
        if not operator.hard_inputs:
            return {}
        build = partial(_moved, operator.hard_inputs(dtype), self.device)
        return self._trial_on(attempt, build, out=False, judge_all=True).check()


def _moved(tensors: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    return [tensor.to(device, copy=True) for tensor in tensors]
