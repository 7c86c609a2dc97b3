"""The fingerprint of a user's randomizer, which changes when its code or values do."""

import argparse
import dataclasses
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from earthshine.common.file_io import compute_short_digest
from earthshine.randomizers.frame_sampler import Randomizer

_MAX_DEPTH = 200
_LIBRARY_PREFIXES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)
_NAMESPACE_TYPES = (ModuleType, argparse.Namespace, SimpleNamespace)


def compute_randomizer_fingerprint(randomizer: Randomizer) -> str:
    """Return its `fingerprint` attribute, or else a digest of its code and the values it uses.

    Comments, line numbers and file names do not count. Installed libraries count by name
    alone, and what the randomizer reads from files or imports while it runs does not count.
    """
    if hasattr(randomizer, "fingerprint"):
        return str(randomizer.fingerprint)
    description = _ValueDescriber(_get_package_name(randomizer)).describe(randomizer)
    return compute_short_digest(description.encode(), 16)


class _ValueDescriber:
    """Describes a value as text that is the same in every process, unlike its pickle."""

    def __init__(self, user_package: str) -> None:
        self._user_package = user_package
        self._visited: dict[int, tuple[Any, str]] = {}
        """Descriptions by `id`. Each value is kept, so that its `id` is not reused."""

    def describe(self, value: Any, depth: int = 0) -> str:
        if type(value) in _SCALAR_TYPES:
            return repr(value)
        if depth > _MAX_DEPTH:
            return "truncated"
        if id(value) not in self._visited:
            self._visited[id(value)] = value, "cycle"
            parts = [self.describe(part, depth + 1) for part in self._list_components(value)]
            text = ",".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
            self._visited[id(value)] = value, f"({compute_short_digest(text.encode(), 32)})"
        return self._visited[id(value)][1]

    def _list_components(self, value: Any) -> Any:
        """Return an iterable of the values that determine `value`."""
        match value:
            case list() | tuple() | set() | frozenset():
                return value
            case dict():
                return value.items()
            case CodeType():
                return value.co_code, value.co_names, value.co_consts
            case FunctionType() if not self._is_library(value):
                return self._list_function_components(value)
            case type() if not self._is_library(value):
                return _list_class_components(value)
            case FunctionType() | type() | ModuleType():
                return [value.__name__]
            case np.random.Generator() | np.random.RandomState():
                return [type(value)]  # its state differs from run to run
        try:
            return [type(value), getattr(value, "__name__", None), _get_object_state(value)]
        except Exception:  # a lock or an open file has no state, and each raises its own error
            return [type(value)]

    def _list_function_components(self, function: FunctionType) -> Iterator[Any]:
        code, names = function.__code__, sorted(_list_names(function.__code__))
        yield code.co_code, code.co_names, function.__defaults__, function.__kwdefaults__
        yield [item for item in code.co_consts if item is None or item is not function.__doc__]
        variables = [function.__globals__[name] for name in names if name in function.__globals__]
        for variable in [*variables, *_list_closure_values(function)]:
            if isinstance(variable, _NAMESPACE_TYPES) and not self._is_library_module(variable):
                # Its other attributes, such as a script's frame count, may change freely.
                yield [vars(variable)[name] for name in names if name in vars(variable)] or variable
            else:
                yield variable

    def _is_library(self, definition: FunctionType | type) -> bool:
        return self._is_library_module(sys.modules.get(definition.__module__))

    def _is_library_module(self, module: Any) -> bool:
        if not isinstance(module, ModuleType):
            return False
        package = module.__name__.partition(".")[0]
        if package == "earthshine" or package in sys.stdlib_module_names:
            return True
        path = getattr(module, "__file__", None) or ""
        return package != self._user_package and path.startswith(_LIBRARY_PREFIXES)


def _get_package_name(randomizer: Randomizer) -> str:
    function = getattr(randomizer, "func", randomizer)  # that of a `functools.partial`
    return str(function.__module__).partition(".")[0]


def _list_names(code: CodeType) -> set[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_list_names, nested))


def _list_closure_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable is not assigned yet
            continue


def _list_class_components(definition: type) -> Iterator[Any]:
    yield definition.__bases__
    for name, member in sorted(vars(definition).items()):
        if not name.startswith("__") or name in ("__call__", "__init__"):
            yield name, getattr(member, "__func__", getattr(member, "fget", member))


def _get_object_state(value: Any) -> Any:
    if hasattr(value, "__wrapped__"):  # as by `functools.cache`, which pickles by name
        return value.__wrapped__
    if dataclasses.is_dataclass(value):  # without its cached properties
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.shape, array.tolist() if array.dtype == object else array.tobytes()
    return [list(item) if isinstance(item, Iterator) else item for item in value.__reduce_ex__(4)]
