"""Converting `--videos` to `PluginSweep`s: videos with a list of values for each parameter that is set.

Besides a plugin, a video can be a path, a download, an in-memory clip, or a concatenation of videos in time.
A concatenation is written `a+b`, or with the key `join` in a suite.
"""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from bench.discovery.parameters import WINDOW_PARAMETERS
from bench.discovery.registry import Registry
from bench.media.directories import contains_images
from bench.planning.dataset_directories import list_dataset_videos
from bench.planning.plugin_config import PluginSweep, get_shortest_unique_suffix
from bench.planning.selection import PluginSelector, apply_label_settings, parse_requested_label
from bench.planning.suite import Suite
from bench.planning.videos import (
    CONCATENATION_ENTRY,
    FILE_ENTRY,
    ConcatenationSweep,
    make_in_memory_entry,
    validate_read_options,
)
from bench.utils.errors import UsageError
from bench.utils.grouping import group_by
from bench.utils.labels import get_label_name, split_list
from bench.utils.names import match_name
from bench.utils.paths import expand_home


def make_selector(kind: str, registry: Registry, suite: Suite) -> PluginSelector:
    """Returns the selector for `kind`, which is `method`, `task` or `video`."""
    return (VideoSelector if kind == "video" else PluginSelector)(kind, registry, suite)


class VideoSelector(PluginSelector):
    """Converts a selection of single videos to sweeps. `DatasetSelector` extends it for data sets."""

    def _split_text(self, text: str, base_directory: Path) -> list[str]:
        """Splits `text` at commas, except for commas in brackets or in the path of an existing file."""
        fragments, items = text.split(","), []
        while fragments:
            item = ""
            if fragments[0].strip():
                # The next item is the longest prefix that is an existing path, or else the first label.
                prefixes = (",".join(fragments[:count]).strip() for count in range(len(fragments), 0, -1))
                paths = (prefix for prefix in prefixes if (base_directory / expand_home(prefix)).exists())
                item = next(paths, split_list(",".join(fragments))[0])
                items.append(item)
            del fragments[: item.count(",") + 1]
        return items

    def _resolve_item(self, item: Any, base_directory: Path, has_label: bool = False) -> PluginSweep:
        """Returns the sweep of a known name, a concatenation `a+b`, a path, a clip or a video plugin."""
        known_names = [*self.suite_tables, *self.registry.entries["video"]]
        if isinstance(item, str) and match_name(get_label_name(item), known_names) is not None:
            # A name from a flag may also be an image directory. A name from a suite always means the video.
            if base_directory is not self.suite.directory and contains_images(Path(item)):
                raise UsageError(
                    f"'{item}' is both a video's name and a directory. "
                    f"Write ./{item} for the directory, or {item}[] for the registered video."
                )
        elif isinstance(item, str) and "+" in item and not (base_directory / expand_home(item)).exists():
            name, settings = parse_requested_label(item)
            return apply_label_settings(
                self._resolve_concatenation(name.split("+"), base_directory), settings
            )
        elif isinstance(item, str | PathLike):
            return self._resolve_path(item, base_directory)
        elif not isinstance(item, type) and not hasattr(item, "load"):
            return PluginSweep("clip", make_in_memory_entry(item))
        return super()._resolve_item(item, base_directory, has_label)

    def _resolve_name(self, name: str, other_choices: Iterable[str] = ()) -> PluginSweep:
        """Returns the sweep of a registered video. A download is read as the file at its destination."""
        sweep = super()._resolve_name(name, other_choices)
        if sweep.entry.is_download:
            download, sweep.entry = sweep.entry, FILE_ENTRY
            sweep.set_download("path", download)
        return sweep

    def _resolve_suite_table(self, label: str, table: dict[str, Any]) -> PluginSweep:
        """Returns the sweep that the key `path`, `join` or `use` of `table` selects, and pops that key."""
        if "path" in table:
            sweep = self._resolve_path(str(table.pop("path")), self.suite.directory)
        elif _is_concatenation_table(label, table):
            sweep = self._resolve_concatenation(table.pop("join", label.split("+")), self.suite.directory)
        else:
            return super()._resolve_suite_table(label, table)
        sweep.label = label
        return sweep

    def _resolve_concatenation(self, names: Any, base_directory: Path) -> ConcatenationSweep:
        """Returns the sweep of the concatenation in time of the videos `names`."""
        if (
            not isinstance(names, list)
            or len(names) < 2
            or not all(isinstance(name, str) and name for name in names)
        ):
            raise UsageError(f"A concatenation needs a list of two or more videos, not {names!r}.")
        parts = []
        for name in names:
            table_label = match_name(get_label_name(name), self.suite_tables)
            if table_label is not None and _is_concatenation_table(
                table_label, self.suite_tables[table_label]
            ):
                raise UsageError(f"'{name}' is a concatenation, so it cannot be a part of another one.")
            parts.append(self._resolve_item(name.strip(), base_directory))
            if parts[-1].point_count > 1:
                raise UsageError(
                    f"'{parts[-1].label}' is a sweep, so it cannot be a part of a concatenation."
                )
        return ConcatenationSweep("+".join(part.label for part in parts), CONCATENATION_ENTRY, parts=parts)

    def _resolve_path(self, item: str | PathLike[str], base_directory: Path) -> PluginSweep:
        path = base_directory / expand_home(item)
        if not path.exists():
            try:  # `item` may be a misspelled name
                self.registry.get_entry("video", str(item), self.suite_tables)
            except UsageError as error:
                raise UsageError(f"There is no file or directory '{path}'. {error}") from None
        if videos := list_dataset_videos(path):
            raise UsageError(
                f"'{path}' is a data set, but one video is expected. Give the path of a separate clip, such "
                f"as '{videos[0]}', or pass the directory to --videos or to a suite's [datasets.NAME]."
            )
        path = path.resolve() if path.name in ("", "..") else path.absolute()
        return PluginSweep(path.name if path.is_dir() else path.stem, FILE_ENTRY, {"path": [path]})


