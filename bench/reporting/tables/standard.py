"""The quality, memory and time tables that every report contains, or the one table of `--cell`.

A `Row` is one cell and, if it has run, its record. A metric `is_cost` if it is time or memory.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.reporting import notes
from bench.reporting.aggregation import index_by_task
from bench.reporting.grouping import (
    OTHER_MACHINE,
    count_dataset_videos,
    drop_methods_on_other_machines,
    group_videos_by_dataset,
    split_by_machine,
    split_by_shared_videos,
)
from bench.reporting.metric_columns import CPU_TIME, MEMORY, SETUP_MEMORY, SETUP_TIME, TIME, MetricColumn
from bench.reporting.ranking import rank_methods
from bench.reporting.selection import Selection
from bench.reporting.tables.builder import ColumnSpec, TableBuilder
from bench.reporting.tables.columns import (
    arrange_columns,
    format_mean,
    format_mean_with_coverage,
    format_with_coverage,
    make_rank_column,
)
from bench.reporting.tables.model import Table
from bench.store.rows import Row
from bench.utils.errors import UsageError


class _MetricGroup(NamedTuple):
    """The metrics of one table."""

    main: list[MetricColumn]
    """Shown together in each entry, for every video and on average."""
    others: Sequence[MetricColumn] = ()
    """Shown only on average, in a column each."""


def make_standard_tables(
    selection: Selection, layout: str = "videos", main_only: bool = False
) -> list[Table]:
    """Returns the tables of `selection`. `layout` is the value of `--columns`, such as `videos`.

    Each group of metrics from `_group_metrics` has one table for each set of tasks that share videos. A group
    with time or memory is further split by machine. If results are averaged over `init_seed`, the first group
    is shown a second time, with a row for each `init_seed`. `main_only` omits that repetition, and the memory
    and time tables that were not requested.
    """
    if layout == "datasets" and not group_videos_by_dataset(selection.rows):
        raise UsageError(
            "--columns datasets requires a data set, but none of these videos is in one. Run a directory of "
            "videos, or a suite with [datasets.NAME]."
        )
    groups = _group_metrics(selection, layout)
    if main_only and not selection.requested_metrics:
        groups = groups[:1]
    contents = [(selection.averaged_rows, group) for group in groups]
    if selection.averaged_rows is not selection.rows and not (main_only or selection.cell_metrics):
        contents.insert(1, (selection.rows, groups[0]))
    tables = []
    for rows, group in contents:
        has_cost = any(metric.is_cost for metric in (*group.main, *group.others))
        tables += [
            _make_table(selection, table_rows, group, layout, machine_suffix)
            for machine_suffix, machine_rows in (split_by_machine(rows) if has_cost else {"": rows}).items()
            for table_rows in split_by_shared_videos(drop_methods_on_other_machines(machine_rows))
        ]
    return tables


def _group_metrics(selection: Selection, layout: str) -> list[_MetricGroup]:
    requested, cell_metrics = selection.requested_metrics, selection.cell_metrics
    if cell_metrics and layout == "metrics":
        raise UsageError(
            "--cell combines metrics in one column, so it cannot be used with --columns metrics."
        )
    if not cell_metrics and layout != "metrics":
        default_groups = [selection.quality_metrics, [MEMORY, SETUP_MEMORY], [TIME, SETUP_TIME]]
        groups = [[metric] for metric in requested] or default_groups
        return [_MetricGroup(metrics[:1], metrics[1:]) for metrics in groups]
    metrics = requested or ([TIME] if cell_metrics else [*selection.quality_metrics, TIME, MEMORY])
    metrics = [metric for metric in metrics if metric not in cell_metrics]
    costs = []
    if len(split_by_machine(selection.averaged_rows)) > 1:
        # Costs are split by machine, whereas scores and ranks must cover the cells of all machines.
        costs = [metric for metric in metrics if metric.is_cost]
        metrics = [metric for metric in metrics if not metric.is_cost]
    first = _MetricGroup(cell_metrics, metrics) if cell_metrics else _MetricGroup(metrics[:1], metrics[1:])
    return [group for group in (first, _MetricGroup(costs[:1], costs[1:])) if group.main]


def describe_machine_split(machine_suffix: str) -> list[str]:
    """Returns the note for a table that is split by machine, which a non-empty `machine_suffix` indicates."""
    note = (
        f'Cells measured on another machine are in that machine\'s table. Here they read "{OTHER_MACHINE}", '
        "or their method or video is omitted."
    )
    return [note] if machine_suffix else []


def _list_video_columns(rows: Sequence[Row], layout: str) -> list[tuple[str, list[str] | None]]:
    """Returns the title and the videos of each column of the main metrics. None stands for all videos."""
    datasets = group_videos_by_dataset(rows) if layout == "datasets" else {}
    grouped_videos = {video for videos in datasets.values() for video in videos}
    other_videos = dict.fromkeys(row.key.video for row in rows if row.key.video not in grouped_videos)
    columns = [*_add_coverage(datasets, rows), *((video, [video]) for video in other_videos)]
    return [*columns, ("Mean", None)] if len(columns) > 1 else [*columns]


def _add_coverage(datasets: dict[str, list[str]], rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """Yields each data set's title and videos. The title has a count if the mean omits some of its videos."""
    sizes = count_dataset_videos(rows)
    finished_videos = {row.key.video for row in rows if row.status == "ok"}
    for name, videos in datasets.items():
        count, size = len(finished_videos.intersection(videos)), max(len(videos), sizes.get(name, 0))
        yield f"{name} ({count} of {size} videos)" if count < size else name, videos


