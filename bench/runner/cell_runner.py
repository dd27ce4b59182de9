"""Runs cells from the main process: simulates the measurements, submits the job, scores and stores it.

A job is one call of a method on one problem. A cell has one job, or one per segment (frame range) if its task
has them solved separately. The time readings of such a cell are means over its segments.
"""

import threading
import traceback
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import joblib
import torch

from bench.core.problem import Problem
from bench.core.validation import find_range_error
from bench.discovery.source_hashing.plugin_imports import track_plugin_imports
from bench.execution.dispatch import Executor
from bench.execution.job import Job, Outcome
from bench.planning.grid import Cell
from bench.planning.plugin_config import PluginConfig
from bench.runner.jobs import make_cell_job, make_cell_problem
from bench.runner.records import add_plugin_scores, make_record
from bench.runner.segments import get_segment_ranges, make_segment_job, run_segments
from bench.store.records import CellRecord
from bench.store.result_store import ResultStore
from bench.utils.errors import Skip, format_exception
from bench.utils.progress import WorkItem, show_progress

MAX_DETAIL_LINES, MAX_DETAIL_LINE_LENGTH = 25, 500


class CellRunner:
    """Runs cells concurrently, in one thread for each job that `executor` can run at a time.

    Args:
        executor: Runs the jobs.
        store: Receives the records. With None (`--debug`), nothing is stored and task errors are raised.
        metrics: The metric plugins to score with, in addition to PSNR and SSIM.
        commit: The Git commit to record.
    """

    def __init__(
        self, executor: Executor, store: ResultStore | None, metrics: list[PluginConfig], commit: str | None
    ) -> None:
        self._executor, self._store, self._metrics, self._commit = executor, store, metrics, commit
        # Cells that share a problem are adjacent in the grid, so a small cache suffices.
        self._make_problem = lru_cache(maxsize=2)(make_cell_problem)
        self._plugin_lock = threading.Lock()  # task and metric plugins need not be thread-safe

    def run_cells(self, cells: list[Cell], primary_metric: str, quiet: bool) -> dict[Cell, CellRecord]:
        """Runs `cells` and returns their records. Unless `quiet`, prints each cell's `primary_metric`."""
        # Methods differ in speed a thousandfold, so the progress bar estimates the remaining time per method.
        work_items = {cell: WorkItem(cell.method.label, cell.video.clip.frames.numel()) for cell in cells}
        records: dict[Cell, CellRecord] = {}
        detailed_messages = set()  # the error messages whose traceback has been printed
        with show_progress(
            list(work_items.values()), self._executor.slot_count, quiet, show_bar=self._store is not None
        ) as report_item:
            # Threads suffice, because the executor runs each cell in a process of its own.
            parallel = joblib.Parallel(
                self._executor.max_slot_count,
                backend="threading",
                batch_size=1,
                return_as="generator_unordered",
            )
            for cell, record, details, seconds in parallel(map(joblib.delayed(self._run_cell), cells)):
                records[cell], detail_lines = record, []
                if details and record.message not in detailed_messages:
                    detailed_messages.add(record.message)
                    detail_lines = [
                        line[:MAX_DETAIL_LINE_LENGTH] for line in details.splitlines()[-MAX_DETAIL_LINES:]
                    ]
                message = f"{cell.key}: {_format_result(record, primary_metric)}"
                report_item(work_items[cell], seconds, message, detail_lines)
        return records

    def _run_cell(self, cell: Cell) -> tuple[Cell, CellRecord, str, float]:
        """Returns `cell`, its record, the output and traceback of a failure, and the wall time."""
        job = None
        with ExitStack() as stack:  # retains the files of the intermediate estimates until they are scored
            try:
                with self._plugin_lock:
                    with track_plugin_imports(cell.task.entry.target):
                        problem = self._make_problem(cell.task, cell.video, cell.seed)
                    job = make_cell_job(cell, problem)
                    ranges = get_segment_ranges(cell.task.instance, problem.operator)
            except Exception as error:
                outcome = self._convert_task_error(error)
            else:
                if len(ranges) == 1:
                    outcome = stack.enter_context(self._executor.run(job))
                else:
                    make_job = partial(self._make_segment_job, cell.task, job, problem)
                    outcome = run_segments(self._executor, make_job, ranges)
                outcome.readings["segment_count"] = len(ranges)
                outcome = reject_wrong_range(outcome, problem)
            record = make_record(cell, job, outcome, self._commit)
        truth = cell.video.clip.frames.numpy()
        arrays: dict[str, Any] = {"truth": truth} | ({"measurements": job.y} if job else {})
        if outcome.estimate is not None:
            arrays["estimate"] = outcome.estimate
            with self._plugin_lock:
                add_plugin_scores(record, self._metrics, truth, outcome.estimate)
        if record.extra_arrays:
            arrays["extras"] = {name: outcome.extras[name] for name in record.extra_arrays}
        if self._store is not None and not _is_repeated_skip(record, self._store):
            self._store.add_record(record, arrays)
        return cell, record, outcome.details, outcome.wall_seconds

    def _make_segment_job(
        self, task: PluginConfig, job: Job, problem: Problem, start: int, stop: int
    ) -> Job | Outcome:
        try:
            with self._plugin_lock:
                with track_plugin_imports(task.entry.target):
                    operator = problem.operator.frames(start, stop)
                return make_segment_job(job, operator, problem.operator.rows(start, stop))
        except Exception as error:
            return self._convert_task_error(error)

    def _convert_task_error(self, error: Exception) -> Outcome:
        """Returns the outcome of a cell whose job could not be built. With `--debug`, a failure is raised."""
        if isinstance(error, Skip):
            return Outcome("skipped", str(error))
        if self._store is None:
            raise error
        message = f"Before the method started: {format_exception(error)}"
        return Outcome("failed", message, "".join(traceback.format_exception(error)))


def reject_wrong_range(outcome: Outcome, problem: Problem) -> Outcome:
    """Returns `outcome`, or a failed copy if its estimate is scaled to a range other than [0, 1]."""
    if outcome.estimate is None or not (
        message := find_range_error(torch.from_numpy(outcome.estimate), problem)
    ):
        return outcome
    return replace(outcome, status="failed", message=message, estimate=None, readings={}, extras={})


def _is_repeated_skip(record: CellRecord, store: ResultStore) -> bool:
    previous = store.read_record(record.id) if record.status == "skipped" else None
    return previous is not None and (previous.status, previous.message) == ("skipped", record.message)


def _format_result(record: CellRecord, metric: str) -> str:
    """Returns a summary such as `31.20 dB in 4.5 s` or `failed: MESSAGE`."""
    if record.status != "ok":
        return f"{record.status}: {record.message}"
    text = "ok"
    if (score := record.scores.get(metric)) is not None:
        text = f"{score:.2f} dB" if metric.startswith("psnr") else f"{metric} {score:.4g}"
    if (seconds := record.readings["seconds"]) is not None:
        text += f" in {seconds * record.readings['segment_count']:.3g} s"
    notes = " ".join(filter(None, (record.message, record.readings.get("backend_fallback"))))
    return f"{text}. {notes}" if notes else text
