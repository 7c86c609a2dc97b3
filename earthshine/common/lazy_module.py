"""Deferred imports of libraries that are slow to load, and that most commands never call."""

from importlib import import_module
from typing import Any


class LazyModule:
    """A proxy that imports the module `module_name` on the first access to an attribute."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module_name), name)
