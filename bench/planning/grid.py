"""The grid of cells. A cell is one method on one task, video and seed."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bench.core.measurement import draw_operator
from bench.core.noise import get_noise_settings
from bench.discovery.source_hashing.digests import hash_numerical_core
from bench.discovery.source_hashing.plugin_imports import track_plugin_imports
from bench.execution.devices import Hardware, Placement
from bench.planning.plugin_config import PluginConfig, PluginSweep
from bench.planning.request import RunRequest, list_labels
from bench.planning.videos import Video, load_video
from bench.store.provenance import redact_paths
from bench.store.records import CellIdentity, CellKey
from bench.utils.errors import Skip, UsageError
from bench.utils.hashing import hash_json


@dataclass(frozen=True, eq=False)
class Cell:
    """One reconstruction, with the device, precision and thread count (`placement`) that it runs with."""

    method: PluginConfig
    task: PluginConfig
    video: Video
    seed: int
    placement: Placement

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything that determines the cell's results. Labels, paths and run order are excluded.

        `store.records.CellIdentity` describes the keys.
        """
        noise_settings = get_noise_settings(self.task.instance, self.task.params)
        has_noise = any(value is not None for value in noise_settings.values())
        return {
            "method": self.method.identity,
            "task": self.task.identity,
            "pixels": self.video.pixel_digest,
            "noise_source": self.video.clip.get_source_digest() if has_noise else None,
            "spare_pixels": self.video.spare_digest if needs_training_frames(self.method) else None,
            "seed": self.seed,
            "device": self.placement.device_type,
            "precision": self.placement.precision,
            "threads": self.placement.thread_count,
            "torch": self.placement.torch_version,
            "core": hash_numerical_core(),
        }

    @cached_property
    def id(self) -> str:
        """The hash of `identity`, under which the cell's record is stored."""
        return hash_json(self.identity)

    @cached_property
    def stored_identity(self) -> CellIdentity:
        """`identity` as a record stores it, without absolute paths."""
        return CellIdentity(**redact_paths(self.identity))

    @property
    def key(self) -> CellKey:
        return CellKey(self.method.label, self.task.label, self.video.label, self.seed)


@dataclass(frozen=True)
class Grid:
    """The cells of a run, and the metric plugins that score each of them."""

    cells: list[Cell]
    metrics: list[PluginConfig]
    is_incomplete: bool
    """Whether `all` was requested although a plugin failed to load, so that cells may be missing."""
    skipped_pairs: set[tuple[PluginConfig, Video]]
    """The (task, video) pairs for which the task raises `Skip`."""


def needs_training_frames(method: PluginConfig) -> bool:
    """Returns whether `method` receives frames from outside the clip as `setup.training_frames`."""
    return bool(getattr(method.instance, "needs_training_frames", False))


def replace_method(cell: Cell, method: PluginConfig, hardware: Hardware) -> Cell:
    """Returns `cell` with `method`, which is its method with other parameter values."""
    if needs_training_frames(method) and cell.video.clip.spare is None:
        raise UsageError(f"{method.label}: a parameter that enables needs_training_frames cannot be tuned.")
    return replace(cell, method=method, placement=hardware.get_placement(method.instance))


def make_grid(request: RunRequest, hardware: Hardware) -> Grid:
    """Instantiates the plugins of `request`, loads its videos, and returns its cells placed on `hardware`.

    Cells with the same task, video and seed are adjacent, so that they can share their measurements.
    """
    for kind, sweeps in (("method", request.methods), ("task", request.tasks), ("video", request.videos)):
        for label, count in Counter(list_labels(sweeps)).items():
            if count > 1:
                raise UsageError(f"The {kind} '{label}' is requested twice.")
    tasks = {sweep.label: list(sweep.expand_configs()) for sweep in request.tasks}
    methods = {
        task.label: _expand_sweeps(request.methods, task.entry.name, task.label) for task in request.tasks
    }
    load_spare = any(needs_training_frames(method) for configs in methods.values() for method in configs)
    videos = {
        sweep.label: [
            replace(load_video(config, load_spare), dataset=sweep.dataset, dataset_size=sweep.dataset_size)
            for config in sweep.expand_configs()
        ]
        for sweep in request.videos
    }
    cells = [
        Cell(method, task, video, seed, hardware.get_placement(method.instance))
        for seed, video_sweep, task_sweeps in request.iterate_task_groups()
        for video in videos[video_sweep.label]
        for task_sweep in task_sweeps
        for task in tasks[task_sweep.label]
        for method in methods[task_sweep.label]
    ]
    pairs = dict.fromkeys((cell.task, cell.video) for cell in cells)
    skipped_pairs = {pair for pair in pairs if _is_skipped(*pair)}
    return Grid(cells, _expand_sweeps(request.metrics), request.is_incomplete, skipped_pairs)


def _expand_sweeps(sweeps: list[PluginSweep], *task_names: str) -> list[PluginConfig]:
    """Returns a config for each combination of swept values, with the overrides for `task_names` applied."""
    return [config for sweep in sweeps for config in sweep.expand_configs(*task_names)]


def _is_skipped(task: PluginConfig, video: Video) -> bool:
    """Returns whether `task` raises `Skip` for `video`, which means that it does not apply to that video.

    A `UsageError`, such as for a mask of the wrong shape, is propagated with the two labels.
    """
    try:
        with track_plugin_imports(task.entry.target):
            draw_operator(task.instance, task.entry.name, task.params, video.clip, 0)
    except UsageError as error:
        raise UsageError(f"{task.label} on {video.label}: {error}") from error
    except Exception as error:  # any other error is reported by the task's cells
        return isinstance(error, Skip)
    return False
