"""This module writes the notebook of `workbench new`, so that a study starts from code that passes."""

import builtins
import keyword
import re
from pathlib import Path
from typing import NamedTuple

import nbformat
import torch
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from workbench import catalog, ops
from workbench.calls.case import parse_dtype
from workbench.checking.operator import Operator, required_parameters
from workbench.checking.variations.sweep import sample_result
from workbench.errors import BadInput
from workbench.kernels.elementwise.promotion import dtype_name
from workbench.starting import arguments, backward, structured

_PARAMETERS = 'device = "auto"\ndtypes = {dtypes!r}\nlogs = "../logs"'
_IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n\nimport workbench as wb\n"
_IMPORTS += "\nwb.interpret_without_gpu()  # A kernel can then be called in any cell.\n"
_PARTIAL = "from functools import partial\n\n"
_DENSE = "\ncases = [wb.Case(dtype, 1 << 24) for dtype in dtypes]\n"
_BUILT = """

def arguments(dtype):
    def build(device):
        n = 2048 if device.type == "cuda" else 32  # With no GPU, kernels run in the slow interpreter.

        def draw(*shape):
            return ({scale}torch.randn(shape, device=device)).to(dtype)

        return [{codes}]

    return build


cases = [wb.Case(name=each, build=arguments(getattr(torch, each))) for each in dtypes]
"""
_ELEMENTWISE = """\
# YOUR KERNEL. Remove the "# " before @wb.elementwise, and write the math for one element with tl.
# @wb.elementwise
def kernel({names}):
    return {reference}({names})
"""
_LAUNCHER = """\
# YOUR KERNEL. Write a @triton.jit kernel here, and launch it from this function in place of torch's call.
def kernel({names}):
    return {reference}({names})
"""
_ITERATE = '\n\nstudy.iterate("first", kernel, note="The idea, and what it should gain.")'
_NEXT = """\
Edit the kernel's cell and run it again to replace this iteration, or copy the cell and give it a new name
to keep both. On a GPU, `study.profile()` says what limits it.
`workbench report {name}` exports the logs for a pull request."""


class _Code(NamedTuple):
    """`arguments` are those of the Study that follow its name."""

    dtypes: list[str]
    cases: str
    arguments: str
    kernel: str
    imports: str = ""


def write(
    name: str, against: str, dtypes: list[str], folder: Path, with_backward: bool = False, template: str = ""
) -> Path:
    if not re.fullmatch(r"[^\W_][\w-]{0,59}", name):
        raise BadInput(f"a study's name is up to 60 letters, digits, _ and -, not {name!r}")
    path = folder / f"{name}.ipynb"
    exists = BadInput(f"{path} exists already; open it, or choose another name")
    if path.exists():
        raise exists
    reference, asked = "torch." + against.removeprefix("torch."), [*map(parse_dtype, dtypes)]
    if template:
        subject, setup, kernel = structured.TEMPLATES[template]
        names = [*map(dtype_name, dict.fromkeys(asked))] or ["float16"]
        code = _Code(
            names, setup + structured.CASES, "reference, cases, signature=signature", kernel, _PARTIAL
        )
    else:
        subject = f"`{reference}`"
        code = _with_backward(reference, asked) if with_backward else _forward_only(name, reference, asked)
    text = nbformat.writes(_notebook(name, subject, code))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except FileExistsError:
        raise exists from None
    return path


def _with_backward(reference: str, asked: list[torch.dtype]) -> _Code:
    function, dtypes = catalog.torch_function(reference), [*dict.fromkeys(asked)] or [torch.float32]
    examples = arguments.choose(function, arguments.TRAINED_OPTIONS)
    codes = [*examples.values()]
    arguments.confirm(function, reference, codes, dtypes[0])
    cases, *_ = [backward.cases(function, reference, codes, dtype) for dtype in dtypes]
    kernel = backward.kernel(reference, _names([*examples]).split(", "), codes, dtypes[0])
    return _Code([*map(dtype_name, dtypes)], cases, f"{reference}, cases, backward=True", kernel)


def _forward_only(name: str, reference: str, asked: list[torch.dtype]) -> _Code:
    function = catalog.torch_function(reference)
    examples, dtype = arguments.choose(function), asked[0] if asked else arguments.usual_dtype(function)
    arguments.confirm(function, reference, codes := [*examples.values()], dtype)
    operator, cpu = Operator(name, function, inputs=len(codes)), torch.device("cpu")
    elementwise = set(codes) == {arguments.MATRIX} and sample_result(operator, dtype, cpu) is not None
    half = elementwise and dtype == torch.float32 and sample_result(operator, torch.float16, cpu) is not None
    dtypes = [*map(dtype_name, dict.fromkeys(asked) or [torch.float16] * half + [dtype])]
    scale = "" if dtype.is_floating_point else f"{arguments.INTEGER_SCALE} * "
    cases = _DENSE if elementwise else _BUILT.format(scale=scale, codes=", ".join(codes))
    # A built-in operator brings an exact oracle and hard inputs. Others may need to be told their arity.
    known = elementwise and any(each.reference is function for each in catalog.OPERATORS.values())
    subject = f'wb.catalog.against("{reference}")' if known else reference
    if not known and len(required_parameters(function)) != len(codes):
        subject = f'wb.Operator("{reference.rpartition(".")[2]}", {reference}, inputs={len(codes)})'
    short = reference.rpartition(".")[2]
    # On the CPU, torch's lcm and gcd are wrong on the hard inputs, or end the process.
    stand_in = (
        f"wb.ops.{short}" if known and not dtype.is_floating_point and hasattr(ops, short) else reference
    )
    kernel = (_ELEMENTWISE if elementwise else _LAUNCHER).format(
        names=_names([*examples]), reference=stand_in
    )
    return _Code(dtypes, cases, f"{subject}, cases", kernel)


def _notebook(name: str, subject: str, code: _Code) -> nbformat.NotebookNode:
    cells = [
        new_markdown_cell(
            f"# {name}\n\nA kernel to match and beat {subject}. Run all cells, then edit the marked one."
        ),
        new_code_cell(
            _PARAMETERS.format(dtypes=code.dtypes).replace("'", '"'), metadata={"tags": ["parameters"]}
        ),
        new_code_cell(
            f"{code.imports}{_IMPORTS}{code.cases}"
            f'study = wb.Study("{name}", {code.arguments}, device=device, logs=logs)'
        ),
        new_code_cell(code.kernel + _ITERATE, metadata={"tags": ["your-kernel"]}),
        new_code_cell("study.plot()"),
        new_markdown_cell(_NEXT.format(name=name)),
    ]
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernelspec})


def _names(parameters: list[str]) -> str:
    """Return the kernel's parameters, with a letter for each name that says nothing or hides Python's own."""
    unusable = {"self", "other", "out", *dir(builtins), *keyword.kwlist}
    letters = (letter for letter in "xyzuvw" if letter not in parameters)
    return ", ".join(next(letters) if name in unusable else name for name in parameters)
