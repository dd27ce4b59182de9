"""`bench.load`: the results of one directory, or of several merged."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bench.core.columns import COLUMNS, MOSAIC_SCORE_COLUMNS
from bench.store.dataset_labels import unify_video_labels
from bench.store.label_versions import split_label_versions
from bench.store.migrations import RUN_FORMAT
from bench.store.records import CellKey
from bench.store.result_store import Directory
from bench.store.rows import Row, read_rows
from bench.utils.errors import UsageError
from bench.utils.grouping import group_by

if TYPE_CHECKING:
    import pandas
    from numpy.typing import NDArray


class Results:
    """The results of a set of cells. `rows` is a DataFrame of their scores, times and memory use.

    `estimate`, `truth`, `measurements`, `extras` and `record` return the stored data of one cell. They take
    its `method`, `task`, `video` and `seed`, by position or keyword. An argument can be omitted if the others
    match exactly one cell.
    """

    def __init__(self, cells: Iterable[Row]) -> None:
        # A label that refers to different code, parameters or pixels is numbered: `joint #1`, `joint #2`.
        self.cells = split_label_versions(list(cells))

    @cached_property
    def metrics(self) -> dict[str, bool]:
        """For each metric plugin and each score that only some tasks have, whether higher is better."""
        records = [row.record for row in self.cells if row.record]
        mosaic_names = [name for record in records for name in MOSAIC_SCORE_COLUMNS if name in record.scores]
        return dict.fromkeys(mosaic_names, True) | {
            name: info.higher_is_better for record in records for name, info in record.metrics.items()
        }

    @cached_property
    def primary_metric(self) -> str:
        """The score that tables rank by: that of the cells' suites, or `psnr` if the suites disagree."""
        names = {row.request_entry.primary_metric for row in self.cells}
        return names.pop() if len(names) == 1 else "psnr"

    def to_dicts(self) -> list[dict[str, Any]]:
        """Returns the columns of `bench export` for each cell that has run."""
        return [row.to_dict(self.metrics) for row in self.cells if row.record]

    @cached_property
    def rows(self) -> "pandas.DataFrame":
        """A DataFrame with the columns of `bench export`, and one row for each cell that has run."""
        import pandas

        dicts = self.to_dicts()
        table = pandas.DataFrame(dicts, columns=list(dicts[0] if dicts else COLUMNS))
        empty_columns = [name for name in table if table[name].isna().all()]
        return table.astype(dict.fromkeys(empty_columns, float))

    def estimate(self, *labels: Any, **named_labels: Any) -> "NDArray[Any]":
        """Returns the unclipped reconstruction, float32 (T, C, H, W)."""
        return load_array(self._find_row(labels, named_labels), "estimate")

    def truth(self, *labels: Any, **named_labels: Any) -> "NDArray[Any]":
        """Returns the ground truth, float32 (T, C, H, W) in [0, 1]."""
        return load_array(self._find_row(labels, named_labels, "truth"), "truth")

    def measurements(self, *labels: Any, **named_labels: Any) -> "NDArray[Any]":
        """Returns the measurements y, float32 in the shape of the operator's output."""
        return load_array(self._find_row(labels, named_labels, "measurements"), "measurements")

    def extras(self, *labels: Any, **named_labels: Any) -> dict[str, Any]:
        """Returns the numbers, text and arrays in the method's `Result.extras`."""
        row = self._find_row(labels, named_labels)
        assert row.record
        return row.record.extras | load_extra_arrays(row)

    def record(self, *labels: Any, **named_labels: Any) -> dict[str, Any]:
        """Returns the cell's stored fields as JSON values, such as `progress` (PSNR over time)."""
        row = self._find_row(labels, named_labels)
        assert row.record
        return {"format": RUN_FORMAT} | row.record.to_dict()

    def _find_row(
        self, labels: tuple[Any, ...], named_labels: dict[str, Any], shared_array: str | None = None
    ) -> Row:
        """Returns the one cell that has run and matches the labels, or raises `UsageError`.

        Several cells may match if they all store the array named `shared_array` in the same file.
        """
        query = dict(zip(CellKey._fields, labels, strict=False)) | named_labels
        if len(labels) > len(CellKey._fields) or not query.keys() <= set(CellKey._fields):
            raise UsageError(f"A cell is identified by {', '.join(CellKey._fields)}.")
        matches = [
            row
            for row in self.cells
            if row.record and all(getattr(row.key, axis) == label for axis, label in query.items())
        ]
        rows_by_file = {
            row.record.arrays[shared_array]: row
            for row in matches
            if row.record and shared_array in row.record.arrays
        }
        if len(rows_by_file) == 1:
            return rows_by_file.popitem()[1]
        if len(matches) != 1:
            examples = "; ".join(str(row.key) for row in (matches or self.cells)[:5])
            raise UsageError(f"{len(matches)} cells match {query}. Cells include {examples}.")
        return matches[0]


def load_array(row: Row, name: str, memory_map: bool = False) -> Any:
    """Returns a cell's `truth`, `measurements`, `estimate` or archive of `extras`.

    With `memory_map`, the array is read-only, and its data is read on access.
    """
    import numpy as np

    path = row.store.find_array(row.record, name) if row.record else None
    if path is None:
        raise UsageError(f"The cell {row.key}, whose status is {row.status}, has no {name} stored.")
    try:
        return np.load(path, mmap_mode="r" if memory_map else None, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"'{path}' is damaged: {error}") from error


def load_extra_arrays(row: Row) -> dict[str, Any]:
    """Returns the arrays in the method's `Result.extras`, by name."""
    if not row.record or not row.record.extra_arrays:
        return {}
    with load_array(row, "extras") as archive:
        return {name: archive[f"arr_{index}"] for index, name in enumerate(row.record.extra_arrays)}


def load(*directories: Directory) -> Results:
    """Returns the results in one or more directories.

    If several directories contain the same cell, the newest result is used. An older result is also retained
    if the same version of the method produced it on other hardware, so that each machine keeps its timings.
    """
    if not directories:
        raise UsageError("Name at least one results directory.")
    rows = unify_video_labels([row for directory in directories for row in read_rows(directory)])
    # `bench save` also lists cells that no run requested (not `is_planned`). A requested cell replaces them.
    planned_keys = {row.key for row in rows if row.is_planned}
    duplicates = group_by(
        (row for row in rows if row.is_planned or row.key not in planned_keys),
        lambda row: (row.key, row.request_entry.pixels, row.request_entry.task_key),
    )
    merged = []
    for group in duplicates.values():
        *older, newest = sorted(group, key=lambda row: (row.record is not None, row.request_entry.time))
        other_hardware = {
            row.hardware: row
            for row in older
            if row.status == "ok"
            and row.request_entry.method_key == newest.request_entry.method_key
            and row.hardware != newest.hardware
        }
        merged += [*other_hardware.values(), newest]
    return Results(merged)
