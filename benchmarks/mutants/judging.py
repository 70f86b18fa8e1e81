"""The jobs that the child process runs. Each returns a verdict's status and detail."""

from benchmarks.mutants.kernels import KERNELS
from benchmarks.mutants.mutating import loaded


def check_original(name, device, options):
    kernel = KERNELS[name]
    verdict = kernel.check(kernel.twin, device, **options)
    return verdict.status, verdict.detail


def check_mutant(mutant, device, options):
    with loaded(mutant) as launcher:
        verdict = KERNELS[mutant.kernel].check(launcher, device, **options)
    return verdict.status, verdict.detail