def _make_table(
    selection: Selection, rows: Sequence[Row], group: _MetricGroup, layout: str, machine_suffix: str
) -> Table:
    """Returns a table of `group.main` on each video and on average, then the averages of `group.others`."""
    metrics = [*group.main, *group.others]
    title = ", ".join(metric.title for metric in group.main)
    tasks = index_by_task(rows)
    builder = TableBuilder(tasks, metrics, selection.published, bool(machine_suffix))
    format_main = format_mean_with_coverage if selection.cell_metrics else format_with_coverage
    if layout == "metrics":
        builder.add_metric_column(ColumnSpec(title, group.main))
        title, std_suffix, format_other = (
            "Means over videos",
            ", ± standard deviation over seeds",
            format_main,
        )
    else:
        for column_title, videos in _list_video_columns(rows, layout):
            builder.add_metric_column(ColumnSpec(column_title, group.main, videos, format_main))
        std_suffix = ", mean ± standard deviation over seeds"
        # Without `--cell`, the column `Mean` already shows any missing cells.
        format_other = format_main if selection.cell_metrics else format_mean
    for metric in group.others:
        builder.add_metric_column(ColumnSpec(metric.title, [metric], None, format_other))
    builder.add_device_column()
    rankings = {}
    if group.main[0] in selection.quality_metrics and not selection.cell_metrics:
        rankings = {name: rank_methods(task, group.main[0]) for name, task in tasks.items()}
        builder.add_column("Rank", {name: make_rank_column(tasks[name], rankings[name]) for name in tasks})

    table_notes = [
        notes.format_settings(rows),
        *(notes.describe_datasets(rows) if layout == "datasets" else ()),
        *notes.describe_values(rows, metrics),
        *notes.describe_methods(rows),
        *builder.describe_published(),
        *describe_machine_split(machine_suffix),
        *notes.describe_missing_seeds(tasks, machine_suffix),
        *notes.describe_rankings(rankings),
    ]
    if builder.has_partial_mean:
        table_notes.append("A mean over fewer cells than another method's is never marked as the best.")
    if TIME in metrics or CPU_TIME in metrics:
        table_notes += notes.describe_timings(rows)
    title += machine_suffix
    if notes.has_multiple_seeds(rows):
        title += ", mean over seeds" if selection.cell_metrics else std_suffix
    header, row_groups = arrange_columns(tasks, builder.columns_by_task, builder.titles, layout)
    name = " ".join([rows[0].request_entry.suite, *(metric.column for metric in group.main)])
    return Table(title, header, row_groups, table_notes, name=name)
