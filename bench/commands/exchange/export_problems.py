"""`bench.export_problems`: writes the problems of a suite for a program in another language."""

from collections import Counter
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from bench.commands.exchange.problem_set import format_paths, reveals_truth, select_problems, simulate_problem
from bench.core.problem import Problem
from bench.discovery.registry import PluginSources
from bench.media.problem_files import LAYOUT_BY_FORMAT, get_operator_arrays, write_problem
from bench.planning.overrides import Overrides
from bench.planning.selection import PluginSelection
from bench.runner.segments import get_segment_ranges
from bench.utils.errors import Skip, UsageError, translate_memory_errors
from bench.utils.log import log
from bench.utils.names import resolve_name
from bench.utils.paths import expand_home


@translate_memory_errors("exporting the problems")
def export_problems(
    *,
    output: str | PathLike[str],
    suite: str | PathLike[str] | None = None,
    format: str = "mat",
    tasks: PluginSelection | None = None,
    videos: PluginSelection | None = None,
    seeds: int | str | Iterable[int] | None = None,
    size: int | tuple[int, int] | str | None = None,
    frames: int | str | None = None,
    start: int | None = None,
    color: bool | None = None,
    set: Overrides = (),
    plugins: PluginSources = (),
) -> list[Path]:
    """Writes the measurements and the operator of each task, video and seed, but never the ground truth.

    A problem is omitted if its task does not apply to its video, or if its measurements equal the truth.

    Args:
        output: The directory for the files, which are named `TASK_VIDEO_SEED.mat` or `.npz`.
        suite: The name or file of the suite. It and the arguments after `format` are those of `bench.run`.
        format: `"mat"`, with arrays (H, W, C, T), or `"npz"`, with arrays (T, C, H, W).

    Returns:
        The paths of the files.

    Raises:
        bench.UsageError: An argument is invalid, an operator cannot be exported, or no problem remains.
    """
    suffix = resolve_name("format", format, LAYOUT_BY_FORMAT)
    window = {"size": size, "frames": frames, "start": start, "color": color}
    cells = select_problems("exported", suite, tasks, videos, seeds, window, set, plugins).grid.cells
    file_names = format_paths(f"{{task}}_{{video}}_{{seed}}.{suffix}", cells)
    for cell in {cell.task: cell for cell in cells}.values():  # fails before any file is written
        if isinstance(problem := simulate_problem(cell), Problem):
            get_operator_arrays(problem.operator)
    paths = []
    notes: Counter[str] = Counter()
    for cell in cells:
        problem = simulate_problem(cell)
        if isinstance(problem, Skip):
            notes[f"of {cell.task.label} omitted: {problem}"] += 1
        elif reveals_truth(cell, problem):
            notes[f"of {cell.task.label} omitted: The measurements equal the ground truth."] += 1
        else:
            ranges = get_segment_ranges(cell.task.instance, problem.operator)
            paths.append(expand_home(output) / file_names[cell])
            write_problem(problem, paths[-1], segment_length=ranges[0][1])
            if len(ranges) > 1:
                notes[
                    f"of {cell.task.label} must be solved in independent segments of {ranges[0][1]} frames "
                    "(`segment_length`), like the methods that bench runs."
                ] += 1
    for note, count in notes.items():
        log.warning("%d problem(s) %s", count, note)
    if not paths:
        raise UsageError("There is no problem to export. Select other --tasks or --videos.")
    return paths
