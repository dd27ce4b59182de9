"""Raw planar YUV files, which store neither their frame size nor their pixel format."""

import re
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np

from bench.media import color
from bench.media.frame import Frame, FrameSource
from bench.media.read_errors import translate_read_errors
from bench.media.video import convert_frame, warn_about_unknown_matrix
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.log import log

NAMED_SIZES = {
    "sqcif": (128, 96),
    "qcif": (176, 144),
    "cif": (352, 288),
    "4cif": (704, 576),
    "720p": (1280, 720),
    "1080p": (1920, 1080),
    "2160p": (3840, 2160),
}
"""(width, height) by name. SIF is omitted, because it has two common heights."""
_SIZE_PATTERN = re.compile(
    rf"(?<![0-9])([1-9][0-9]*)x([1-9][0-9]*)|(?<![a-z0-9])({'|'.join(NAMED_SIZES)})(?![a-z])"
)
_PIXEL_FORMAT_PATTERN = re.compile(r"(yuvj?4[0-4][0-4]p|gray)([0-9]+[lb]e)?")


def open_yuv_file(path: Path, size: str | None, pixel_format: str | None, matrix: str | None) -> FrameSource:
    """Opens a raw YUV file.

    Args:
        path: The file.
        size: "WIDTHxHEIGHT" or a key of `NAMED_SIZES`. None takes it from the file's name.
        pixel_format: FFmpeg's name of a planar format. None takes it from the file's name, or else "yuv420p".
        matrix: The color matrix. None is BT.601.
    """
    width, height = _parse_size(path, size)
    limits.check_clip_size(1, 3, height, width)
    video_format = _make_video_format(pixel_format or _infer_pixel_format(path), width, height)
    sample_size = 2 if color.get_bit_depth(video_format) > 8 else 1
    frame_bytes = sample_size * sum(plane.width * plane.height for plane in video_format.components)
    frame_count, remainder = divmod(path.stat().st_size, frame_bytes)
    description = f"{video_format.name} frames, {width} wide and {height} high"
    if remainder:
        raise UsageError(
            f"'{path}' has {path.stat().st_size:,} bytes, which is not a whole number of {description} "
            f"({frame_bytes:,} bytes each). It is truncated, or needs another --yuv-size or --yuv-format."
        )
    log.info("'%s' is read as %d %s.", path, frame_count, description)
    if not matrix and color.is_yuv(video_format):
        warn_about_unknown_matrix(path, height, width)
    read_frame = partial(_read_frame, path, video_format, frame_bytes, matrix)
    return FrameSource(
        str(path), lambda: (partial(read_frame, index) for index in range(frame_count)), lambda: frame_count
    )


def _parse_size(path: Path, size: str | None) -> tuple[int, int]:
    """Returns the (width, height) in `size` or, if that is None, in the name of `path`."""
    matches = [_SIZE_PATTERN.fullmatch(size.lower())] if size else _SIZE_PATTERN.finditer(path.stem.lower())
    sizes = {
        NAMED_SIZES[match[3]] if match[3] else (int(match[1]), int(match[2])) for match in matches if match
    }
    if len(sizes) == 1:
        return sizes.pop()
    choices = f"WIDTHxHEIGHT, or one of {', '.join(NAMED_SIZES)}"
    if size:
        raise UsageError(f"--yuv-size must be {choices}, not '{size}'.")
    raise UsageError(
        f"'{path}' is raw YUV, and its name states {'several frame sizes' if sizes else 'no frame size'}. "
        f"Specify --yuv-size: {choices}."
    )


def _infer_pixel_format(path: Path) -> str:
    """Returns the format that a name such as `clip_1920x1080_422_10bit` or `clip_yuv444p12le` states."""
    name = _SIZE_PATTERN.sub("_", path.stem.lower())
    if other_format := re.search(r"(?<![a-z])(nv12|nv21|yv12|yuy2|yuyv|uyvy|p010)", name):
        return other_format[0]  # its length fits a planar format, which would scramble the samples
    if full_name := re.search(r"(yuvj?4[0-4][0-4]p|gray)[0-9]+[lb]e|yuvj4[0-4][0-4]p", name):
        return full_name[0]
    if re.search(r"(?<![a-z])(gr[ae]y|yuv400)", name) and not re.search(r"420|422|444", name):
        raise UsageError(
            f"The name of '{path}' does not state whether its gray frames have chroma planes. "
            "Specify --yuv-format gray or yuv420p."
        )
    chroma = re.search(r"(?<![0-9])(420|422|444|(?<=yuv)4[14][01])(?:p(10|12|16))?(?![0-9])", name)
    depth = re.search(r"(?<![0-9])(10|12|16)[_-]?(?:bits?|b)(?![a-z])", name)
    bit_depth = depth[1] if depth else chroma and chroma[2]
    return f"yuv{chroma[1] if chroma else 420}p" + (f"{bit_depth}le" if bit_depth else "")


def _make_video_format(name: str, width: int, height: int) -> av.VideoFormat:
    if not (_PIXEL_FORMAT_PATTERN.fullmatch(name) and name in av.video.format.names):
        raise UsageError(
            f"Raw YUV in the format '{name}' is not supported. --yuv-format takes FFmpeg's planar formats, "
            "such as yuv420p, yuv422p, yuv444p, yuv420p10le and gray."
        )
    return av.VideoFormat(name, width, height)


def _read_frame(
    path: Path, video_format: av.VideoFormat, frame_bytes: int, matrix: str | None, index: int
) -> Frame:
    decoder = av.CodecContext.create("rawvideo", "r")
    decoder.width, decoder.height = video_format.width, video_format.height
    decoder.pix_fmt = video_format.name
    with translate_read_errors(path), path.open("rb") as stream:
        stream.seek(index * frame_bytes)
        content = stream.read(frame_bytes)
        (frame,) = decoder.decode(av.Packet(content))
    if (bit_depth := color.get_bit_depth(video_format)) > 8:
        maximum = int(np.frombuffer(content, ">u2" if video_format.is_big_endian else "<u2").max())
        if maximum >= 2**bit_depth:
            raise UsageError(
                f"Frame {index} of '{path}' has the value {maximum}, which exceeds the {bit_depth} bits of "
                f"{video_format.name}. Specify its bit depth and byte order with --yuv-format."
            )
    return convert_frame(frame, f"frame {index}", Fraction(1), matrix)
