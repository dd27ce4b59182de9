"""Notes on how the values and ranks of a table or figure were computed.

A `Row` is one cell and, if it has run, its record.
"""

from collections.abc import Mapping, Sequence

from bench.reporting.metric_columns import PSNR_FRAMES, SSIM, MetricColumn
from bench.reporting.notes.formatting import format_list, merge_labels
from bench.reporting.ranking import MIN_PAIRED_VIDEOS, SIGNIFICANCE_LEVEL, Ranking
from bench.store.rows import Row
from bench.utils.grouping import group_pairs

UNMETERED_MARK = "§"
"""Shown in place of a time or memory value that could not be measured."""


def describe_values(rows: Sequence[Row], metrics: Sequence[MetricColumn]) -> list[str]:
    """Returns the notes that every table or figure needs if it shows `metrics` of `rows`.

    These are the metrics' definitions, the tasks' own notes, and notes on upscaled clips, constant frames
    and time or memory values that could not be measured.
    """
    task_notes = merge_labels(
        (row.record.task_note, row.key.task) for row in rows if row.record and row.record.task_note
    )
    upscalings = merge_labels(
        ("from {}x{} to {}x{}".format(*source_size, *row.request_entry.shape[2:]), row.key.video)
        for row in rows
        if (source_size := row.request_entry.source_size)
    )
    return [
        *(metric.definition for metric in metrics if metric.definition),
        *(f"{tasks}: {note}" for note, tasks in task_notes.items()),
        *(f"The ground truth of {videos} is upscaled {sizes}." for sizes, videos in upscalings.items()),
        *_describe_constant_frames(rows, metrics),
        *(note for metric in metrics for note in _describe_unmetered(rows, metric.column)),
    ]


def _describe_constant_frames(rows: Sequence[Row], metrics: Sequence[MetricColumn]) -> list[str]:
    columns = " and ".join(metric.column for metric in metrics if metric in (PSNR_FRAMES, SSIM))
    counts = format_list(
        f"{len(row.record.constant_frames)} of {row.request_entry.shape[0]} in {row.key.video}"
        for row in rows
        if row.record and row.record.constant_frames
    )
    return [f"Constant frames are excluded from {columns}: {counts}."] if columns and counts else []


def _describe_unmetered(rows: Sequence[Row], column: str) -> list[str]:
    reasons = merge_labels(
        (reason, row.key.method) for row in rows if (reason := row.get_unmetered_reason(column))
    )
    return [
        f"{UNMETERED_MARK} {column} of {methods} is not measured: {reason.rstrip('.')}."
        for reason, methods in reasons.items()
    ]


def describe_rankings(rankings: Mapping[str, Ranking]) -> list[str]:
    """Returns notes that name the significance test of each task in `rankings`, and the untested ranks."""
    rankings = {task: ranking for task, ranking in rankings.items() if len(ranking.ranks) > 1}
    tested = {
        task: ranking
        for task, ranking in rankings.items()
        if len(ranking.untested_methods) < len(ranking.ranks)
    }
    tasks_by_test = group_pairs(
        ("paired t-test over videos" if ranking.is_paired else "two-sample t-test over seeds", task)
        for task, ranking in tested.items()
    )
    tasks_by_untested_methods = group_pairs(
        (f" among {format_list(ranking.untested_methods)}" if task in tested else "", task)
        for task, ranking in rankings.items()
        if ranking.untested_methods
    )

    def format_scope(tasks: list[str]) -> str:
        return "" if len(tasks) == len(rankings) else f" on {format_list(tasks)}"

    return [
        f"Rank{format_scope(tasks)} is 1 plus the number of methods that are significantly better "
        f"({test}, p < {SIGNIFICANCE_LEVEL})."
        for test, tasks in tasks_by_test.items()
    ] + [
        f"Ranks{format_scope(tasks)} are untested{methods} and follow the means: a significance test "
        f"requires {MIN_PAIRED_VIDEOS} videos, or 2 seeds that cover every video and give different results."
        for methods, tasks in tasks_by_untested_methods.items()
    ]
