"""Serializing Python objects to JSON values for hashing.

A class from a notebook, a script or a function has no module to hash. It is represented by its bytecode and
by the functions and values that the bytecode references, so the rest of the script does not affect its hash.
"""

import copyreg
import dataclasses
import dis
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from bench.discovery.source_hashing.code_normalization import (
    SEARCH_SPACE,
    list_code_objects,
    normalize_bytecode,
)
from bench.discovery.source_hashing.modules import is_installed, is_library, locate_module
from bench.discovery.source_hashing.plugin_files import MODULE_PREFIX
from bench.utils.hashing import hash_array


class ObjectSerializer:
    """Serializes an object graph.

    A class or function from a user module is serialized by name only. Its module is added to `module_names`,
    and the caller hashes the source of these modules. The standard library, torch, NumPy and bench
    (`is_library`) are not user modules.
    """

    def __init__(self) -> None:
        self.module_names: set[str] = set()
        # The visit index by object id. The object is retained so that its id is not reused.
        self._visited: dict[int, tuple[int, Any]] = {}

    def serialize(self, value: Any) -> Any:
        """Returns `value` as nested lists and strings. A repeated object becomes its visit index."""
        if value is None or type(value) in (str, bytes, bool, int, float, complex, types.EllipsisType):
            return repr(value)
        if type(value) is tuple:
            return self._serialize_all(value)
        if type(value) in (set, frozenset):
            return sorted(self._serialize_all(sorted(value, key=repr)), key=repr)
        if id(value) in self._visited:
            return self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value
        if isinstance(value, types.ModuleType):
            version = _get_installed_version(value.__name__)
            if not is_library(value.__name__) and not version:
                self.module_names.add(value.__name__)
            return [value.__name__, version]
        if isinstance(value, type | types.FunctionType):
            return self._serialize_class_or_function(value)
        return self._serialize_all(_list_object_state(value))

    def _serialize_all(self, values: Iterable[Any]) -> list[Any]:
        return [self.serialize(value) for value in values]

    def _serialize_class_or_function(self, value: type | types.FunctionType) -> Any:
        module, names = value.__module__ or "", [value.__qualname__, value.__name__]
        if is_library(module):
            return [module, *names]
        is_referenced_function = not isinstance(value, type) and len(self._visited) > 1
        if is_referenced_function and (version := _get_installed_version(module)):
            return [module, *names, version]
        bases = value.__bases__ if isinstance(value, type) else ()
        if module.startswith(MODULE_PREFIX) or (module != "__main__" and locate_module(module) is not None):
            is_local = "<locals>" in value.__qualname__  # cloudpickle sends it by value, without its module
            if not is_local or module.startswith(MODULE_PREFIX) or "." in module:
                self.module_names.add(module)
            if not is_local:
                return [*names, self._serialize_all(bases)]
        if isinstance(value, type):
            return self._serialize_all([*bases, *_list_class_members(value)])
        if hasattr(value, "registry") and hasattr(value, "dispatch"):  # functools.singledispatch
            return self._serialize_all(value.registry.items())
        self.module_names.update(
            name
            for name in _find_operands(value.__code__, "IMPORT_NAME")
            if name and not is_library(name) and not is_installed(locate_module(name))
        )
        return self._serialize_all(_list_function_state(value))


def _list_class_members(cls: type) -> list[Any]:
    """Returns the methods, class attributes and dataclass field defaults of `cls`."""
    members: list[Any] = [
        (name, member) for name, member in vars(cls).items() if _is_user_defined(name, member)
    ]
    functions = [member for _, member in members if isinstance(member, types.FunctionType)]
    if not any(SEARCH_SPACE in _find_operands(function.__code__, "LOAD_ATTR") for function in functions):
        members = [(name, member) for name, member in members if name != SEARCH_SPACE]
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        # `is MISSING` would fail with --debug, which unpickles the class in this process. That replaces the
        # MISSING in its fields by a copy.
        defaults = (field.default, field.default_factory)
        members.append(
            (field.name, *(value for value in defaults if not isinstance(value, type(dataclasses.MISSING))))
        )
    return members


def _is_user_defined(name: str, member: Any) -> bool:
    """Returns whether a class member is code or data, not interpreter metadata such as `__doc__`."""
    # `__annotate_func__` references the whole class namespace, including its line number and caches.
    if name == "__annotate_func__" or isinstance(
        member, types.MemberDescriptorType | types.GetSetDescriptorType
    ):
        return False
    is_code = isinstance(member, types.FunctionType | functools.partialmethod | staticmethod | classmethod)
    return is_code or not name.startswith(("__", "_abc_"))


def _list_function_state(function: types.FunctionType) -> list[Any]:
    """Returns the bytecode, defaults, attributes, closure variables and referenced globals of `function`."""
    global_names = _find_operands(function.__code__, "LOAD_GLOBAL", "LOAD_NAME") & function.__globals__.keys()
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(function.__globals__[name] for name in sorted(global_names)),
    ]


def _list_object_state(value: Any) -> list[Any]:
    """Returns the values that determine an object that is not a class, a function or a module."""
    match value:
        case list() if type(value) is list:
            return value
        case dict() if type(value) is dict:
            return list(value.items())
        case types.CodeType():
            return list(normalize_bytecode(value))
        case torch.nn.UninitializedParameter() | torch.nn.UninitializedBuffer():
            return ["uninitialized"]
        case torch.Tensor():
            data = value.detach().cpu().to_dense().resolve_conj().flatten().contiguous().view(torch.uint8)
            return [str(value.dtype), tuple(value.shape), hash_array(data)]
        case np.ndarray() if not value.dtype.hasobject:
            return [hash_array(value)]
        case torch.jit.ScriptModule() | torch.jit.ScriptFunction():
            return [str(getattr(value, "code", "")), getattr(value, "state_dict", dict)()]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return [value.func]
    # A static or class method, or a compiled or cached function. `targetoptions` holds Numba's JIT options.
    if not isinstance(value, functools.partial) and hasattr(value, "__wrapped__"):
        return [type(value).__name__, value.__wrapped__, repr(getattr(value, "targetoptions", ""))]
    try:  # the pickle protocol
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        # A repr may contain a memory address. The hash then differs in each run, which is safe: cells rerun.
        return [type(value), getattr(value, "__dict__", None) or repr(value)]
    if isinstance(reduced, str):
        return [type(value), getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _get_installed_version(module_name: str) -> str | None:
    """Returns the version of the module's package if it is in site-packages and not `is_library`, or None.

    The version is hashed in place of the source, which would take seconds for a package such as SciPy.
    """
    package = sys.modules.get(module_name.partition(".")[0])
    is_versioned = is_installed(getattr(package, "__file__", None)) and not is_library(module_name)
    return str(getattr(package, "__version__", "")) if is_versioned else None


def _find_operands(code: types.CodeType, *opnames: str) -> set[str]:
    """Returns the operands of the instructions called `opnames` in `code` and in its nested code."""
    return {
        instruction.argval
        for nested_code in list_code_objects(code)
        for instruction in dis.get_instructions(nested_code)
        if instruction.opname in opnames
    }
