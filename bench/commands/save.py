"""`bench save` and `bench baseline`: copy a run's records to a directory that is meant to be committed.

A request is the stored list of cells that one `bench run` was asked for. A row pairs one of those cells with
its record, if it has run. A snapshot is a single file with all the rows of a suite.
"""

from collections.abc import Iterable, Sequence
from os import PathLike

from bench.store.records import RequestEntry
from bench.store.result_store import Directory, ResultStore
from bench.store.rows import Row, join_rows, read_current_rows
from bench.utils.errors import UsageError


def save(
    run: Directory,
    directory: Directory,
    *,
    suite: str | PathLike[str],
    plugins: Iterable[str | PathLike[str] | object] = (),
    force: bool = False,
) -> tuple[int, int]:
    """Adds the records of `suite` in `run` to `directory`, and lists the suite's other cells as not run.

    Arrays, such as the reconstructed frames, are not copied. If both directories have a record of a cell, the
    newer record is retained, unless only the older record has the status `ok`.

    Args:
        run: A directory that `bench run` wrote to.
        directory: The destination. It must not contain stored arrays or the results of another suite.
        suite: The name or file of the suite, which `run` may cover only in part.
        plugins: Plugin files or objects that the suite needs.
        force: Whether a record may replace one with the same labels but other pixels or task parameters.

    Returns:
        The numbers of cells in `directory` that have run and that have not.
    """
    # These import torch, which `save_baseline` does not need.
    from bench.discovery.registry import Registry
    from bench.planning.request import make_request
    from bench.planning.suite import read_suite

    registry = Registry(plugins)
    full_suite = read_suite(suite, registry)
    source, target = ResultStore(run), ResultStore(directory)
    _check_target(source, target, allow_arrays=False)
    requests = [request for request in source.read_requests() if request.suite == full_suite.name]
    if not requests:
        raise UsageError(f"'{run}' holds no run of the suite '{full_suite.name}'.")
    saved_requests = target.read_requests()
    if other_suites := {request.suite for request in saved_requests} - {full_suite.name}:
        raise UsageError(
            f"'{directory}' holds the suite '{min(other_suites)}', not '{full_suite.name}'. "
            "Name another directory."
        )
    full_request = requests[-1].model_copy(update={"whole_suite": False})
    cell_keys = make_request(registry, full_suite).list_cell_keys()
    full_request.cells = [RequestEntry(**key._asdict()) for key in cell_keys]
    rows = {row.key: row for row in join_rows(target, [full_request])}
    saved_rows = join_rows(target, saved_requests) if saved_requests else []
    candidates = [*saved_rows, *join_rows(source, requests)]
    priorities = {row: (row.status == "ok", row.record.time) for row in candidates if row.record}
    rows |= {row.key: row for row in sorted(priorities, key=priorities.__getitem__)}
    for row in saved_rows:
        if not force and row.status == "ok" and _get_problem_key(row) != _get_problem_key(rows[row.key]):
            raise UsageError(
                f"'{directory}' holds {row.key} with other pixels or task parameters than in '{run}'. "
                "Use another directory, or add --force to replace it."
            )
    target.replace_with_snapshots([(row.request_entry, row.record) for row in rows.values()])
    finished_count = sum(row.record is not None for row in rows.values())
    return finished_count, len(rows) - finished_count


def save_baseline(run: Directory, baseline: Directory, *, force: bool = False) -> int:
    """Replaces the records in the directory `baseline` by those of `run`, and returns their number.

    Arrays, such as the reconstructed frames, are not copied. Unless `force` is set, UsageError is raised if
    this would delete stored arrays, results of another suite, or cells that `run` lacks from `baseline`.
    """
    rows = read_current_rows(run)
    if unfinished_count := sum(row.record is None for row in rows):
        raise UsageError(f"{unfinished_count} cells of '{run}' have not run. Finish the run first.")
    target = ResultStore(baseline)
    _check_target(ResultStore(run), target, allow_arrays=True)
    if not force and (content := _describe_lost_content(target, rows)):
        raise UsageError(
            f"'{baseline}' holds {content}, which would be deleted. Use another directory, or add --force."
        )
    target.replace_with_snapshots([(row.request_entry, row.record) for row in rows])
    return len(rows)


def _check_target(source: ResultStore, target: ResultStore, allow_arrays: bool) -> None:
    if target.directory.resolve() == source.directory.resolve() or (
        not allow_arrays and target.list_array_files()
    ):
        raise UsageError(
            f"'{target.directory}' holds a run with its arrays (reconstructed frames), which would be "
            "deleted. Name another directory."
        )


def _describe_lost_content(target: ResultStore, new_rows: Sequence[Row]) -> str | None:
    if target.list_array_files():
        return "a run with its arrays"
    requests = target.read_requests()
    if not requests:
        return "records without a readable request" if target.list_result_files() else None
    if suites := {request.suite for request in requests} - {row.request_entry.suite for row in new_rows}:
        return f"the suite '{min(suites)}'"
    new_problems = set(map(_get_problem_key, new_rows))
    lost_rows = [
        row for row in join_rows(target, requests) if row.record and _get_problem_key(row) not in new_problems
    ]
    return f"{len(lost_rows)} cells that the run lacks, such as {lost_rows[0].key}" if lost_rows else None


def _get_problem_key(row: Row) -> tuple[object, ...]:
    return row.key, row.request_entry.pixels, row.request_entry.task_key
