"""KernelBench's problems and solutions, as checks and studies. The files are code, and are run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn import Module

import workbench as wb
from workbench.backend.device import resolve, seeded
from workbench.backend.interpreter import running_on
from workbench.backend.torch_compat import pytree
from workbench.cases.call import Call
from workbench.checking import failure, variations
from workbench.checking.reference_calls import calls_reference
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.interop import kernelbench_weights as weights
from workbench.interop.kernelbench_files import File
from workbench.interop.kernelbench_sizes import Shrinker
from workbench.records.format import FAILED, NOT_RUN, WRONG
from workbench.study.study import Study

__all__ = ["check", "study"]

Solution = str | Path | type[Module]


def check(
    solution: Solution, problem: str | Path, *, sizes: Mapping[str, int] | None = None, **options: Any
) -> Verdict:
    """Judge a solution's file, or its class, against a problem's file, with the options of `wb.check`."""
    posed = Problem(problem, sizes or {}, options)
    try:
        candidate = posed.candidate(solution)
    except _NotBuilt as error:
        return Verdict(FAILED, f"{posed.summary} {error}")
    fixed = weights.unshared(candidate, posed.model)
    reference = weights.with_constants(posed.model, fixed)
    verdict = wb.check(candidate, reference, example=posed.case, **posed.options)
    notes = [f"It keeps {', '.join(fixed)} in another form, so only the seed's values were tried."] * bool(
        fixed
    )
    passed_example = verdict.variations or verdict.detail.startswith("It passes")
    # A solution that is wrong shows by itself that the output can tell.
    if verdict and (reason := posed.cannot_tell()):
        verdict = replace(verdict, status=NOT_RUN, detail=f"It cannot be judged: {reason}")
    elif verdict and calls_reference(candidate, reference, posed.case.call(0, posed.device), posed.device):
        notes.append("It calls the torch operators that it is compared with.")
    elif verdict.status in (WRONG, FAILED) and posed.shrunk and not passed_example:
        notes.append("If it needs one of the problem's own sizes, --pin NAME keeps that.")
    return replace(verdict, detail=" ".join([posed.summary, f"{verdict.detail.rstrip('.')}.", *notes]))


def study(
    problem: str | Path, *, sizes: Mapping[str, int] | None = None, name: str = "", **options: Any
) -> Study:
    """Make a Study whose iterations are solutions, as files or classes. The options are those of a Study."""
    posed = Problem(problem, sizes or {}, options)
    if reason := posed.cannot_tell():
        raise BadInput(f"{problem} cannot be studied: {reason}. {posed.summary}")
    return _ProblemStudy(name or Path(problem).stem, posed)


class Problem:
    """A problem's model and case, at the sizes at which the device runs them.

    options: those of a check or a study, with the pins that are left for it to keep.
    """

    def __init__(self, path: str | Path, sizes: Mapping[str, int], options: Mapping[str, Any]) -> None:
        self.device, self._seed = resolve(options.get("device")), options.get("seed", 0)
        self._file = file = File(path, self.device)
        pins = variations.limits(pin=options.get("pin", ())).pin
        for name in (*sizes, *(each for each in pins if isinstance(each, str))):
            if name not in file.numbers:
                raise BadInput(
                    f"{path} has no size {name!r}; its numbers are {', '.join(file.numbers) or 'none'}"
                )
        if any(type(n) is not int or n < 0 for n in sizes.values()) or not isinstance(self._seed, int):
            raise BadInput(f"sizes and the seed are whole numbers, not {dict(sizes)} and {self._seed!r}")
        pinned = [name for name, n in file.numbers.items() if name in pins or n in pins]
        shrinker = Shrinker(file, sizes, [*sizes, *pinned])
        self._sizes = shrinker.fitted(self.device)
        self.shrunk = any(n != file.numbers[name] for name, n in self._sizes.items() if name not in sizes)
        shown = {
            name: n
            for name, n in self._sizes.items()
            if (name in shrinker.sizes and n > 1) or n != file.numbers[name]
        }
        told = (f"{k}={n}" + f" (from {file.numbers[k]})" * (n != file.numbers[k]) for k, n in shown.items())
        self.summary = f"It ran at {', '.join(told) or 'the sizes in the file'}."

        with self.device, seeded(self.device, self._seed):
            self._module = file.load(self._sizes)
        try:
            self.model = self._built(file.function(self._module, "Model"))
        except _NotBuilt as error:
            raise BadInput(f"{path}: {error}") from error
        twins = shrinker.twins(self._sizes)
        varied = {name: self._sizes[name] for name in shrinker.of_inputs if name not in twins}
        self.case = wb.Case(
            name=" ".join(f"{name}={n}" for name, n in shown.items()) or "example",
            build=partial(_inputs, file, self._sizes, twins),
            sizes=varied or None,
            shrinks=False,
        )
        leaders = (twins.get(each, each) if isinstance(each, str) else each for each in pins)
        left = [each for each in leaders if not isinstance(each, str) or each in varied]
        self.options = {**options, "device": self.device, "pin": left}

    def candidate(self, solution: Solution) -> Module:
        """Build a solution with the model's weights. Its copies of the problem's numbers follow those."""
        if isinstance(solution, str | Path):
            file, own = File(solution, self.device), self._file.numbers
            sizes = {name: self._sizes[name] for name, n in file.numbers.items() if own.get(name) == n}
            solution = file.function(file.load(sizes), "ModelNew")
        elif not isinstance(solution, type):
            raise BadInput(f"a solution is a file or a module's class, not a {type(solution).__name__}")
        with running_on(self.device):
            return weights.sharing(self._built(solution), self.model)

    def cannot_tell(self) -> str:
        """Say why the problem would pass a kernel that is known to be wrong, if it would."""
        limits = {key: self.options[key] for key in ("device", "seed", "pin", "skip") if key in self.options}
        faults = {
            _with_other_inputs: "the problem's output is the same whatever its inputs",
            _one_percent_off: "the problem's output would pass a kernel that is 1% off",
        }
        for fault, reason in faults.items():
            control = partial(wb.check, partial(fault, self.model), self.model, example=self.case, **limits)
            if control(budget=0) and control(budget=self.options.get("budget", variations.BUDGET)):
                return f"{reason}, so it cannot tell a right kernel from a wrong one"
        return ""

    def _built(self, kind: Any) -> Module:
        get_init_inputs = self._file.function(self._module, "get_init_inputs")
        try:
            with self.device, seeded(self.device, self._seed):
                arguments = get_init_inputs()
                torch.manual_seed(self._seed)
                module = kind(*arguments)
        except Exception as error:
            raise _NotBuilt(f"Its constructor raised {failure.explain(error)}") from error
        if not isinstance(module, Module):
            raise BadInput(f"{type(module).__name__} is no torch.nn.Module")
        return module.to(self.device)


class _NotBuilt(BadInput):
    """A model's constructor raised."""


