"""Deciding which cells can reuse a stored record, and why the others must run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bench.discovery.source_hashing.import_tracking import find_changed_imports
from bench.planning.grid import Cell, Grid
from bench.planning.plugin_config import PluginConfig
from bench.store.records import CellRecord
from bench.store.result_store import ResultStore
from bench.utils.grouping import group_pairs
from bench.utils.hashing import hash_json


@dataclass
class PlannedCell:
    """A cell with the action that a run takes for it."""

    cell: Cell
    action: Literal["run", "reuse", "score"]
    """`run` reconstructs, `reuse` keeps the record, and `score` adds metrics from the stored estimate."""
    reason: str
    record: CellRecord | None = None
    """The stored record, unless the action is `run`."""
    source_store: ResultStore | None = None
    """The `--reuse` store to copy `record` from, or None if `record` is in the run's output store."""


def plan_cells(
    grid: Grid,
    store: ResultStore,
    force: bool,
    other_stores: Sequence[ResultStore] = (),
    retime: bool = False,
) -> list[PlannedCell]:
    """Returns the action for each cell of `grid`, in order.

    Args:
        grid: The requested cells and metrics.
        store: The run's results directory.
        force: Whether to run every cell, even if it is stored.
        other_stores: Further stores (`--reuse`) to search for a cell without a successful record in `store`.
        retime: Whether to rerun the cells that were timed while other programs (`busy`) or other cells
            (`shared`) used their device.
    """
    # The IDs (hashes of code, parameters and data) that earlier runs requested, by labels and seed.
    previous_ids = group_pairs(
        (entry.key, entry.id) for request in store.read_requests() for entry in request.cells
    )

    def plan_cell(cell: Cell) -> PlannedCell:
        if force:
            return PlannedCell(cell, "run", "forced")
        record, source = _find_record(cell, store, other_stores)
        if record is None:
            return PlannedCell(
                cell, "run", _explain_missing_record(cell, store, previous_ids.get(cell.key, []))
            )
        # A `skipped` record is reused only if `make_grid` found that the task still skips this video. A cell
        # that its method skipped runs again, since the cause (such as a missing library) may be gone.
        is_still_skipped = record.status == "skipped" and (cell.task, cell.video) in grid.skipped_pairs
        if record.status != "ok" and not is_still_skipped:
            return PlannedCell(cell, "run", f"its last status was {record.status}")
        if names := ", ".join(record.modified_parameters):
            return PlannedCell(cell, "run", f"the content of {names} changed during its last run")
        if module_names := [
            *find_changed_imports(record.select_imports(), cell.method.source_directory),
            *find_changed_imports(
                record.select_imports(task=cell.task.entry.name), cell.task.source_directory
            ),
        ]:
            return PlannedCell(
                cell, "run", f"changed: the source of {', '.join(dict.fromkeys(module_names))}"
            )
        if retime and (record.readings.get("busy") or record.readings.get("shared")):
            return PlannedCell(cell, "run", "it was timed on a busy or shared device")
        if stale_metrics := find_stale_metrics(record, grid.metrics):
            reason = f"missing metric: {', '.join(metric.label for metric in stale_metrics)}"
            if (source or store).find_array(record, "estimate"):
                return PlannedCell(cell, "score", reason, record, source)
            return PlannedCell(cell, "run", reason)
        return PlannedCell(
            cell, "reuse", f"stored in {source.directory}" if source else "stored", record, source
        )

    return [plan_cell(cell) for cell in grid.cells]


def _find_record(
    cell: Cell, store: ResultStore, other_stores: Sequence[ResultStore]
) -> tuple[CellRecord | None, ResultStore | None]:
    """Returns the cell's record, preferring an `ok` one, and its store if it is one of `other_stores`."""
    record = store.read_record(cell.id)
    if record is None or record.status != "ok":
        for other_store in other_stores:
            if (other_record := other_store.read_record(cell.id)) and other_record.status == "ok":
                return other_record, other_store
    return record, None


def _explain_missing_record(cell: Cell, store: ResultStore, previous_ids: list[str | None]) -> str:
    """Returns `new`, or how `cell` differs from the latest stored cell with the same labels and seed."""
    for previous_id in reversed(previous_ids):
        if previous_id != cell.id and (previous := store.read_record(previous_id)):
            changes = previous.identity.list_changes(cell.stored_identity) or ["its parameters"]
            return f"changed: {', '.join(changes)}"
    return "new"


def find_stale_metrics(record: CellRecord, metrics: list[PluginConfig]) -> list[PluginConfig]:
    """Returns the `metrics` whose score in `record` is missing, or from other code or parameters.

    The result is empty unless the status of `record` is `ok`.
    """
    stored_keys = {name: metric.key for name, metric in record.metrics.items()}
    stale = [
        metric
        for metric in metrics
        if stored_keys.get(metric.label) != hash_json(metric.identity)
        or find_changed_imports(record.select_imports(metric=metric.label), metric.source_directory)
    ]
    return stale if record.status == "ok" else []
