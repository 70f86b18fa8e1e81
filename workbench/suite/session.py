"""The hooks of a pytest run that has `--workbench`."""

import os
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest
import torch
import triton

from workbench.backend.device import chip_named, targeting
from workbench.backend.emulation import pretending
from workbench.backend.emulation.placing import HostAndGpu
from workbench.backend.launches import observing
from workbench.backend.stand_ins import without_tuning
from workbench.errors import BadInput
from workbench.suite.findings import Findings
from workbench.suite.skipping import Budget, reason_to_skip
from workbench.suite.watching import InTheInterpreter, OnTheGpu, Watcher

_OURS = "workbench: "
_FROM_A_WORKER = "workbench_findings"


def start(config: pytest.Config) -> None:
    options = config.known_args_namespace
    if triton.knobs.runtime.interpret:
        raise pytest.UsageError("--workbench has an interpreter of its own, so unset TRITON_INTERPRET")
    if not options.workbench_seconds > 0:
        raise pytest.UsageError(f"--workbench-seconds is a positive number, not {options.workbench_seconds}")
    try:
        chip = chip_named(options.workbench_target)
    except BadInput as error:
        raise pytest.UsageError(f"--workbench-target: {error}") from None
    undo = ExitStack()
    config.add_cleanup(undo.close)
    watcher: Watcher
    if torch.cuda.is_available():
        watcher = OnTheGpu()
    else:
        watcher = InTheInterpreter(chip, Budget(options.workbench_seconds), placing := HostAndGpu())
        undo.enter_context(targeting(chip.name))
        undo.enter_context(pretending(chip, placing=placing))
        undo.enter_context(without_tuning())
        # torch.compile would write C++ for the CPU, and the launches inside it would not be seen.
        undo.enter_context(pytest.MonkeyPatch.context()).setenv("TORCHDYNAMO_DISABLE", "1")
    undo.enter_context(observing(watcher.launch))
    config.pluginmanager.register(_Hooks(watcher), "workbench-session")


class _Hooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def pytest_report_header(self) -> str:
        return f"workbench: Triton launches are checked {self._watcher.where}"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        error = getattr(getattr(report, "call", None), "excinfo", None)
        if report.failed and error and (reason := self._reason_to_skip(error.value)):
            report.outcome, report.longrepr = "skipped", (os.fspath(collector.path), 0, reason)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._watcher.begin_test(allows_races=item.get_closest_marker("allow_races") is not None)
        with self._watcher.watching_memory():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        with self._watcher.watching_memory():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, Any]:
        report = yield
        file, line, _ = item.reportinfo()
        if report.skipped and isinstance(report.longrepr, tuple) and _OURS in report.longrepr[2]:
            report.longrepr = (os.fspath(file), (line or 0) + 1, report.longrepr[2])
        elif report.failed and call.excinfo and (reason := self._reason_to_skip(call.excinfo.value)):
            report.outcome, report.longrepr = "skipped", (os.fspath(file), (line or 0) + 1, reason)
        elif report.failed and (unwritten := self._watcher.unwritten()):
            report.sections.append(("workbench", "\n".join(unwritten)))
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output[_FROM_A_WORKER] = self._watcher.findings.model_dump_json()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if text := getattr(node, "workeroutput", {}).get(_FROM_A_WORKER):
            self._watcher.findings.merge(Findings.model_validate_json(text))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        terminalreporter.section("workbench")
        for line in self._watcher.findings.summary(config.invocation_params.dir):
            terminalreporter.line(line)

    def _reason_to_skip(self, error: BaseException) -> str | None:
        return reason_to_skip(error) if isinstance(self._watcher, InTheInterpreter) else None
