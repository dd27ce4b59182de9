"""The history table: each method's mean score by commit, with the regressions that `bench compare` finds.

A `Row` is one cell and, if it has run, its record. A `TableCell` is one field of the table. Here, a run is
all cells at one commit.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bench.gate.comparison import compare_runs, find_problem_mismatch
from bench.gate.tolerances import Tolerances
from bench.reporting import notes
from bench.reporting.aggregation import index_by_task
from bench.reporting.metric_columns import MetricColumn
from bench.reporting.tables.model import Table, TableCell
from bench.store.records import CellKey
from bench.store.result_store import Directory, ResultStore
from bench.store.rows import Row, read_rows
from bench.utils.grouping import group_pairs
from bench.utils.paths import expand_home

MAX_RUNS = 12


def make_history_tables(directories: Sequence[Directory], metric: MetricColumn) -> list[Table]:
    """Returns a list with the history table, or an empty list if no cell was run more than once.

    A copy of a record, such as one that `bench save` wrote to another directory, does not count as a second
    run.
    """
    if len(directories) == 1:  # for a single commit, this avoids reading every record again
        requests = ResultStore(directories[0]).read_requests()
        if len({request.commit for request in requests}) == 1:
            return []
    runs = _read_runs(directories)
    attempts = {
        (row.key, row.record.time, row.get_value("psnr"))
        for rows in runs.values()
        for row in rows
        if row.record
    }
    if len(attempts) == len({key for key, _, _ in attempts}):
        return []
    cells_by_labels: dict[tuple[str, str, str], dict[str, TableCell]] = defaultdict(dict)
    previous_rows: dict[CellKey, Row] = {}
    for name, rows in runs.items():
        for labels, cell in _make_run_cells(rows, previous_rows, metric):
            cells_by_labels[labels][name] = cell
        previous_rows |= {row.key: row for row in rows if row.record}
    run_names = list(runs)[-MAX_RUNS:]
    row_groups = group_pairs(
        (
            task,
            [*map(TableCell, (task, method, video)), *(cells.get(name, TableCell("")) for name in run_names)],
        )
        for (task, method, video), cells in cells_by_labels.items()
    )
    legend = (
        "▼ marks a regression from the previous run, at the default tolerances of `bench compare`. ≠ marks "
        "different pixels or task parameters. + marks uncommitted changes."
    )
    if len(runs) > MAX_RUNS:
        legend += f" The last {MAX_RUNS} of {len(runs)} runs are shown."
    return [
        Table(
            title=f"History: mean {metric.title} by commit, oldest first",
            header=["Task", "Method", "Video", *run_names],
            row_groups=list(row_groups.values()),
            notes=[
                legend,
                *notes.describe_values([row for name in run_names for row in runs[name]], [metric]),
            ],
            label_column_count=3,
        )
    ]


def _read_runs(directories: Sequence[Directory]) -> dict[str, list[Row]]:
    """Returns the cells of each commit by column title, oldest first.

    If two directories contain the same cell at the same commit, the later one gets its own column, with the
    directory's name in the title.
    """
    groups = group_pairs(
        ((row.request_entry.commit, directory), row)
        for directory in dict.fromkeys(expand_home(directory).resolve() for directory in directories)
        for row in read_rows(directory, by_commit=True)
    )
    runs: dict[str, list[Row]] = {}
    for commit, directory in sorted(
        groups, key=lambda key: max(row.request_entry.time for row in groups[key])
    ):
        rows = groups[commit, directory]
        name = commit[:7] if commit else "no commit"
        if commit and commit.endswith("-dirty"):
            name += "+"
        while {row.key for row in runs.get(name, ())} & {row.key for row in rows}:
            name += f" ({directory.name})"
        runs.setdefault(name, []).extend(rows)
    return runs


def _make_run_cells(
    rows: list[Row], previous_rows: Mapping[CellKey, Row], metric: MetricColumn
) -> Iterator[tuple[tuple[str, str, str], TableCell]]:
    """Yields the table cell of each (task, method, video) of one run."""
    changed_keys = {
        row.key
        for row in rows
        if row.key in previous_rows and find_problem_mismatch(previous_rows[row.key], row)
    }
    comparable = [row for row in rows if row.record and row.key not in changed_keys]
    baseline = [previous_rows[row.key] for row in comparable if row.key in previous_rows]
    regressions = compare_runs(
        baseline, comparable, Tolerances(), higher_is_better={}, subset=True
    ).regressions
    regressed_metrics = group_pairs(
        ((finding.task, finding.method, finding.video), finding.metric) for finding in regressions
    )
    changed_labels = {(key.task, key.method, key.video) for key in changed_keys}
    for name, task in index_by_task(rows).items():
        aggregates = {video: task.aggregate_metric(metric, video) for video in task.rows_by_video}
        for method, video in dict.fromkeys((row.key.method, row.key.video) for row in task.rows):
            labels, aggregate = (name, method, video), aggregates[video][method]
            mean = aggregate.mean
            text = ", ".join(aggregate.status_counts) if mean is None else metric.format_value(mean)
            if labels in regressed_metrics:
                text += f" ▼ {notes.format_list(regressed_metrics[labels])}"
            if labels in changed_labels:
                text += " ≠"
            yield labels, TableCell(text, value=mean, higher_is_better=metric.higher_is_better)
