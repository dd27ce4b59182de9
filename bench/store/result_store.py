"""A results directory. A run only adds files, so a killed or concurrent run cannot destroy a result.

requests/STAMP.json          the cells that one run requested
cells/NAME.ID.STAMP.json     one attempt at a cell; the newest attempt with an ID is the valid one
cells/NAME.ID.STAMP.npy      its estimate (.npz: other arrays that the method returned)
arrays/HASH.npy              truth and measurements, shared between cells
SUITE.results.jsonl          a snapshot: one suite's requests and records, from `bench save` or `baseline`

NAME is the cell's labels, ID is the hash of its code, parameters and data, and STAMP is a timestamp with a
random suffix.
"""

import json
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from bench.store.migrations import RUN_FORMAT, check_format, migrate_record, migrate_request
from bench.store.records import CellRecord, StoredModel, StoredRequest
from bench.store.snapshot import SNAPSHOT_SUFFIX, SnapshotCell, format_snapshot, read_snapshot
from bench.utils.atomic_write import atomic_write
from bench.utils.errors import UsageError
from bench.utils.grouping import group_pairs
from bench.utils.hashing import hash_array
from bench.utils.log import log
from bench.utils.paths import expand_home, slugify

Directory = str | PathLike[str]
_TIMESTAMP_PATTERN = r"([0-9]{20})-[0-9a-f]{8}"
"""Nanoseconds since the epoch, and a random suffix."""
_RECORD_STEM_PATTERN = rf"[^.]*\.([0-9a-f]+)\.{_TIMESTAMP_PATTERN}"


