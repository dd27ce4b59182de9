"""Plugin parameters that name files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from bench.utils.hashing import hash_file_content, hash_json
from bench.utils.paths import expand_home, walk_directory

MAX_HASHED_DIRECTORY_ENTRIES = 100_000


class File(Path):
    """The type of a plugin parameter that names an existing file or directory.

    Its content, not its path, is part of a cell's cache key, and it is copied to a cluster's workers.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_file, (str(self),)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def validate_path(path: Path) -> File:
            path = expand_home(path)
            if not path.exists():
                raise ValueError(f"there is no file or directory '{path}'")
            return cls(path.absolute())

        return core_schema.no_info_after_validator_function(validate_path, handler(Path))


worker_file_copies: dict[str, str] = {}
"""On a cluster's worker, the path of each `File`'s local copy, by its path on the submitting machine."""


def _unpickle_file(path: str) -> File:
    return File(worker_file_copies.get(path, path))


def iterate_files(value: Any) -> Iterator[File]:
    """Yields each `File` in a parameter's value, including those in lists, dictionaries and dataclasses."""
    return (item for item in _iterate_leaves(value) if isinstance(item, File))


def _iterate_leaves(value: Any) -> Iterator[Any]:
    if is_dataclass(value):
        yield from _iterate_leaves([getattr(value, field.name, None) for field in fields(value)])
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_leaves(item)
    else:
        yield value


def find_named_paths(value: Any, base_directories: Sequence[Path]) -> Iterator[Path]:
    """Yields the readable files and directories that the `str` and `Path` items of a parameter's value name.

    A directory that contains one of `base_directories`, such as `.` or `/`, is not an input, and is omitted.
    """
    for item in _iterate_leaves(value):
        if isinstance(item, str | PurePath) and not isinstance(item, File):
            for path in dict.fromkeys(directory / expand_home(item) for directory in base_directories):
                # For a string that is not a valid path, os.path returns False, but pathlib 3.12 can raise.
                is_input = os.path.isfile(path) or (  # noqa: PTH113
                    os.path.isdir(path)  # noqa: PTH112
                    and not any(directory.is_relative_to(path.resolve()) for directory in base_directories)
                )
                if is_input and os.access(path, os.R_OK):
                    yield path


def hash_named_path(path: Path) -> str:
    """Hashes a file by its content, and a directory by its files' paths, sizes and modification times.

    A directory may be a data set that is too large to read on every run.
    """
    if path.is_file():
        return hash_file_content(path)
    entries = [
        (file.relative_to(path).as_posix(), file.stat().st_size, file.stat().st_mtime_ns)
        for file in islice(walk_directory(path), MAX_HASHED_DIRECTORY_ENTRIES)
        if file.is_file() and file.suffix != ".pyc"
    ]
    return hash_json(sorted(entries))


def get_path_version(path: Path) -> object:
    """Returns a value that changes when `path` is written or replaced, without reading any file content."""
    try:
        status = path.stat()
        return hash_named_path(path) if path.is_dir() else (status.st_ino, status.st_size, status.st_mtime_ns)
    except OSError:  # a file was removed meanwhile
        return None
