"""Tracking the user modules that a cell imports at run time, which static analysis can miss.

A user module is one outside site-packages, the standard library, torch, NumPy and bench. If one changes, the
cell reruns.
"""

import json
import multiprocessing
import os
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from bench.discovery.source_hashing.code_normalization import hash_code
from bench.discovery.source_hashing.modules import (
    is_installed,
    is_library,
    is_same_code,
    locate_module,
    read_module_source,
    read_source,
)

type _ExecModule = Callable[[Any, ModuleType], None]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class ImportedModule(NamedTuple):
    """A module with its source at import time.

    The process that submitted the cell hashes `source`, so that parsing adds nothing to the cell's time.
    """

    name: str
    path: str
    source: str
    needs_path: bool = False
    """Whether a new process may be unable to import the module by name, even if this process can."""


def is_user_code(name: str, path: Path) -> bool:
    """Returns whether the module `name`, whose file is `path`, is a user module."""
    is_library_code = is_library(name) or is_installed(path) or path.is_relative_to(_STANDARD_LIBRARY)
    return not (is_library_code or _is_in_triton_cache(path))


def _is_in_triton_cache(path: Path) -> bool:
    """Returns whether `path` is in the directory where Triton caches its launchers as extension modules."""
    knobs = sys.modules.get("triton.knobs")
    return knobs is not None and path.is_relative_to(Path(knobs.cache.dir).absolute())


def wrap_loaders(record: Callable[[ImportedModule, ModuleType], None]) -> dict[type, _ExecModule]:
    """Returns for each loader class an `exec_module` that calls `record` before it executes a user module.

    Reading `sys.modules` afterward would miss modules from `spec_from_file_location`, and would see any edits
    made to a file since its import.
    """
    start_time = time.time()

    def wrap_exec_module(exec_module: _ExecModule) -> _ExecModule:
        def record_and_execute(loader: Any, module: ModuleType) -> None:
            path = Path(loader.path).absolute()
            # A file that was written after `start_time` is generated code, such as that of torch.compile.
            if is_user_code(loader.name, path) and not start_time < path.stat().st_mtime < time.time():
                record(ImportedModule(loader.name, str(path), read_source(path)), module)
            exec_module(loader, module)

        return record_and_execute

    return {cls: wrap_exec_module(cls.exec_module) for cls in (SourceFileLoader, ExtensionFileLoader)}


class ImportTracker:
    """Tracks the user modules that this process and its `multiprocessing` descendants import from now on.

    Each descendant appends its modules to a JSON Lines file of its own in `directory`.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._pid = directory, os.getpid()
        self._modules: list[ImportedModule] = []
        # A spawned process unpickles `_config` before its target. A forked one inherits the patched loaders.
        multiprocessing.current_process()._config["bench_import_tracker"] = self  # type: ignore[attr-defined]
        self._patch_loaders()

    def __getstate__(self) -> tuple[Path, int]:
        return self._directory, self._pid

    def __setstate__(self, state: tuple[Path, int]) -> None:
        self._directory, self._pid = state
        self._patch_loaders()

    def read_modules(self) -> list[ImportedModule]:
        """Returns the modules imported so far, without duplicates."""
        modules = list(self._modules)
        for path in sorted(self._directory.glob("imports-*.jsonl")):
            *lines, _incomplete_line = path.read_text().split("\n")
            modules += [ImportedModule(*json.loads(line)) for line in lines]
        return list(dict.fromkeys(modules))

    def _patch_loaders(self) -> None:
        for loader_class, exec_module in wrap_loaders(self._record).items():
            loader_class.exec_module = exec_module  # type: ignore[attr-defined]

    def _record(self, imported: ImportedModule, module: ModuleType) -> None:
        if os.getpid() == self._pid:
            self._modules.append(imported)
        else:
            with (self._directory / f"imports-{os.getpid()}.jsonl").open("ab") as stream:
                stream.write(json.dumps(imported).encode() + b"\n")


def serialize_imports(modules: Iterable[ImportedModule], base_directory: Path) -> list[dict[str, str]]:
    """Returns the `name` and code `digest` of each module, for a cell's record.

    A module that is not importable by name also gets its `path`, relative to `base_directory`.
    """
    entries = []
    for name, path, source, needs_path in modules:
        entry = {"name": name, "digest": hash_code(source)}
        if needs_path or not is_same_code(source, read_module_source(name)):
            entry["path"] = os.path.relpath(path, base_directory)
        entries.append(entry)
    return entries


def find_changed_imports(entries: Iterable[Mapping[str, str]], base_directory: Path) -> list[str]:
    """Returns the names of the modules from `serialize_imports` that are missing or have changed."""

    def is_unchanged(entry: Mapping[str, str]) -> bool:
        path = base_directory / entry["path"] if "path" in entry else locate_module(entry["name"])
        return path is not None and path.is_file() and hash_code(read_source(path)) == entry["digest"]

    return [entry["name"] for entry in entries if not is_unchanged(entry)]
