"""KernelBench's problems and solutions, as checks and studies. The files are code, and are run."""

import copy
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn import Module

import workbench as wb
from workbench.backend.device import resolve, seeded
from workbench.backend.emulation import pretending_on
from workbench.backend.interpreter import running_on
from workbench.backend.interpreter.trace import TooSlow
from workbench.backend.torch_compat import pytree
from workbench.calls.call import Call
from workbench.checking.judging import exact
from workbench.checking.reference.reference_calls import calls_reference
from workbench.checking.running import failure
from workbench.checking.running.outcome import evaluate
from workbench.checking.running.run import Conditions, run
from workbench.checking.variations.edits import KINDS, SIZES, STATE
from workbench.checking.variations.limits import BUDGET, Limits
from workbench.checking.variations.limits import limits as limits_of
from workbench.checking.verdict import Verdict
from workbench.errors import BadInput
from workbench.interop import kernelbench_weights as weights
from workbench.interop.kernelbench_files import File
from workbench.interop.kernelbench_sizes import Shrinker
from workbench.records.format import FAILED, NOT_RUN, WRONG
from workbench.study.study import Study

__all__ = ["check", "study"]

Solution = str | Path | type[Module]

# At a real size there is only time for the example, poisoned memory and random parameters.
_RESTORED_BUDGET = 2
# The interpreter takes about 10 ms for each program.
_MOST_PROGRAMS = 512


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
    # If the solution was found wrong, the problem evidently can tell wrong from right.
    if verdict and (reason := posed.cannot_tell()):
        verdict = replace(verdict, status=NOT_RUN, detail=f"It cannot be judged: {reason}")
    elif verdict:
        verdict = _at_real_sizes(solution, posed, verdict)
        call = posed.case.call(0, posed.device)
        with pretending_on(posed.device):
            if verdict and calls_reference(candidate, reference, call, posed.device):
                notes.append("It calls the torch operators that it is compared with.")
    elif verdict.status in (WRONG, FAILED) and posed.shrunk and not passed_example:
        notes.append("If it needs one of the problem's own sizes, --pin NAME keeps that.")
    if (agrees := _by_kernelbench(candidate, reference, posed)) is not None:
        notes.append(
            f"KernelBench's own test, allclose at {agrees[1]:g}, {'accepts' if agrees[0] else 'rejects'} it."
        )
    return replace(verdict, detail=" ".join([posed.summary, f"{verdict.detail.rstrip('.')}.", *notes]))


def study(
    problem: str | Path, *, sizes: Mapping[str, int] | None = None, name: str = "", **options: Any
) -> Study:
    """Make a Study whose iterations are solutions, as files or classes. The options are those of a Study."""
    posed = Problem(problem, sizes or {}, options)
    if reason := posed.cannot_tell():
        raise BadInput(f"{problem} cannot be studied: {reason}. {posed.summary}")
    return _ProblemStudy(name or Path(problem).stem, posed)


def _by_kernelbench(candidate: Module, reference: Module, posed: "Problem") -> tuple[bool, float] | None:
    """Return whether KernelBench's own comparison holds on the example, and its tolerance."""
    call = posed.case.call(0, posed.device)
    if not failure.is_working(posed.device):
        return None
    # A module's call may change its buffers, and the caller's modules stay as they are.
    with torch.no_grad(), seeded(posed.device, 0), pretending_on(posed.device):
        wanted = evaluate(copy.deepcopy(reference), call.copy()).results
    with torch.no_grad(), seeded(posed.device, 0), pretending_on(posed.device):
        outcome = run(copy.deepcopy(candidate), call.copy(), posed.device)
    if outcome.fault or not wanted or exact.form_fault(outcome.results, wanted):
        return None
    tolerance = 1e-2 if wanted[0].itemsize == 2 else 1e-4
    pairs = zip(wanted, outcome.results, strict=True)
    return all(torch.allclose(x, y, rtol=tolerance, atol=tolerance) for x, y in pairs), tolerance


def _at_real_sizes(solution: Solution, posed: "Problem", passed: Verdict) -> Verdict:
    """Go on from a pass to each shrunk size at its real value, and name those that could not be tried."""
    limits = limits_of(**{k: posed.options[k] for k in ("budget", "skip") if k in posed.options})
    left = dict(posed.shrunk)
    for name in posed.shrunk if limits.budget and SIZES not in limits.skip else ():
        if name not in left or (other := posed.restoring(name)) is None or other.is_slow(solution):
            continue
        restored = {each: n for each, n in posed.shrunk.items() if other.sizes[each] == n}
        if verdict := other.briefly_judged(solution, limits):
            left = {each: n for each, n in left.items() if each not in restored}
        elif verdict.status in (WRONG, FAILED):
            # The cause may be that the other sizes are too small for it, which the problem never asks.
            with suppress(BadInput):
                control = posed.at(other.sizes | {each: posed.sizes[each] for each in restored})
                if not control.briefly_judged(solution, limits):
                    continue
            fault = "is wrong" if verdict.status == WRONG else "fails"
            smaller = {k: n for k, n in other.sizes.items() if n != posed.sizes[k] and k not in restored}
            told = f"It passes there, and {fault} at the problem's own {_listed(restored)}"
            told += f", with {_listed(smaller)}" * bool(smaller)
            return replace(verdict, detail=f"{told}: {verdict.detail}")
    detail = passed.detail.rstrip(".")
    if tried := {name: n for name, n in posed.shrunk.items() if name not in left}:
        detail += f". With the other sizes small, it also passed at the problem's own {_listed(tried)}"
    if left:
        detail += f". It was not judged at the problem's own {_listed(left)}"
        detail += f"; --pin {shlex.quote(next(iter(left)))} keeps {'that' if len(left) == 1 else 'the first'}"
    return replace(passed, detail=detail)


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={n}" for name, n in sizes.items())


