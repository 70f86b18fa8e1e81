"""Jobs on this machine's devices: the devices side by side, and one job at a time on each."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.batch import execution
from workbench.batch.job import Job, Outcome, conclude


def devices(name: str) -> list[str]:
    if name == "cpu":  # without the seconds that importing torch takes
        return [name]
    import torch

    from workbench.backend.device import resolve

    if name == "all":
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["cpu"]
    return [str(resolve(name))]


def assign(planned: Sequence[tuple[Job, Sequence[str]]]) -> dict[str, list[Job]]:
    queues: defaultdict[str, list[Job]] = defaultdict(list)
    for job, names in planned:
        for device in dict.fromkeys(each for name in names for each in devices(name)):
            queues[device].append(job)
    return queues


def run(queues: Mapping[str, Sequence[Job]], logs: Path, say: Callable[[str], None]) -> Iterator[Outcome]:
    """Each outcome as it comes."""
    stop = threading.Event()

    def work(job: Job, device: str) -> Outcome:
        say(f"Running {job.title(device)}")
        with TemporaryDirectory() as scratch:
            done = execution.execute(job, device, logs, Path(scratch), stop, say)
        folders = list(dict.fromkeys(Path(each["folder"]) for each in done.events if "folder" in each))
        return conclude(job, device, done, folders, logs)

    with ExitStack() as stack:
        pools = {device: stack.enter_context(ThreadPoolExecutor(1)) for device in queues}
        futures = [pools[device].submit(work, job, device) for device, jobs in queues.items() for job in jobs]
        waiting = set(futures)
        try:
            for future in as_completed(futures):
                waiting.remove(future)
                yield future.result()
        except KeyboardInterrupt:
            running = [each for each in futures if each in waiting and not each.cancel()]
            stop.set()
            yield from (each.result() for each in running)
            raise
        finally:
            for future in futures:
                future.cancel()
            stop.set()
