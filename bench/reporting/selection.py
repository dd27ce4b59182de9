"""The cells and metrics that a report shows."""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.reporting.grouping import group_videos_by_dataset
from bench.reporting.metric_columns import RESOURCE_METRICS, MetricColumn, list_quality_metrics
from bench.reporting.published.matching import PublishedFiles, PublishedMethod, load_published_methods
from bench.reporting.renaming import Renamer, Renames
from bench.reporting.repeats import average_repeats
from bench.store.results import Results
from bench.store.rows import Row
from bench.utils.errors import UsageError
from bench.utils.grouping import group_pairs
from bench.utils.labels import parse_label, split_list
from bench.utils.names import normalize_name, resolve_name

NameFilter = str | Iterable[str] | None
"""Names as a comma-separated string or an iterable. None selects everything."""


@dataclass(frozen=True)
class Selection:
    rows: list[Row]
    """The selected cells, each with its record."""
    averaged_rows: list[Row]
    """`rows`, averaged over cells that differ only in `init_seed`. It is `rows` itself if there are none."""
    quality_metrics: list[MetricColumn]
    """All quality metrics of the results. The first is the primary metric, by which the suite ranks."""
    requested_metrics: list[MetricColumn]
    """The metrics in `--metrics`. Empty if the flag was not given."""
    cell_metrics: list[MetricColumn]
    """The metrics in `--cell`. Empty if the flag was not given."""
    published: list[PublishedMethod]
    renamer: Renamer
    """It has already been applied to the rows and the published methods."""

    @property
    def ranking_metric(self) -> MetricColumn:
        """The first requested quality metric, or else the primary metric."""
        requested = [*self.cell_metrics, *self.requested_metrics]
        return next(
            (metric for metric in requested if metric in self.quality_metrics), self.quality_metrics[0]
        )


def select_results(
    results: Results,
    methods: NameFilter = None,
    tasks: NameFilter = None,
    videos: NameFilter = None,
    metrics: NameFilter = None,
    *,
    cell: NameFilter = None,
    published: PublishedFiles = None,
    rename: Renames = None,
) -> Selection:
    """Returns the cells with the given labels, in the order given.

    A name without brackets selects every label with that name: `joint` selects `joint[steps=10]`. The other
    arguments are those of `bench.report`.
    """
    quality_metrics = list_quality_metrics(results)
    available = {metric.column: metric for metric in (*quality_metrics, *RESOURCE_METRICS)}
    requested_metrics, cell_metrics = (
        [] if names is None else [available[name] for name in _resolve_filter("metric", names, available)]
        for names in (metrics, cell)
    )
    published_methods = load_published_methods(published, results.cells, available)
    published_names = [method.name for method in published_methods]
    method_order = _resolve_filter(
        "method", methods, [*(row.key.method for row in results.cells), *published_names]
    )
    task_order = _resolve_filter("task", tasks, (row.key.task for row in results.cells))
    video_order = _resolve_filter(
        "video", videos, (row.key.video for row in results.cells), group_videos_by_dataset(results.cells)
    )
    rows = [
        row
        for row in results.cells
        if row.key.method in method_order and row.key.task in task_order and row.key.video in video_order
    ]
    if not rows:
        raise UsageError("No cell matches this combination of methods, tasks and videos.")
    if any(names is not None for names in (methods, tasks, videos)):
        rows.sort(
            key=lambda row: (
                task_order[row.key.task],
                video_order[row.key.video],
                method_order[row.key.method],
            )
        )
    # A `methods` filter that names no published method leaves all of them.
    if not method_order.keys().isdisjoint(published_names):
        published_methods = [method for method in published_methods if method.name in method_order]
    if methods is not None:
        published_methods.sort(key=lambda method: method_order.get(method.name, 0))
    averaged_rows = average_repeats(rows)
    renamer = Renamer(rename, [*results.cells, *averaged_rows], published_names)
    renamed_rows = renamer.rename_rows(rows)
    return Selection(
        rows=renamed_rows,
        averaged_rows=renamed_rows if averaged_rows is rows else renamer.rename_rows(averaged_rows),
        quality_metrics=quality_metrics,
        requested_metrics=requested_metrics,
        cell_metrics=cell_metrics,
        published=renamer.rename_published(published_methods),
        renamer=renamer,
    )


def _resolve_filter(
    kind: str, names: NameFilter, labels: Iterable[str], datasets: dict[str, list[str]] | None = None
) -> dict[str, int]:
    """Returns the sort index of each of `labels` that `names` selects. A data set stands for its videos."""
    labels = list(dict.fromkeys(labels))
    if names is None:
        return {label: index for index, label in enumerate(labels)}
    labels_by_name = group_pairs(
        (name, label) for label in labels for name in (label, parse_label(label).name)
    )
    labels_by_name |= {
        name: videos for name, videos in (datasets or {}).items() if name not in labels_by_name
    }
    selected: list[str] = []
    for text in [names] if isinstance(names, str) else names:
        for name in [text] if text in labels_by_name else split_list(text):  # a file name may contain a comma
            is_all = normalize_name(name) == "all"
            selected += labels if is_all else labels_by_name[resolve_name(kind, name, labels_by_name)]
    if not selected:
        raise UsageError(f"The list of {kind}s is empty. Valid choices: {', '.join(labels_by_name)}.")
    return {label: index for index, label in enumerate(dict.fromkeys(selected))}
