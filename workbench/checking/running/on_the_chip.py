"""Holding a run in the interpreter to what the target GPU would have made of its launches."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from triton.runtime.errors import OutOfResources

from workbench.backend import launching_rules
from workbench.backend.device import chip_of
from workbench.backend.interpreter.trace import Line, Trace
from workbench.backend.launches import Launch
from workbench.calls.call import Function
from workbench.checking.running import failure
from workbench.checking.running.failure import Failure
from workbench.checking.running.outcome import Outcome
from workbench.errors import is_disk_full
from workbench.provenance.refresh import name_of_line
from workbench.records.format import NOT_RUN, WRONG

UNFIT = "an autotuner's configuration does not fit the GPU"


def as_on_the_chip(outcome: Outcome, function: Function, fully: bool = True) -> Outcome:
    """Compile the launches that ran. Unless `fully`, only the compiler's front end sees them."""
    chip, hint = chip_of(torch.device("cpu")), outcome.trace.notes.get("false hint")
    require = launching_rules.require_launchable if fully or hint else launching_rules.require_translating
    for launch in outcome.launches:
        try:
            require(launch, chip)
        except Exception as error:
            if isinstance(error, OSError) and not is_disk_full(error):
                reason = f"its launches could not be compiled for {chip.name} here: {error}"
                return replace(outcome, fault=Failure(NOT_RUN, reason, "no compiler"))
            fault = failure.of_error(error, function)
            if isinstance(error, OutOfResources) and len(launch.configurations) > 1:
                fault = replace(fault, kind=UNFIT)
            reason = f"{launch.kernel.__name__} does not launch on {chip.name}: {fault.reason}"
            return replace(outcome, fault=replace(fault, reason=reason))
    try:
        for call in outcome.engine_calls if fully else ():
            call.function.launch_for(chip, call.inputs, call.constants)
    except Exception as error:
        return replace(outcome, fault=failure.of_error(error, function))
    return replace(outcome, fault=outcome.fault or misaligned(outcome.launches, outcome.trace))


def misaligned(launches: Sequence[Launch], trace: Trace) -> Failure | None:
    """Find an access that a false hint makes wider than its addresses allow."""
    if not (hint := trace.notes.get("false hint")):
        return None
    chip, compiled = chip_of(torch.device("cpu")), dict[tuple[Line, bool], int]()
    for launch in launches:
        for key, width in launching_rules.vector_bytes(launch, chip).items():
            compiled[key] = min(width, compiled.get(key, width))
    for (line, is_load), possible in trace.vectors.items():
        if (width := compiled.get((Line(Path(line.file).name, line.number), is_load), 0)) > possible:
            reason = (
                f"{name_of_line(*hint)}: this hint of alignment is false. It makes line {line.number} take "
                f"{width} bytes at once, where the addresses allow {possible}, and a GPU faults or misreads"
            )
            return Failure(WRONG, reason, "false hint", hint)
    return None
