"""`install()`, which puts our operators under the names of ntops.

`import workbench` loads this module, so it imports torch only once `install` is called.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType


def install() -> None:
    """Make `ntops.torch.rad2deg`, `copysign`, `lcm`, `nextafter` and `lgamma` ours, in this process.

    If ntops is installed, its other operators stay. Call this before importing InfiniCore.
    """
    from workbench.interop import ntops_operators

    try:
        package = import_module("ntops.torch")
    except ModuleNotFoundError as error:
        if error.name not in ("ntops", "ntops.torch"):  # It is there, but something that it needs is not.
            raise
        package = _bare_package()
    ours = {name: getattr(ntops_operators, name) for name in ntops_operators.__all__}
    public = getattr(package, "__all__", [name for name in vars(package) if not name.startswith("_")])
    vars(package).update(ours, __all__=sorted({*public, *ours}))


def _bare_package() -> ModuleType:
    from workbench.interop import infinicore

    _add_module("ntops")
    # InfiniCore sends its silu to any ntops that it can import, without asking whether that has one.
    package = _add_module("ntops.torch", __all__=[], silu=infinicore.own_silu)
    _add_module("ntops.torch.utils", set_default_max_num_configs=_set_default_max_num_configs)
    return package


def _add_module(name: str, **members: object) -> ModuleType:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return module


def _set_default_max_num_configs(max_num_configs: int | None) -> None:
    """Limit how many configurations a first call tries. Ours try one, which is within any limit."""
