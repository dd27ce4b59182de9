"""A disk cache that cells and runs share, for expensive files such as trained weights."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch
from filelock import FileLock

from bench.discovery.source_hashing.digests import hash_source
from bench.store.provenance import describe_machine
from bench.utils.atomic_write import atomic_write
from bench.utils.paths import get_cache_root


def get_cache_directory(name: str) -> Path:
    """Returns the writable subdirectory `name` of `BENCH_CACHE` or of the user's cache directory.

    If that is not writable, the subdirectory is in a private directory under `TMPDIR`. Raises `OSError` if
    neither is writable.
    """
    with suppress(OSError):
        return _create_writable_directory(get_cache_root() / name)
    return _create_writable_directory(_create_temporary_cache() / name)


def _create_writable_directory(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=directory).close()
    return directory.absolute()


def _create_temporary_cache() -> Path:
    """Creates this user's cache directory under `TMPDIR`, at a fixed path that all cells share.

    The cache holds compiled code that is later executed, so PermissionError is raised unless the directory is
    private to this user.
    """
    user_id = os.getuid() if hasattr(os, "getuid") else None  # on Windows, each user has their own TMPDIR
    directory = Path(tempfile.gettempdir(), f"video-recon-bench-cache-{user_id or 0}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    is_private = status.st_uid == user_id and stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
    if user_id is not None and not is_private:
        raise PermissionError(
            f"Cannot write to '{get_cache_root()}', and '{directory}' is not a directory with mode 700 owned "
            "by this user. Set BENCH_CACHE to a writable directory."
        )
    return directory


def get_compute_environment(device: torch.device) -> dict[str, str | int | None]:
    """Returns the hardware and library properties that determine rounding on `device`, for a cache key."""
    environment: dict[str, str | int | None] = {
        "device_type": device.type,
        "cpu_model": describe_machine()["cpu"],
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "thread_count": torch.get_num_threads(),
        "torch_version": str(torch.__version__),
    }
    if device.type == "cuda":
        environment["gpu_model"] = torch.cuda.get_device_name(device)
        environment["cudnn_version"] = torch.backends.cudnn.version()
    return environment


def cached_file(key: Any, write: Callable[[BinaryIO], object]) -> Path:
    """Returns the path of the cached file for `key`, after calling `write` to create it if it is missing.

    A file lock ensures that concurrent cells create the file only once.

    Args:
        key: Everything that determines the file's content: plain values, tensors, functions and classes.
            Functions and classes are hashed by their source.
        write: A function that writes the content to the binary stream that it receives.
    """
    digest = hash_source(key).digest
    path = get_cache_root() / "files" / digest
    if os.access(path, os.R_OK):  # a read-only cache can still be read
        return path
    path = get_cache_directory("files") / digest
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic_write(path) as stream:
                write(stream)
    return path
