"""The two judges, and the child processes in which a faulty kernel can crash without ending the run."""

import ast
import inspect
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import torch

import workbench as wb
from benchmarks.faults.table import FAULTS
from benchmarks.faults.twins import in_dtype, twins
from workbench.checking.running.failure import is_working
from workbench.checking.small_cases import reduced
from workbench.provenance.source import source_of


class Located(NamedTuple):
    """`rank` is that of the faulty line among the suspects, in a kernel of `length` lines."""

    status: str
    rank: int | None
    length: int


def print_suspects(found):
    """Give the rates for all kernels, and for the long ones apart."""
    for title, least in (("in all kernels", 0), ("in kernels of over 30 lines", 30)):
        if ranks := [each.rank for each in found if each.length > least]:
            first, three = (sum(rank in range(1, most + 1) for rank in ranks) for most in (1, 3))
            print(f"of {len(ranks)} faulty lines {title}, {first} come first, and {three} among three")


class Child:
    """One process that runs job after job, and is replaced after any job that raises or crashes."""

    def __init__(self):
        self._pool = None

    def run(self, job, *args):
        """Return the job's status and detail, and the seconds that it took."""
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            status, detail, seconds, is_ruined = self._pool.submit(_timed, job, *args).result()
            if is_ruined:
                self._pool.shutdown()
                self._pool = None
            return status, detail, seconds
        except Exception as error:
            self._pool.shutdown()
            self._pool = None
            return "crashed", f"{type(error).__name__}: {error}{error.__cause__ or ''}", 0.0


def _timed(job, *args):
    start = time.perf_counter()
    status, detail = job(*args)
    # A stray access ruins the CUDA context, and must not be blamed on the next job.
    is_ruined = torch.cuda.is_initialized() and not is_working(torch.device("cuda"))
    return status, detail, time.perf_counter() - start, is_ruined


def _results(function, kernel, device):
    args = kernel.build(device)
    if isinstance(args, wb.Case):
        args = (reduced(args) if device == "cpu" else args).arguments(2, device)
    if not kernel.options.get("backward"):
        return function(*args)
    leaves = [x for x in args if x.requires_grad] or [
        x.requires_grad_() for x in args if x.is_floating_point()
    ]
    result = function(*args)
    return result, torch.autograd.grad(result, leaves, torch.randn_like(result))


def _is_close(function, kernel, device):
    with wb.interpreting() if device == "cpu" else nullcontext():
        got = _results(function, kernel, device)
    try:
        torch.testing.assert_close(got, _results(kernel.reference, kernel, device))
    except AssertionError:
        return False
    return True


def by_assert_close(name, device):
    """It has caught the fault only if it also accepts the twin."""
    fault = FAULTS[name]
    if _is_close(fault.candidate, fault.kernel, device):
        return "missed", ""
    return "caught" if _is_close(fault.kernel.twin, fault.kernel, device) else "fails both", ""


def by_check(name, device, planted, with_signature=True):
    fault = FAULTS[name]
    function = fault.candidate if planted else fault.kernel.twin
    signature = fault.kernel.signature if with_signature else None
    verdict = fault.kernel.check(function, device, signature=signature)
    lines = _switched_lines(fault) if planted and verdict.status == "wrong" else {}
    if not lines:
        return verdict.status, verdict.detail
    places = [(each.file, each.line) for each in verdict.suspects]
    rank = next((rank for rank, place in enumerate(places, 1) if place in lines), None)
    return Located(verdict.status, rank, max(lines.values())), verdict.detail


def _switched_lines(fault):
    """Map each line of a kernel that the fault's switch changes to that kernel's length."""
    found = {}
    for kernel in source_of(fault.candidate).kernels:
        while hasattr(kernel, "fn"):
            kernel = kernel.fn
        text, first = inspect.getsourcelines(kernel)
        [function] = ast.parse("".join(text)).body
        for statement in (x for x in ast.walk(function) if isinstance(x, ast.stmt) and x is not function):
            header = getattr(statement, "test", getattr(statement, "iter", statement))
            if any(getattr(x, "value", None) == fault.switch for x in ast.walk(header)):
                last = header.end_lineno if isinstance(statement, ast.For) else statement.end_lineno
                for line in range(statement.lineno, last + 1):
                    found[kernel.__code__.co_filename, first + line - 1] = len(text)
    return found


def twin_by_check(name, device, dtype, seed):
    kernel = in_dtype(twins()[name], dtype)
    verdict = kernel.check(kernel.twin, device, seed)
    return verdict.status, verdict.detail
