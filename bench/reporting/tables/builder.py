"""Fills a table: each `ColumnSpec` is evaluated for the measured and published methods of every task.

A `Column` maps each method to a `TableCell`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bench.reporting import notes
from bench.reporting.aggregation import TaskResults
from bench.reporting.grouping import get_device, has_mixed_devices
from bench.reporting.metric_columns import MetricColumn
from bench.reporting.published.matching import PublishedMethod
from bench.reporting.tables.columns import (
    AggregateFormatter,
    clear_best_if_single_value,
    format_with_coverage,
    join_columns,
    make_metric_column,
)
from bench.reporting.tables.model import NO_VALUE, Column, TableCell
from bench.reporting.tables.published import describe_published, make_published_column, select_published


class ColumnSpec(NamedTuple):
    title: str
    metrics: Sequence[MetricColumn]
    """The metrics in each entry. Several are separated by commas."""
    videos: Sequence[str] | None = None
    """The videos to average over. None stands for all videos of the task."""
    format_aggregate: AggregateFormatter = format_with_coverage


class TableBuilder:
    """Collects the columns of a table, in the form that `arrange_columns` takes."""

    def __init__(
        self,
        tasks: Mapping[str, TaskResults],
        metrics: Sequence[MetricColumn],
        published: Sequence[PublishedMethod] = (),
        is_one_of_several_machines: bool = False,
    ) -> None:
        """`metrics` are all those that the table will show."""
        self.tasks = tasks
        self.titles: list[str] = []
        self.columns_by_task: dict[str, list[Column]] = {name: [] for name in self.tasks}
        self.has_partial_mean = False
        """Whether a compared mean covers fewer cells than another method's."""
        self._metrics = metrics
        self._is_one_of_several_machines = is_one_of_several_machines
        self._published = {
            name: select_published(published, name, task, metrics) for name, task in self.tasks.items()
        }

    def add_metric_column(self, spec: ColumnSpec) -> None:
        self.titles.append(spec.title)
        for name, columns in self.columns_by_task.items():
            columns.append(join_columns([self._make_column(name, metric, spec) for metric in spec.metrics]))

    def add_column(self, title: str, column_by_task: dict[str, Column]) -> None:
        """Adds a column that has values only for the measured methods."""
        self.titles.append(title)
        for name, column in column_by_task.items():
            placeholders = {method.label: TableCell(NO_VALUE) for method in self._published[name]}
            self.columns_by_task[name].append(column | placeholders)

    def add_device_column(self) -> None:
        """Adds each method's device, if the table compares the time or memory of CPU and GPU cells."""
        rows = (row for task in self.tasks.values() for row in task.rows)
        if any(metric.is_cost for metric in self._metrics) and has_mixed_devices(rows):
            self.add_column("Device", {name: _make_device_column(task) for name, task in self.tasks.items()})

    def describe_published(self) -> list[str]:
        return describe_published(
            [item for group in self._published.values() for item in group], self._metrics
        )

    def _make_column(self, task_name: str, metric: MetricColumn, spec: ColumnSpec) -> Column:
        task = self.tasks[task_name]
        aggregates = task.aggregate_metric(metric, spec.videos)
        self.has_partial_mean |= metric.higher_is_better is not None and any(
            aggregate.mean is not None and not aggregate.is_complete for aggregate in aggregates.values()
        )
        column = make_metric_column(aggregates, metric, spec.format_aggregate)
        if self._is_one_of_several_machines:
            column = clear_best_if_single_value(column)
        return column | make_published_column(self._published[task_name], task, metric, spec.videos)


def _make_device_column(task: TaskResults) -> Column:
    return {
        method: TableCell(notes.format_list(filter(None, map(get_device, rows))) or NO_VALUE)
        for method, rows in task.rows_by_method.items()
    }
