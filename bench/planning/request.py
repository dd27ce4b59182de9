"""The cells that flags and a suite request, before any video is loaded or any plugin is instantiated."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from annotated_types import Ge, Le

from bench.core.columns import MOSAIC_SCORE_COLUMNS, SCORE_COLUMNS
from bench.discovery.downloads import get_data_directory
from bench.discovery.parameters import Parameter
from bench.discovery.registry import PluginEntry, Registry
from bench.planning.datasets import DatasetSelector
from bench.planning.overrides import Overrides, apply_overrides
from bench.planning.plugin_config import PluginSweep
from bench.planning.selection import PluginSelection, PluginSelector
from bench.planning.suite import Suite
from bench.planning.video_selection import apply_video_options
from bench.store.records import CellKey
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.labels import get_label_name, split_list
from bench.utils.names import match_name, resolve_name

SEED_PARAMETER = Parameter("seed", Annotated[int, Ge(0), Le(limits.MAX_SEED)])


@dataclass(frozen=True)
class RunRequest:
    """The validated plugins and seeds of a run. A `PluginSweep` is a plugin with its parameter values."""

    methods: list[PluginSweep]
    tasks: list[PluginSweep]
    videos: list[PluginSweep]
    metrics: list[PluginSweep]
    seeds: list[int]
    exclusions: dict[str, set[str | int]]
    """By task label, the video names (str) and seeds (int) on which the task does not run. They are in the
    suite, but not in the `videos` or `seeds` list of the suite's table `[tasks.LABEL]`."""
    is_incomplete: bool
    """Whether a plugin failed to load and a selection such as `--methods all` may therefore lack cells."""
    has_modified_problems: bool
    """Whether a flag, such as `--size` or `--set`, sets a parameter of a video or a task."""

    def iterate_task_groups(self) -> Iterator[tuple[int, PluginSweep, list[PluginSweep]]]:
        """Yields (seed, video, tasks) for each seed and video on which at least one task runs."""
        for seed in self.seeds:
            for video in self.videos:
                seed_and_video = {seed, get_label_name(video.label)}
                if tasks := [task for task in self.tasks if not seed_and_video & self.exclusions[task.label]]:
                    yield seed, video, tasks

    def list_cell_keys(self) -> list[CellKey]:
        """Returns the method, task and video labels and the seed of every cell, in run order."""
        return [
            CellKey(method_label, task_label, video_label, seed)
            for seed, video, tasks in self.iterate_task_groups()
            for video_label in list_labels([video])
            for task_label in list_labels(tasks)
            for method_label in list_labels(self.methods)
        ]

    def list_downloads(self) -> list[PluginEntry]:
        """Returns the downloads that the videos, tasks and methods need."""
        return [
            entry for sweep in (*self.videos, *self.tasks, *self.methods) for entry in sweep.list_downloads()
        ]


def list_labels(sweeps: list[PluginSweep]) -> list[str]:
    """Returns the label of every combination of parameter values in `sweeps`."""
    return [label for sweep in sweeps for label, _ in sweep.iterate_points()]


