"""Deciding whether a directory is one video (image files) or a data set (videos or sequence directories)."""

from pathlib import Path

from bench.media.array_files import ARRAY_SUFFIXES
from bench.media.directories import contains_images, list_image_files
from bench.media.images import IMAGE_SUFFIXES, open_image_file
from bench.media.read_errors import translate_read_errors
from bench.media.read_options import YUV_SUFFIX
from bench.utils.errors import UsageError
from bench.utils.log import log

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf"),
    *(".flv", ".wmv", ".ogv", ".3gp", ".dv", ".nut", ".ivf", ".h264", ".hevc", ".y4m", YUV_SUFFIX),
)
_TEXT_SUFFIXES = ("", ".txt", ".md", ".csv", ".json", ".toml", ".yaml", ".yml", ".xml", ".py", ".m")
"""Files with these suffixes are omitted from a data set without a warning."""


def list_dataset_videos(directory: Path) -> list[Path]:
    """Returns the videos of a data set in alphabetical order, or [] if `directory` is not a data set.

    A video is a video file, an array file, an animation, or a subdirectory of images. A directory with more
    images than videos is a single video, whose frames are those images.

    Raises:
        UsageError: The directory is ambiguous, or some of its videos are in deeper directories.
    """
    if not directory.is_dir():
        return []
    with translate_read_errors(directory):
        entries = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
        videos = [path for path in entries if _is_video(path)]
        images = list_image_files(directory) if contains_images(directory) else []
        if images and _is_animation(images[0]):
            videos, images = sorted(videos + images), []
        if len(images) > len(videos):
            return []
        if images:
            raise UsageError(
                f"The directory '{directory}' is ambiguous: it has images ({images[0].name}), like one "
                f"video, and videos ({videos[0].name}), like a data set. Move either to another directory."
            )
        others = sorted(set(entries) - set(videos))
        for path in others:
            _reject_nested_videos(path, directory)
    if videos and (names := [path.name for path in others if path.suffix.lower() not in _TEXT_SUFFIXES]):
        log.warning("The data set '%s' omits files of unknown type: %s.", directory, ", ".join(names[:5]))
    return videos


def _is_video(path: Path) -> bool:
    if path.is_dir():
        return contains_images(path)
    return path.suffix.lower() in (*VIDEO_SUFFIXES, *ARRAY_SUFFIXES)


def _is_animation(image: Path) -> bool:
    try:
        with translate_read_errors(image):
            return open_image_file(image).count_frames() > 1
    except UsageError:  # a damaged frame is an error only if it is among the selected frames
        return False


def _reject_nested_videos(subdirectory: Path, directory: Path) -> None:
    """Raises `UsageError` if `subdirectory` has videos at any depth, which the data set would omit."""
    for path in subdirectory.rglob("*"):
        is_image = path.suffix.lower() in IMAGE_SUFFIXES
        if (is_image or _is_video(path)) and "/." not in f"/{path.relative_to(directory).as_posix()}":
            video = path.parent if is_image else path
            raise UsageError(
                f"'{directory}' is neither a video nor a data set: '{video}' is more than one level below "
                f"it. Give the directories that directly contain the videos, such as '{video.parent}'."
            )
