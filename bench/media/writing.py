"""Streaming writers for .npy, PNG and MP4 output. Each takes an iterator of frames (C, H, W) in [0, 1]."""

import zlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import PngImagePlugin
from torch import Tensor

from bench.core.operator import Shape
from bench.media.color import LIMITED_RANGE, UNSPECIFIED_COLOR_TAG, convert_to_yuv
from bench.media.metadata import VideoMetadata, apply_filter
from bench.utils.errors import UsageError

FRAME_FILENAME_PATTERN = r"frame[0-9]{6,}\.png"
MAX_MP4_BIT_DEPTH = 10
_BT709, _BT2020 = 1, 9  # ITU-T H.273 codes, for primaries and for matrices
_PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk


class VideoFormat(NamedTuple):
    """The properties of the video to write."""

    shape: Shape
    """(T, C, H, W)."""
    frame_rate: Fraction
    pixel_aspect_ratio: Fraction
    """The width of a pixel divided by its height."""
    bit_depth: int
    """Bits per sample of the input. Above 8, PNG files are written with 16 bits and MP4 files with 10."""
    metadata: VideoMetadata


def write_npy(path: Path, frames: Iterator[Tensor], video_format: VideoFormat) -> None:
    """Writes `frames` to the new file `path` as float32 (T, C, H, W)."""
    with path.open("xb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<f4", "fortran_order": False, "shape": video_format.shape}
        )
        stream.writelines(frame.numpy().astype("<f4").tobytes() for frame in frames)


def write_pngs(directory: Path, frames: Iterator[Tensor], video_format: VideoFormat) -> None:
    """Creates `directory` and writes one PNG file per frame, with a cICP or iCCP chunk if the input needs it.

    Pillow cannot write 16-bit color, and imagecodecs cannot write these chunks, so the chunks are
    inserted into imagecodecs' output.
    """
    from imagecodecs import png_encode

    directory.mkdir()
    metadata, dtype = video_format.metadata, np.uint16 if video_format.bit_depth > 8 else np.uint8
    for index, frame in enumerate(frames):
        samples = (frame * np.iinfo(dtype).max).round().permute(1, 2, 0).numpy().astype(dtype, order="C")
        encoded = png_encode(samples)
        with (directory / f"frame{index:06}.png").open("wb") as stream:
            stream.write(encoded[:_PNG_HEADER_SIZE])
            if metadata.describe_color_tags():
                # The last two bytes mean RGB and full range.
                PngImagePlugin.putchunk(stream, b"cICP", bytes([*_get_color_codes(metadata), 0, 1]))
            elif metadata.icc_profile and len(frame) == 3:
                PngImagePlugin.putchunk(
                    stream, b"iCCP", b"ICC profile\0\0", zlib.compress(metadata.icc_profile)
                )
            stream.write(encoded[_PNG_HEADER_SIZE:])


def write_mp4(path: Path, frames: Iterator[Tensor], video_format: VideoFormat) -> None:
    """Writes limited-range H.264 with the color tags and field order of `video_format.metadata`."""
    _, _, height, width = video_format.shape
    metadata = video_format.metadata
    matrix_code = _BT2020 if metadata.primaries == _BT2020 else _BT709
    is_subsampled = height % 2 == width % 2 == 0
    if metadata.field_order:
        # 4:2:0 averages the chroma of adjacent rows, which belong to different fields. That is lossless only
        # if the input was also subsampled vertically, so that those rows have equal chroma.
        is_subsampled &= metadata.has_vertical_chroma_subsampling and height % 4 == 0
    pixel_format = ("yuv420p" if is_subsampled else "yuv444p") + (
        "10le" if video_format.bit_depth > 8 else ""
    )
    options = {"crf": "10", "flags": "+ildct+ilme"} if metadata.field_order else {"crf": "10"}
    try:
        with av.open(f"file:{path}", "w", options={"movflags": "faststart"}) as container:
            stream = container.add_stream("libx264", video_format.frame_rate, options)
            codec = stream.codec_context
            codec.height, codec.width, codec.pix_fmt = height, width, pixel_format
            codec.color_primaries, codec.color_trc = _get_color_codes(metadata)
            codec.colorspace, codec.color_range = matrix_code, LIMITED_RANGE
            codec.sample_aspect_ratio = video_format.pixel_aspect_ratio.limit_denominator(1000)
            container.start_encoding()  # reports invalid settings before the first frame is computed
            for index, pixels in enumerate(frames):
                frame = convert_to_yuv(pixels, pixel_format, matrix_code)
                frame.pts, frame.time_base = index, 1 / video_format.frame_rate
                if metadata.field_order:
                    (frame,) = apply_filter(frame, "setfield", metadata.field_order)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise UsageError(f"Cannot write the MP4 file: {error.strerror}.") from error


def _get_color_codes(metadata: VideoMetadata) -> tuple[int, int]:
    """Returns the primaries and the transfer function. Each defaults to BT.709."""
    return (
        _BT709 if metadata.primaries == UNSPECIFIED_COLOR_TAG else metadata.primaries,
        _BT709 if metadata.transfer == UNSPECIFIED_COLOR_TAG else metadata.transfer,
    )
