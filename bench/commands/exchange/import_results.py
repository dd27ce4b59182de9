"""`bench.import_results`: scores estimates from files, and stores them as the cells of a method."""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from bench.commands.exchange.imported_cells import make_imported_outcome, store_imported_cell
from bench.commands.exchange.problem_set import (
    describe_problem,
    format_paths,
    reveals_truth,
    select_problems,
    simulate_problem,
)
from bench.core.problem import Problem, Result
from bench.discovery.registry import PluginSources
from bench.execution.job import Outcome
from bench.media.estimate_checks import MeasurementFit
from bench.media.estimate_files import read_estimate
from bench.planning.grid import Cell
from bench.planning.overrides import Overrides
from bench.planning.request import resolve_primary_metric
from bench.planning.selection import PluginSelection
from bench.planning.videos import validate_read_options
from bench.runner.jobs import make_cell_job
from bench.runner.published import read_published_results
from bench.runner.records import make_request_entry
from bench.store import provenance
from bench.store.records import StoredRequest
from bench.store.result_store import ResultStore
from bench.store.results import Results
from bench.store.rows import Row
from bench.utils.errors import Skip, UsageError, translate_memory_errors
from bench.utils.hashing import hash_json
from bench.utils.log import log
from bench.utils.paths import expand_home

if TYPE_CHECKING:
    import pandas

MAX_LISTED_FILES = 10
EstimateReader = Callable[[Path, Problem], Result]


@translate_memory_errors("importing the results")
def import_results(
    label: str,
    pattern: str | PathLike[str],
    *,
    out: str | PathLike[str],
    suite: str | PathLike[str] | None = None,
    seconds: float | None = None,
    layout: str | None = None,
    variable: str | None = None,
    white: float | None = None,
    tasks: PluginSelection | None = None,
    videos: PluginSelection | None = None,
    seeds: int | str | Iterable[int] | None = None,
    size: int | tuple[int, int] | str | None = None,
    frames: int | str | None = None,
    start: int | None = None,
    color: bool | None = None,
    set: Overrides = (),
    plugins: PluginSources = (),
) -> "pandas.DataFrame":
    """Scores the estimates of exported problems, and stores them as a method that tables mark as imported.

    Either every file is imported or none is. Importing a label again replaces its cells.

    Args:
        label: The method's name in tables.
        pattern: The path of each estimate, in which `{task}`, `{video}` and `{seed}` are replaced.
        out: The results directory.
        suite: The name or file of the suite. It and the arguments after `white` are those of `bench.run`,
            and must be the ones that `bench.export_problems` was given.
        seconds: The time for one whole clip, if its file has no variable `seconds`. Default: no time.
        layout: The axis order of the arrays. It, `variable` and `white` are those of `bench.read_estimate`.

    Returns:
        One row for each imported cell, with the columns of `bench export`.

    Raises:
        bench.UsageError: An argument is invalid, or files are missing or unusable. The message names them.
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"--seconds must be a positive number, not {seconds}.")
    if re.search(r" #\d+$", label):
        raise UsageError(f"The label '{label}' ends like a version number in a table. Choose another label.")
    read_options = validate_read_options({"layout": layout, "variable": variable, "white": white})
    read_file: EstimateReader = partial(read_estimate, **read_options)
    window = {"size": size, "frames": frames, "start": start, "color": color}
    problems = select_problems(label, suite, tasks, videos, seeds, window, set, plugins)
    grid, store = problems.grid, ResultStore(out)
    _check_label(label, store)
    request = StoredRequest(
        time=provenance.get_timestamp(),
        suite=problems.suite.name,
        primary_metric=resolve_primary_metric(problems.suite, problems.request),
        published=read_published_results(problems.suite, problems.request),
        commit=provenance.get_commit(),
        imported=True,
        cells=[],
    )
    applicable_cells = [cell for cell in grid.cells if (cell.task, cell.video) not in grid.skipped_pairs]
    paths = {cell: expand_home(path) for cell, path in format_paths(str(pattern), applicable_cells).items()}
    records = []
    for cell in _verify_files(grid.cells, paths, read_file):
        problem = simulate_problem(cell)
        if isinstance(problem, Skip):
            job, outcome = None, Outcome("skipped", str(problem))
        else:
            job = make_cell_job(cell, problem)
            outcome = make_imported_outcome(cell, problem, read_file(paths[cell], problem), seconds)
        records.append(store_imported_cell(store, cell, job, outcome, grid.metrics, request.commit))
        # A constant `method_key` keeps the cells of several imports in one table row.
        update = {"id": records[-1].id, "method_key": hash_json("imported")}
        request.cells.append(make_request_entry(cell).model_copy(update=update))
    store.add_request(request)  # Records are visible only through a request, so this commits the import.
    rows = zip(request.resolve_entries(), records, strict=True)
    return Results(Row(entry, record, store) for entry, record in rows).rows


def _check_label(label: str, store: ResultStore) -> None:
    """Raises `UsageError` if importing as `label` would hide cells that bench has run."""
    for request in store.read_requests():
        entries = () if request.imported else (entry for entry in request.cells if entry.method == label)
        if any((record := store.read_record(entry.id)) and not record.imported for entry in entries):
            raise UsageError(f"'{store.directory}' has measured results of '{label}'. Choose another label.")


def _verify_files(cells: list[Cell], paths: dict[Cell, Path], read_file: EstimateReader) -> list[Cell]:
    """Reads every file once, and returns the cells to store or raises `UsageError` with the unusable files.

    A problem that `export_problems` omits because it reveals the truth needs no file.
    """
    verified_cells, errors, warnings, file_count = [], [], [], 0
    for cell in cells:
        problem = simulate_problem(cell)
        if isinstance(problem, Problem):
            if not paths[cell].exists():
                if not reveals_truth(cell, problem):
                    errors.append(f"'{paths[cell]}' is missing ({describe_problem(cell)}).")
                continue
            try:
                estimate = read_file(paths[cell], problem).frames
            except UsageError as error:
                errors.append(str(error))
                continue
            file_count += 1
            if MeasurementFit(problem, "").is_poor_fit(estimate):
                warnings.append(f"'{paths[cell]}' ({describe_problem(cell)})")
        verified_cells.append(cell)
    if errors:
        raise UsageError(f"Nothing was imported, because of {len(errors)} file(s):{_format_list(errors)}")
    if not file_count:
        raise UsageError("There is no problem to import results for. Select other --tasks or --videos.")
    if warnings:
        log.warning(
            "These estimates fit their measurements poorly. Check that they are for these problems, and that "
            "--white is right:%s",
            _format_list(warnings),
        )
    return verified_cells


def _format_list(lines: list[str]) -> str:
    remainder = [f"and {len(lines) - MAX_LISTED_FILES} more."] if len(lines) > MAX_LISTED_FILES else []
    return "".join(f"\n  {line}" for line in [*lines[:MAX_LISTED_FILES], *remainder])
