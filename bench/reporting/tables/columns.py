"""Builds the columns of one task, and arranges the columns of all tasks in a table.

An `Aggregate` is one method's mean of a metric, with counts of the videos and seeds that it covers. A
`Column` maps each method to a `TableCell`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bench.reporting import notes
from bench.reporting.aggregation import Aggregate, TaskResults
from bench.reporting.grouping import group_by_method
from bench.reporting.metric_columns import MetricColumn
from bench.reporting.ranking import Ranking, order_methods_by_mean
from bench.reporting.tables.model import NO_VALUE, Column, TableCell
from bench.store.rows import NOT_RUN

LAYOUTS = {
    "videos": ("Task", "Method", "Video"),
    "tasks": ("Video", "Method", "Task"),
    "methods": ("Task", "Video", "Method"),
    "metrics": ("Task", "Method", "Video"),
    "datasets": ("Task", "Method", "Video"),
}
"""For each value of `--columns`, the axes of the row groups, the rows and the columns.

The `Video` axis also contains the mean, the secondary metrics and the rank. With `metrics`, it contains each
metric's mean over the videos instead of the individual videos, and with `datasets`, each data set's mean.
"""
AggregateFormatter = Callable[[Aggregate, MetricColumn], str]


def format_mean(aggregate: Aggregate, metric: MetricColumn) -> str:
    return "" if aggregate.mean is None else metric.format_value(aggregate.mean)


def format_mean_and_std(aggregate: Aggregate, metric: MetricColumn) -> str:
    return "" if aggregate.mean is None else metric.format_value(aggregate.mean, aggregate.std)


def format_mean_with_coverage(aggregate: Aggregate, metric: MetricColumn) -> str:
    return format_with_coverage(aggregate, metric, format_mean)


def format_with_coverage(
    aggregate: Aggregate, metric: MetricColumn, format_number: AggregateFormatter = format_mean_and_std
) -> str:
    """Returns `mean ± std` with the number of seeds or cells if some are missing, or why there is no mean."""
    if not aggregate.finished_video_count:
        return ", ".join(aggregate.status_counts)
    if aggregate.finished_video_count < aggregate.expected_video_count:
        return f"on {aggregate.finished_video_count} of {aggregate.expected_video_count} videos"
    text = format_number(aggregate, metric)
    failures = "".join(
        f", {count} {name}" for name, count in aggregate.status_counts.items() if name != NOT_RUN
    )
    # Unless a cell failed, seeds that no method has started do not count as missing here, because a note
    # under the table lists them.
    expected_seed_count = aggregate.requested_seed_count if failures else aggregate.started_seed_count
    if text and len(aggregate.by_seed) < expected_seed_count:
        return f"{text} ({len(aggregate.by_seed)} of {aggregate.requested_seed_count} seeds{failures})"
    if text and not aggregate.is_complete:
        return f"{text} ({aggregate.value_count} of {aggregate.expected_value_count} cells)"
    return text


def make_metric_column(
    aggregates: Mapping[str, Aggregate],
    metric: MetricColumn,
    format_aggregate: AggregateFormatter = format_with_coverage,
) -> Column:
    """Formats each method's aggregate of `metric`, and marks the best and the second best."""
    order = order_methods_by_mean(aggregates, metric)

    def format_text(aggregate: Aggregate) -> str:
        if aggregate.is_unmetered:
            return notes.UNMETERED_MARK
        if aggregate.is_imported_cost and not aggregate.value_count:
            return NO_VALUE
        return format_aggregate(aggregate, metric)

    return {
        method: TableCell(
            format_text(aggregate),
            is_best=order.get(method) == 0,
            is_second_best=order.get(method) == 1,
            value=aggregate.mean,
            higher_is_better=metric.higher_is_better,
        )
        for method, aggregate in aggregates.items()
    }


