"""The problems that both `export-problems` and `import-results` select, and the names of their files."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import torch

from bench.commands.exchange.placeholder import Imported
from bench.core.problem import Problem
from bench.discovery.registry import PluginSources, Registry
from bench.discovery.source_hashing.plugin_imports import track_plugin_imports
from bench.execution.devices import Hardware, Placement
from bench.planning.grid import Cell, Grid, make_grid
from bench.planning.overrides import Overrides
from bench.planning.request import RunRequest, make_request, require_downloads
from bench.planning.selection import PluginSelection
from bench.planning.suite import Suite, read_selected_suite
from bench.runner.jobs import make_cell_problem
from bench.utils.errors import Skip, UsageError, format_exception, is_out_of_memory
from bench.utils.log import log

UNKNOWN = "unknown"
_UNKNOWN_HARDWARE = Hardware((), Placement(UNKNOWN, "fp32", 0, UNKNOWN))


@dataclass(frozen=True)
class ProblemSet:
    """A suite with the flags that override it. `grid` has one cell for each problem."""

    suite: Suite
    request: RunRequest
    grid: Grid


def select_problems(
    label: str,
    suite: str | PathLike[str] | None,
    tasks: PluginSelection | None,
    videos: PluginSelection | None,
    seeds: int | str | Iterable[int] | None,
    window: Mapping[str, Any],
    overrides: Overrides,
    plugins: PluginSources,
) -> ProblemSet:
    """Returns the problems of `bench.run` with these arguments, as cells of a method called `label`.

    `window` has the values of `size`, `frames`, `start` and `color`. The suite's methods are not loaded.
    """
    registry = Registry(plugins, skipped_kinds=["method"])
    loaded_suite = read_selected_suite(suite, videos is not None, registry)
    selections = {"method": {label: Imported}, "task": tasks, "video": videos}
    request = make_request(registry, loaded_suite, selections, seeds, window, overrides)
    require_downloads(request.list_downloads())
    for failure in registry.load_failures:
        log.warning("%s", failure)
    grid = make_grid(request, _UNKNOWN_HARDWARE)
    placement = replace(_UNKNOWN_HARDWARE.default_placement, precision=UNKNOWN)  # type: ignore[arg-type]
    cells = [replace(cell, placement=placement) for cell in grid.cells]
    return ProblemSet(loaded_suite, request, replace(grid, cells=cells))


def describe_problem(cell: Cell) -> str:
    return f"{cell.task.label} / {cell.video.label} / seed {cell.seed}"


def simulate_problem(cell: Cell) -> Problem | Skip:
    """Returns the problem of `cell`, or the reason why its task does not apply to its video."""
    try:
        with track_plugin_imports(cell.task.entry.target):
            return make_cell_problem(cell.task, cell.video, cell.seed)
    except Skip as reason:
        return reason
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise UsageError(f"Cannot simulate {describe_problem(cell)}: {format_exception(error)}") from error


def reveals_truth(cell: Cell, problem: Problem) -> bool:
    """Returns whether the measurements are the ground truth itself, as with A = I and no noise."""
    truth = cell.video.clip.frames
    return problem.y.numel() == truth.numel() and torch.equal(problem.y.flatten(), truth.flatten())


def format_paths(pattern: str, cells: Iterable[Cell]) -> dict[Cell, str]:
    """Returns `pattern` with `{task}`, `{video}` and `{seed}` replaced, for each cell.

    Raises:
        UsageError: Two cells have the same path, if case is ignored as in some file systems.
    """
    paths: dict[Cell, str] = {}
    cells_by_path: dict[str, Cell] = {}
    for cell in cells:
        path = pattern
        for field, name in _get_field_values(cell).items():
            path = path.replace(field, name)
        if (other := cells_by_path.setdefault(path.casefold(), cell)) is not cell:
            other_values = _get_field_values(other)
            fields = [
                field
                for field, name in _get_field_values(cell).items()
                if name != other_values[field] and field not in pattern
            ]
            raise UsageError(
                f"{describe_problem(other)} and {describe_problem(cell)} would share the file '{path}'. "
                + (f"Add {fields[0]} to the pattern." if fields else "Give them labels that differ more.")
            )
        paths[cell] = path
    return paths


def _get_field_values(cell: Cell) -> dict[str, str]:
    """Returns the labels as parts of a file name: `cs[rate=0.1]` becomes `cs-rate=0.1`."""
    labels = {"{task}": cell.task.label, "{video}": cell.video.label, "{seed}": str(cell.seed)}
    return {field: re.sub(r"[^\w.=+-]+", "-", label).strip("-.") for field, label in labels.items()}
