"""The build hook that puts the built-in notebooks and their packed logs into a wheel."""

import runpy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ExamplesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._packed = TemporaryDirectory()
        if version != "editable":  # An editable install finds both in the checkout.
            # The package is not installed while it is built, so its module is loaded by path.
            examples = runpy.run_path(str(Path(self.root, "workbench", "examples.py")))
            build_data["force_include"] |= examples["for_wheel"](Path(self._packed.name))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._packed.cleanup()
