"""Files that a plugin declares for download, and their location in the data directory."""

import mimetypes
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from bench.utils.errors import UsageError
from bench.utils.hashing import hash_file_content
from bench.utils.paths import expand_home, get_cache_root


def get_data_directory() -> Path:
    """Returns `BENCH_DATA`, or by default the subdirectory `data` of the cache, as an absolute path."""
    return expand_home(os.environ.get("BENCH_DATA") or get_cache_root() / "data").absolute()


@dataclass(frozen=True, kw_only=True)
class Download:
    """A file, or a directory of files, that `bench data fetch` downloads.

    Args:
        path: The destination, relative to the data directory (`BENCH_DATA`), with `/` as the separator.
        url: The HTTP or HTTPS URL. For a directory, the URL to which each file name is appended.
            None if the files cannot be downloaded: `terms` then says how to obtain them.
        sha256: The SHA-256 checksum in hexadecimal. For a directory, a dictionary of checksums by file name.
        terms: The license or terms of use, which `bench data fetch` prints.
        summary: The description that `bench list` prints.
        mirrors: Alternatives to `url`, which are tried in order if it fails.
    """

    path: str
    url: str | None = None
    sha256: str | Mapping[str, str]
    terms: str
    summary: str = ""
    mirrors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        checksums = {self.path: self.sha256} if isinstance(self.sha256, str) else self.sha256
        for name in (self.path, *checksums):
            path = PurePosixPath(name)
            if not path.parts or path.is_absolute() or ".." in path.parts or re.search(r"[\\:]", name):
                raise ValueError(f"Expected a path below the data directory, got '{name}'")
        if not checksums or not all(re.fullmatch("[0-9a-fA-F]{64}", value) for value in checksums.values()):
            raise ValueError(f"Expected SHA-256 checksums of 64 hexadecimal digits for '{self.path}'")
        for url in filter(None, (self.url, *self.mirrors)):
            if not url.startswith(("https://", "http://")):
                raise ValueError(f"Expected an https:// or http:// URL, got '{url}'")

    @property
    def location(self) -> Path:
        """The absolute path of the file or directory, which need not exist yet."""
        return get_data_directory() / self.path

    def list_urls(self, file: Path) -> list[str]:
        """Returns the URL and the mirror URLs of `file`, which is a path from `find_missing_files`."""
        urls = [url for url in (self.url, *self.mirrors) if url]
        if isinstance(self.sha256, str):
            return urls
        name = quote(file.relative_to(self.location).as_posix())
        return [f"{url.rstrip('/')}/{name}" for url in urls]

    def find_missing_files(self) -> dict[Path, str]:
        """Verifies the existing files, and returns the expected checksum of each missing file, by path.

        Raises:
            UsageError: An existing file has the wrong checksum, or the directory contains an unexpected
                image, which would be read as a frame. Neither file is overwritten or deleted.
        """
        checksums = {"": self.sha256} if isinstance(self.sha256, str) else self.sha256
        expected = {self.location / name: checksum.lower() for name, checksum in checksums.items()}
        try:
            existing = {path for path in expected if path.exists()}
            existing.update(filter(_is_image, self.location.glob("[!.]*")))
            invalid = [path for path in sorted(existing) if hash_file_content(path) != expected.get(path)]
        except OSError as error:
            raise UsageError(f"Cannot read '{self.location}': {error.strerror}.") from error
        if invalid:
            cause = (
                "has the wrong SHA-256 checksum" if invalid[0] in expected else "is not part of the download"
            )
            raise UsageError(f"'{invalid[0]}' {cause}. Move or delete it, then run `bench data fetch`.")
        return {path: checksum for path, checksum in expected.items() if path not in existing}


def _is_image(path: Path) -> bool:
    return (mimetypes.guess_type(path.name)[0] or "").startswith("image/")
