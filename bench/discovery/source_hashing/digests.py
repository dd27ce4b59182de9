"""Digests of a plugin's code, including the modules that it imports, and of bench's own code.

They are part of a cell's identity, the cache key of its record, so a code change reruns the cell.
"""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bench.discovery.source_hashing import modules, plugin_files
from bench.discovery.source_hashing.code_normalization import hash_code
from bench.discovery.source_hashing.object_serializer import ObjectSerializer
from bench.discovery.source_hashing.staleness import check_module_is_current
from bench.utils.errors import UsageError, format_exception
from bench.utils.hashing import hash_json

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
NUMERICAL_MODULE_PATTERNS = (
    "core/**/*.py",
    "execution/backends.py",
    "execution/cell_process.py",
    "execution/cpu_contention.py",
    "execution/determinism.py",
    "execution/gpu_memory.py",
    "execution/host_memory.py",
    "execution/meters.py",
    "execution/method_output.py",
    "execution/precision.py",
    "execution/process_tree.py",
    "execution/torch_setup.py",
    "media/masks.py",
    "media/snapshot_masks.py",
    "media/training_images.py",
    "runner/jobs.py",
    "runner/segments.py",
    "utils/hashing.py",
)
"""Glob patterns of the modules of bench that determine a cell's estimate, scores, time or memory.

The video readers are omitted, because a cell's identity contains the decoded pixels.
"""


@dataclass(frozen=True)
class SourceDigest:
    """The hash of a plugin's code, and the sources that a cell's process needs to run the same code."""

    digest: str
    modules: dict[str, str]
    """The source of each importable module, by name. A cell's process checks that its files still match."""
    scripts: dict[str, tuple[str, str]]
    """The path and source of each `--plugin` file, by module name. A cell's process executes this source."""


@cache
def hash_numerical_core() -> str:
    """Returns the hash of the code in `NUMERICAL_MODULE_PATTERNS`, which is part of every cell's identity."""
    paths = [path for pattern in NUMERICAL_MODULE_PATTERNS for path in _PACKAGE_DIRECTORY.glob(pattern)]
    return hash_json(sorted(hash_code(modules.read_source(path)) for path in paths))


@cache
def hash_harness() -> str:
    """Hashes all source text of bench, to check that a cluster's workers run the submitter's version."""
    return hash_json([modules.read_source(path) for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py"))])


def hash_source(value: Any) -> SourceDigest:
    """Hashes a class with its bases, or any other value, and the user modules that it transitively imports.

    Comments, docstrings, formatting and file paths do not affect the digest.

    Raises:
        UsageError: `value` references an unsupported object, or a module was edited but not reloaded.
    """
    serializer = ObjectSerializer()
    try:
        serialized = serializer.serialize(value)
    except Exception as error:
        raise UsageError(
            f"Cannot hash {getattr(value, '__name__', 'the key')}: it references an unsupported object "
            f"({format_exception(error)}). Create that object in prepare(), or move the class to a module."
        ) from error
    sources: dict[str, str] = {}
    scripts: dict[str, tuple[str, str]] = {}
    pending_names = sorted(serializer.module_names)
    while pending_names:
        name = pending_names.pop()
        if name in sources:
            continue
        if name.startswith(plugin_files.MODULE_PREFIX):
            path, sources[name] = Path(str(sys.modules[name].__file__)), sys.modules[name].__bench_source__
            scripts[name] = (str(path), sources[name])
        elif (module_path := modules.locate_module(name)) is not None:
            path, sources[name] = module_path, modules.read_source(module_path)
            check_module_is_current(name, path, sources[name])
        else:
            continue
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        imported_names = modules.list_imported_names(sources[name], package)
        pending_names += [name for name in imported_names if _is_hashed_dependency(name, package, path)]
    importable_sources = {
        name: source
        for name, source in sources.items()
        if name not in scripts and not plugin_files.is_on_plugin_path(name)
    }
    digest = hash_json(serialized, sorted(map(hash_code, sources.values())))
    return SourceDigest(digest, importable_sources, scripts)


def _is_hashed_dependency(name: str, package: str, importer: Path) -> bool:
    """Returns whether the module `name`, imported by the file `importer` of `package`, is hashed with it.

    It is hashed if both are in the same top-level package, or if both are user code outside site-packages.
    """
    if name.partition(".")[0] == package.partition(".")[0]:
        return True
    if modules.is_library(name) or modules.is_installed(importer):
        return False
    import_root = importer.parents[package.count(".") + 1 if package else 0]
    sibling_path, path = modules.find_module_file(import_root, name), modules.locate_module(name)
    if sibling_path and path and not sibling_path.samefile(path):
        raise UsageError(
            f"'{importer.name}' imports {name}, which resolves to '{path}' instead of '{sibling_path}'. "
            "Rename one of them."
        )
    return path is not None and not modules.is_installed(path)
