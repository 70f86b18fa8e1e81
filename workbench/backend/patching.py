"""Temporary changes to Triton."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import triton


@contextmanager
def patched(target: Any, name: str, value: Any, new: bool = False) -> Iterator[None]:
    """Replace an attribute inside this block. Unless it is `new`, its absence means that Triton changed."""
    if not new and not hasattr(target, name):
        raise RuntimeError(
            f"Triton {triton.__version__} has no {name} in {target}; install a supported release"
        )
    inherited, original = name not in vars(target), vars(target).get(name)
    setattr(target, name, value)
    try:
        yield
    finally:
        if inherited:
            delattr(target, name)
        else:
            setattr(target, name, original)