class _ProblemStudy(Study):
    def __init__(self, name: str, problem: Problem) -> None:
        self._problem = problem
        rivals = {key: self._built(each) for key, each in (problem.options.get("rivals") or {}).items()}
        options: dict[str, Any] = {**problem.options, "rivals": rivals}
        super().__init__(name, problem.model, [problem.case], **options)

    def iterate(self, name: str, function: Any, **options: Any) -> pd.DataFrame:
        return super().iterate(name, self._built(function), **options)

    def try_out(self, function: Any, **options: Any) -> pd.DataFrame:
        return super().try_out(self._built(function), **options)

    def _built(self, solution: Any) -> Any:
        return self._problem.candidate(solution) if isinstance(solution, str | Path | type) else solution


def _inputs(
    file: File, sizes: Mapping[str, int], twins: Mapping[str, str], device: torch.device, /, **varied: int
) -> Call:
    varied |= {name: varied[leader] for name, leader in twins.items()}
    with device:
        inputs = file.function(file.run({**sizes, **varied}), "get_inputs")()
    return Call(*inputs).map(lambda x: x.to(device))


def _with_other_inputs(model: Module, *inputs: Any) -> Any:
    return model(
        *Call(*inputs)
        .map(lambda x: torch.rand_like(x) if x.is_floating_point() else torch.zeros_like(x))
        .args
    )


def _one_percent_off(model: Module, *inputs: Any) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x * 1.01 if x.is_floating_point() else ~x, model(*inputs)
    )
