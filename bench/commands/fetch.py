"""`bench.fetch`: downloads the files that a suite, a video or a plugin needs.

A download is a registered file or directory with a URL and checksums, such as a data set.
"""

import logging
from os import PathLike
from pathlib import Path

import pooch
import requests

from bench.discovery.registry import PluginEntry, PluginSources, Registry
from bench.planning.request import make_request
from bench.planning.suite import is_suite_file, read_suite
from bench.utils.errors import UsageError
from bench.utils.log import log
from bench.utils.names import resolve_name


def fetch(*names: str | PathLike[str], plugins: PluginSources = ()) -> dict[str, Path]:
    """Downloads the missing files of suites, videos and other downloads, and logs their terms of use.

    A file is moved to its destination only after its SHA-256 checksum has been verified.

    Args:
        *names: Names of suites, videos or downloads, or paths of suite files.
        plugins: Plugin files, or objects with hooks, to load in addition to the installed plugins.

    Returns:
        The path of each required download by name, including those that already existed.

    Raises:
        UsageError: A name is unknown, or a download failed. The other downloads are completed first.
    """
    registry = Registry(plugins)
    downloads = {
        entry.name: entry.target for name in names for entry in find_required_downloads(name, registry)
    }
    for terms in dict.fromkeys(download.terms for download in downloads.values()):
        log.info(
            "Terms of %s: %s", ", ".join(name for name in downloads if downloads[name].terms == terms), terms
        )
    errors = []
    for name, download in downloads.items():
        try:
            if (missing_files := download.find_missing_files()) and download.url:
                log.info("Fetching %s from %s", name, download.url)
            for path, checksum in missing_files.items():
                _download_file(download.list_urls(path), path, checksum)
        except UsageError as error:
            errors.append(f"{name}: {error}")
    if errors:
        raise UsageError("\n".join([f"{len(errors)} of {len(downloads)} downloads failed.", *errors]))
    return {name: download.location for name, download in downloads.items()}


def find_required_downloads(name: str | PathLike[str], registry: Registry) -> list[PluginEntry]:
    """Returns the downloads that `name` needs: a suite, suite file, download, video, or videos as `a+b`."""
    if not is_suite_file(name):
        known = registry.entries["download"] | registry.entries["video"] | registry.entries["suite"]
        entries = [known[resolve_name("suite or name", part, known)] for part in str(name).split("+")]
        if entries[0].kind != "suite":
            return [entry for entry in entries if entry.is_download]
    return make_request(registry, read_suite(name, registry)).list_downloads()


def _download_file(urls: list[str], path: Path, checksum: str) -> None:
    """Downloads to `path` from the first of `urls` whose content has the SHA-256 `checksum`."""
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(chunk_size=2**16, timeout=30)
    errors = []
    for url in urls:
        try:
            pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
        except requests.RequestException as error:
            errors.append(f"Cannot download {url}: {_describe_request_error(error)}.")
        except ValueError:
            errors.append(f"{url} is truncated or a different file: its SHA-256 checksum is not {checksum}.")
        except OSError as error:
            raise UsageError(
                f"Cannot write to '{path.parent}': {error.strerror or 'permission denied'}. "
                "Set BENCH_DATA to a writable directory."
            ) from error
        else:
            path.chmod(path.parent.stat().st_mode & 0o666)  # pooch creates the file with mode 600
            return
    cause = " ".join(errors) or "It has no URL; see its terms of use."
    raise UsageError(f"{cause} If you have the file, copy it to '{path}'.")


def _describe_request_error(error: BaseException) -> str:
    """Returns the root cause of `error`, without the exceptions that requests and urllib3 wrap around it."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server returned {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection closed before the end of the file"
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return getattr(error, "strerror", None) or str(error)
