"""One function on all its cases: check everything, and time it only if nothing was wrong."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import torch

import workbench
from workbench.backend import environment
from workbench.errors import BadInput
from workbench.kernels.elementwise import Elementwise
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.profiling.timing import Timer
from workbench.records.format import MEASURED, PASSED, WRONG
from workbench.study.accuracy import check
from workbench.study.case import Case, parse_dtype, reduced
from workbench.study.operator import Operator, Tolerance
from workbench.study.source import Source
from workbench.study.sweep import sample_result, swept
from workbench.study.trial import Trial

Function = Callable[..., Any]


@dataclass(frozen=True)
class Bench:
    device: torch.device
    logs: Path
    timer: Timer
    seed: int
    exhaustive: bool
    other_layouts: bool

    def run(
        self,
        operator: Operator,
        function: Function,
        source: Source,
        cases: Sequence[Case],
        ulps: Tolerance,
        results: list[Any],
    ) -> None:
        """Add to `results` as each is finished, so that an interruption keeps it."""
        on_gpu = self.device.type == "cuda"
        common = {
            "operator": operator.name,
            "origin": MEASURED,
            "source_hash": source.hash,
            **({} if ulps is None else {"looser": True}),
            "environment": {
                **environment.describe(self.device, self.logs),
                "workbench": workbench.__version__,
                "seed": self.seed,
                "date": datetime.now(UTC).isoformat(timespec="seconds"),
            },
        }
        chosen = list(cases if on_gpu else map(reduced, cases))
        dtypes = [case.dtype or self._built_dtype(operator, case) for case in chosen]
        checks = [self._check(operator, function, each, ulps) for each in dict.fromkeys(dtypes) if each]
        checks = [each | common for each in checks if each]
        pending = []
        for case, dtype in zip(chosen, dtypes, strict=True):
            inputs = 0 if case.build else operator.input_count()
            build = partial(case.arguments, inputs, self.device, self.seed)
            elementwise = dtype and sample_result(operator, dtype, self.device) is not None
            known = swept(operator, dtype, self.device) if elementwise else None
            attempt = Trial(operator, function, build, case.out, self.device, ulps, known)
            pending.append((attempt, {"case": case.as_data(), **attempt.check(), **common}))

        results += checks
        sound = all(each["status"] != WRONG for each in [*checks, *(result for _, result in pending)])
        for attempt, result in pending:
            timed = on_gpu and sound and result["status"] == PASSED
            results.append(result | attempt.time(self.timer) if timed else result)

    def _built_dtype(self, operator: Operator, case: Case) -> torch.dtype | None:
        """That of a case's own arguments, if they are the operator's inputs and all have the same."""
        arguments = case.arguments(0, self.device, self.seed)
        dtypes = {each.dtype if isinstance(each, torch.Tensor) else None for each in arguments}
        with suppress(BadInput):  # an unknown arity, or a dtype that the checker has no inputs for
            if len(dtypes) == 1 and len(arguments) == operator.input_count():
                return parse_dtype(dtypes.pop())
        return None

    def _check(
        self, operator: Operator, function: Function, dtype: torch.dtype, ulps: Tolerance
    ) -> dict[str, Any]:
        """The checker's verdict in one dtype. Unless it is elementwise, an operator has only hard inputs."""
        case = {"name": f"{dtype_name(dtype)} hard inputs", "dtype": dtype_name(dtype), "check_only": True}
        if sample_result(operator, dtype, self.device) is not None:
            verdict = check(
                function,
                operator,
                dtype,
                device=self.device,
                ulps=ulps,
                exhaustive=self.exhaustive and self.device.type == "cuda",
                # There they are the engine's work, and each would cost a compile.
                other_layouts=self.other_layouts and not isinstance(function, Elementwise),
            )
            reason = {} if verdict.status == PASSED else {"reason": verdict.detail}
            return {"case": case, "status": verdict.status, **reason, "accuracy": verdict.figures}
        if not operator.hard_inputs:
            return {}
        build = partial(_moved, operator.hard_inputs(dtype), self.device)
        return {
            "case": case,
            **Trial(operator, function, build, False, self.device, ulps, judge_all=True).check(),
        }


def _moved(tensors: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    return [tensor.to(device, copy=True) for tensor in tensors]
