"""What a call runs, as a digest that is the same on any device.

A source hash follows names, and so can miss a setting that the code reaches by another route. This digest is
of what happens: each launch with its kernel's source, grid and numbers, and each torch operator with its
arguments, in both passes. No kernel is compiled or run for it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from workbench.backend.ahead_of_time import EngineCall, without_launching
from workbench.backend.launches import Launch
from workbench.backend.operators import Intercepting
from workbench.backend.torch_compat import enter_operator, is_written_in_python, pytree, uncompiled
from workbench.provenance.source import source_of

_KNOWN = {"torch", "triton", "numpy", "ninetoothed", "workbench", *sys.stdlib_module_names}


Recording = Callable[[], AbstractContextManager[None]]


def digest(run: Callable[[Recording], None], is_triton: bool) -> str:
    """Hash the launches and torch calls that `run` makes.

    `run` makes its own tensors, on the meta device or the CPU, and is called twice.

    Only what it does inside `with recording():` counts, so that the workbench's own copying never does.
    Unless the code `is_triton`, a tensor's address is taken to be meant for an extension.
    """
    recorder = _Recorder()
    with (
        uncompiled(),
        without_launching(recorder.launch, recorder.engine_call),
        _without_native_code(is_triton),
    ):
        run(recorder.recording)
        # The engine's calls look like any torch operator to a dispatch mode, so they needed a run without.
        recorder.made = set()
        with recorder:
            run(recorder.recording)
    return source_of(recorder.recorded).hash


@contextmanager
def _without_native_code(is_triton: bool) -> Iterator[None]:
    """Stop before an extension gets a tensor or its address. It would crash on memory that is not there."""

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if (
            event == "c_call"
            and (module := frame.f_globals.get("__name__", "")).partition(".")[0] not in _KNOWN
        ):
            home = (function.__module__ or "builtins").partition(".")[0]
            if home not in _KNOWN or (function.__name__ == "data_ptr" and not is_triton):
                raise NotImplementedError(f"{module} calls {function.__name__}, which cannot be followed")

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(earlier if callable(earlier) else None)


class _Recorder(Intercepting):
    """`made` has the storages that the run has made itself, once operators are watched."""

    def __init__(self) -> None:
        super().__init__(self._operator)
        self.events: list[Any] = []
        self.recorded: list[Any] = []
        self.made: set[torch.UntypedStorage] | None = None
        self._hashes: dict[Any, str] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.events = []
        yield
        self.recorded += self.events

    def launch(self, launch: Launch) -> None:
        if self.made is not None:
            choices = [str(each) for each in launch.configurations]
            given = self._forms((launch.arguments, launch.options))
            self.events.append((self._hash(launch.kernel), launch.sizes, given, choices))

    def engine_call(self, call: EngineCall) -> None:
        if self.made is None:
            self.events.append((self._hash(call.function), self._forms(call.inputs), call.constants))

    def _operator(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.namespace not in ("aten", "workbench", "prim") and is_written_in_python(op):
            with self:  # A custom operator is entered, since its body is where its launches are.
                return enter_operator(op, "CPU", args, kwargs)
        # Releases of torch differ in where they detach, and our own operators' names count definitions.
        if op.namespace not in ("workbench", "prim") and op is not torch.ops.aten.detach.default:
            self.events.append((str(op), self._forms((args, kwargs))))
        result = op(*args, **kwargs)
        if self.made is not None and not op.is_view and not op._schema.is_mutable:
            self.made.update(x.untyped_storage() for x in pytree.tree_leaves(result) if _is_strided(x))
        return result

    def _hash(self, kernel: Any) -> str:
        if id(kernel) not in self._hashes:
            self._hashes[id(kernel)] = source_of(kernel).hash
        return self._hashes[id(kernel)]

    def _forms(self, arguments: Any) -> Any:
        return [self._form(each) for each in pytree.tree_leaves(arguments)]

    def _form(self, x: Any) -> Any:
        """A tensor that the run did not make is a constant of the code, so its values count."""
        if isinstance(x, TensorDescriptor):
            return self._forms((x.base, x.shape, x.strides, x.block_shape))
        if isinstance(x, torch.memory_format | torch.layout):
            return str(x)
        if not _is_strided(x):
            return x
        constant = self.made is not None and not x.is_meta and x.untyped_storage() not in self.made
        return x.dtype, tuple(x.shape), x.stride(), x if constant else None


def _is_strided(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout == torch.strided
