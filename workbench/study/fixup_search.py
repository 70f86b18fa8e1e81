"""Finding the inputs that a 16-bit kernel misrounds."""

from collections.abc import Callable
from typing import Any

import torch
import triton

from workbench.backend.device import resolve
from workbench.backend.interpreter import running_on
from workbench.checking import exact
from workbench.errors import BadInput
from workbench.kernels.elementwise import elementwise
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.kernels.fixups import Fixups
from workbench.study.case import parse_dtype
from workbench.study.operator import Operator, as_operator
from workbench.study.sweep import swept

# Each costs two instructions an element, so beyond this a table is the faster fix.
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
    known = swept(operator, dtype, target)
    with running_on(target):
        got = exact.as_outputs(function(known.inputs[0].clone()))
    if fault := exact.form_fault(got, known.wanted):
        raise BadInput(f"no fix-up can mend this: {fault}")
    wrong = exact.differing(got[0], known.wanted[0])
    if (count := int(wrong.sum())) > _MOST:
        raise BadInput(f"{count} inputs are wrong, over {_MOST}: improve the kernel, or use a table")
    given, right = (
        exact.bits(x)[wrong].view(torch.uint16).tolist() for x in (*known.inputs, known.wanted[0])
    )
    return Fixups(dtype_name(dtype), tuple(zip(given, right, strict=True)))
