"""Checks that no method is tested on the frames that it was tuned or trained on.

Frames are compared by the hash of their pixels before cropping, resizing and gray conversion, so the label,
the path and `--size` of a video do not matter.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from os import PathLike
from pathlib import Path

from bench.core.clip import Clip
from bench.core.metrics import find_constant_frames
from bench.discovery.registry import Registry
from bench.planning.grid import Cell
from bench.planning.plugin_config import PluginConfig, PluginSweep
from bench.planning.problem_factory import get_single_config, resolve_plugin
from bench.planning.request import RunRequest, list_labels
from bench.planning.videos import FILE_ENTRY, ConcatenationSweep, Video, load_video
from bench.utils.errors import UsageError
from bench.utils.labels import get_label_name, split_list
from bench.utils.names import match_name
from bench.utils.paths import expand_home


def list_frame_digests(clip: Clip) -> dict[int, str]:
    """Returns the hash of each frame by index, except constant frames, which unrelated videos may share."""
    constant_indices = set(find_constant_frames(clip.frames.numpy()))
    return {
        index: digest
        for index, digest in enumerate(clip.frame_digests or ())
        if index not in constant_indices
    }


def check_validation_overlap(videos: Iterable[Video], validation_frames: Mapping[str, list[str]]) -> None:
    """Raises `UsageError` if a frame of `videos` is in `validation_frames`, which has hashes by label."""
    labels = {digest: label for label, digests in validation_frames.items() for digest in digests}
    for video in videos:
        shared = {
            index: labels[digest]
            for index, digest in list_frame_digests(video.clip).items()
            if digest in labels
        }
        if shared:
            raise UsageError(
                f"The test video '{video.label}' overlaps the validation video '{shared[min(shared)]}' of "
                f"--params in {len(shared)} of its frames, from frame {video.start + min(shared)} to "
                f"{video.start + max(shared)}. Test on other frames (--start) or videos, or tune on others."
            )


def check_training_overlap(cells: list[Cell], request: RunRequest, registry: Registry) -> None:
    """Raises `UsageError` if the video of one of `cells` is in the `trained_on` of its method."""
    sweeps = {label: sweep for sweep in request.videos for label in list_labels([sweep])}
    get_training_digests = cache(lambda name: _hash_registered_video(name, registry))
    for method, video in dict.fromkeys((cell.method, cell.video) for cell in cells):
        if not (training_names := _read_trained_on(method)):
            continue
        names, paths = _describe_source(sweeps[video.label])
        digests = list_frame_digests(video.clip).values()
        for name in training_names:
            training_paths = [
                (base / expand_home(name)).resolve() for base in (Path(), method.source_directory)
            ]
            if (
                match_name(name, names)
                or any(path.is_relative_to(parent) for path in paths for parent in training_paths)
                or not get_training_digests(name).isdisjoint(digests)
            ):
                raise UsageError(
                    f"{method.label} cannot be tested on '{video.label}', because its trained_on has "
                    f"'{name}'. Leave out that video with --videos, or that method with --methods."
                )


def _read_trained_on(method: PluginConfig) -> list[str]:
    names = getattr(method.instance, "trained_on", None) or ()
    names = split_list(names) if isinstance(names, str) else names
    if not isinstance(names, list | tuple | set | frozenset) or not all(
        isinstance(name, str | PathLike) and str(name).strip() for name in names
    ):
        raise UsageError(f"The trained_on of {method.label} must be a list of names or paths, not {names!r}.")
    return sorted(get_label_name(str(name)) for name in names)


def _describe_source(video: PluginSweep) -> tuple[list[str], list[Path]]:
    """Returns every name and resolved path of `video` and of the videos that it concatenates."""
    names: list[str] = []
    paths: list[Path] = []
    for part in _iterate_parts(video):
        names += [get_label_name(part.label), *(entry.name for entry in part.list_downloads())]
        names += [part.dataset] if part.dataset else []
        if part.entry is FILE_ENTRY:
            paths += [Path(path).resolve() for path in part.settings["path"]]
        else:
            names.append(part.entry.name)
    for path in paths:
        # The directories above the working directory name the user's project, not a data set.
        directories = [parent for parent in path.parents if not Path.cwd().is_relative_to(parent)]
        names += [path.name, path.stem, path.parent.name, *(directory.name for directory in directories)]
    return names, paths


def _iterate_parts(video: PluginSweep) -> Iterator[PluginSweep]:
    yield video
    yield from video.parts if isinstance(video, ConcatenationSweep) else ()


def _hash_registered_video(name: str, registry: Registry) -> frozenset[str]:
    """Returns the hashes of all frames of the registered video `name`, or none if it is not available."""
    if match_name(name, registry.entries["video"]) is None:
        return frozenset()
    try:
        sweep = resolve_plugin("video", f"{name}[frames=all]", registry)
        return frozenset(list_frame_digests(load_video(get_single_config(sweep), False).clip).values())
    except UsageError:  # for example, it is not downloaded
        return frozenset()