class ResultStore:
    """Reads and writes the requests, records and arrays in `directory`, and ignores any other files there."""

    def __init__(self, directory: Directory) -> None:
        self.directory = expand_home(directory)
        self._requests: dict[Path, StoredRequest | None] = {}

    def read_requests(self) -> list[StoredRequest]:
        """Returns the requests of the snapshots, then those of the runs, oldest first."""
        requests = [request for request, _ in self._snapshots]
        for path in self._list_request_files():
            if path not in self._requests:
                self._requests[path] = _read_model(path, StoredRequest)
            if request := self._requests[path]:
                requests.append(migrate_request(request))
        return requests

    def read_record(self, cell_id: str | None) -> CellRecord | None:
        """Returns the newest attempt at a cell, or None if there is none or it is damaged."""
        if cell_id not in self._newest_record_files:
            return self._snapshot_records.get(cell_id)
        record = _read_model(self._newest_record_files[cell_id], CellRecord, cell_id)
        return record and migrate_record(record)

    def find_array(self, record: CellRecord, name: str) -> Path | None:
        """Returns the path of one of a record's arrays, or None if it was not stored or has been deleted."""
        relative_path = record.arrays.get(name, "")
        path = self.directory / relative_path
        return path if re.fullmatch(r"(cells|arrays)/[\w.-]+", relative_path) and path.is_file() else None

    def list_result_files(self) -> list[Path]:
        """Returns the snapshots, requests and records."""
        records = self._list_files("cells", rf"{_RECORD_STEM_PATTERN}\.json")
        return [*self._list_snapshot_files(), *self._list_request_files(), *records]

    def list_array_files(self) -> list[Path]:
        """Returns the truths, measurements, estimates and extra arrays."""
        shared_arrays = self._list_files("arrays", r"[0-9a-f]{24}\.npy")
        return shared_arrays + self._list_files("cells", rf"{_RECORD_STEM_PATTERN}\.np[yz]")

    def add_request(self, request: StoredRequest) -> None:
        stamp = _make_timestamp(previous_file=max(self._list_request_files(), default=None))
        self._write_model(f"requests/{stamp}.json", request)

    def add_record(self, record: CellRecord, arrays: Mapping[str, Any] | None = None) -> None:
        """Writes `arrays` (any of `truth`, `measurements`, `estimate` and `extras`), then the record."""
        import numpy as np

        name = "_".join(slugify(str(label))[:40] for label in record.labels.values())
        stem = f"cells/{name}.{record.id}.{_make_timestamp(self._newest_record_files.get(record.id))}"
        for key, array in (arrays or {}).items():
            if key == "extras":
                path = f"{stem}.npz"
                with self._open_for_writing(path) as stream:
                    np.savez(stream, *array.values())
            else:
                path = f"{stem}.npy" if key == "estimate" else f"arrays/{hash_array(array)}.npy"
                if not (self.directory / path).exists():
                    with self._open_for_writing(path) as stream:
                        np.save(stream, array, allow_pickle=False)
            record.arrays[key] = path
        self._write_model(f"{stem}.json", record)
        self._newest_record_files[record.id] = self.directory / f"{stem}.json"

    def copy_record(self, record: CellRecord, source: "ResultStore") -> None:
        """Adds a record from `source`, with those of its arrays that exist."""
        for name, path in record.arrays.items():
            if (source_path := source.find_array(record, name)) and not (self.directory / path).exists():
                with self._open_for_writing(path) as stream, source_path.open("rb") as source_stream:
                    shutil.copyfileobj(source_stream, stream)
        self.add_record(record)

    def replace_with_snapshots(self, cells: Sequence[SnapshotCell]) -> None:
        """Writes one snapshot for each suite in `cells`, then deletes all other results and arrays."""
        obsolete_files = {*self.list_result_files(), *self.list_array_files()}
        cells_by_suite = group_pairs((entry.suite, (entry, record)) for entry, record in cells)
        names: list[str] = []
        for suite, suite_cells in sorted(cells_by_suite.items()):
            names.append(slugify(suite).lower())
            duplicate_count = names.count(names[-1]) - 1
            file_name = names[-1] + (f".{duplicate_count}" if duplicate_count else "") + SNAPSHOT_SUFFIX
            with self._open_for_writing(file_name) as stream:
                stream.write(format_snapshot(suite_cells).encode())
            obsolete_files.discard(self.directory / file_name)
        for path in obsolete_files:
            path.unlink()
        for name in ("requests", "cells", "arrays"):
            with suppress(OSError):  # it is missing, or contains other files
                (self.directory / name).rmdir()

    @cached_property
    def _snapshots(self) -> list[tuple[StoredRequest, list[CellRecord]]]:
        return sorted(map(read_snapshot, self._list_snapshot_files()), key=lambda snapshot: snapshot[0].time)

    @cached_property
    def _snapshot_records(self) -> dict[str | None, CellRecord]:
        return {record.id: record for _, records in self._snapshots for record in records}

    @cached_property
    def _newest_record_files(self) -> dict[str | None, Path]:
        """The file of the newest attempt, by cell ID."""
        paths = sorted(self._list_files("cells", rf"{_RECORD_STEM_PATTERN}\.json"), key=_get_file_timestamp)
        return {path.name.split(".")[1]: path for path in paths}

    def _list_request_files(self) -> list[Path]:
        return sorted(self._list_files("requests", rf"{_TIMESTAMP_PATTERN}\.json"))

    def _list_snapshot_files(self) -> list[Path]:
        return sorted(self._list_files("", rf"[^.].*{re.escape(SNAPSHOT_SUFFIX)}"))

    def _list_files(self, subdirectory: str, pattern: str) -> list[Path]:
        try:
            return [
                path for path in (self.directory / subdirectory).iterdir() if re.fullmatch(pattern, path.name)
            ]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UsageError(f"Cannot read results from '{self.directory}': {error.strerror}.") from error

    def _write_model(self, path: str, model: StoredModel) -> None:
        # pydantic's own serializer rejects the surrogates in a label made from a non-UTF-8 file name.
        text = json.dumps({"format": RUN_FORMAT} | model.to_dict(), allow_nan=False)
        with self._open_for_writing(path) as stream:
            stream.write(text.encode() + b"\n")

    @contextmanager
    def _open_for_writing(self, path: str) -> Iterator[BinaryIO]:
        try:
            with atomic_write(self.directory / path) as stream:
                yield stream
        except OSError as error:
            raise UsageError(
                f"Cannot write to '{self.directory}': {error.strerror or 'the disk is full'}. "
                "The cells that finished are kept."
            ) from error


def _get_file_timestamp(path: Path) -> str:
    return path.stem.rpartition(".")[2]


def _make_timestamp(previous_file: Path | None) -> str:
    """Returns a timestamp that sorts after that of `previous_file`, even if its writer's clock was ahead."""
    previous_time_ns = int(_get_file_timestamp(previous_file)[:20]) if previous_file else 0
    return f"{max(time.time_ns(), previous_time_ns + 1):020d}-{uuid.uuid4().hex[:8]}"


def _read_model[Model: StoredModel](
    path: Path, schema: type[Model], cell_id: str | None = None
) -> Model | None:
    """Parses the JSON file `path` as `schema`.

    Logs a warning and returns None if the file is damaged or its `id` is not `cell_id`.
    """
    try:
        content = json.loads(path.read_bytes())
        check_format(path, content.pop("format"), RUN_FORMAT)
        if content.get("id") == cell_id:
            return schema.model_validate(content)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    log.warning("'%s' is damaged and is ignored. Repeat the `bench run` command to replace it.", path)
    return None
