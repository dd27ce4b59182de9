"""A chart as data, independent of matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.reporting import notes
from bench.utils.grouping import group_pairs

MAX_SERIES = 12
ERROR_BAR_NOTE = "Error bars are one standard deviation over seeds."
INCOMPLETE_POINT_NOTE = "A hollow marker is a mean over fewer cells than other methods have."
NO_RESULTS_REASON = "no cell has a result"


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    """NaN leaves a gap in a curve."""
    std: float | None = None
    is_complete: bool = True
    """Whether the mean `y` covers every video and seed that any method finished."""


@dataclass(frozen=True)
class Series:
    method: str
    """The method's label, which determines the color and marker."""
    label: str
    """The text in the legend."""
    points: list[Point]
    is_horizontal_line: bool = False
    """Whether its single point is drawn as a line across all x."""


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    series: list[Series]
    notes: list[str]
    has_log_x: bool = True
    x_ticks: dict[float, str] = field(default_factory=dict)
    """The label at each tick position. If empty, the ticks are automatic."""
    pareto_front: Sequence[Point] = ()
    unlabeled_points: Sequence[Point] = ()
    """The methods beyond `MAX_SERIES`, which are drawn in gray without a legend entry."""
    marks_last_point_only: bool = False


@dataclass(frozen=True)
class OmittedChart:
    """A chart that cannot be drawn."""

    title: str
    reason: str


def split_omitted(charts: Sequence[Chart | OmittedChart]) -> tuple[list[Chart], list[str]]:
    """Returns the charts that can be drawn, and a note for each reason why others cannot."""
    omitted = group_pairs(
        (chart.reason, f'"{chart.title}"') for chart in charts if isinstance(chart, OmittedChart)
    )
    omissions = [
        f"No chart for {notes.format_list(titles, 6)}: {reason}." for reason, titles in omitted.items()
    ]
    return [chart for chart in charts if isinstance(chart, Chart)], omissions


def limit_series(
    series: list[Series], higher_is_better: bool | None = True
) -> tuple[list[Series], list[str]]:
    """Returns the `MAX_SERIES` series with the best peak y, in order, and a note if any are dropped."""
    if len(series) <= MAX_SERIES:
        return series, []
    sign = -1 if higher_is_better is False else 1
    peaks = [
        max((sign * point.y for point in curve.points if not math.isnan(point.y)), default=-math.inf)
        for curve in series
    ]
    best_indices = sorted(range(len(series)), key=lambda index: -peaks[index])[:MAX_SERIES]
    note = f"The best {MAX_SERIES} of {len(series)} methods are shown."
    return [series[index] for index in sorted(best_indices)], [note]
