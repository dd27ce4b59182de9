"""Notes on cells without a result: failures, missing seeds, and methods that a figure omits.

A `Row` is one cell and, if it has run, its record.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bench.reporting.aggregation import TaskResults
from bench.reporting.grouping import OTHER_MACHINE, group_by_method
from bench.reporting.notes.formatting import format_list, format_seeds, merge_labels
from bench.store.rows import Row
from bench.utils.grouping import group_by, group_pairs


class FailureSummary(NamedTuple):
    """The cells of one method that have the same status and message."""

    method: str
    status: str
    message: str
    cells: str
    """The cells as `tasks / videos / seeds`."""
    cell_count: int

    def __str__(self) -> str:
        return f"{self.method}: {self.status} on {self.cells}. {self.message}"


def summarize_failures(rows: Sequence[Row]) -> list[FailureSummary]:
    """Summarizes the cells that are not `ok`, and the `ok` cells that have a message."""
    groups = group_by(
        (row for row in rows if row.status != "ok" or _get_message(row)),
        lambda row: (row.key.method, row.status, _get_message(row)),
    )
    return [FailureSummary(*key, _format_cells(group), len(group)) for key, group in groups.items()]


def _get_message(row: Row) -> str:
    if row.record:
        return row.record.message
    if row.is_planned:  # a run requested it; otherwise `bench save` listed it as part of the suite
        return "Repeat `bench run` with the same flags to run these cells."
    return "Run these cells, then add them with `bench save`."


def _format_cells(rows: Sequence[Row]) -> str:
    """Lists the cells of one method exactly, as Cartesian products of the form `tasks / videos / seeds`."""
    seeds = group_pairs(((row.key.task, row.key.video), row.key.seed) for row in rows)
    videos = group_pairs(((task, format_seeds(group)), video) for (task, video), group in seeds.items())
    tasks = merge_labels((f"{format_list(group)} / {text}", task) for (task, text), group in videos.items())
    return "; ".join(f"{names} / {videos_and_seeds}" for videos_and_seeds, names in tasks.items())


def describe_missing_seeds(tasks: Mapping[str, TaskResults], machine_suffix: str = "") -> list[str]:
    """Returns notes on the seeds that no method has run, and on the videos without any result."""
    tasks_by_progress = group_pairs(
        ((f"{len(started)} of {len(task.requested_seeds[video])} seeds", video), name)
        for name, task in tasks.items()
        for video, started in task.started_seeds.items()
        if len(started) < len(task.requested_seeds[video])
    )
    videos_by_progress = merge_labels(
        (progress, video if len(names) == len(tasks) else f"{video} ({format_list(names)})")
        for (progress, video), names in tasks_by_progress.items()
    )
    tasks_by_excluded_videos = merge_labels(
        (format_list(video for video in task.requested_seeds if video not in task.finished_seeds), name)
        for name, task in tasks.items()
        if 0 < len(task.finished_seeds) < len(task.requested_seeds)
    )
    entries = {
        "Run so far": [f"{progress} on {videos}" for progress, videos in videos_by_progress.items()],
        f"Means exclude the videos without any result{machine_suffix}": [
            f"{names} / {videos}" for videos, names in tasks_by_excluded_videos.items()
        ],
    }
    return [f"{heading}: {'; '.join(items)}." for heading, items in entries.items() if items]


def describe_omitted_methods(rows: Sequence[Row], shown: Iterable[str], default_reason: str) -> list[str]:
    """Returns a note on the methods of `rows` that are not in `shown`.

    The note gives each method's statuses on the videos where it has no result, or else `default_reason`.
    """
    shown = set(shown)
    omitted = [
        f"{method} ({_format_missing_videos(group) or default_reason})"
        for method, group in group_by_method(rows).items()
        if method not in shown
    ]
    return [f"Not shown: {format_list(omitted, 12)}."] if omitted else []


def _format_missing_videos(rows: Sequence[Row]) -> str:
    """Returns the statuses of one method on the videos for which it has no result."""
    statuses_by_video = group_pairs((row.key.video, row.status) for row in rows)
    videos_by_reason = group_pairs(
        ("ran on another machine" if OTHER_MACHINE in statuses else format_list(statuses), video)
        for video, statuses in statuses_by_video.items()
        if "ok" not in statuses
    )
    return "; ".join(
        reason if len(videos) == len(statuses_by_video) else f"{format_list(videos, 6)}: {reason}"
        for reason, videos in videos_by_reason.items()
    )
