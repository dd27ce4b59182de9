"""Path expansion, safe file names and the location of the cache."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expands a leading `~`. Unlike `Path.expanduser`, it leaves `~name` unchanged for an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def slugify(name: str) -> str:
    """Returns `name` with only ASCII letters, digits and hyphens, for use in a file name."""
    return re.sub(r"[^A-Za-z0-9-]+", "-", name)


def get_cache_root() -> Path:
    """Returns `BENCH_CACHE`, or by default a subdirectory of the user's cache directory."""
    from platformdirs import user_cache_path

    return expand_home(os.environ.get("BENCH_CACHE") or user_cache_path("video-recon-bench"))


def walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields the paths below `directory`, following each symlink that does not lead to an ancestor."""
    target = directory.resolve()
    if os.access(target, os.R_OK | os.X_OK) and not any(path.is_relative_to(target) for path in ancestors):
        for path in sorted(directory.iterdir()):
            yield path
            if path.is_dir():
                yield from walk_directory(path, (*ancestors, target))
