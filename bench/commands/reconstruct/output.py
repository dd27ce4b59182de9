"""The output path: validation before the reconstruction starts, its work directory, and an atomic write."""

import math
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout
from torch import Tensor

from bench.commands.reconstruct.checkpoints import CHECKPOINT_PATTERN
from bench.media import writing
from bench.utils.errors import UsageError
from bench.utils.hashing import hash_json
from bench.utils.log import log
from bench.utils.paths import expand_home

_WRITERS = {".mp4": writing.write_mp4, ".npy": writing.write_npy, "": writing.write_pngs}
_MAX_BYTES_PER_VALUE = {".mp4": 0.5, ".npy": 4, "": 2}
_MAX_NAME_BYTES = 200
"""The work directory of an output with a longer name is named by a hash, to stay within the limit of 255."""
_IGNORED_FILENAME = re.compile(r"\.ds_store|thumbs\.db|desktop\.ini|\._.*|\..*\.partial", re.IGNORECASE)
"""Operating system metadata and unfinished outputs (`.partial`), which do not make a directory non-empty."""


class OutputTarget:
    """A validated destination. The constructor raises UsageError if it cannot be written.

    Args:
        path: A .mp4 or .npy file, or a directory for PNG files.
        force: Whether an existing output may be replaced.
        input_paths: Files and directories that must never be replaced.
    """

    def __init__(self, path: str | os.PathLike[str], force: bool, input_paths: Iterable[Path]) -> None:
        self.name, self.force = os.fspath(path), force
        self.path = Path(os.path.realpath(expand_home(path)))
        with self._translate_os_errors():
            is_directory = self.name.endswith(("/", os.sep)) or self.path.is_dir()
            self.suffix = "" if is_directory else Path(self.name).suffix.lower()
            if self.suffix not in _WRITERS or not self.name:
                raise UsageError(
                    f"Cannot write '{self.name}': give a .mp4 or .npy file, or a directory for PNGs (NAME/)."
                )
            for input_path in input_paths:
                if self.path.exists() and input_path.samefile(self.path):
                    raise UsageError(f"'{self.name}' is the input. Give a different output path.")
                if (
                    self.path.is_dir()
                    and self.path.samefile(input_path.parent)
                    and _is_frame_file(input_path)
                ):
                    raise UsageError(f"'{self.name}' contains the input. Give a different output path.")
            self._check_replaceable()
            if file_ancestors := [parent for parent in self.path.parents if parent.is_file()]:
                raise UsageError(f"Cannot write '{self.name}': '{file_ancestors[0]}' is not a directory.")
            existing_directory = next(parent for parent in (self.path, *self.path.parents) if parent.is_dir())
            # Creating the path once tests the permissions and the file name length limit.
            with TemporaryDirectory(".partial", ".", existing_directory) as trial_directory:
                Path(trial_directory, self.path.relative_to(existing_directory)).mkdir(
                    parents=True, exist_ok=True
                )
            self.work_directory = self._find_work_directory()
            """A hidden directory for checkpoints and the unfinished output, on the output's file system."""

    def estimate_size(self, video_format: writing.VideoFormat) -> int:
        """Returns the number of bytes to reserve for the output."""
        return math.ceil(_MAX_BYTES_PER_VALUE[self.suffix] * math.prod(video_format.shape))

    @contextmanager
    def open_work_directory(self) -> Iterator[Path]:
        """Creates and locks `work_directory`. It is removed afterward, unless it contains checkpoints."""
        lock = FileLock(self.work_directory / "lock", blocking=False)
        with self._translate_os_errors():
            self.work_directory.mkdir(parents=True, exist_ok=True)
            try:
                with suppress(NotImplementedError):  # the file system has no locks
                    lock.acquire()
            except Timeout:
                raise UsageError(f"Another bench reconstruct is writing '{self.name}'.") from None
            try:
                shutil.rmtree(self._staging_directory, ignore_errors=True)  # left by a killed run
                yield self.work_directory
            finally:
                shutil.rmtree(self._staging_directory, ignore_errors=True)
                lock.release()
                if checkpoint_count := len(list(self.work_directory.glob(CHECKPOINT_PATTERN))):
                    log.warning(
                        "%d solved tile(s) are kept in '%s'. Run the same command again to resume.",
                        checkpoint_count,
                        self.work_directory,
                    )
                else:
                    shutil.rmtree(self.work_directory, ignore_errors=True)

    def write(self, frames: Iterator[Tensor], video_format: writing.VideoFormat) -> None:
        """Writes `frames`, each (C, H, W) in [0, 1], and then deletes the checkpoints.

        The output appears only once it is complete. Call this inside `open_work_directory`.
        """
        byte_count = self.estimate_size(video_format)
        if self.suffix == ".npy" and byte_count > shutil.disk_usage(self.work_directory).free:
            raise UsageError(
                f"Cannot write '{self.name}': its {byte_count:,} bytes exceed the free disk space."
            )
        self._staging_directory.mkdir()
        staged_path = self._staging_directory / f"video{self.suffix}"
        _WRITERS[self.suffix](staged_path, frames, video_format)
        try:
            self._check_replaceable()
        except UsageError as error:  # another process created the output; the result gets another name
            recovered_name = f"recovered-{uuid.uuid4().hex[:8]}{self.suffix}"
            recovered_path = staged_path.rename(self.work_directory.with_name(recovered_name))
            self._delete_checkpoints()
            raise UsageError(f"{error} The result is in '{recovered_path}'.") from None
        self._move_to_destination(staged_path)
        self._delete_checkpoints()

    @property
    def _staging_directory(self) -> Path:
        return self.work_directory / "output"

    def _find_work_directory(self) -> Path:
        name = self.path.name
        name = f".{name if len(os.fsencode(name)) <= _MAX_NAME_BYTES else hash_json(name)}.partial"
        # An existing directory may be a mount point, or have a read-only parent.
        if self.path.is_dir() and not (self.path.parent / name).is_dir():
            return self.path / name
        return self.path.parent / name

    def _delete_checkpoints(self) -> None:
        for path in self.work_directory.glob(CHECKPOINT_PATTERN):
            path.unlink()

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"Cannot write '{self.name}': {error.strerror}.") from error

    def _list_directory_contents(self) -> list[Path]:
        return [path for path in sorted(self.path.iterdir()) if not _IGNORED_FILENAME.fullmatch(path.name)]

    def _check_replaceable(self) -> None:
        if not self.path.exists():
            return
        if not (self.path.is_file() if self.suffix else self.path.is_dir()):
            raise UsageError(
                f"'{self.name}' exists, and is not a {'regular file' if self.suffix else 'directory'}."
            )
        contents = [self.path] if self.suffix else self._list_directory_contents()
        if not self.suffix and (other_files := [path for path in contents if not _is_frame_file(path)]):
            raise UsageError(
                f"'{self.name}' contains other files ({other_files[0].name}). Give a new or empty directory."
            )
        if contents and not self.force:
            raise UsageError(f"'{self.name}' exists. Specify --force to replace it.")

    def _move_to_destination(self, staged_path: Path) -> None:
        if self.path.is_dir():
            # The directory may be a mount point or a working directory, so only its files are replaced.
            stale_files = set(self._list_directory_contents())
            for file in sorted(staged_path.iterdir()):
                stale_files.discard(file.replace(self.path / file.name))
            for file in stale_files:
                file.unlink()
        else:
            staged_path.replace(self.path)


def _is_frame_file(path: Path) -> bool:
    return bool(re.fullmatch(writing.FRAME_FILENAME_PATTERN, path.name)) and path.is_file()
