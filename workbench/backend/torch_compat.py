"""torch's private fast paths, each with a public stand-in for builds that lack it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from operator import attrgetter
from types import FunctionType
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils import _pytree

pytree = _pytree
forward_mode = forward_ad._set_fwd_grad_enabled


def _private(path: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        return fallback


current_device = _private("_C._cuda_getDevice", torch.cuda.current_device)
current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
mark_written = _private("_C._increment_version", torch.autograd.graph.increment_version)
has_storage = _private("_C._has_storage", lambda tensor: True)
# Where we cannot ask, assume that something is watching: the dispatcher is slower but always right.
_dispatch_modes = _private("_C._len_torch_dispatch_stack", lambda: 1)
_functorch_active = _private("_C._are_functorch_transforms_active", lambda: True)
_transforms = _private("_C._functorch.get_interpreter_stack", list)
_jit_tracing = _private("_C._is_tracing", torch.jit.is_tracing)
_empty_on_current_gpu = _private(
    "_C._dynamo.guards._empty_strided_cuda",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cuda"),
)
_tensor_guards = _private("_C._dynamo.guards.TensorGuards", lambda *tensors, **options: None)
_registered_for = _private("_C._dispatch_get_registrations_for_dispatch_key", lambda key: ())
_AUTOCAST_RULES = frozenset(_registered_for("AutocastCUDA"))
_FORWARD_AD = vars(forward_ad)
gpu_count = cache(torch.cuda.device_count)


def is_watched() -> bool:
    """Whether a tracer, a dispatch mode, vmap or forward AD needs to see each operator call."""
    return (
        _dispatch_modes()
        or _functorch_active()
        or _jit_tracing()
        or _FORWARD_AD.get("_current_level", 0) >= 0
    )


def takes_functional_gradient() -> bool:
    return any(each.key().name == "Grad" for each in _transforms() or ())


def is_differentiating() -> bool:
    """Whether forward mode or a torch.func gradient is at work, which a registered operator cannot serve."""
    return _FORWARD_AD.get("_current_level", 0) >= 0 or takes_functional_gradient()


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def has_autocast_rule(operator: str) -> bool:
    """Say whether autocast on a GPU changes the dtype of this operator, on which torch's releases differ."""
    return f"aten::{operator}" in _AUTOCAST_RULES


def guard(tensors: Sequence[torch.Tensor]) -> Callable[..., bool] | None:
    """A fast test that tensors have the form and flags of these. It ignores their addresses."""
    guards = _tensor_guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards and guards.check


def allocator(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    """A function that makes a new uninitialised tensor of this form."""
    shape, strides = tuple(shape), tuple(strides)
    if device.type == "cuda" and gpu_count() == 1:
        return partial(_empty_on_current_gpu, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)


def gradients(pairs: Sequence[tuple[torch.Tensor, torch.Tensor]], inputs: tuple[torch.Tensor, ...]) -> Any:
    """Do what `torch.autograd.grad` does, which would switch off every function mode during the pass."""
    results, incoming = zip(*pairs, strict=True)
    return torch.autograd.graph._engine_run_backward(
        results, incoming, False, False, inputs, True, accumulate_grad=False
    )


def is_written_in_python(op: Any) -> bool:
    return any(key.startswith(op.name().replace("::", "/") + "/") for key in torch.library._impls)


def enter_operator(op: Any, backend: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an operator's kernel for "CPU" or "CUDA" directly, so that the active modes see inside it."""
    return op.redispatch(_keys(backend), *args, **kwargs)


def unregister(library: torch.library.Library) -> None:
    """Remove a library's kernels now. Without the private call, dropping the library does it."""
    getattr(library, "_destroy", lambda: None)()


def is_compiled(function: Any) -> bool:
    return hasattr(function, "_torchdynamo_orig_callable")


def compile_options(function: Any) -> dict[str, Any]:
    """The settings that torch.compile's `mode` and `options` changed. Any other callable has none."""
    given: Any = getattr(function, "get_compiler_config", dict)() if is_compiled(function) else None
    usual = torch._inductor.config.get_config_copy() if given else {}
    return {name: value for name, value in sorted((given or {}).items()) if value != usual.get(name)}


def compiling_every_shape() -> AbstractContextManager[Any]:
    """Inside this block, torch.compile specialises on every shape.

    Left alone, it turns to slower kernels that take any size, and after eight shapes to eager mode.
    """
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    return torch._dynamo.config.patch(recompile_limit=256, automatic_dynamic_shapes=False)


def compiled_afresh(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function with a cache of its own.

    torch.compile keeps its results, and its count of them, on a code object, so the function gets a new one.
    """

    def call(*inputs: Any, **keywords: Any) -> Any:
        return function(*inputs, **keywords)

    return torch.compile(
        FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__), dynamic=False
    )


def uncompiled() -> AbstractContextManager[Any]:
    """Inside it, what torch.compile wraps runs as it was written."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _keys(*names: str) -> torch.DispatchKeySet:
    keys = torch.DispatchKeySet.from_raw_repr(0)
    for name in names:
        keys = keys.add(getattr(torch.DispatchKey, name))
    return keys


_USUALLY_INCLUDED = _keys("BackendSelect", "ADInplaceOrView")
_AUTOCAST = _keys("AutocastCPU", "AutocastCUDA")
_UNUSUAL = ~(_keys("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA") | _AUTOCAST).raw_repr()
broadcast_shape = _private("_C._infer_size", torch.broadcast_shapes)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is only strided memory: it has no lazy sign and no wrapper."""
    return not torch._C._dispatch_keys(tensor).raw_repr() & _UNUSUAL


def call_untransformed(function: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    """Call a function out of sight of autograd, forward AD, autocast, torch.func and dispatch modes.

    A backend's kernel needs this, because they have all had their turn by the time that it runs.
    """
    backward, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    try:
        torch._C._set_grad_enabled(False)
        torch._C._set_fwd_grad_enabled(False)
        with torch._C._ForceDispatchKeyGuard(_USUALLY_INCLUDED, _AUTOCAST):
            return function(*inputs, **options)
    finally:
        torch._C._set_grad_enabled(backward)
        torch._C._set_fwd_grad_enabled(forward)


def wrapped_number(number: complex) -> torch.Tensor:
    """The tensor in which torch carries a Python number, and which promotes as the number does.

    Python has no constructor for one, but `mul` wraps a number given as `out`, and then returns it.
    """
    multiply: Callable[..., torch.Tensor] = torch.mul
    return multiply(False, False, out=number).fill_(number)


def never_compile(function: Callable[..., Any]) -> None:
    """Keep torch.compile out of a function and its callees. `torch.compiler.disable` is a slow import."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
