"""Video files, decoded by PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np

from bench.media import color
from bench.media.frame import Frame, FrameSource, LazyFrame
from bench.media.truncation import is_truncated
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.log import log


@contextmanager
def open_video_stream(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    """Yields the container of `path` and its first video stream. FFmpeg's errors become UsageError."""
    # Without these options, a playlist could open URLs, and a name with % would match an image sequence.
    options = {"protocol_whitelist": "file", "pattern_type": "none"}
    try:
        with av.open(f"file:{path.absolute()}", options=options) as container:
            streams = _list_video_streams(container)
            if not streams or container.format.name == "tty":  # the tty format renders text files
                raise UsageError(f"'{path}' contains no video.")
            if (codec := streams[0].codec_context) is None:
                raise UsageError(f"FFmpeg has no decoder for the video in '{path}'.")
            limits.check_clip_size(1, 3, codec.height, codec.width)
            yield container, streams[0]
    except av.FFmpegError as error:
        raise UsageError(f"Cannot read '{path}' as a video: {error.strerror}.") from error


def open_video_file(path: Path, matrix: str | None) -> FrameSource:
    """Opens the first video stream of `path`. `matrix` overrides its color matrix."""
    with path.open("rb") as file:  # FFmpeg reports an oversized Y4M frame as "Device or resource busy"
        if y4m_size := re.match(rb"YUV4MPEG2 W([0-9]+) H([0-9]+)", file.read(64)):
            limits.check_clip_size(1, 1, int(y4m_size[2]), int(y4m_size[1]))
    with open_video_stream(path) as (container, stream):
        if is_truncated(path, container):
            raise UsageError(f"'{path}' is damaged or truncated.")
        if (stream_count := len(_list_video_streams(container))) > 1:
            log.warning(
                "'%s' has %d video streams, and the first is read. To extract stream N: "
                "ffmpeg -i INPUT -map 0:v:N -c copy clip.mkv",
                path,
                stream_count,
            )
        frame_rate, mean_rate = (
            _convert_to_fraction(stream.guessed_rate),
            _convert_to_fraction(stream.average_rate),
        )
        if mean_rate and not (frame_rate and abs(frame_rate / mean_rate - 1) < 0.01):
            frame_rate = mean_rate  # preserves the duration of a video with a variable frame rate
        codec = stream.codec_context
        is_untagged_yuv = (
            codec.colorspace == color.UNSPECIFIED_COLOR_TAG and codec.format and color.is_yuv(codec.format)
        )
        if is_untagged_yuv and not matrix:
            warn_about_unknown_matrix(path, codec.height, codec.width)
    return FrameSource(
        str(path), partial(_iterate_frames, path, matrix), partial(_count_packets, path), lambda: frame_rate
    )


def warn_about_unknown_matrix(path: Path, height: int, width: int) -> None:
    """Warns that the untagged YUV video `path` is read as BT.601, if its size suggests another matrix."""
    if min(height, width) > 576:
        log.warning(
            "'%s' specifies no color matrix. It is read as BT.601, as FFmpeg does, although players "
            "assume BT.709 at this size. Specify --matrix to select one.",
            path,
        )


def read_display_matrix(frame: av.VideoFrame) -> tuple[int, int, int, int]:
    """Returns the 2x2 matrix that rotates or mirrors `frame` for display, as the factors (xx, xy, yx, yy).

    xy is the factor from stored x to displayed y. PyAV's `frame.rotation` does not report mirroring.
    """
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    return tuple(np.frombuffer(bytes(side_data), np.int32)[[0, 1, 3, 4]].tolist())


def _list_video_streams(container: av.container.InputContainer) -> list[av.VideoStream]:
    """Returns the video streams, excluding cover images."""
    return [
        stream
        for stream in container.streams.video
        if not stream.disposition & av.stream.Disposition.attached_pic
    ]


def _convert_to_fraction(ratio: Any) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def _count_packets(path: Path) -> int:
    with open_video_stream(path) as (container, stream):
        return sum(1 for packet in container.demux(stream) if packet.size and not packet.is_discard)


def _iterate_frames(path: Path, matrix: str | None) -> Iterator[LazyFrame]:
    """Yields the frames in presentation order. The header's frame count is often wrong, and is not used."""
    with open_video_stream(path) as (container, stream):
        pixel_aspect_ratio = _convert_to_fraction(stream.sample_aspect_ratio) or Fraction(1)
        indices = count()
        for packet in container.demux(stream):
            frames = packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise UsageError(f"'{path}' is damaged or truncated.")
            for frame in frames:
                yield partial(convert_frame, frame, f"frame {next(indices)}", pixel_aspect_ratio, matrix)


def convert_frame(frame: av.VideoFrame, name: str, pixel_aspect_ratio: Fraction, matrix: str | None) -> Frame:
    """Converts a decoded `frame` to RGB in display orientation. `matrix` overrides its color matrix."""
    pixels = color.convert_to_rgb(frame, matrix)
    display_size = frame.height, max(1, round(frame.width * pixel_aspect_ratio))
    # Phones store frames in sensor orientation, with a display matrix that rotates and may mirror them.
    xx, xy, yx, yy = read_display_matrix(frame)
    if abs(xy) > abs(xx):
        pixels, display_size, xx, yy = pixels.mT, display_size[::-1], yx, xy
    if flipped_axes := [axis for axis, factor in ((1, yy), (2, xx)) if factor < 0]:
        pixels = pixels.flip(flipped_axes)
    bit_depth = color.get_bit_depth(frame.format)
    # Only full-range 16-bit formats are used as containers for sensor data of a lower depth.
    has_fixed_white_level = bit_depth != 16 or color.is_limited_range(frame)
    return Frame(
        pixels, name, 2**bit_depth - 1, display_size, color.is_yuv(frame.format), has_fixed_white_level
    )
