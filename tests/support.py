import math
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import torch

from workbench.calls.values import draw

ROOT = Path(__file__).parents[1]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def assert_same(got, wanted):
    """Equal in dtype, shape and value, with the sign of zero, and any NaN for a NaN."""
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
    if got.is_floating_point():
        assert torch.equal(got.signbit() & ~got.isnan(), wanted.signbit() & ~wanted.isnan())


def rounded(value, dtype):
    """Round a fraction to the nearest float, with ties to even, without the help of MPFR or torch's casts."""
    info, size = torch.finfo(dtype), abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    spacing = max(Fraction(2) ** exponent, Fraction(info.tiny)) * Fraction(info.eps)
    nearest = round(size / spacing) * spacing
    return (math.inf if nearest > info.max else float(nearest)) * (-1 if value < 0 else 1)


def random_bits(dtype, *shape, device="cpu"):
    generator = torch.Generator(device).manual_seed(int(torch.randint(1 << 30, ())))
    return draw("full", dtype, shape, generator)


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def git(*arguments, cwd, check=True):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, cwd=cwd, check=check, capture_output=True, text=True).stdout.strip()


def commit(folder):
    """Commit all that is in a folder, which becomes a repository if it is none."""
    git("init", "-q", "-b", "main", cwd=folder)
    git("add", ".", cwd=folder)
    git("commit", "-qm", "more", "--allow-empty", cwd=folder)
    return git("rev-parse", "HEAD", cwd=folder)


def result(case="c", time=10.0, torch_time=20.0, operator="op", source_hash="h1", **changes):
    """A timed result in the record format."""
    ratio = torch_time / time
    return {
        "case": {"name": case, "dtype": "int32", "shape": [8], "layout": "contiguous", "values": "full"},
        "status": "passed",
        "operator": operator,
        "origin": "measured",
        "source_hash": source_hash,
        "environment": {"torch": "2.11.0", "seed": 0},
        "time_us": {"candidate": time, "baseline": torch_time, "floor": 5.0},
        "ratio": ratio,
        "interval": [ratio * 0.99, ratio * 1.01],
        "verdict": "faster",
        **changes,
    }


GPU = {"device": "Test GPU", "profile": "nvidia"}


NOT_ELEMENTWISE = ("rms_norm", "cross_entropy", "linear_cross_entropy", "paged_attention")
