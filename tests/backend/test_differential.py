"""The interpreter beside a GPU, on every operation and dtype."""

import pytest
import torch

from tests.backend.operations import CASES, computed, differing

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("operation", "dtype"), CASES, ids=lambda x: getattr(x, "expression", str(x)))
def test_the_interpreter_computes_as_the_gpu_does(operation, dtype, tmp_path):
    ours, theirs = (computed(operation, dtype, torch.device(name), tmp_path) for name in ("cpu", "cuda"))
    assert differing(operation, ours, theirs) == []
