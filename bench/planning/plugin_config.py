"""Plugins with parameter values: one value each (`PluginConfig`), or lists of values (`PluginSweep`)."""

import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_origin

from bench.core.noise import get_noise_settings
from bench.discovery.file_parameters import (
    File,
    find_named_paths,
    get_path_version,
    hash_named_path,
    iterate_files,
)
from bench.discovery.parameters import Parameter, get_field_values, instantiate_plugin, to_json_value
from bench.discovery.registry import PluginEntry
from bench.discovery.source_hashing.plugin_imports import track_plugin_imports
from bench.store.provenance import redact_home
from bench.utils import limits
from bench.utils.errors import UsageError, format_exception
from bench.utils.hashing import hash_file_content
from bench.utils.labels import format_value, parse_label
from bench.utils.names import resolve_name
from bench.utils.paths import expand_home


@dataclass(frozen=True, eq=False)
class PluginConfig:
    """A plugin with one validated value for every parameter, and the instance constructed from them."""

    label: str
    entry: PluginEntry
    """The registered plugin: its kind, name, class (`target`) and parameters."""
    values: dict[str, Any]
    """The Python value of every parameter, by name. `params` is the JSON form that is hashed."""
    instance: Any
    explicit_parameters: Mapping[str, Any] = field(default_factory=dict)
    """The values that were set by a flag, a label or a suite, rather than defaulted."""
    tuning_budget: int | None = None
    """For a method whose values are from `bench tune`, the number of trials that it was given."""
    _hashed_versions: dict[str, list[object]] = field(default_factory=dict, init=False)
    """The result of `_get_file_versions` when `identity` was computed."""

    @cached_property
    def params(self) -> dict[str, Any]:
        """`values` as JSON, with each `bench.File` replaced by its content hash."""
        return to_json_value(self.values, self.file_hashes)

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        """The content hash of each `bench.File` in `values`, by path."""
        return {str(file): hash_file_content(file) for file in iterate_files(self.values)}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The plugin's part of a cell's cache key: its name, `params`, and its code and input file hashes."""
        identity = {"plugin": self.entry.name, "params": self.params, "source": self.entry.source.digest}
        self._hashed_versions.update(self._get_file_versions())
        # `params` hashes only `bench.File` values. A `str` or `Path` value may also be the path of an input
        # file. That file is hashed here, so an edit causes a rerun.
        named_files = {
            name: hashes
            for name in self.values
            if (hashes := [hash_named_path(path) for path in self._find_named_paths(name)])
        }
        return identity | ({"named_files": named_files} if named_files else {})

    def replace_values(self, values: Mapping[str, Any], extend_label: bool = False) -> "PluginConfig":
        """Returns a new instance of the plugin with `values`, which `extend_label` adds to its label.

        Raises:
            UsageError: A name or a value is invalid, or the plugin rejects the combination.
        """
        settings = {name: [value] for name, value in self.explicit_parameters.items()}
        sweep = PluginSweep(self.label, self.entry, settings)
        for name, value in values.items():
            parameter = sweep.get_parameter(name)
            # A default of None need not match the annotation, as in `weight: float = None`.
            is_default = parameter.default is None and format_value(value) == "none"
            sweep.set_parameter(name, [None if is_default else parameter.validate(self.label, value)])
        if extend_label:
            sweep.label = str(parse_label(sweep.format_label(dict(values))))
        return next(sweep.expand_configs())

    def find_modified_parameters(self) -> list[str]:
        """Returns the parameters whose files were written, created or removed since `identity` was hashed."""
        versions = self._get_file_versions()
        return [name for name, hashed in self._hashed_versions.items() if versions[name] != hashed]

    def _get_file_versions(self) -> dict[str, list[object]]:
        return {
            name: [get_path_version(path) for path in (*self._find_named_paths(name), *iterate_files(value))]
            for name, value in self.values.items()
        }

    def _find_named_paths(self, name: str) -> list[Path]:
        """Returns the paths that the parameter `name` names, relative to the working or source directory.

        A plugin can list them itself, in the attribute `input_files_by_parameter`.
        """
        if name in (listed_files := getattr(self.instance, "input_files_by_parameter", {})):
            return list(listed_files[name])
        if get_origin(self.entry.parameters[name].annotation) is Literal:
            return []
        return list(find_named_paths(self.values[name], [Path.cwd(), self.source_directory]))

    @property
    def source_directory(self) -> Path:
        """The directory of the plugin's file, or the working directory if it has no file."""
        file = getattr(sys.modules.get(self.entry.target.__module__), "__file__", None)
        return Path(file).resolve().parent if file else Path.cwd()

    @cached_property
    def changed_defaults(self) -> dict[str, Any]:
        """For each parameter that is set to a non-default value, its default as JSON, by name."""
        return {
            name: to_json_value(parameter.default)
            for name, parameter in self.entry.parameters.items()
            if not parameter.is_required
            and to_json_value(parameter.default) != to_json_value(self.values.get(name))
        }