class Problem:
    """A problem's model and case, at the sizes at which the device runs them.

    options: those of a check or a study, with the pins that are left for it to keep.
    shrunk: the real values of the numbers that were made smaller for the device.
    """

    def __init__(self, path: str | Path, sizes: Mapping[str, int], options: Mapping[str, Any]) -> None:
        self.device, self._seed = resolve(options.get("device")), options.get("seed", 0)
        self._file = file = File(path, self.device)
        pins = limits_of(pin=options.get("pin", ())).pin
        for name in (*sizes, *(each for each in pins if isinstance(each, str))):
            if name not in file.numbers:
                raise BadInput(
                    f"{path} has no size {name!r}; its numbers are {', '.join(file.numbers) or 'none'}"
                )
        if any(type(n) is not int or n < 0 for n in sizes.values()) or not isinstance(self._seed, int):
            raise BadInput(f"sizes and the seed are whole numbers, not {dict(sizes)} and {self._seed!r}")
        pinned = [name for name, n in file.numbers.items() if name in pins or n in pins]
        self._shrinker, self._pins = Shrinker(file, sizes, [*sizes, *pinned]), pins
        self.options = {**options, "device": self.device}
        self._pose(self._shrinker.fitted(self.device))
        self.shrunk = {k: n for k, n in file.numbers.items() if n != self.sizes[k] and k not in sizes}

    def at(self, sizes: dict[str, int]) -> "Problem":
        (other := copy.copy(self))._pose(sizes)
        return other

    def restoring(self, name: str) -> "Problem | None":
        """Return the problem with this size at its real value, if the device can run that."""
        sizes = self._shrinker.restoring(name, self.sizes, self.device)
        return self.at(sizes) if sizes else None

    def _pose(self, sizes: dict[str, int]) -> None:
        self.sizes, file, shrinker, pins = sizes, self._file, self._shrinker, self._pins
        shown = {
            name: n
            for name, n in self.sizes.items()
            if (name in shrinker.sizes and n > 1) or n != file.numbers[name]
        }
        told = (f"{k}={n}" + f" (from {file.numbers[k]})" * (n != file.numbers[k]) for k, n in shown.items())
        self.summary = f"It ran at {', '.join(told) or 'the sizes in the file'}."

        with self.device, seeded(self.device, self._seed):
            self._module = file.load(self.sizes)
        try:
            self.model = self._built(file.function(self._module, "Model"))
        except _NotBuilt as error:
            raise BadInput(f"{file.path}: {error}") from error
        twins = shrinker.twins(self.sizes)
        varied = {name: self.sizes[name] for name in shrinker.of_inputs if name not in twins}
        self.case = wb.Case(
            name=" ".join(f"{name}={n}" for name, n in shown.items()) or "example",
            build=partial(_inputs, file, self.sizes, twins),
            sizes=varied or None,
            shrinks=False,
        )
        leaders = (twins.get(each, each) if isinstance(each, str) else each for each in pins)
        left = [each for each in leaders if not isinstance(each, str) or each in varied]
        self.options = {**self.options, "pin": left}

    def candidate(self, solution: Solution) -> Module:
        """Build a solution with the model's weights, and with the problem's shrunk numbers for its own."""
        if isinstance(solution, str | Path):
            file, own = File(solution, self.device), self._file.numbers
            sizes = {name: self.sizes[name] for name, n in file.numbers.items() if own.get(name) == n}
            solution = file.function(file.load(sizes), "ModelNew")
        elif not isinstance(solution, type):
            raise BadInput(f"a solution is a file or a module's class, not a {type(solution).__name__}")
        with running_on(self.device):
            return weights.sharing(self._built(solution), self.model)

    def is_slow(self, solution: Solution) -> bool:
        """Say whether a solution launches more programs than the interpreter has time for."""
        if self.device.type == "cpu":
            try:
                call, conditions = self.case.call(0, self.device), Conditions(most_programs=_MOST_PROGRAMS)
                with (
                    suppress(BadInput),
                    torch.no_grad(),
                    pretending_on(self.device),
                ):  # A solution that cannot be built is for the check to report.
                    run(self.candidate(solution), call, self.device, conditions=conditions)
            except TooSlow:
                return True
        return False

    def briefly_judged(self, solution: Solution, limits: Limits) -> Verdict:
        """Check a solution at these sizes alone."""
        try:
            candidate = self.candidate(solution)
        except BadInput as error:
            return Verdict(FAILED, str(error))
        reference = weights.with_constants(self.model, weights.unshared(candidate, self.model))
        skip = (*limits.skip, *(each for each in KINDS if each != STATE))
        options = {**self.options, "budget": min(limits.budget, _RESTORED_BUDGET), "skip": skip}
        return wb.check(candidate, reference, example=self.case, **options)

    def cannot_tell(self) -> str:
        """Say why the problem would pass a kernel that is known to be wrong, if it would."""
        limits = {key: self.options[key] for key in ("device", "seed", "pin", "skip") if key in self.options}
        faults = {
            _with_other_inputs: "the problem's output is the same whatever its inputs",
            _one_percent_off: "the problem's output would pass a kernel that is 1% off",
        }
        for fault, reason in faults.items():
            control = partial(wb.check, partial(fault, self.model), self.model, example=self.case, **limits)
            if control(budget=0) and control(budget=self.options.get("budget", BUDGET)):
                return f"{reason}, so it cannot tell a right kernel from a wrong one"
        return ""

    def _built(self, kind: Any) -> Module:
        get_init_inputs = self._file.function(self._module, "get_init_inputs")
        try:
            with self.device, seeded(self.device, self._seed), pretending_on(self.device):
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
    with device, pretending_on(file.device):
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
