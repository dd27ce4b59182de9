"""One `Row` for each cell: what a run requested (`RequestEntry`), and its result (`CellRecord`)."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bench.core.columns import COLUMNS
from bench.store.records import CellKey, CellRecord, RequestEntry, StoredRequest
from bench.store.result_store import Directory, ResultStore
from bench.utils.errors import UsageError

NOT_RUN = "not run"
IMPORTED_HARDWARE = "unknown hardware (imported)"


@dataclass(frozen=True, eq=False)
class Row:
    request_entry: RequestEntry
    record: CellRecord | None
    """None if the cell has not run."""
    store: ResultStore
    version_notes: tuple[str, ...] = ()
    """An explanation of each of the cell's labels that has a version number, such as `joint #2`."""

    @cached_property
    def key(self) -> CellKey:
        return self.request_entry.key

    @property
    def is_planned(self) -> bool:
        """Whether a run requested the cell. `bench save` also lists a suite's other cells, without an ID."""
        return self.request_entry.id is not None

    @property
    def status(self) -> str:
        return self.record.status if self.record else NOT_RUN

    @property
    def is_imported(self) -> bool:
        """Whether the estimate is from `bench import-results`. Its time, if any, was given, not measured."""
        return bool(self.record and self.record.imported)

    def get_value(self, column: str) -> Any:
        """Returns the value of `column`: a score, time, memory or `Result.extras` item. None if absent."""
        for values in (self.record.scores, self.record.readings, self.record.extras) if self.record else ():
            if column in values:
                return values[column]
        return None

    @property
    def precision(self) -> str:
        """The requested precision, or `tf32` or `bf16` if the method enabled that in torch's settings."""
        assert self.record
        return self.record.readings.get("precision") or self.record.identity.precision

    def get_unmetered_reason(self, column: str) -> str | None:
        """Returns why the time or memory `column` could not be measured, or None if there is no reason."""
        return self.record.readings.get("unmetered", {}).get(column) if self.record else None

    @cached_property
    def hardware(self) -> str:
        """The processors and thread count. Timings are comparable only between rows that agree on these."""
        assert self.record
        if self.record.imported:
            return IMPORTED_HARDWARE
        machine, thread_count = self.record.machine, self.record.identity.threads
        threads = "1 thread" if thread_count == 1 else f"{thread_count} threads"
        return ", ".join(filter(None, (machine.gpu, machine.cpu, threads)))

    def describe_clip(self) -> str:
        """Returns text such as `32 frames from frame 8, 64x64 color`."""
        return self.describe_size(
            f" from frame {self.request_entry.start}" if self.request_entry.start else ""
        )

    def describe_size(self, start_text: str = "") -> str:
        """Returns text such as `32 frames, 64x64 color`, with `start_text` after the frame count."""
        frame_count, channel_count, height, width = self.request_entry.shape
        frames = "1 frame" if frame_count == 1 else f"{frame_count} frames"
        return f"{frames}{start_text}, {height}x{width} {'gray' if channel_count == 1 else 'color'}"

    def has_same_measurements(self, other: "Row") -> bool | None:
        """Returns whether both cells received the same y, up to rounding, or None if either received none."""
        # A sketch is the norm of y followed by two fixed projections of y, so the tolerance is relative.
        first, second = (row.record.measurement_sketch if row.record else None for row in (self, other))
        return math.dist(first, second) <= 1e-4 * first[0] if first and second else None

    def to_dict(self, metric_names: Iterable[str]) -> dict[str, Any]:
        """Returns the columns of `bench export`, with `metric_names` after the built-in scores."""
        assert self.record
        values = self.key._asdict() | {
            "params": json.dumps(self.record.params),
            "status": self.record.status,
            "device": self.record.identity.device,
            "precision": self.precision,
            "threads": self.record.identity.threads or None,
            "hardware": self.hardware,
            "task_params": json.dumps(self.record.task_params),
            "shape": "x".join(map(str, self.request_entry.shape)),
            "training_frames": self.record.training_frames,
            "commit": self.record.commit,
            "message": self.record.message,
            "dataset": self.request_entry.dataset,
            "tuning_budget": self.request_entry.tuning_budget,
            "imported": self.record.imported,
        }
        index = COLUMNS.index("seconds")
        columns = [*COLUMNS[:index], *metric_names, *COLUMNS[index:]]
        return {name: values[name] if name in values else self.get_value(name) for name in columns}


def join_rows(
    store: ResultStore,
    requests: Iterable[StoredRequest],
    get_scope: Callable[[StoredRequest, RequestEntry], Hashable] = lambda request, entry: None,
) -> list[Row]:
    """Returns a row for the latest request of each `CellKey` and each value of `get_scope`.

    A request is the list of cells of one `bench run`. A `CellKey` is a method, task, video and seed.
    """
    entries: dict[object, RequestEntry] = {}
    for request in requests:
        for entry in request.resolve_entries():
            key = entry.key, get_scope(request, entry)
            if entry.id is not None or key not in entries:
                entries[key] = entry
    if not entries:
        raise UsageError(
            f"There are no results in '{store.directory}'. Name a directory that `bench run` wrote to."
        )
    return [Row(entry, store.read_record(entry.id), store) for entry in entries.values()]


def read_rows(directory: Directory, by_commit: bool = False) -> list[Row]:
    """Returns a row for each cell (or each cell and commit) that was requested in `directory`.

    Without `by_commit`, a video does not replace one that has the same label in another data set.
    """
    store = ResultStore(directory)
    return join_rows(
        store, store.read_requests(), lambda request, entry: request.commit if by_commit else entry.dataset
    )


def read_current_rows(directory: Directory) -> list[Row]:
    """Returns the rows of the latest commit in `directory`, except cells since removed from their suite.

    Imported cells, which no run can reproduce, are returned only if there are no others.
    """
    store = ResultStore(directory)
    requests = store.read_requests()
    requests = [request for request in requests if not request.imported] or requests
    # A cell was removed from its suite if a later run of the whole suite did not request it.
    last_whole_run_times = {request.suite: request.time for request in requests if request.whole_suite}
    rows = [
        row
        for row in join_rows(store, requests)
        if row.is_planned
        and row.request_entry.commit == requests[-1].commit
        and row.request_entry.time >= last_whole_run_times.get(row.request_entry.suite, "")
    ]
    return [row for row in rows if not row.is_imported] or rows  # a snapshot has both kinds in one request
