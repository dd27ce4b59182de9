"""Charts of a metric against each swept parameter of a task, video or method.

A `Row` is one cell and, if it has run, its record. An `Aggregate` is one method's mean and standard deviation
over seeds. A metric `is_cost` if it is time or memory.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from bench.reporting import notes
from bench.reporting.aggregation import Aggregate, TaskResults, index_by_task
from bench.reporting.figures.charts import (
    ERROR_BAR_NOTE,
    INCOMPLETE_POINT_NOTE,
    MAX_SERIES,
    Chart,
    OmittedChart,
    Point,
    Series,
    limit_series,
)
from bench.reporting.figures.sweep_axes import VideoGroup, compute_x_positions, find_sweeps, list_video_groups
from bench.reporting.grouping import group_by_method, is_on_other_machines, split_by_machine
from bench.reporting.metric_columns import MetricColumn
from bench.reporting.selection import Selection
from bench.store.rows import Row

Curve = dict[str, Aggregate]
"""A method's result at each value of the swept parameter."""


def make_sweep_charts(selection: Selection) -> list[Chart | OmittedChart]:
    """Returns the sweep charts of each requested metric. Time and memory have separate charts per machine."""
    rows = selection.averaged_rows
    return [
        chart
        for metric in selection.requested_metrics or [selection.ranking_metric]
        for machine_suffix, machine_rows in (split_by_machine(rows) if metric.is_cost else {"": rows}).items()
        for chart in _SweepChartBuilder(machine_rows, metric, machine_suffix).make_charts()
        if chart
    ]


