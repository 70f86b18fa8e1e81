"""Giving a solution the weights of a problem's model, under whatever names it keeps them."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from workbench.backend.modules import state_of, with_state


def counterparts(solution: Module, model: Module) -> dict[str, str]:
    """Map the solution's names to the model's. Both were built from one seed, so equal values tell too."""
    ours, theirs, found = state_of(solution), state_of(model), dict[str, str]()

    def alike(a: str, b: str) -> bool:
        return isinstance(ours[a], Parameter) == isinstance(theirs[b], Parameter)

    def equal(a: str, b: str) -> bool:
        return torch.equal(ours[a], theirs[b])

    def transposed(x: Tensor, y: Tensor) -> bool:
        return x.dim() > 1 and not torch.equal(x, y) and torch.equal(x.mT, y)

    rules: list[Callable[[str, str], bool]] = [
        lambda a, b: a == b,
        lambda a, b: equal(a, b) and a.rpartition(".")[2] == b.rpartition(".")[2],
        lambda a, b: equal(a, b) and alike(a, b),
        equal,
        lambda a, b: isinstance(ours[a], Parameter) and alike(a, b),
    ]
    for rule in rules:
        for a, x in ours.items():
            for b, y in theirs.items():
                free = a not in found and b not in found.values()
                if free and (x.shape, x.dtype) == (y.shape, y.dtype) and rule(a, b) and not transposed(x, y):
                    found[a] = b
    return found


def sharing(solution: Module, model: Module) -> Module:
    """Return the solution with the model's values, and under the names by which a check lends them."""
    names, ours, theirs = counterparts(solution, model), state_of(solution), state_of(model)
    for own, name in names.items():
        ours[own].detach().copy_(theirs[name].detach())
    same = all(names.get(each) == each for each in ours if each in names or each in theirs)
    return solution if same and len(names) in (len(ours), len(theirs)) else Renamed(solution, model, names)


def unshared(solution: Module, model: Module) -> list[str]:
    """Name the model's parameters that the solution seems to keep in another form, such as transposed."""
    if not isinstance(solution, Renamed) or len(solution.names) == len(state_of(solution.solution)):
        return []
    return [name for name, _ in model.named_parameters() if name not in solution.names.values()]


def with_constants(model: Module, names: list[str]) -> Module:
    """Return a model in which these parameters are plain tensors, which no check varies."""
    model = _same_tensors(model)
    for path, _, key in (name.rpartition(".") for name in names):
        value = getattr(holder := model.get_submodule(path), key).detach()
        delattr(holder, key)
        setattr(holder, key, value)
    return model


class Renamed(Module):
    """It has the state of the model, and lends that to the solution under the solution's own names."""

    def __init__(self, solution: Module, model: Module, names: dict[str, str]) -> None:
        super().__init__()
        vars(self).update(solution=solution, names=names)  # As a child, it would add to the state.
        twin = _same_tensors(model)
        for name, child in twin.named_children():
            self.add_module(name, child)
        for name, parameter in twin.named_parameters(recurse=False):
            self.register_parameter(name, parameter)
        for name, buffer in twin.named_buffers(recurse=False):
            self.register_buffer(name, buffer)

    solution: Module
    names: dict[str, str]

    def forward(self, *inputs: Any) -> Any:
        state = state_of(self)
        lent = {own: state[name] for own, name in self.names.items()}
        result = with_state(partial(self.solution, *inputs), [self.solution], lent)()
        for own, name in self.names.items():
            if lent[own] is not state[name]:  # The solution updated a buffer by assigning to it.
                state[name].copy_(lent[own])
        return result


def _same_tensors(model: Module) -> Module:
    return copy.deepcopy(model, {id(x): x for x in state_of(model).values()})
