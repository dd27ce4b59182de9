"""Loading the videos of a run from files, video plugins, memory, or the concatenation of these."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bench.core.clip import Clip, Window
from bench.discovery.parameters import WINDOW_PARAMETERS, get_parameters
from bench.discovery.registry import PluginEntry
from bench.media.read_options import ReadOptions
from bench.media.reading import extract_window, read_clip
from bench.planning.plugin_config import PluginConfig, PluginSweep
from bench.utils import limits
from bench.utils.errors import UsageError, format_exception, is_out_of_memory, translate_memory_errors
from bench.utils.hashing import hash_array, hash_json

MIN_INTENSITY_RANGE = 1e-5
"""A clip is constant if max - min is below this in every channel, which allows for rounding in resizing."""


@dataclass(frozen=True)
class VideoFile(ReadOptions):
    """A video file, a directory of images or an array file."""

    path: Path


FILE_ENTRY = PluginEntry("video", "file", VideoFile, "bench")
"""The plugin that represents every video given as a path."""


def make_in_memory_entry(clip_or_frames: Any) -> PluginEntry:
    """Returns a video plugin for a `Clip` or an array (T, C, H, W), by default at its own shape."""
    with translate_memory_errors("converting the frames to float32", "Pass fewer or smaller frames."):
        clip = clip_or_frames if isinstance(clip_or_frames, Clip) else Clip(clip_or_frames)

    class InMemoryVideo:
        def load(self) -> Clip:
            return clip

    entry = PluginEntry("video", "clip", InMemoryVideo, "Python")
    for name, default in {"size": "native", "frames": "all", "color": clip.shape[1] == 3}.items():
        entry.parameters[name] = replace(entry.parameters[name], default=default)
    return entry


@dataclass(frozen=True, eq=False)
class Video:
    """A loaded clip, with its label and the index of its first frame in the source video."""

    label: str
    clip: Clip
    start: int
    dataset: str | None = None
    """The name of the data set that the video belongs to, if any."""
    dataset_size: int | None = None
    """The number of videos in that data set, including those that the run does not select."""

    @cached_property
    def pixel_digest(self) -> str:
        """The hash of the frames and of the arrays that the clip passes to the task, such as masks."""
        extras = {name: hash_array(array) for name, array in self.clip.extras.items()}
        return hash_json(hash_array(self.clip.frames), extras)

    @cached_property
    def spare_digest(self) -> str | None:
        """The hash of `clip.spare`, the training frames from outside the clip, if they were loaded."""
        return None if self.clip.spare is None else hash_array(self.clip.spare)


def make_window(values: Mapping[str, Any]) -> Window:
    """Converts validated `size`, `frames`, `start` and `color` values to a size-checked `Window`."""
    side_lengths = [int(length) for length in re.findall(r"[0-9]+", str(values["size"]))]
    size = (side_lengths[0], side_lengths[-1]) if side_lengths else None
    frame_count = None if values["frames"] == "all" else values["frames"]
    channel_count = {None: None, False: 1, True: 3}[values["color"]]
    limits.check_clip_size(frame_count or 1, channel_count or 1, *(size or (1, 1)))
    return Window(size, frame_count, values["start"], channel_count)


def load_video(config: PluginConfig, load_spare: bool) -> Video:
    """Loads the window of the video `config`, and with `load_spare` also training frames outside it."""
    window = replace(
        make_window(config.values),
        has_default_size="size" not in config.explicit_parameters,
        has_default_frames="frames" not in config.explicit_parameters,
    )
    with translate_memory_errors(f"loading the video '{config.label}'"):
        if isinstance(config.instance, VideoFile):
            clip = read_clip(config.instance.path, window, config.instance, load_spare)
        else:
            clip = extract_window(_load_plugin_clip(config), window, config.label, load_spare)
        if (clip.frames.amax((0, 2, 3)) - clip.frames.amin((0, 2, 3))).max() < MIN_INTENSITY_RANGE:
            raise UsageError(f"Every pixel of '{config.label}' has the same value, so it cannot be scored.")
    return Video(config.label, clip, window.start)


def _load_plugin_clip(config: PluginConfig) -> Clip:
    try:
        clip = config.instance.load()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = error if isinstance(error, UsageError) else format_exception(error)
        raise UsageError(f"Cannot load the video '{config.label}': {cause}") from error
    if not isinstance(clip, Clip):
        raise UsageError(
            f"Expected load() of the video '{config.label}' to return a bench.Clip, got {type(clip)}."
        )
    return clip


def validate_read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the validated values of the `ReadOptions` fields in `options` that are not None."""
    return {
        name: parameter.validate("", options[name])
        for name, parameter in get_parameters("read options", ReadOptions).items()
        if options.get(name) is not None
    }


@dataclass(frozen=True)
class ConcatenatedVideo:
    """The concatenation of videos in time, written `a+b`. `ConcatenationSweep` fills `parts`."""

    parts: list[PluginConfig] = field(default_factory=list, init=False)

    def load(self) -> Clip:
        clips: list[Clip] = []
        for part in self.parts:
            clips.append(load_video(part, load_spare=False).clip)
            if clips[-1].extras:
                raise UsageError(f"'{part.label}' has extra arrays, such as masks, so it cannot be joined.")
            if clips[-1].shape[2:] != clips[0].shape[2:]:
                raise UsageError(f"'{self.parts[0].label}' and '{part.label}' differ in size. Set --size.")
            channel_count = max(clip.shape[1] for clip in clips)
            limits.check_clip_size(sum(clip.shape[0] for clip in clips), channel_count, *clips[0].shape[2:])
        return Clip(
            torch.cat([clip.frames.expand(-1, channel_count, -1, -1) for clip in clips]),
            source_digest=hash_json(*(clip.get_source_digest() for clip in clips)),
            frame_digests=tuple(digest for clip in clips for digest in clip.frame_digests or ()),
            source_size=min((clip.source_size for clip in clips if clip.source_size), key=min, default=None),
        )


CONCATENATION_ENTRY = PluginEntry("video", "join", ConcatenatedVideo, "bench")


@dataclass
class ConcatenationSweep(PluginSweep):
    """The sweep of a `ConcatenatedVideo`.

    Its `size`, `frames`, `start` and `color` apply to each part, unless the part's label or TOML table sets
    them.
    """

    parts: list[PluginSweep] = field(default_factory=list)

    def list_downloads(self) -> list[PluginEntry]:
        return [download for part in self.parts for download in part.list_downloads()]

    def expand_configs(self, *task_names: str) -> Iterator[PluginConfig]:
        for config in super().expand_configs():
            window = {name: [config.values[name]] for name in WINDOW_PARAMETERS if name in self.settings}
            for part in self.parts:
                config.instance.parts.extend(replace(part, settings=window | part.settings).expand_configs())
            # Each part is already cropped and resized, so the concatenation must not be cropped again.
            yield replace(config, values=config.values | {"size": "native", "frames": "all", "start": 0})