class _SweepChartBuilder:
    """Builds the charts of one metric.

    For time and memory, a builder covers one machine, and `machine_suffix` names it in the titles if there
    are several. A chart is None if all its results were measured on the other machines.
    """

    def __init__(self, rows: list[Row], metric: MetricColumn, machine_suffix: str) -> None:
        self.metric = metric
        self.machine_suffix = machine_suffix
        self.tasks = index_by_task(rows)
        self.rows_by_method = group_by_method(rows)
        self.legend_labels = {
            method: notes.format_method_label(method, group) for method, group in self.rows_by_method.items()
        }
        self.cost_notes = (
            notes.describe_hardware(rows) + notes.describe_timings(rows) if metric.is_cost else []
        )

    def make_charts(self) -> Iterator[Chart | OmittedChart | None]:
        for parameter, sweeps in find_sweeps(self.tasks).items():
            for task_name, sweep in sweeps.items():
                tasks = {value: self.tasks[label] for value, label in sweep.items()}
                videos = dict.fromkeys(video for task in tasks.values() for video in task.rows_by_video)
                problems = {
                    video: {value: (task, video) for value, task in tasks.items()} for video in videos
                }
                for group in list_video_groups(problems):
                    yield self._make_problem_sweep(task_name, parameter, group)
        for task_name, task in self.tasks.items():
            for parameter, sweeps in find_sweeps(task.rows_by_video).items():
                problems = {
                    video: {value: (task, label) for value, label in sweep.items()}
                    for video, sweep in sweeps.items()
                }
                for group in list_video_groups(problems):
                    yield self._make_problem_sweep(task_name, parameter, group)
            yield from self._make_method_sweeps(task_name, task)

    def _make_problem_sweep(
        self, task_name: str, parameter: str, group: VideoGroup
    ) -> Chart | OmittedChart | None:
        """Plots each method against a parameter of the task or the video."""
        curves: dict[str, Curve] = defaultdict(dict)
        for value, (task, videos) in group.problems.items():
            for method, aggregate in task.aggregate_metric(self.metric, videos).items():
                curves[method][value] = aggregate
        return self._make_chart(task_name, parameter, group, curves, {}, self.legend_labels)

    def _make_method_sweeps(self, task_name: str, task: TaskResults) -> Iterator[Chart | OmittedChart | None]:
        """Plots the metric against each swept method parameter. Unswept methods become horizontal lines."""
        all_sweeps = find_sweeps(task.rows_by_method)
        swept = {
            label for sweeps in all_sweeps.values() for sweep in sweeps.values() for label in sweep.values()
        }
        for parameter, sweeps in all_sweeps.items():
            legend_labels = self.legend_labels | {
                name: notes.format_method_label(
                    name, [row for label in sweep.values() for row in self.rows_by_method[label]]
                )
                for name, sweep in sweeps.items()
            }
            # All values of a method's parameter have the same problems.
            for group in list_video_groups({video: {"": (task, video)} for video in task.rows_by_video}):
                aggregates = task.aggregate_metric(self.metric, group.problems[""][1])
                curves = {
                    name: {value: aggregates[label] for value, label in sweep.items()}
                    for name, sweep in sweeps.items()
                }
                unswept = {
                    method: aggregate for method, aggregate in aggregates.items() if method not in swept
                }
                yield self._make_chart(task_name, parameter, group, curves, unswept, legend_labels)

    def _make_chart(
        self,
        task_name: str,
        parameter: str,
        group: VideoGroup,
        curves: Mapping[str, Curve],
        unswept: Mapping[str, Aggregate],
        legend_labels: Mapping[str, str],
    ) -> Chart | OmittedChart | None:
        rows = [
            row
            for task, videos in group.problems.values()
            for video in videos
            for row in task.rows_by_video.get(video, ())
        ]
        title = f"{task_name} / {group.title}: {self.metric.column} by {parameter}{self.machine_suffix}"
        positions, has_log_x = compute_x_positions(
            list(dict.fromkeys(value for curve in curves.values() for value in curve))
        )
        series = [
            Series(
                method,
                legend_labels[method],
                [_make_point(x, curve[value]) for value, x in positions.items() if value in curve],
            )
            for method, curve in curves.items()
            if any(aggregate.mean is not None for aggregate in curve.values())
        ]
        if not series:
            reason = f"no cell of the sweep has a value of {self.metric.column}"
            return None if is_on_other_machines(rows) else OmittedChart(title, reason)
        series += [
            Series(method, legend_labels[method], [_make_point(0, aggregate)], is_horizontal_line=True)
            for method, aggregate in unswept.items()
            if aggregate.mean is not None
        ]
        series, limit_notes = limit_series(series, self.metric.higher_is_better)
        swept = {
            f"{method} at {parameter}={value}": aggregate
            for method, curve in curves.items()
            for value, aggregate in curve.items()
        }
        return Chart(
            title=title,
            x_title=parameter,
            y_title=self.metric.title,
            series=series,
            has_log_x=has_log_x,
            x_ticks={x: value for value, x in positions.items()},
            notes=[
                *group.notes,
                *_describe_markers(series),
                *_describe_missing_points({**swept, **unswept}),
                *limit_notes,
                *notes.describe_values(rows, [self.metric]),
                *self.cost_notes,
            ],
        )


def _make_point(x: float, aggregate: Aggregate) -> Point:
    return Point(
        x, math.nan if aggregate.mean is None else aggregate.mean, aggregate.std, aggregate.is_complete
    )


def _describe_markers(series: list[Series]) -> list[str]:
    points = [point for curve in series for point in curve.points if not math.isnan(point.y)]
    has_std = any(point.std is not None for point in points)
    marker_notes = [ERROR_BAR_NOTE if has_std else "There is one seed, so there are no error bars."]
    if any(curve.is_horizontal_line for curve in series):
        marker_notes.append("A dashed line is a method that is not part of the sweep.")
    if not all(point.is_complete for point in points):
        marker_notes.append(INCOMPLETE_POINT_NOTE)
    return marker_notes


def _describe_missing_points(aggregates: Mapping[str, Aggregate]) -> list[str]:
    missing = [
        f"{name} ({'not measured' if result.is_unmetered else ', '.join(result.status_counts) or 'no value'})"
        for name, result in aggregates.items()
        if result.mean is None
    ]
    return [f"Not shown: {notes.format_list(missing, MAX_SERIES)}."] if missing else []
