"""Executing a study that is a script."""

import os
import subprocess
import sys
from pathlib import Path

from workbench.batch.job import Child, Ending, Job, Setting
from workbench.processes import ending
from workbench.records import journal


def execute(job: Job, setting: Setting, child: Child) -> Ending:
    """The script sees only its job's GPU, so that its own tensors on "cuda" are where its Study is."""
    variables = {
        **_only(setting.device),
        journal.DEVICE: "cpu" if setting.device == "cpu" else "cuda:0",
        journal.LOGS: "" if job.own_logs else str(setting.logs),
    }
    command = [sys.executable, "-u", "-m", "workbench.batch.script_main", str(job.path.absolute())]
    with subprocess.Popen(
        [*command, *job.arguments],
        cwd=setting.directory,
        env=os.environ | setting.variables | variables,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        child.find = lambda: process
    events = journal.read(Path(setting.variables[journal.VARIABLE]))
    last = next((each["ending"] for each in events if "ending" in each), None)
    if last is None and process.returncode == os.EX_IOERR:
        return Ending(f"no space is left for the run's journal in {setting.scratch}", bad_input=True)
    if last is None or process.returncode != bool(last["error"]):
        return Ending(death=f"the script died{ending(process.returncode)}")
    if not last["error"] and not any("declared" in each for each in events):
        return Ending(f"{job.path.name} ran no iteration of a Study, so nothing was judged", bad_input=True)
    return Ending(**last)


def _only(device: str) -> dict[str, str]:
    """A device's number is its place among those that are visible already."""
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    if device == "cpu":
        return {name: "-1"}
    index = int(device.partition(":")[2] or 0)
    return {name: os.environ[name].split(",")[index].strip() if os.environ.get(name) else str(index)}
