"""`language`, which is `workbench.language` under a name that a NineToothed application can call.

NineToothed writes an application out as a module that imports only `triton`, and spells each module in it
by its `__name__`. Under `triton.language` Triton would leave these functions out of a kernel's cache key,
and go on running an old binary after they change. So the name is `triton.workbench`.
"""

from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import triton

from workbench import language as _language

__all__ = ["language"]


class _Language(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _language.__all__:
            raise AttributeError(f"workbench.language has no {name!r}; it has {', '.join(_language.__all__)}")
        return getattr(_language, name)

    def __dir__(self) -> list[str]:
        return _language.__all__

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process, such as ncu's, must import this module before the name exists there."""
        return resolve_name, (f"{__name__}:language",)


language = triton.workbench = _Language("triton.workbench")
