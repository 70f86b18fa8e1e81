"""Observing launches: those of `kernel[grid]`, and the calls of our own engine.

`JITFunction.run` is patched here and nowhere else. It calls a stack of observers, the newest first. Each one
may pass the launch on, or answer it itself as the interpreter does.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from workbench.backend.patching import patched

GRID_LIMITS = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True, eq=False)
class Launch:
    """`kwargs` holds the compiler's options too, such as `num_warps`.

    configurations: those among which its autotuner chose, inside `untuned`.
    """

    kernel: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    grid: Any
    warmup: bool
    configurations: Sequence[Any]

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The value of each of the kernel's parameters, by name."""
        own = {name: self.kwargs[name] for name in self.kernel.arg_names if name in self.kwargs}
        bound = self.kernel.signature.bind(*self.args, **own)
        bound.apply_defaults()
        return dict(bound.arguments)

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, torch.Tensor)}

    @property
    def options(self) -> dict[str, Any]:
        return {name: each for name, each in self.kwargs.items() if name not in self.kernel.arg_names}

    @cached_property
    def sizes(self) -> tuple[Any, ...]:
        """The number of programs along each axis of the grid."""
        return tuple((self.grid(self.arguments) if callable(self.grid) else self.grid) or ())

    @property
    def programs(self) -> int:
        return int(prod(self.sizes))

    @property
    def constants(self) -> list[int]:
        """The integers among its constexprs, such as the sizes of its blocks."""
        values = (self.arguments[each.name] for each in self.kernel.params if each.is_constexpr)
        return [each for each in values if type(each) is int]

    @property
    def blocks(self) -> list[int]:
        """The constants that are powers of two, as the sides of a tile must be."""
        return [n for n in self.constants if n > 0 and not n & n - 1]


Observer = Callable[[Launch, Callable[[], Any]], Any]
"""An observer gets a launch, and the function that passes it on."""

# The engine hands each call to the last of these: its function, inputs and constants, and what runs it.
ENGINE_WATCHERS: list[Callable[..., Any]] = []
_OBSERVERS: list[Observer] = []
_CHOICES: list[Sequence[Any]] = [()]
_PATCH, _LOCK = ExitStack(), threading.Lock()


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show the observer every launch of any thread, since a GPU's backward pass runs on another."""
    with _LOCK:
        if not _OBSERVERS:
            _PATCH.enter_context(patched(JITFunction, "run", _observed(JITFunction.run)))
        _OBSERVERS.append(observer)
    try:
        yield
    finally:
        with _LOCK:
            _OBSERVERS.remove(observer)
            if not _OBSERVERS:
                _PATCH.close()


def is_observed() -> bool:
    return bool(_OBSERVERS)


def in_this_thread(observer: Observer) -> Observer:
    """Make an observer pass on the launches of all other threads."""
    owner = threading.get_ident()
    return lambda launch, proceed: observer(launch, proceed) if threading.get_ident() == owner else proceed()


def _observed(tritons_run: Callable[..., Any]) -> Callable[..., Any]:
    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        launch = Launch(kernel, args, kwargs, grid, warmup, _CHOICES[-1])
        proceed = partial(tritons_run, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        for observer in _OBSERVERS:
            proceed = partial(observer, launch, proceed)
        return proceed()

    return run


@contextmanager
def watching_engine(watcher: Callable[..., Any]) -> Iterator[None]:
    ENGINE_WATCHERS.append(watcher)
    try:
        yield
    finally:
        ENGINE_WATCHERS.remove(watcher)


@contextmanager
def untuned(configuration: int = 0, rehearses: bool = False) -> Iterator[None]:
    """Autotuned kernels take this configuration, counted round those that survive their pruning.

    rehearses: whether each first runs once more, between the hooks with which an autotuner times it.
    """

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        configs = self.prune_configs(kwargs) if len(self.configs) > 1 else self.configs
        self.best_config = config = configs[configuration % len(configs)]
        arguments = {**kwargs, **config.all_kwargs()}
        every = {**self.nargs, **arguments}
        _CHOICES.append(configs)
        try:
            if rehearses and len(self.configs) > 1:
                if config.pre_hook:
                    config.pre_hook(every)
                self.pre_hook(every)
                self.fn.run(*args, **arguments)
                self.post_hook(every, exception=None)
                self.pre_hook(every, reset_only=True)
            if config.pre_hook:
                config.pre_hook(every)
            return self.fn.run(*args, **arguments)
        finally:
            _CHOICES.pop()

    with patched(Autotuner, "run", run):
        yield
