"""Detecting a module whose code was edited after it was imported.

A cell's cache key hashes the source on disk, but tasks and metrics run the code that this process imported.
Without this check, a notebook could store the results of the old code under the key of the new code.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import psutil

from bench.discovery.source_hashing.code_normalization import list_code_objects, normalize_bytecode
from bench.discovery.source_hashing.modules import is_same_code
from bench.utils.errors import UsageError

_verified_modules: dict[str, tuple[object, str]] = {}
"""The `__spec__` and source of each module that passed the check. A reload replaces the `__spec__`."""


def register_loaded_source(module: ModuleType, source: str) -> None:
    """Records that `module` is being executed from `source`, so that any later edit is detected."""
    _verified_modules[module.__name__] = module.__spec__, source


def check_module_is_current(name: str, path: Path, source: str) -> None:
    """Raises `UsageError` if the module `name` is loaded with other code than `source`, read from `path`."""
    module = sys.modules.get(name)
    if module is None or path.suffix != ".py":
        return
    verified_spec, verified_source = _verified_modules.get(name, (None, ""))
    if verified_spec is module.__spec__:
        is_current = is_same_code(source, verified_source)
    else:
        # A file last modified before this process started is current. `create_time` is accurate to 1 second.
        is_older_than_process = path.stat().st_mtime < psutil.Process().create_time() - 1
        is_current = is_older_than_process or _matches_source(module, path, source)
    if not is_current:
        raise UsageError(f"'{path.name}' has changed since it was imported. Reload it, or restart Python.")
    _verified_modules[name] = module.__spec__, source


def _matches_source(module: ModuleType, path: Path, source: str) -> bool:
    """Returns whether the functions and the uppercase constants of `module` are those of `source`."""
    if "@pytest_ar" in vars(module):  # pytest rewrites the bytecode of test modules
        return True
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return False
    compiled = list_code_objects(compile(tree, str(path), "exec", dont_inherit=True))
    loaded = _iterate_loaded_code(vars(module), str(path), set())
    expected_functions = {(code.co_name, normalize_bytecode(code)) for code in compiled}
    return all((code.co_name, normalize_bytecode(code)) in expected_functions for code in loaded) and all(
        vars(module).get(name) == value for name, value in _find_literal_constants(tree).items()
    )


def _find_literal_constants(tree: ast.Module) -> dict[str, Any]:
    """Returns the uppercase module-level names that are assigned exactly once, to an immutable literal."""
    assigned_names = [
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    literals = {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    literals[name] = ast.literal_eval(value)
    return {
        name: value
        for name, value in literals.items()
        if name.isupper() and assigned_names.count(name) == 1 and isinstance(value, int | float | str | tuple)
    }


def _iterate_loaded_code(namespace: Any, filename: str, visited_classes: set[type]) -> Iterator[CodeType]:
    """Yields the code of the functions and methods in `namespace` that were compiled from `filename`."""
    for value in list(namespace.values()):
        if inspect.isfunction(value) and value.__code__.co_filename == filename:
            yield value.__code__
        elif isinstance(value, type) and value not in visited_classes:
            visited_classes.add(value)
            yield from _iterate_loaded_code(vars(value), filename, visited_classes)
