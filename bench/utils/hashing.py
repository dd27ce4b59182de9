"""Hashes of JSON values, arrays and files that are the same in every process and on every machine."""

import hashlib
import json
from pathlib import Path
from typing import Any

from bench.utils.paths import walk_directory


def hash_json(*values: Any) -> str:
    """Returns 24 hexadecimal digits of the SHA-256 of JSON-serializable `values`, ignoring key order."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def hash_array(array: Any) -> str:
    """Returns a hash of the dtype, shape and elements of a NumPy array or a CPU tensor."""
    import numpy as np

    array = np.asarray(array, order="C")
    return hash_json(array.dtype.str, array.shape, hashlib.sha256(array).hexdigest())


def list_visible_files(directory: Path) -> list[Path]:
    """Returns the sorted relative paths of the files below `directory`, except hidden (dot) paths."""
    paths = sorted(path.relative_to(directory) for path in walk_directory(directory) if path.is_file())
    return [path for path in paths if not any(part.startswith(".") for part in path.parts)]


def hash_file_content(path: Path) -> str:
    """Returns the SHA-256 of a file, or of the names and contents of the visible files below a directory."""
    if not path.is_dir():
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    entries = [f"{file.as_posix()}\0{hash_file_content(path / file)}" for file in list_visible_files(path)]
    return hashlib.sha256("".join(entries).encode(errors="replace")).hexdigest()
