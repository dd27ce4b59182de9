"""Locating and reading modules, and listing their imports, without importing them."""

import ast
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from bench.discovery.source_hashing.code_normalization import hash_code
from bench.utils.hashing import hash_file_content


def read_source(path: Path) -> str:
    """Returns the text of a Python file, or for a compiled extension a placeholder with its SHA-256."""
    if path.suffix != ".py":
        return f"<compiled extension {hash_file_content(path)}>"
    return importlib.util.decode_source(path.read_bytes())


def read_module_source(name: str) -> str | None:
    """Returns the source that importing the module `name` would execute, or None if it has no file."""
    path = locate_module(name)
    return None if path is None else read_source(path)


def find_changed_modules(expected_sources: Mapping[str, str]) -> list[str]:
    """Returns the names in `expected_sources` whose module is missing or whose code differs from that source.

    Every cell's process calls this, so a module is parsed only if its text differs.
    """
    return [
        name
        for name, source in expected_sources.items()
        if not is_same_code(source, read_module_source(name))
    ]


def is_same_code(source: str, other: str | None) -> bool:
    """Returns whether two sources are equal except for comments, docstrings and formatting."""
    return source == other or (other is not None and hash_code(source) == hash_code(other))


def locate_module(name: str) -> Path | None:
    """Returns the file of the module `name`, or None, without importing the module or its parents."""
    top_level_name, _, submodule_name = name.partition(".")
    try:
        spec = importlib.util.find_spec(top_level_name)
    except ValueError:  # a module in sys.modules that has no __spec__
        return None
    if spec is None:
        return None
    if not submodule_name:
        return (
            Path(spec.origin) if spec.origin and spec.has_location and Path(spec.origin).is_file() else None
        )
    directories = map(Path, spec.submodule_search_locations or ())
    return next(
        filter(None, (find_module_file(directory, submodule_name) for directory in directories)), None
    )


def find_module_file(directory: Path, name: str) -> Path | None:
    """Returns the Python file below `directory` that has the dotted module name `name`, or None."""
    stem = directory.joinpath(*name.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


def is_library(name: str) -> bool:
    """Returns whether the module `name` is part of the standard library, torch, NumPy or bench.

    The source of these modules is never included in a plugin's hash.
    """
    top_level_name = name.partition(".")[0]
    return top_level_name in sys.stdlib_module_names or top_level_name in ("bench", "torch", "numpy")


def is_installed(path: Path | str | None) -> bool:
    """Returns whether `path` belongs to a package that is installed in non-editable mode."""
    return bool({"site-packages", "dist-packages"} & set(Path(path or "").parts))


@lru_cache(maxsize=256)
def list_imported_names(source: str, package: str) -> list[str]:
    """Returns every absolute name that `source`, a module of `package`, may import as a module.

    Imports inside functions are included. `from a import b` yields both `a` and `a.b`.
    """
    names = []
    with suppress(SyntaxError, ImportError):  # not Python, or a relative import beyond the top-level package
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                for parts in (alias.name.split(".") for alias in node.names):
                    names += [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names if alias.name != "*")]
    return names
