"""Atomic file writes: a reader sees either the previous file or the complete new one."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bench.utils.errors import UsageError
from bench.utils.paths import expand_home


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a stream to a temporary file, which replaces `path` if the block exits without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("xb") as stream:
            yield stream
            stream.flush()
            # On a full disk, np.save can drop its last block without raising, so the size is verified.
            if os.fstat(stream.fileno()).st_size < stream.tell():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Writes `content` to `path`, atomically for a regular file. Raises `UsageError` on failure."""
    path = expand_home(path)
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(content)
        else:
            with atomic_write(path.resolve()) as stream:
                stream.write(content)
    except OSError as error:
        raise UsageError(f"Cannot write '{path}': {error.strerror}.") from error


def write_text(path: Path, text: str) -> None:
    """Writes `text` as UTF-8 with `write_bytes`."""
    write_bytes(path, text.encode())
