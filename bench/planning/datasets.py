"""Data sets: named groups of videos, from a directory or from a suite's `[datasets.NAME]`.

A data set expands to one `PluginSweep` for each of its videos, whose `dataset` is the data set's name.
"""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from bench.discovery.registry import Registry, check_name
from bench.planning.dataset_directories import list_dataset_videos
from bench.planning.plugin_config import PluginSweep, get_shortest_unique_suffix
from bench.planning.selection import apply_label_settings
from bench.planning.suite import Suite, apply_table, read_tables
from bench.planning.video_selection import VideoSelector, disambiguate_file_labels
from bench.utils.errors import UsageError
from bench.utils.grouping import group_by
from bench.utils.labels import get_label_name, parse_label
from bench.utils.names import match_name
from bench.utils.paths import expand_home


class DatasetSelector(VideoSelector):
    """Converts a selection of videos and data sets to the sweeps of their videos."""

    def __init__(self, registry: Registry, suite: Suite) -> None:
        super().__init__("video", registry, suite)
        self._video_names = [*self.suite_tables, *registry.entries["video"]]
        self._dataset_tables = read_tables(suite, "dataset")
        for name in self._dataset_tables:
            check_name("data set", name)
            if match_name(name, self._video_names):
                raise UsageError(f"[datasets.{name}] has the name of a video. Rename it.")

    def _list_suite_selection(self) -> list[Any]:
        return [*super()._list_suite_selection(), *self._dataset_tables]

    def _resolve_items(self, items: list[Any], base_directory: Path) -> list[PluginSweep]:
        if self.selected_all:
            items = [*items, *self._dataset_tables]
        is_from_flag = base_directory is not self.suite.directory
        groups = [
            (is_from_flag and self._select_suite_members(item)) or self._expand_item(item, base_directory)
            for item in items
        ]
        return _merge_groups(groups)

    @cached_property
    def _suite_members(self) -> list[PluginSweep]:
        """The videos of the suite's data sets, with the labels that they have in a run of the whole suite."""
        groups = []
        for item in self._list_suite_selection():
            with suppress(UsageError):  # an item that is invalid or missing is an error only if selected
                for name in self._split_text(item, self.suite.directory):
                    groups.append(self._expand_item(name, self.suite.directory))
        return [sweep for sweep in _merge_groups(groups) if sweep.dataset]

    def _select_suite_members(self, item: Any) -> list[PluginSweep]:
        """Returns copies of the `_suite_members` whose label or data set `item` names."""
        if not isinstance(item, str):
            return []
        for name, settings in ((item, {}), (get_label_name(item), parse_label(item).settings)):
            if members := [
                apply_label_settings(_copy_sweep(sweep), settings) if settings else _copy_sweep(sweep)
                for sweep in self._suite_members
                if match_name(name, [sweep.label, str(sweep.dataset)])
            ]:
                return members
        return []

    def _expand_item(self, item: Any, base_directory: Path) -> list[PluginSweep]:
        """Returns the sweeps of the data set `item`, or else the one sweep of the video `item`."""
        if isinstance(item, str) and (name := match_name(item, self._dataset_tables)):
            return self._expand_table(name)
        return self._expand_directory(item, base_directory) or [self._resolve_item(item, base_directory)]

    def _expand_directory(self, item: Any, base_directory: Path) -> list[PluginSweep]:
        """Returns the sweeps of the videos in `item`, or [] if it is not the path of a data set."""
        is_name = isinstance(item, str) and match_name(get_label_name(item), self._video_names)
        if is_name or not isinstance(item, str | PathLike):
            return []
        directory = base_directory / expand_home(item)
        name = (directory.resolve() if directory.name in ("", "..") else directory).name
        return [
            replace(self._resolve_path(path.absolute(), Path()), dataset=name)
            for path in list_dataset_videos(directory)
        ]

    def _expand_table(self, name: str) -> list[PluginSweep]:
        """Returns the sweeps of `[datasets.NAME]`. Its other keys are defaults for each video's settings."""
        table = dict(self._dataset_tables[name])
        match table.pop("path", None), table.pop("videos", None):
            case str(path), None:
                items: list[Any] = [Path(path)]
            case None, [_, *_] as names if all(isinstance(item, str) for item in names):
                items = list(names)
            case _:
                raise UsageError(
                    f'[datasets.{name}] needs either path = "DIRECTORY" or videos = ["NAME", "PATH", ...].'
                )
        sweeps = [
            sweep
            for item in items
            for sweep in self._expand_directory(item, self.suite.directory)
            or [self._resolve_item(item, self.suite.directory)]
        ]
        for sweep in sweeps:
            defaults = PluginSweep(f"datasets.{name}", sweep.entry)
            apply_table(defaults, dict(table), self.registry, self.suite)
            sweep.settings, sweep.dataset = defaults.settings | sweep.settings, name
            sweep.is_dataset_named = True
        return sweeps


def _copy_sweep(sweep: PluginSweep) -> PluginSweep:
    duplicate = copy(sweep)
    duplicate.settings, duplicate.downloads = dict(sweep.settings), dict(sweep.downloads)
    return duplicate


def _merge_groups(groups: list[list[PluginSweep]]) -> list[PluginSweep]:
    """Concatenates `groups`. A video that is selected both alone and in a data set is only in the latter."""
    sweeps = [sweep for group in groups for sweep in group]
    _disambiguate_directory_names([sweep for sweep in sweeps if sweep.dataset and not sweep.is_dataset_named])
    disambiguate_file_labels(sweeps)
    merged = []
    for label, duplicates in group_by(sweeps, lambda sweep: sweep.label).items():
        members = [sweep for sweep in duplicates if sweep.dataset]
        if len(names := list(dict.fromkeys(sweep.dataset for sweep in members))) > 1:
            raise UsageError(
                f"The video '{label}' is in the data sets '{names[0]}' and '{names[1]}'. Remove it from one, "
                "or give it a second label with [videos.LABEL]."
            )
        merged += members or duplicates
    # Members of a suite's data sets have their size already, from the selection of the whole suite.
    unsized = (sweep for sweep in merged if sweep.dataset and sweep.dataset_size is None)
    for members in group_by(unsized, lambda sweep: sweep.dataset).values():
        dataset_size = sum({sweep.label: sweep.point_count for sweep in members}.values())
        for sweep in members:
            sweep.dataset_size = dataset_size
    return merged


def _disambiguate_directory_names(sweeps: list[PluginSweep]) -> None:
    """Names the data sets in `a/test` and `b/test` by these paths, so that no mean combines them."""
    for group in group_by(sweeps, lambda sweep: sweep.dataset).values():
        directories = [sweep.settings["path"][0].parent.resolve() for sweep in group]
        if len(distinct := list(set(directories))) > 1:
            for sweep, directory in zip(group, directories, strict=True):
                sweep.dataset = get_shortest_unique_suffix(directory, distinct)
