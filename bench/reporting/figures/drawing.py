"""Draws a `Chart` with matplotlib."""

import math

from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bench.reporting.figures.charts import Chart, Series
from bench.reporting.figures.palette import assign_markers, get_color
from bench.reporting.figures.rendering import GRAY, wrap_label

MARKER_SIZE = 6.5
MARKER_SIZE_STEP = 4.5
"""The increase in diameter, in points, that keeps a marker visible behind an overlapping one."""
AXES_SIZE = (300, 165)
"""The approximate width and height of a chart's axes, in points."""


def draw_chart(chart: Chart, show_title: bool = True) -> Figure:
    """Returns a figure whose height grows with the legend below the axes."""
    labels = [wrap_label(series.label, 48) for series in chart.series]
    if chart.pareto_front:
        labels.append("Pareto front")
    label_lines = [line for label in labels for line in label.split("\n")]
    # The legend is 66 characters wide, and each entry needs 7 of them for its handle and padding.
    column_count = max(1, min(4, 66 // (max(map(len, label_lines)) + 7)))
    # In inches: the axes, the title, and each line of the legend.
    height = 2.9 + (0.25 if show_title else 0) + 0.18 * math.ceil(len(label_lines) / column_count)
    figure = Figure(figsize=(4.8, height), layout="constrained")
    axes = figure.subplots()
    markers = assign_markers(series.method for series in chart.series)
    handles = [
        _draw_series(axes, series, marker) for series, marker in zip(chart.series, markers, strict=True)
    ]
    if points := chart.unlabeled_points:
        axes.plot([point.x for point in points], [point.y for point in points], ".", color=GRAY, zorder=1)
    axes.margins(0.07, 0.08)
    _configure_axes(axes, chart)
    _draw_markers(axes, chart, markers)
    if front := chart.pareto_front:
        _, right_edge = axes.set_xlim(axes.get_xlim())  # disables autoscaling, so the front ends at the edge
        xs = [*(point.x for point in front), right_edge]
        ys = [*(point.y for point in front), front[-1].y]
        handles += axes.step(xs, ys, "--", where="post", color=GRAY, linewidth=1, zorder=1)
    if show_title:
        axes.set_title(wrap_label(chart.title, 56, 3))
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    return figure


def _draw_series(axes: Axes, series: Series, marker: str) -> Artist:
    """Draws the line and error bars of `series`, and returns its legend handle."""
    points, color = series.points, get_color(series.method)
    if series.is_horizontal_line:
        y, std = points[0].y, points[0].std or 0
        axes.axhspan(y - std, y + std, color=color, alpha=0.12, linewidth=0)
        axes.use_sticky_edges = False
        return axes.axhline(y, color=color, linestyle="--", linewidth=1.2)
    xs, ys = [point.x for point in points], [point.y for point in points]
    errors = [point.std or math.nan for point in points] if any(point.std for point in points) else None
    axes.errorbar(xs, ys, errors, color=color, linewidth=1.5, elinewidth=1, capsize=2.5)
    return Line2D([], [], color=color, marker=marker, markersize=5.5, linewidth=1.5 if len(points) > 1 else 0)


def _draw_markers(axes: Axes, chart: Chart, markers: list[str]) -> None:
    """Draws the markers, with later series in front. A marker that would be hidden is enlarged."""
    axes.autoscale_view()
    to_axes_fraction = axes.transScale + axes.transLimits
    markers_in_front: list[tuple[list[float], float]] = []
    for index, series in reversed(list(enumerate(chart.series))):
        color, series_markers = get_color(series.method), []
        for point in series.points[-1:] if chart.marks_last_point_only else series.points:
            if series.is_horizontal_line or math.isnan(point.y):
                continue
            position = (to_axes_fraction.transform((point.x, point.y)) * AXES_SIZE).tolist()
            covering_sizes = [
                size for center, size in markers_in_front if math.dist(position, center) < size / 2 + 1
            ]
            size = max(covering_sizes) + MARKER_SIZE_STEP if covering_sizes else MARKER_SIZE
            axes.plot(
                point.x,
                point.y,
                markers[index],
                markersize=size,
                markerfacecolor=color if point.is_complete else "white",
                markeredgecolor="white" if point.is_complete else color,
                markeredgewidth=0.5 if point.is_complete else 1,
                zorder=3 + index / len(markers),
                clip_on=False,
            )
            series_markers.append((position, size))
        markers_in_front += series_markers


def _configure_axes(axes: Axes, chart: Chart) -> None:
    axes.set(xlabel=wrap_label(chart.x_title, 56), ylabel=wrap_label(chart.y_title, 32))
    axes.grid()
    if chart.has_log_x:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        padding = 1.3 if high < 4 * low else 1  # a narrow range might contain no tick
        axes.set_xlim(low / padding, high * padding)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=_choose_log_ticks(high / low), numticks=12))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    if positions := list(chart.x_ticks):
        label_width = max(5, 54 // len(positions))
        if len(positions) > 12:
            positions, label_width = positions[:: math.ceil(len(positions) / 8)], 7
        axes.set_xticks(positions, [wrap_label(chart.x_ticks[x], label_width, 3) for x in positions])


def _choose_log_ticks(range_ratio: float) -> tuple[float, ...]:
    """Returns the multiples of each power of ten that get a tick, for an axis with this max / min ratio."""
    if range_ratio > 300:
        return (1,)
    return (1, 2, 5) if range_ratio > 8 else (1, 1.5, 2, 3, 5, 7)