def join_columns(columns: Sequence[Column]) -> Column:
    """Combines the columns of several metrics into one, with entries such as `32.40, 0.968`."""
    return {method: _join_cells([column[method] for column in columns]) for method in columns[0]}


def _join_cells(cells: list[TableCell]) -> TableCell:
    """A status such as `not run`, or a suffix such as `(2 of 5 seeds)`, appears once if all share it."""
    *leading, last = cells
    statuses = {cell.text for cell in cells} - {"", NO_VALUE}
    if not leading or (len(statuses) < 2 and all(cell.value is None for cell in cells)):
        return next((cell for cell in cells if cell.text in statuses), last)
    _, parenthesis, suffix = last.text.partition(" (")
    cells = [*(replace(cell, text=cell.text.removesuffix(parenthesis + suffix)) for cell in leading), last]
    parts = tuple(replace(cell, text=cell.text or NO_VALUE) for cell in cells)
    return replace(parts[0], text=", ".join(part.text for part in parts), parts=parts)


def clear_best_if_single_value(column: Column) -> Column:
    """Clears `is_best` if `column` has only one value, as in the table of a machine that ran one method."""
    if sum(cell.value is not None for cell in column.values()) > 1:
        return column
    return {method: replace(cell, is_best=False) for method, cell in column.items()}


def make_rank_column(task: TaskResults, ranking: Ranking) -> Column:
    rank_counts = Counter(ranking.ranks.values())
    return dict.fromkeys(task.rows_by_method, TableCell("unranked")) | {
        method: TableCell(f"{rank} (tie)" if rank_counts[rank] > 1 else str(rank), value=rank)
        for method, rank in ranking.ranks.items()
    }


def arrange_columns(
    tasks: Mapping[str, TaskResults],
    columns_by_task: Mapping[str, list[Column]],
    titles: list[str],
    layout: str,
) -> tuple[list[str], list[list[list[TableCell]]]]:
    """Arranges the table cells of all tasks into rows and columns.

    Args:
        tasks: The results of each task, by label.
        columns_by_task: The columns of each task, one for each of `titles`.
        titles: The column titles, which are the same for all tasks.
        layout: The key of `LAYOUTS` that assigns tasks, methods and titles to the table's axes.
    Returns:
        The header and the row groups of a `Table`.
    """
    group_axis, row_axis, column_axis = LAYOUTS[layout]
    grid: dict[Any, dict[Any, dict[Any, TableCell]]] = defaultdict(lambda: defaultdict(dict))
    for task_name, columns in columns_by_task.items():
        for index, column in enumerate(columns):
            for method, cell in column.items():
                key = {"Task": task_name, "Method": method, "Video": index}
                grid[key[group_axis]][key[row_axis]][key[column_axis]] = cell
    rows_by_method = group_by_method(row for task in tasks.values() for row in task.rows)
    all_methods = [
        *rows_by_method,
        *(method for columns in columns_by_task.values() for method in columns[0]),
    ]
    labels: dict[str, dict[Any, str]] = {
        "Task": {name: name for name in tasks},
        "Method": {  # a published method has no rows
            method: notes.format_method_label(method, rows_by_method.get(method, []))
            for method in dict.fromkeys(all_methods)
        },
        "Video": dict(enumerate(titles)),
    }

    def format_row_label(group_key: Any, row_key: Any) -> str:
        if (group_axis, row_axis) == ("Task", "Method"):  # only the footnote marks that apply to this task
            return notes.format_method_label(row_key, tasks[group_key].rows_by_method.get(row_key, []))
        return labels[row_axis][row_key]

    row_groups = [
        [
            [TableCell(labels[group_axis][group_key]), TableCell(format_row_label(group_key, row_key))]
            + [cells.get(column_key, TableCell("")) for column_key in labels[column_axis]]
            for row_key, cells in group.items()
        ]
        for group_key, group in grid.items()
    ]
    return [group_axis, row_axis, *labels[column_axis].values()], row_groups
