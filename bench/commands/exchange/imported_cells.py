"""Builds and stores the record of an imported cell."""

from bench.commands.exchange.problem_set import UNKNOWN
from bench.core.problem import Problem, Result
from bench.execution.job import Job, Outcome
from bench.planning.grid import Cell
from bench.planning.plugin_config import PluginConfig
from bench.runner.records import add_plugin_scores, make_record
from bench.runner.segments import get_segment_ranges
from bench.store.provenance import get_timestamp
from bench.store.records import CellRecord, MachineInfo
from bench.store.result_store import ResultStore
from bench.utils.hashing import hash_array, hash_json


def make_imported_outcome(
    cell: Cell, problem: Problem, result: Result, default_seconds: float | None
) -> Outcome:
    """Returns the outcome of `result`, from `read_estimate`. `default_seconds` is for the whole clip."""
    segment_count = len(get_segment_ranges(cell.task.instance, problem.operator))
    clip_seconds = result.extras.get("reported_seconds", default_seconds)
    # As for the methods that bench runs, `seconds` is the time of one segment.
    seconds = None if clip_seconds is None else float(clip_seconds) / segment_count
    readings = {"seconds": seconds, "segment_count": segment_count}
    return Outcome("ok", estimate=result.frames.numpy(), readings=readings)


def store_imported_cell(
    store: ResultStore,
    cell: Cell,
    job: Job | None,
    outcome: Outcome,
    metrics: list[PluginConfig],
    commit: str | None,
) -> CellRecord:
    """Scores and stores `outcome`, and returns its record. `job` is None if the task skips the video.

    If the same estimate was imported before, the record retains the scores that `bench score` has added.
    """
    arrays = {"truth": cell.video.clip.frames.numpy()}
    if job and outcome.estimate is not None:
        arrays |= {"measurements": job.y, "estimate": outcome.estimate}
    cell_id = hash_json(cell.id, cell.key, outcome.readings, [hash_array(array) for array in arrays.values()])
    record = store.read_record(cell_id)
    if record is None:
        machine = MachineInfo(cpu=UNKNOWN, cores=0, memory_gb=0, system=UNKNOWN)
        update = {"id": cell_id, "imported": True, "machine": machine, "versions": {}}
        record = make_record(cell, job, outcome, commit).model_copy(update=update)
    record.time = get_timestamp()  # `bench save` retains the newest record of a cell
    if outcome.estimate is not None:
        add_plugin_scores(record, metrics, arrays["truth"], outcome.estimate)
    store.add_record(
        record, {name: array for name, array in arrays.items() if not store.find_array(record, name)}
    )
    return record
