"""Copying a call's arguments, so that a kernel may write to them."""

from typing import Any

import torch


def private_copies(arguments: Any, storages: dict[int, torch.UntypedStorage] | None = None) -> Any:
    """The same views of new memory: strides, offsets and whatever the tensors share are kept."""
    storages = {} if storages is None else storages
    if type(arguments) in (tuple, list):
        return type(arguments)(private_copies(each, storages) for each in arguments)
    if type(arguments) is dict:
        return {key: private_copies(each, storages) for key, each in arguments.items()}
    if not isinstance(arguments, torch.Tensor):
        return arguments
    x = arguments.detach().resolve_neg().resolve_conj()
    if x.layout != torch.strided or x.is_nested:
        return arguments.clone()
    storage = x.untyped_storage()
    if storage.data_ptr() not in storages:
        storages[storage.data_ptr()] = storage.clone()
    copy = x.new_empty(0).set_(storages[storage.data_ptr()], x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(arguments.requires_grad)