@dataclass
class PluginSweep:
    """A plugin with a list of values for each parameter that is set.

    A point of the sweep is one element of the Cartesian product of these lists, and expands to one
    `PluginConfig`. A plugin without swept parameters has exactly one point.
    """

    label: str
    entry: PluginEntry
    settings: dict[str, list[Any]] = field(default_factory=dict)
    """By parameter name, the validated values to sweep. Parameters at their default are absent."""
    task_overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a method: `{task name or label: {parameter: value}}`, which overrides `settings` on that task."""
    label_parameter_names: Set[str] = frozenset()
    """The parameters that are set in the label's brackets, which flags cannot override."""
    downloads: dict[str, PluginEntry] = field(default_factory=dict)
    """By parameter name, the `bench.Download` entry that provides its file, which may not be fetched yet."""
    video_and_seed_filters: dict[str, Any] = field(default_factory=dict)
    """For a task: the keys `videos` and `seeds` of the suite's `[tasks.LABEL]`, which limit its cells."""
    dataset: str | None = None
    """For a video: the name of its data set."""
    dataset_size: int | None = None
    """The number of videos in `dataset`, including those that are not selected."""
    is_dataset_named: bool = False
    """Whether `dataset` is from a suite's `[datasets.NAME]`, as opposed to the name of a directory."""

    @property
    def point_count(self) -> int:
        """The number of combinations of parameter values."""
        return math.prod(map(len, self.settings.values()))

    def list_downloads(self) -> list[PluginEntry]:
        return list(self.downloads.values())

    def get_parameter(self, name: str) -> Parameter:
        """Returns the parameter that matches `name`, or raises a `UsageError` that lists the valid names."""
        return self.entry.parameters[resolve_name(f"parameter of {self.label}", name, self.entry.parameters)]

    def validate_sweep_values(self, name: str, value: Any, base_directory: Path | None = None) -> list[Any]:
        """Validates `value` for the parameter `name`, and returns the values to sweep.

        If the parameter's type accepts `value` itself, the result has one item, even if `value` is a list.
        Otherwise each item of a list is validated separately. A relative path for a `bench.File` parameter is
        resolved against `base_directory`, if given.
        """
        parameter = self.get_parameter(name)

        def validate_item(item: Any) -> Any:
            if base_directory and parameter.is_file and isinstance(item, str) and item.lower() != "none":
                item = base_directory / expand_home(item)
            return parameter.validate(self.label, item)

        try:
            return [validate_item(value)]
        except UsageError:
            if not isinstance(value, list | tuple | range) or not value:
                raise
        limits.check_cell_count(len(value))
        return [validate_item(item) for item in value]

    def set_parameter(self, name: str, values: list[Any]) -> None:
        """Sets the parameter `name` to the validated `values`, without duplicates.

        Any download or task-specific override of that parameter is discarded.
        """
        name = self.get_parameter(name).name
        self.settings[name] = list({format_value(value): value for value in values}.values())
        for by_parameter_name in (self.downloads, *self.task_overrides.values()):
            by_parameter_name.pop(name, None)

    def set_download(self, name: str, download: PluginEntry) -> None:
        """Sets the file parameter `name` to the destination of `download`."""
        self.set_parameter(name, [File(download.target.location)])
        self.downloads[self.get_parameter(name).name] = download

    def iterate_points(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields (label, {parameter: value}) for each combination of the values in `settings`.

        The label's brackets list the parameters that have more than one value.
        """
        swept_names = [name for name, values in self.settings.items() if len(values) > 1]
        for combination in itertools.product(*self.settings.values()):
            point = dict(zip(self.settings, combination, strict=True))
            yield self.format_label({name: point[name] for name in swept_names}), point

    def expand_configs(self, *task_names: str) -> Iterator[PluginConfig]:
        """Instantiates the plugin for each point, with the `task_overrides` of `task_names` applied."""
        overrides = {
            name: value for task in task_names for name, value in self.task_overrides.get(task, {}).items()
        }
        for label, point in self.iterate_points():
            set_values = point | overrides
            values = {
                name: set_values[name] if name in set_values else parameter.validate_default(self.label)
                for name, parameter in self.entry.parameters.items()
            }
            try:
                with track_plugin_imports(self.entry.target):
                    instance = instantiate_plugin(self.entry.target, values)
            except Exception as error:
                cause = error if isinstance(error, ValueError) else format_exception(error)
                raise UsageError(f"{label}: {cause}") from error
            # `__post_init__` may reset a parameter to None if the other parameters leave it unused. Copying
            # that None keeps the unused value out of `PluginConfig.identity`, so changing it causes no rerun.
            values |= {name: None for name, value in get_field_values(instance).items() if value is None}
            if self.entry.kind == "task":
                values = _resolve_noise_values(label, instance, values, set_values.get("snr"))
            yield PluginConfig(label, self.entry, values, instance, set_values)

    def format_label(self, values: dict[str, Any]) -> str:
        """Returns `label` followed by `values` in brackets, if there are any."""
        settings = ",".join(f"{name}={self._format_value(name, value)}" for name, value in values.items())
        return f"{self.label}[{settings}]" if settings else self.label

    def _format_value(self, name: str, value: Any) -> str:
        """Formats `value` for a label. A file is shortened to what distinguishes it within the sweep."""
        if isinstance(value, File):
            return get_shortest_unique_suffix(
                value, [path for path in self.settings[name] if isinstance(path, File)]
            )
        return redact_home(format_value(to_json_value(value)))


def _resolve_noise_values(
    label: str, task: object, values: dict[str, Any], explicit_snr: float | None
) -> dict[str, Any]:
    """Returns a task's `values`, with `sigma` in place of the default `snr` if it is set.

    Unset `sigma`, `photons` and `bits` are removed, so that they are not part of the task's identity.
    """
    noise_settings = get_noise_settings(task, values)
    if noise_settings.get("sigma") is not None:
        if explicit_snr is not None:
            raise UsageError(f"{label}: sigma and snr both set the Gaussian noise level. Add snr=none.")
        values = values | {"snr": None}
    unset_names = {name for name, value in noise_settings.items() if value is None} - {"snr"}
    return {name: value for name, value in values.items() if name not in unset_names}


def get_shortest_unique_suffix(path: Path, other_paths: list[Any]) -> str:
    """Returns the fewest trailing components of `path` that distinguish it from `other_paths`.

    For example, `x/a/mask.npy` among `x/b/mask.npy` becomes `a/mask.npy`.
    """
    for count in range(1, len(path.parts)):
        if all(other == path or other.parts[-count:] != path.parts[-count:] for other in other_paths):
            return "/".join(path.parts[-count:])
    return path.as_posix()
