"""The rows of published results. They are added after all comparisons, so none is ranked or marked as best.

A `Column` maps each method to a `TableCell`.
"""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from bench.reporting import notes
from bench.reporting.aggregation import TaskResults
from bench.reporting.metric_columns import MetricColumn
from bench.reporting.published.matching import PublishedMethod
from bench.reporting.tables.model import NO_VALUE, Column, TableCell
from bench.utils.grouping import group_pairs
from bench.utils.names import normalize_name


def select_published(
    methods: Iterable[PublishedMethod], name: str, task: TaskResults, metrics: Sequence[MetricColumn]
) -> list[PublishedMethod]:
    """Returns the `methods` that have a value of one of `metrics` on the videos of the task `name`."""
    return [
        method
        for method in methods
        if method.task == name
        and any(method.get_values(metric.column, task.requested_seeds) for metric in metrics)
    ]


def make_published_column(
    methods: Sequence[PublishedMethod], task: TaskResults, metric: MetricColumn, videos: Sequence[str] | None
) -> Column:
    """Returns each method's mean over the same videos as the measured means.

    These are the `videos` (by default, all videos of `task`) that have a measured result, if any has one.
    """
    requested = [video for video in videos or task.requested_seeds if video in task.requested_seeds]
    covered = [video for video in requested if video in task.finished_seeds] or requested
    return {method.label: _make_cell(method, metric, covered) for method in methods}


def _make_cell(method: PublishedMethod, metric: MetricColumn, videos: Collection[str]) -> TableCell:
    values = method.get_values(metric.column, videos)
    if not values:
        return TableCell(NO_VALUE)
    if len(values) < len(videos):
        return TableCell(f"on {len(values)} of {len(videos)} videos")
    mean = sum(values.values(), Decimal()) / len(values)
    decimals = method.decimal_counts[normalize_name(metric.column)]  # no digits are added to the source's
    decimals = decimals if metric.decimals is None else min(decimals, metric.decimals)
    text = f"{mean:{',' if metric.is_count else ''}.{decimals}f}"
    return TableCell(text, value=float(mean), higher_is_better=metric.higher_is_better)


def describe_published(methods: Sequence[PublishedMethod], metrics: Sequence[MetricColumn]) -> list[str]:
    """Returns the notes that explain and cite the rows of `methods` in a table of `metrics`."""
    if not methods:
        return []
    entries = [(method.name, entry) for method in methods for entry in method.entries]
    has_cost = any(
        metric.is_cost and entry.get_value(metric.column) for metric in metrics for _, entry in entries
    )
    sources = group_pairs((entry.source, name) for name, entry in entries)
    remarks = group_pairs((entry.note, name) for name, entry in entries if entry.note)
    return [
        "Published rows are quoted, not measured, and are never ranked or marked as best. Their means are "
        "computed from the quoted values, over the same videos as the measured means."
        + (" Their time and memory are from other hardware." if has_cost else ""),
        *(f"Source of {notes.format_list(names)}: {text.rstrip('.')}." for text, names in sources.items()),
        *(f"Published {notes.format_list(names)}: {text.rstrip('.')}." for text, names in remarks.items()),
    ]