def disambiguate_file_labels(sweeps: list[PluginSweep]) -> None:
    """Gives distinct labels to different files of the same name, in place.

    For example, `a/clip.mp4` and `b/clip.mp4` are labeled with those paths, instead of both with `clip`.
    """
    for label, duplicates in group_by(sweeps, lambda sweep: sweep.label).items():
        files = [sweep for sweep in duplicates if sweep.entry is FILE_ENTRY and not sweep.downloads]
        paths = [sweep.settings["path"][0] for sweep in files]
        if len(files) < len(duplicates):
            # A video that is not a file keeps `label`, so the files' new labels must differ from it too.
            paths.append(Path(label))
        if len(set(paths)) > 1:
            for sweep in files:
                sweep.label = get_shortest_unique_suffix(sweep.settings["path"][0], paths)


def _is_concatenation_table(label: str, table: dict[str, Any]) -> bool:
    """Returns whether the TOML table `[videos.LABEL]` defines a concatenation.

    It does if it has the key `join`, or if `label` has the form `a+b` and it has neither `use` nor `path`.
    """
    return "join" in table or ("+" in label and not table.keys() & {"use", "path"})


def apply_video_options(video: PluginSweep, suite: Suite, options: Mapping[str, Any]) -> None:
    """Sets `size`, `frames`, `start`, `color` and read options such as `layout` on `video`, in place.

    Each takes the first value found in: the brackets of the video's label, the flags in `options`, the
    suite's `[videos.LABEL]`, and the suite's top-level keys.
    """
    for name, value in validate_read_options(options).items():
        if video.entry is FILE_ENTRY and name not in video.label_parameter_names:
            video.set_parameter(name, [value])
    for name, parameter in WINDOW_PARAMETERS.items():
        value = options.get(name)
        if value is None and name not in video.settings:
            value = getattr(suite, name)
        if value is not None and name not in video.label_parameter_names:
            if name == "size" and isinstance(value, tuple | list):
                value = "x".join(map(str, value))
            video.set_parameter(
                name, [parameter.validate("", value.lower() if isinstance(value, str) else value)]
            )
    for part in video.parts if isinstance(video, ConcatenationSweep) else ():
        # A part inherits from `video` each of `size`, `frames`, `start` and `color` that it does not set, so
        # such a flag is applied to the part only to override the part's own setting. Read options are not
        # inherited, so their flags are applied to every part.
        names = [name for name in options if name in part.settings or name not in WINDOW_PARAMETERS]
        apply_video_options(part, Suite(), {name: options[name] for name in names})