def make_request(
    registry: Registry,
    suite: Suite,
    selections: Mapping[str, PluginSelection | None] | None = None,
    seeds: int | str | Iterable[int] | None = None,
    video_options: Mapping[str, Any] | None = None,
    overrides: Overrides = None,
) -> RunRequest:
    """Combines a suite with the flags that override it. A flag that is None keeps the suite's value.

    Args:
        registry: The available plugins.
        suite: The suite, or `Suite()` for none.
        selections: `--methods`, `--tasks` and `--videos`, under the keys `method`, `task` and `video`.
        seeds: One seed, several, or a comma-separated string.
        video_options: The values of `size`, `frames`, `start`, `color` and file options such as `layout`.
        overrides: The `--set` overrides.
    """
    selectors = {kind: PluginSelector(kind, registry, suite) for kind in ("method", "task")}
    selectors["video"] = DatasetSelector(registry, suite)
    methods, tasks, videos = (
        selectors[kind].select_sweeps((selections or {}).get(kind)) for kind in selectors
    )
    metrics = [
        PluginSweep(name, entry)
        for name, entry in registry.get_available_entries("metric").items()
        if name in registry.entries["metric"] or match_name(suite.primary_metric, [name])
    ]
    for video in videos:
        apply_video_options(video, suite, video_options or {})
    overridden = apply_overrides(overrides, [*methods, *tasks, *videos, *metrics])
    has_modified_problems = any(sweep.entry.kind in ("task", "video") for sweep in overridden) or any(
        value is not None for value in (video_options or {}).values()
    )
    if swept_metrics := [metric.label for metric in metrics if metric.point_count > 1]:
        raise UsageError(
            f"The metric {swept_metrics[0]} is a single column, so its parameters cannot be swept."
        )
    seeds = _parse_seeds(suite.seeds if seeds is None else seeds)
    point_counts = [sum(sweep.point_count for sweep in sweeps) for sweeps in (methods, tasks, videos)]
    limits.check_cell_count(math.prod(point_counts) * len(seeds))

    exclusions = {task.label: _find_exclusions(task, suite, selectors["video"]) for task in tasks}
    is_incomplete = bool(registry.load_failures) and any(
        selector.selected_all for selector in selectors.values()
    )
    request = RunRequest(
        methods, tasks, videos, metrics, seeds, exclusions, is_incomplete, has_modified_problems
    )
    used_labels = {video.label for _, video, _ in request.iterate_task_groups()}
    if not used_labels:
        raise UsageError(f"The suite '{suite.name}' runs none of these tasks on these videos and seeds.")
    return replace(request, videos=[video for video in videos if video.label in used_labels])


def resolve_primary_metric(suite: Suite, request: RunRequest) -> str:
    """Returns the column that `suite.primary_metric` names, or raises `UsageError`."""
    score_names = [*SCORE_COLUMNS, *MOSAIC_SCORE_COLUMNS, *(metric.label for metric in request.metrics)]
    return resolve_name("primary_metric", suite.primary_metric, score_names)


def _find_exclusions(task: PluginSweep, suite: Suite, video_selector: PluginSelector) -> set[str | int]:
    """Returns the suite's video names and seeds that `[tasks.LABEL]` excludes for `task`."""
    exclusions: set[str | int] = set()
    if (names := task.video_and_seed_filters.get("videos")) is not None:
        datasets = {
            get_label_name(video.label): video.dataset for video in video_selector.select_sweeps(None)
        }
        valid_names = [*datasets, *filter(None, datasets.values())]
        selected = {
            resolve_name(f"video in [tasks.{task.label}]:", str(name), valid_names)
            for name in (names if isinstance(names, list) else split_list(str(names)))
        }
        exclusions |= {video for video, dataset in datasets.items() if not selected & {video, dataset}}
    if "seeds" in task.video_and_seed_filters:
        task_seeds = set(_parse_seeds(task.video_and_seed_filters["seeds"]))
        suite_seeds = set(_parse_seeds(suite.seeds))
        if unknown := task_seeds - suite_seeds:
            raise UsageError(
                f"[tasks.{task.label}] has the seed {min(unknown)}, which is not in the suite's seeds."
            )
        exclusions |= suite_seeds - task_seeds
    return exclusions


def _parse_seeds(seeds: Any) -> list[int]:
    """Returns the validated seeds in order, without duplicates."""
    if isinstance(seeds, str):
        seeds = split_list(seeds)
    unique_seeds: dict[int, None] = {}
    for seed in seeds if isinstance(seeds, Iterable) else [seeds]:
        unique_seeds[SEED_PARAMETER.validate("", seed)] = None
        limits.check_cell_count(len(unique_seeds))  # in the loop, because `seeds` may be a huge range
    if not unique_seeds:
        raise UsageError("Expected at least one seed.")
    return list(unique_seeds)


def require_downloads(downloads: Iterable[PluginEntry]) -> None:
    """Raises a `UsageError` with the `bench data fetch` command to run if any of `downloads` is missing."""
    missing = {entry.name: entry.target.path for entry in downloads if entry.target.find_missing_files()}
    if missing:
        raise UsageError(
            f"Missing from '{get_data_directory()}': {', '.join(missing.values())}. Run "
            f"`bench data fetch {shlex.join(missing)}`, or set BENCH_DATA to a directory that has the files."
        )
