"""Importing `--plugin` files. Like a script, each can import the modules in its directory."""

import importlib
import multiprocessing
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from bench.discovery.source_hashing.modules import is_installed, is_library, locate_module, read_source
from bench.utils.hashing import hash_json

MODULE_PREFIX = "bench_file_"
"""The start of the module name of every plugin file."""
_plugin_directories: set[str] = set()
"""The directories of plugin files that bench has appended to `sys.path`."""
_plugin_added_paths: set[str] = set()
"""The entries that plugin files themselves have added to `sys.path`."""
_dependency_names: set[str] = set()
"""The user modules (not installed packages, the standard library or bench) that plugin files imported."""


def unload_dependencies() -> None:
    """Removes the user modules of earlier plugin files from `sys.modules`, and their `sys.path` entries.

    The next plugin file then imports them afresh: they may have been edited, or its directory may contain
    different modules with the same names.
    """
    for name in _dependency_names:
        sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if entry not in _plugin_directories | _plugin_added_paths]
    for state in (_dependency_names, _plugin_directories, _plugin_added_paths):
        state.clear()
    importlib.invalidate_caches()


def import_file(path: Path) -> types.ModuleType:
    """Executes the plugin file at `path`, and records its imports for `unload_dependencies`."""
    path = path.resolve()
    add_import_directory(path.parent)
    previous_modules, previous_paths = set(sys.modules), set(sys.path)
    try:
        return execute_plugin_file(MODULE_PREFIX + hash_json(str(path)), str(path), read_source(path))
    finally:
        _plugin_added_paths.update(set(sys.path) - previous_paths)
        new_names = [name for name in list(sys.modules) if name.partition(".")[0] not in previous_modules]
        _dependency_names.update(filter(_is_user_module, new_names))


def _is_user_module(name: str) -> bool:
    attributes = getattr(sys.modules[name], "__dict__", {})
    # A namespace package has a search path but no file.
    location = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    is_excluded = is_installed(location) or is_library(name) or name.startswith(MODULE_PREFIX)
    return location is not None and not is_excluded and Path(location).exists()


def is_on_plugin_path(name: str) -> bool:
    """Returns whether the module `name` is importable only after a plugin file has extended `sys.path`."""
    path = locate_module(name) if _plugin_added_paths else None
    return path is not None and any(
        path.resolve().is_relative_to(Path(entry).resolve()) for entry in _plugin_added_paths
    )


def add_import_directory(directory: Path) -> None:
    """Appends the directory of a plugin file to `sys.path`."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
        _plugin_directories.add(str(directory))


def execute_plugin_file(name: str, path: str, source: str) -> types.ModuleType:
    """Executes `source` as the module `name` with `__file__` set to `path`, and returns the module."""
    module = sys.modules[name] = types.ModuleType(name)
    # multiprocessing copies `_config` to each child process, and unpickles it before the child's target.
    # Storing the importer there makes this module importable in the child before its functions are needed.
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    config[name] = importer = PluginFileImporter(name, path, source)
    importer.exec_module(module)
    return module


class PluginFileImporter:
    """A finder and loader of one plugin file, which installs itself in the process that unpickles it.

    If a plugin starts a `multiprocessing.Pool`, its workers need this importer to unpickle its functions.
    """

    def __init__(self, name: str, path: str, source: str) -> None:
        self.name, self.path, self.source = name, path, source

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == self.name else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Selects the default module creation."""

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(__file__=self.path, __bench_source__=self.source)
        exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
