"""Means and standard deviations over the videos and seeds of one task.

A `Row` is one cell and, if it has run, its record. Its status is `ok` if the method returned an estimate, and
`OTHER_MACHINE` if its result belongs in another machine's time and memory tables.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from bench.reporting.grouping import OTHER_MACHINE, group_by_method
from bench.reporting.metric_columns import MetricColumn
from bench.store.rows import NOT_RUN, Row
from bench.utils.grouping import group_by, group_pairs


@dataclass(frozen=True, kw_only=True)
class Aggregate:
    """One method's values of one metric, on one video or on all videos of a task."""

    mean: float | None
    """The mean of `by_video`. None if the method has no value on a video that another method finished."""
    by_seed: dict[int, float]
    """The mean over videos, for each seed that has a value on every video in `by_video`."""
    by_video: dict[str, float]
    """The mean over seeds, for each video that has a value."""
    is_unmetered: bool
    """Whether the metric could not be measured in some cell. Then `mean` is None."""
    is_imported_cost: bool
    """Whether the metric is time or memory of an imported method, which bench did not measure."""
    status_counts: Counter[str]
    """The number of cells with each status other than `ok`."""
    requested_seed_count: int
    """The number of seeds requested for any method."""
    started_seed_count: int
    """The number of seeds that have run, with any method, on every video on which some seed has run."""
    finished_video_count: int
    """The number of videos on which this method has an `ok` cell."""
    expected_video_count: int
    """The number of videos on which any method has an `ok` cell."""
    value_count: int
    """The number of (video, seed) pairs on which this method has a value."""
    expected_value_count: int
    """The number of (video, seed) pairs on which any method has an `ok` cell."""

    @property
    def is_complete(self) -> bool:
        """Whether the mean covers every cell that any method finished."""
        return self.mean is not None and self.value_count == self.expected_value_count

    @property
    def is_comparable(self) -> bool:
        """Whether the mean can be ranked, marked as the best, or be on a Pareto front."""
        return self.is_complete and not self.is_imported_cost

    @property
    def std(self) -> float | None:
        """The sample standard deviation of `by_seed`, computed 50 times faster than by `statistics.stdev`."""
        if self.mean is None or len(self.by_seed) < 2:
            return None
        return math.hypot(*subtract_mean(list(self.by_seed.values()))) / math.sqrt(len(self.by_seed) - 1)


class TaskResults:
    """The cells of one task, indexed for aggregation."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows_by_method = group_by_method({row.key: row for row in rows}.values())
        """If `rows` contain a cell more than once, as measured on several machines, the last is used."""
        self.rows = [row for group in self.rows_by_method.values() for row in group]
        self.rows_by_video = group_by(self.rows, lambda row: row.key.video)
        self.requested_seeds = _collect_seeds(self.rows)
        """For each video, the seeds requested for any method. `started_seeds` are those that have run."""
        self.started_seeds = _collect_seeds(row for row in rows if row.status != NOT_RUN)
        self.finished_seeds = _collect_seeds(
            row for group in self.rows_by_video.values() for row in group if row.status == "ok"
        )
        """For each video with a result, the seeds on which any method is `ok`. Means cover these videos."""
        self._cells = {(row.key.method, row.key.video, row.key.seed): row for row in self.rows}

    def aggregate_metric(
        self, metric: MetricColumn, videos: str | Sequence[str] | None = None
    ) -> dict[str, Aggregate]:
        """Returns each method's aggregate over the seeds of one or more `videos`, by default all."""
        if videos is None:
            videos = list(self.requested_seeds)
        elif isinstance(videos, str):
            videos = [videos]
        keys = [(name, seed) for name in videos for seed in self.requested_seeds.get(name, ())]
        started_seed_sets = [set(self.started_seeds[name]) for name in videos if name in self.started_seeds]
        finished_seed_lists = [self.finished_seeds[name] for name in videos if name in self.finished_seeds]
        aggregates = {}
        for method in self.rows_by_method:
            status_counts: Counter[str] = Counter()
            ok_rows = []
            for name, seed in keys:
                row = self._cells.get((method, name, seed))
                status = row.status if row else NOT_RUN
                if row and status == "ok":
                    ok_rows.append(row)
                elif status != OTHER_MACHINE or len(videos) == 1 or name in self.finished_seeds:
                    status_counts[status] += 1
            if OTHER_MACHINE in status_counts:
                del status_counts[NOT_RUN]  # the method has a result, so the table must not show "not run"
            values = {row: v for row in ok_rows if isinstance(v := row.get_value(metric.column), int | float)}
            is_unmetered = any(
                row not in values and row.get_unmetered_reason(metric.column) for row in ok_rows
            )
            video_values = group_pairs((row.key.video, value) for row, value in values.items())
            seed_values = group_pairs((row.key.seed, value) for row, value in values.items())
            by_video = {name: fmean(group) for name, group in video_values.items()}
            has_mean = by_video and len(by_video) == len(finished_seed_lists) and not is_unmetered
            aggregates[method] = Aggregate(
                mean=fmean(by_video.values()) if has_mean else None,
                by_seed={
                    seed: fmean(group) for seed, group in seed_values.items() if len(group) == len(by_video)
                },
                by_video=by_video,
                is_unmetered=is_unmetered,
                is_imported_cost=metric.is_cost and any(row.is_imported for row in ok_rows),
                status_counts=status_counts,
                requested_seed_count=len({seed for _, seed in keys}),
                started_seed_count=len(set.intersection(*started_seed_sets)) if started_seed_sets else 0,
                finished_video_count=len({row.key.video for row in ok_rows}),
                expected_video_count=len(finished_seed_lists),
                value_count=len(values),
                expected_value_count=sum(map(len, finished_seed_lists)),
            )
        return aggregates


def index_by_task(rows: Iterable[Row]) -> dict[str, TaskResults]:
    return {task: TaskResults(group) for task, group in group_by(rows, lambda row: row.key.task).items()}


def subtract_mean(sample: list[float]) -> list[float]:
    mean = fmean(sample) if sample else 0.0
    return [value - mean for value in sample]


def _collect_seeds(rows: Iterable[Row]) -> dict[str, list[int]]:
    """Returns the distinct seeds of each video."""
    return group_pairs(dict.fromkeys((row.key.video, row.key.seed) for row in rows))
