"""The jobs that the child process runs. Each returns a status and a detail, and a mutant's its suspects."""

from benchmarks.mutants.kernels import KERNELS
from benchmarks.mutants.mutating import loaded


def check_original(name, device, options):
    kernel = KERNELS[name]
    verdict = kernel.check(kernel.twin, device, **options)
    has_limit = verdict and any(each.cause == "int32" for each in verdict.limits)
    return "limited" if has_limit else verdict.status, verdict.detail


def check_mutant(mutant, device, options):
    # A kernel with 32-bit offsets is right on any call that can be run, and shows by its limit alone.
    with loaded(mutant) as launcher:
        verdict = KERNELS[mutant.kernel].check(launcher, device, **options)
    if verdict and (wraps := [each.line for each in verdict.limits if each.cause == "int32"]):
        return ("limited", wraps), verdict.detail
    return (verdict.status, [each.line for each in verdict.suspects]), verdict.detail
