"""Charts of quality against time: final results with their Pareto front, and convergence curves.

A `Row` is one cell and, if it has run, its record. `machine_suffix` names the hardware in a title, and is
empty if all cells ran on one machine.
"""

from collections.abc import Iterable

from bench.reporting import notes
from bench.reporting.aggregation import TaskResults
from bench.reporting.figures.charts import (
    ERROR_BAR_NOTE,
    INCOMPLETE_POINT_NOTE,
    MAX_SERIES,
    NO_RESULTS_REASON,
    Chart,
    OmittedChart,
    Point,
    Series,
    limit_series,
)
from bench.reporting.grouping import (
    get_device,
    group_by_task_and_clip_size,
    group_by_task_and_video,
    has_mixed_devices,
    is_on_other_machines,
    select_common_seed,
    select_seed,
    split_by_machine,
)
from bench.reporting.metric_columns import PSNR, TIME, MetricColumn
from bench.reporting.selection import Selection
from bench.store.rows import Row

_IMPORTED_TIME_NOTE = "The time of an imported method was given, not measured."


def make_pareto_charts(selection: Selection) -> list[Chart | OmittedChart]:
    """Returns a chart for each machine, task and clip size, since times are comparable only within these."""
    return [
        _make_pareto_chart(title + machine_suffix, rows, selection.ranking_metric)
        for machine_suffix, machine_rows in split_by_machine(selection.averaged_rows).items()
        for title, rows in group_by_task_and_clip_size(machine_rows).items()
        if not is_on_other_machines(rows)
    ]


def find_pareto_front(points: Iterable[Point], higher_is_better: bool) -> list[Point]:
    """Returns the points that no other point dominates in time (x) and quality (y), fastest first."""
    sign = 1 if higher_is_better else -1
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.x, -sign * point.y)):
        if not front or sign * point.y > sign * front[-1].y:
            front.append(point)
    return front


def _make_pareto_chart(title: str, rows: list[Row], metric: MetricColumn) -> Chart | OmittedChart:
    task = TaskResults(rows)
    if not task.finished_seeds:
        return OmittedChart(title, NO_RESULTS_REASON)
    times = task.aggregate_metric(TIME)
    points = {
        method: Point(seconds, score.mean, score.std, score.is_complete)
        for method, score in task.aggregate_metric(metric).items()
        if (seconds := times[method].mean) and score.mean is not None
    }
    videos = notes.format_list(task.finished_seeds, 8)
    if not points:
        return OmittedChart(title, f"no method has time and {metric.column} for each of {videos}")
    complete_points = [
        point for method, point in points.items() if point.is_complete and times[method].is_comparable
    ]
    front = (
        find_pareto_front(complete_points, bool(metric.higher_is_better)) if len(complete_points) > 1 else []
    )
    front_methods = [method for method, point in points.items() if any(point is other for other in front)]
    by_priority = list(dict.fromkeys([*front_methods, *points]))
    labeled_methods, unlabeled_methods = by_priority[:MAX_SERIES], by_priority[MAX_SERIES:]
    front_methods.sort(key=lambda method: points[method].x)
    chart_notes = [
        f"Pareto front, fastest first: {notes.format_list(front_methods, MAX_SERIES)}."
        if front
        else "There is no Pareto front: fewer than two measured methods finished all cells.",
        f"Means over {videos}. Time excludes setup, such as training.",
    ]
    if any(point.std for point in points.values()):
        chart_notes.append(ERROR_BAR_NOTE)
    if not all(point.is_complete for point in points.values()):
        chart_notes.append(INCOMPLETE_POINT_NOTE)
    if any(times[method].is_imported_cost for method in points):
        chart_notes.append(f"{_IMPORTED_TIME_NOTE} It is excluded from the Pareto front.")
    if unlabeled_methods:
        chart_notes.append(f"{len(unlabeled_methods)} more methods are shown in gray.")
    shows_device = has_mixed_devices(rows)
    return Chart(
        title=title,
        x_title=TIME.title,
        y_title=metric.title,
        series=[
            Series(method, _format_legend_label(method, task.rows_by_method[method], shows_device), [point])
            for method, point in points.items()
            if method in labeled_methods
        ],
        unlabeled_points=[points[method] for method in unlabeled_methods],
        pareto_front=front,
        notes=[
            *chart_notes,
            *notes.describe_omitted_methods(rows, points, f"no time or {metric.column} for some video"),
            *notes.describe_values(rows, [metric, TIME]),
            *notes.describe_hardware(rows),
            *notes.describe_timings(rows),
        ],
    )


def make_convergence_charts(selection: Selection) -> list[Chart | OmittedChart]:
    """Returns a chart of one seed's intermediate estimates for each machine, task and video."""
    return [
        _make_convergence_chart(f"{task} / {video}", machine_suffix, rows, selection.ranking_metric)
        for machine_suffix, machine_rows in split_by_machine(selection.rows).items()
        for (task, video), rows in group_by_task_and_video(machine_rows).items()
        if not is_on_other_machines(rows)
    ]


def _make_convergence_chart(
    title: str, machine_suffix: str, rows: list[Row], ranking_metric: MetricColumn
) -> Chart | OmittedChart:
    if all(row.status != "ok" for row in rows):
        return OmittedChart(title, NO_RESULTS_REASON)
    timed_rows = select_common_seed(row for row in rows if row.get_value(TIME.column) is not None)
    shows_device = has_mixed_devices(timed_rows)
    curves = [
        Series(
            row.key.method,
            _format_legend_label(row.key.method, [row], shows_device),
            _get_convergence_curve(row),
        )
        for row in timed_rows
    ]
    if all(len(curve.points) < 2 for curve in curves):
        return OmittedChart(title + machine_suffix, "no timed cell has intermediate estimates")
    seed = timed_rows[0].key.seed
    rows = select_seed(rows, seed)
    series, chart_notes = limit_series(curves)
    chart_notes += notes.describe_omitted_methods(
        rows, (curve.method for curve in curves), f"no time for seed {seed}"
    )
    if any(row.is_imported for row in timed_rows):
        chart_notes.append(_IMPORTED_TIME_NOTE)
    if ranking_metric != PSNR:
        chart_notes.append(
            f"Intermediate estimates are scored with `psnr` only, not `{ranking_metric.column}`."
        )
    return Chart(
        title=f"{title} / seed {seed}{machine_suffix}",
        x_title=TIME.title,
        y_title=PSNR.title,
        series=series,
        marks_last_point_only=True,
        notes=[
            *chart_notes,
            *notes.describe_values(rows, [PSNR, TIME]),
            *notes.describe_hardware(timed_rows),
            *notes.describe_timings(timed_rows),
        ],
    )


def _format_legend_label(method: str, rows: list[Row], shows_device: bool) -> str:
    devices = notes.format_list(filter(None, map(get_device, rows))) if shows_device else ""
    return notes.format_method_label(method, rows) + (f" on {devices}" if devices else "")


def _get_convergence_curve(row: Row) -> list[Point]:
    """Returns (seconds, PSNR) of each intermediate estimate and of the final one."""
    assert row.record
    samples = [*row.record.progress, (row.get_value("seconds"), row.get_value("psnr"))]
    return [Point(seconds, psnr) for seconds, psnr in samples if seconds]
