"""Builds the jobs of `bench run`, `bench check` and `bench reconstruct`.

A job holds everything that a separate process needs to call a method on one problem.
"""

from pathlib import Path

import cloudpickle
from torch import Tensor

from bench.core.measurement import simulate_measurements
from bench.core.problem import Problem
from bench.execution.devices import Placement
from bench.execution.job import Job
from bench.planning.grid import Cell, needs_training_frames
from bench.planning.plugin_config import PluginConfig
from bench.planning.videos import Video
from bench.utils.errors import UsageError
from bench.utils.hashing import hash_file_content


def make_cell_problem(task: PluginConfig, video: Video, seed: int) -> Problem:
    """Measures `video` with `task`. Raises UsageError if a file of the task has changed since planning."""
    if changed := [
        Path(path).name
        for path, digest in task.file_hashes.items()
        if hash_file_content(Path(path)) != digest
    ]:
        raise UsageError(f"{', '.join(changed)} changed after the run began. Run it again.")
    return simulate_measurements(task.instance, task.entry.name, task.params, video.clip, seed)


def get_training_frames(cell: Cell) -> Tensor | None:
    """Returns the video's frames (N, C, H, W) outside the clip, if the method requests them for training."""
    return cell.video.clip.spare if needs_training_frames(cell.method) else None


def make_cell_job(cell: Cell, problem: Problem) -> Job:
    """Returns the job that runs the method of `cell` on `problem`, which is from `make_cell_problem`."""
    return make_job(cell.method, problem, cell.seed, cell.placement, cell.task, get_training_frames(cell))


def make_job(
    method: PluginConfig,
    problem: Problem,
    seed: int,
    placement: Placement,
    task: PluginConfig | None = None,
    training_frames: Tensor | None = None,
) -> Job:
    """Returns the job that runs `method` on `problem`.

    Args:
        method: The method with its parameter values.
        problem: The operator, the measurements and the noise level, on the CPU.
        seed: The seed of the method's random generators.
        placement: The device type, precision and thread count.
        task: The plugin that defines the operator, if any. The job's process must be able to import it.
        training_frames: Frames (N, C, H, W) to pass to the method's `prepare`.
    """
    sources = [plugin.entry.source for plugin in (method, task) if plugin is not None]
    return Job(
        method=cloudpickle.dumps(method.instance),
        operator=cloudpickle.dumps(problem.operator),
        y=problem.y.numpy(),
        sigma=problem.sigma,
        training_frames=None if training_frames is None else training_frames.numpy(),
        seed=seed,
        init_seed=method.values["init_seed"],
        device=placement.device_type,
        precision=placement.precision,
        thread_count=placement.thread_count,
        module_sources={name: text for source in sources for name, text in source.modules.items()},
        plugin_files={name: file for source in sources for name, file in source.scripts.items()},
        file_digests=method.file_hashes,
    )
