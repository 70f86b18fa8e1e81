"""Finding the inputs that a 16-bit kernel misrounds."""

from collections.abc import Callable
from typing import Any

import torch
import triton

from workbench.backend.device import resolve
from workbench.calls.case import parse_dtype
from workbench.checking.judging import exact
from workbench.checking.judging.judge import judge
from workbench.checking.operator import Operator, as_operator
from workbench.checking.running.run import run
from workbench.checking.variations.sweep import swept
from workbench.errors import BadInput
from workbench.kernels.elementwise import elementwise
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.kernels.fixups import Fixups

# Each fix-up costs two instructions an element, so beyond this a table is the faster fix.
_MOST = 64


def find_fixups(
    function: Callable[..., Any],
    reference: Callable[..., Any] | Operator,
    dtype: torch.dtype | str,
    *,
    device: torch.device | str | None = None,
) -> Fixups:
    """Sweep a float16 or bfloat16 function of one input, and list what it gets wrong on this device."""
    operator, dtype, target = as_operator(reference), parse_dtype(dtype), resolve(device)
    if dtype not in (torch.float16, torch.bfloat16) or operator.input_count() != 1:
        raise BadInput("fix-ups are for functions of one float16 or bfloat16 input")
    if isinstance(function, triton.JITFunction):
        function = elementwise(function)
    sweep = swept(operator, dtype, target).under(0)
    verdict = judge(run(function, sweep.call.copy(), target), sweep)
    if verdict.candidate.errors is None:
        raise BadInput(f"no fix-up can mend this: {verdict.detail}")
    wrong = verdict.candidate.errors > 0
    if (count := int(wrong.sum())) > _MOST:
        raise BadInput(f"{count} inputs are wrong, over {_MOST}: improve the kernel, or use a table")
    given, right = (
        exact.bits(x)[wrong].view(torch.uint16).tolist() for x in (*sweep.call.args, sweep.outputs[0].right)
    )
    return Fixups(dtype_name(dtype), tuple(zip(given, right, strict=True)))
