"""Tracking the user modules that a plugin imports in the main process, where tasks and metrics run.

Unlike in a cell's process, a module may already be in `sys.modules`, so the import calls are observed too.
"""

import builtins
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from bench.discovery.source_hashing import import_tracking, staleness
from bench.discovery.source_hashing.import_tracking import ImportedModule
from bench.discovery.source_hashing.modules import find_module_file, list_imported_names, read_source

_patch_lock = threading.RLock()
_imports_by_plugin: WeakKeyDictionary[type, dict[str, ImportedModule]] = WeakKeyDictionary()
"""The modules of each plugin class, by path. They outlive a run, since a plugin may cache what it imports."""
_added_paths: set[str] = set()
"""The entries that tracked calls have added to `sys.path`."""


def list_plugin_imports(plugin: type) -> list[ImportedModule]:
    """Returns the user modules that `plugin` has imported within `track_plugin_imports`."""
    return list(_imports_by_plugin.get(plugin, {}).values())


@contextmanager
def track_plugin_imports(plugin: type) -> Iterator[None]:
    """Attributes the user modules that the block imports, directly or transitively, to `plugin`.

    Raises:
        UsageError: One of the plugin's modules was edited after its import, and has not been reloaded.
    """
    names: set[str] = set()

    def record_execution(imported: ImportedModule, module: ModuleType) -> None:
        modules[imported.path] = imported
        if sys.modules.get(imported.name) is module:
            staleness.register_loaded_source(module, imported.source)

    def import_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = original_import(name, globals, locals, fromlist, level)
        absolute_name = getattr(module, "__name__", name) if level else name
        names.update([absolute_name, *(f"{absolute_name}.{item}" for item in fromlist or ())])
        return module

    def import_module(name: str, package: str | None = None, level: int = 0) -> Any:
        module = original_import_module(name, package, level)
        names.add(getattr(module, "__name__", name) if level else name)
        return module

    with _patch_lock:
        modules, previous_paths = _imports_by_plugin.setdefault(plugin, {}), set(sys.path)
        try:
            with ExitStack() as stack:
                original_import = _patch(stack, builtins, "__import__", import_statement)
                # `importlib.import_module` calls this, even if a plugin has bound it to a name of its own.
                original_import_module = _patch(
                    stack, vars(importlib)["_bootstrap"], "_gcd_import", import_module
                )
                for loader_class, exec_module in import_tracking.wrap_loaders(record_execution).items():
                    _patch(stack, loader_class, "exec_module", exec_module)
                yield
        finally:
            _added_paths.update(set(sys.path) - previous_paths)
            names.update(module.name for module in modules.values())
            modules.update({module.path: module for module in _read_loaded_modules(names)})


def _patch(stack: ExitStack, owner: object, name: str, function: Callable[..., Any]) -> Any:
    """Sets `owner.name` to `function` until `stack` closes, and returns the original value."""
    original = getattr(owner, name)
    stack.callback(setattr, owner, name, original)
    setattr(owner, name, function)
    return original


def _read_loaded_modules(names: set[str]) -> Iterator[ImportedModule]:
    """Yields the user modules in `sys.modules` that have one of `names`, and those that they import."""
    pending_names, visited_names = sorted(names), {"", "__main__"}
    while pending_names:
        if (name := pending_names.pop()) in visited_names:
            continue
        visited_names.add(name)
        pending_names.append(name.rpartition(".")[0])
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        path = Path(namespace.get("__file__") or "").absolute()
        if namespace.get("__spec__") and import_tracking.is_user_code(name, path) and path.is_file():
            source = read_source(path)
            staleness.check_module_is_current(name, path, source)
            directories = [Path(entry).absolute() for entry in sys.path if entry not in _added_paths]
            is_on_path = any(find_module_file(directory, name) == path for directory in directories)
            yield ImportedModule(name, str(path), source, needs_path=not is_on_path)
            pending_names += list_imported_names(source, namespace["__spec__"].parent)
            pending_names += [value.__name__ for value in namespace.values() if type(value) is ModuleType]
