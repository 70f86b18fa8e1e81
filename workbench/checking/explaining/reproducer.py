"""A failing call as a pytest file, which needs only torch and the user's own modules."""

import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
import torch

from workbench.backend.torch_compat import pytree
from workbench.calls.call import Call, Function
from workbench.checking.explaining.spelling import Speller
from workbench.checking.judging import exact
from workbench.checking.judging.bounds import fully_measured
from workbench.checking.judging.mismatch import Mismatch
from workbench.checking.reference.expected import Expected, Output
from workbench.checking.running.failure import Failure
from workbench.checking.running.outcome import variables
from workbench.errors import BadInput
from workbench.folders import write_atomically
from workbench.provenance.source import source_of
from workbench.records.format import FAILED

_MARK = "# Written by kernel-workbench."
_WATCHED = ("out of bounds", "gap", "race")


@dataclass(frozen=True)
class Reproducer:
    """`mismatches` and `failure` are what the function gave on this very call."""

    function: Function
    expected: Expected
    mismatches: tuple[Mismatch, ...] = ()
    failure: Failure | None = None

    def write(self, path: Path, detail: str) -> Path:
        if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
            raise BadInput(
                f"{path} exists and is no reproducer, so it was left as it is; choose another name"
            )
        call, speller = self.expected.given or self.expected.call, Speller()
        if call.state:
            raise BadInput("a reproducer cannot hold a module's parameters; check a function that takes them")
        names = {
            x: re.sub(r"\W+", "_", name).strip("_") + "_" for name, x in reversed(call.tensors().items())
        }
        kind = self.failure.kind if self.failure else ""
        watches = kind in _WATCHED and self.failure is not None and self.failure.line is not None
        body = [*_tensors(call, names, speller), *self._running(call, names, speller)]
        if not watches:
            body += self._assertions(call, names, speller)
        # Triton's own interpreter compiles nothing, and computes wrongly in bfloat16 and float8.
        narrow = any(x.dtype == torch.bfloat16 or (x.is_floating_point() and x.itemsize == 1) for x in names)
        is_of_the_chip = (
            kind == "false hint" or "does not launch" in detail or "rounds float32 to tf32" in detail
        )
        on_gpu = any(x.is_cuda for x in names) and self.failure is not None and self.failure.status == FAILED
        text = _TEMPLATE.render(
            mark=_MARK,
            detail=textwrap.wrap(" ".join(detail.partition("\n")[0].split()), 100),
            watches=watches,
            needs_gpu=bool(source_of(self.function).kernels)
            and not watches
            and (narrow or is_of_the_chip or on_gpu),
            folders=[repr(os.path.relpath(each, path.resolve().parent)) for each in speller.folders],
            imports=sorted(speller.imports.keys() - {"import torch"}),
            definitions=speller.definitions,
            body=body,
        )
        write_atomically(path, text)
        return path

    def _running(self, call: Call, names: dict[torch.Tensor, str], speller: Speller) -> Iterator[str]:
        def spelt(value: object) -> str:
            return repr(
                pytree.tree_map(
                    lambda x: _Code(names[x] if isinstance(x, torch.Tensor) else speller(x)), value
                )
            )

        words = [*map(spelt, call.args), *(f"{name}={spelt(each)}" for name, each in call.kwargs.items())]
        yield f"results = flattened({speller(self.function)}({', '.join(words)}))"
        if call.incoming is not None:
            places = [place for place, each in enumerate(call.incoming) if each is not None]
            yield f"incoming = {speller([call.incoming[place] for place in places])}"
            yield f"outputs = [results[place] for place in {places}]"
            leaves = ", ".join(names[x] for x in variables(call).values())
            yield f"gradients = torch.autograd.grad(outputs, [{leaves}], [x.to(DEVICE) for x in incoming])"

    def _assertions(self, call: Call, names: dict[torch.Tensor, str], speller: Speller) -> Iterator[str]:
        expected, tensors = fully_measured(self.expected), call.tensors()
        written = expected.operator.tensors_named(expected.operator.result_in, call)
        results = iter(
            [names[tensors[each]] for each in written]
            or (f"results[{n}]" for n in range(len(expected.outputs)))
        )
        for output in expected.outputs:
            if output.role == "gradient":
                got = f"gradients[{list(variables(call)).index(output.name)}]"
            else:
                got = next(results) if output.role == "result" else names[tensors[output.name]]
            mismatch = next((each for each in self.mismatches if each.output == output.name), None)
            wanted = output.reference if output.exact is None else output.exact
            if mismatch and mismatch.excess:
                error = (mismatch.got.double() - wanted.double()).square().mean().sqrt()
                most = float(error) * mismatch.excess.limit / abs(mismatch.excess.value)
                yield f"assert ({got}.cpu().double() - {speller(wanted)}).square().mean().sqrt() <= {most!r}"
            else:
                yield f"assert_within({got}, {speller(wanted)}, {speller(_limits(output, wanted, mismatch))})"
        for name, x in tensors.items():
            if name not in expected.writable() and exact.same(
                [x], [expected.reference.arguments.tensors()[name]]
            ):
                yield f"assert_within({names[x]}, {names[x]}before, 0)"


class _Code(str):
    __repr__ = str.__str__


def _tensors(call: Call, names: dict[torch.Tensor, str], speller: Speller) -> Iterator[str]:
    """Each is a view of its whole storage, so that strides, offsets and aliasing are as they were."""
    storages: dict[tuple[torch.UntypedStorage, torch.dtype], str] = {}
    for x, name in reversed(names.items()):
        if (key := (x.untyped_storage(), x.dtype)) not in storages:
            storages[key] = f"{name}memory"
            yield f"{storages[key]} = {speller.elements(x.detach().new_empty(0).set_(key[0]))}.to(DEVICE)"
        view = f"{storages[key]}.as_strided({tuple(x.shape)}, {x.stride()}, {x.storage_offset()})"
        yield f"{name} = {view}" + (".requires_grad_()" if x.requires_grad else "")
        yield f"{name}before = {name}.detach().cpu().clone()"


def _limits(output: Output, wanted: torch.Tensor, mismatch: Mismatch | None) -> torch.Tensor | float:
    """Choose the test's tolerance.

    A contract cannot be written into the file. Under one, the wrong elements must instead come within half of
    their present error.
    """
    tolerance = output.tolerance
    if tolerance.allowances or tolerance.contracts:
        if mismatch is None:
            return torch.inf
        errors = (mismatch.got.double() - wanted.double()).abs().nan_to_num(0, 0, 0)
        return torch.where(mismatch.wrong, errors / 2, torch.inf).float()
    if not wanted.is_floating_point():
        return tolerance.ulps
    info, sizes = torch.finfo(wanted.dtype), wanted.double().abs().nan_to_num(0, 0, 0)
    limits = tolerance.ulps * info.eps * sizes.clamp(min=info.tiny).log2().floor().exp2()
    return (
        limits.maximum(tolerance.bound.limit + info.eps * sizes)
        if tolerance.bound and tolerance.ulps
        else limits
    )


_TEMPLATE = jinja2.Environment(
    loader=jinja2.PackageLoader("workbench", "checking/explaining"),
    trim_blocks=True,
    keep_trailing_newline=True,
).get_template("reproducer.py.j2")
