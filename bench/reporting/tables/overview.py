"""The tables that only the HTML page contains: the leaderboard and each method's resource use.

A `Row` is one cell and, if it has run, its record. A metric `is_cost` if it is time or memory.
"""

import math

from bench.reporting import notes
from bench.reporting.aggregation import TaskResults, index_by_task
from bench.reporting.grouping import (
    drop_methods_on_other_machines,
    group_by_task_and_clip_size,
    is_on_other_machines,
    split_by_machine,
)
from bench.reporting.metric_columns import MEMORY, PARAMETERS, SETUP_TIME, STEPS, TIME, MetricColumn
from bench.reporting.ranking import Ranking, rank_methods
from bench.reporting.selection import Selection
from bench.reporting.tables.builder import ColumnSpec, TableBuilder
from bench.reporting.tables.columns import (
    arrange_columns,
    format_mean,
    format_mean_and_std,
    format_with_coverage,
    make_rank_column,
)
from bench.reporting.tables.model import Column, Table, TableCell
from bench.reporting.tables.standard import describe_machine_split


def make_leaderboard(selection: Selection) -> Table:
    """Returns the means over videos of each task, with its methods sorted by rank."""
    rows, main_metric = selection.averaged_rows, selection.ranking_metric
    is_single_machine = len(split_by_machine(rows)) == 1
    other_metrics = [
        metric
        for metric in selection.requested_metrics or [*selection.quality_metrics, TIME, MEMORY]
        if metric != main_metric and (is_single_machine or not metric.is_cost)
    ]
    tasks = index_by_task(rows)
    builder = TableBuilder(tasks, [main_metric, *other_metrics], selection.published)
    rankings = {name: rank_methods(task, main_metric) for name, task in tasks.items()}
    # The first column determines the order of the rows.
    builder.add_column(
        "Rank",
        {name: _make_sorted_rank_column(task, rankings[name], main_metric) for name, task in tasks.items()},
    )
    for metric in (main_metric, *other_metrics):
        formatter = format_with_coverage if metric == main_metric else format_mean_and_std
        builder.add_metric_column(ColumnSpec(metric.title, [metric], None, formatter))
    builder.add_device_column()
    builder.add_column("Cells", {name: _make_cell_count_column(task) for name, task in tasks.items()})
    table_notes = [
        *notes.describe_values(rows, [main_metric, *other_metrics]),
        *notes.describe_rankings(rankings),
        *notes.describe_missing_seeds(tasks),
        *notes.describe_methods(rows),
        *builder.describe_published(),
    ]
    if any(len(rankings[name].ranks) < len(task.rows_by_method) for name, task in tasks.items()):
        table_notes.append("A method is unranked if it is missing a cell that another method finished.")
    if is_single_machine:
        table_notes += notes.describe_timings(rows)
    else:
        table_notes.append("The cells ran on different hardware, so time and memory are in separate tables.")
    header, row_groups = arrange_columns(tasks, builder.columns_by_task, builder.titles, "metrics")
    return Table("Leaderboard", header, row_groups, table_notes)


def _make_sorted_rank_column(task: TaskResults, ranking: Ranking, metric: MetricColumn) -> Column:
    """Returns the rank column, with its methods sorted by rank and then by their mean of `metric`."""
    ranks, aggregates = make_rank_column(task, ranking), task.aggregate_metric(metric)
    sign = -1 if metric.higher_is_better else 1
    order = sorted(
        ranks, key=lambda method: (ranks[method].value or math.inf, sign * (aggregates[method].mean or 0))
    )
    return {method: ranks[method] for method in order}


def _make_cell_count_column(task: TaskResults) -> Column:
    requested_count = sum(map(len, task.requested_seeds.values()))
    ok_counts = {
        method: sum(row.status == "ok" for row in rows) for method, rows in task.rows_by_method.items()
    }
    return {
        method: TableCell(f"{count} of {requested_count}", value=count, higher_is_better=True)
        for method, count in ok_counts.items()
    }


def make_resource_tables(selection: Selection) -> list[Table]:
    """Returns a table of parameter and step counts, time and memory for each machine, by clip size."""
    metrics = PARAMETERS, STEPS, TIME, SETUP_TIME, MEMORY
    tables = []
    for machine_suffix, machine_rows in split_by_machine(selection.averaged_rows).items():
        rows = drop_methods_on_other_machines(machine_rows)
        tasks = {
            title: TaskResults(group)
            for title, group in group_by_task_and_clip_size(rows).items()
            if not is_on_other_machines(group)
        }
        builder = TableBuilder(tasks, metrics, is_one_of_several_machines=bool(machine_suffix))
        for metric in metrics:
            formatter = format_with_coverage if metric == TIME else format_mean
            builder.add_metric_column(ColumnSpec(metric.title, [metric], None, formatter))
        builder.add_device_column()
        table_notes = [
            "Parameter and step counts are reported by each method.",
            *notes.describe_hardware(rows),
            *notes.describe_values(rows, metrics),
            *notes.describe_methods(rows),
            *describe_machine_split(machine_suffix),
            *notes.describe_missing_seeds(index_by_task(rows), machine_suffix),
            *notes.describe_timings(rows),
        ]
        header, row_groups = arrange_columns(tasks, builder.columns_by_task, builder.titles, "metrics")
        title = f"Parameters, steps, time and memory by clip size{machine_suffix}"
        tables.append(Table(title, header, row_groups, table_notes))
    return [table for table in tables if table.row_groups]
