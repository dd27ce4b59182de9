"""Entry points that read a clip from a file, a directory or another clip."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from bench.core.clip import Clip, Window
from bench.media.array_files import ARRAY_SUFFIXES
from bench.media.arrays import open_array_file
from bench.media.directories import open_directory
from bench.media.frame import Frame, FrameSource, LazyFrame
from bench.media.images import IMAGE_SUFFIXES, open_image_file
from bench.media.read_errors import reject_misnamed_hdf5, translate_read_errors
from bench.media.read_options import YUV_SUFFIX, ReadOptions
from bench.media.windowing import is_upscaled, read_window
from bench.utils.errors import UsageError
from bench.utils.hashing import hash_json


def open_source(path: Path, options: ReadOptions) -> FrameSource:
    """Opens `path`: a directory of images, an image or animation, an array file or a video."""
    with translate_read_errors(path):
        if path.is_dir():
            return open_directory(path)
        if not path.stat().st_size:
            raise UsageError(f"Cannot read '{path}': it is empty.")
        if path.suffix.lower() in IMAGE_SUFFIXES:
            return open_image_file(path, options.variable)
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return open_array_file(path, options)
        if path.suffix.lower() == YUV_SUFFIX:
            from bench.media.raw_yuv import open_yuv_file

            return open_yuv_file(path, options.yuv_size, options.yuv_format, options.matrix)
        reject_misnamed_hdf5(path)
        from bench.media.video import open_video_file

        return open_video_file(path, options.matrix)


def read_clip(path: Path, window: Window, options: ReadOptions, spare: bool = False) -> Clip:
    """Reads a clip from a file or directory.

    Args:
        path: Anything that `open_source` accepts.
        window: The frames to read, and their output size and channel count.
        options: How to interpret an ambiguous file.
        spare: Whether to also decode frames outside the window, as `Clip.spare`, for a method to train on.
    """
    return read_window(open_source(path, options), window, options, spare)


def extract_window(clip: Clip, window: Window, name: str, spare: bool = False) -> Clip:
    """Returns a window of the in-memory `clip`, which error messages call `name`. See `read_clip`."""

    def iterate_frames(frames: Tensor | None) -> Iterator[LazyFrame]:
        return (partial(Frame, pixels, name) for pixels in (() if frames is None else frames))

    source = FrameSource(
        name, partial(iterate_frames, clip.frames), lambda: len(clip.frames), extras=clip.extras
    )
    result = read_window(source, window, ReadOptions(), spare, iterate_frames(clip.spare))
    if clip.frame_digests and len(clip.frame_digests) == len(clip.frames):
        result = replace(result, frame_digests=clip.frame_digests[window.start :][: len(result.frames)])
    if clip.source_digest and len(result.frames) == len(clip.frames):
        result = replace(result, source_digest=clip.source_digest)
    elif clip.source_digest and clip.source_digest != Clip(clip.frames).get_source_digest():
        # `source_digest` hashes the pixels as read, and seeds the noise. It differs from the hash of
        # `clip.frames`, so those were resized or converted, and depend on floating-point rounding. The
        # window's digest is therefore derived from the clip's digest instead of its pixels.
        result = replace(
            result, source_digest=hash_json(clip.source_digest, window.start, len(result.frames))
        )
    if clip.source_size:
        is_still_upscaled = result.shape[2:] == clip.shape[2:] or is_upscaled(
            result.shape[2:], clip.source_size
        )
        result = replace(result, source_size=clip.source_size if is_still_upscaled else None)
    return result
