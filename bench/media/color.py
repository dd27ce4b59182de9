"""Conversion between PyAV frames and RGB tensors, using the formulas of the ITU-R standards.

PyAV's YUV conversion is biased, so it is not used: it decodes up to 2/255 too dark, depending on the pixel
format, and it encodes floating-point white as luma 236 instead of 235.
"""

import re

import av
import numpy as np
import torch

from bench.utils.errors import UsageError

UNSPECIFIED_COLOR_TAG = 2
"""The ITU-T H.273 code for an unspecified color matrix, transfer function or set of primaries."""
LIMITED_RANGE, FULL_RANGE = 1, 2
"""Values of FFmpeg's `color_range`."""
_LUMA_WEIGHTS = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "fcc": (0.30, 0.11),
    "smpte240m": (0.212, 0.087),
}
"""The weights of red and blue in luma, for each color matrix."""
_MATRIX_NAMES = {1: "bt709", 4: "fcc", 7: "smpte240m", 9: "bt2020"} | dict.fromkeys((0, 2, 3, 5, 6), "bt601")
"""Keyed by H.273 code. An unspecified matrix is BT.601, which is what FFmpeg encodes with by default."""
_PLANAR_FORMAT = re.compile(r"(yuv[aj]?4..p|gbra?p|gray)([0-9]+[lb]e)?")


def is_yuv(pixel_format: av.VideoFormat) -> bool:
    return not (pixel_format.is_rgb or pixel_format.has_palette) and len(pixel_format.components) >= 3


def get_bit_depth(pixel_format: av.VideoFormat) -> int:
    """Returns the bits per sample, limited to the range that `convert_to_rgb` decodes: 8 to 16."""
    return min(16, max(8, *(component.bits for component in pixel_format.components)))


def is_limited_range(frame: av.VideoFrame) -> bool:
    """Returns whether `frame` is limited range. Untagged YUV is; untagged gray and all RGB are not."""
    if is_yuv(frame.format):
        return frame.color_range != FULL_RANGE and not frame.format.name.startswith("yuvj")
    return not frame.format.is_rgb and frame.color_range == LIMITED_RANGE


def convert_to_rgb(frame: av.VideoFrame, matrix: str | None) -> torch.Tensor:
    """Returns `frame` as gray, RGB or RGBA (C, H, W) in [0, 1]. `matrix` overrides its color matrix."""
    has_chroma, is_high_depth = is_yuv(frame.format), get_bit_depth(frame.format) > 8
    is_full_range = not is_limited_range(frame)
    matrix = matrix or _MATRIX_NAMES.get(frame.colorspace)
    if not _PLANAR_FORMAT.fullmatch(frame.format.name):
        if not has_chroma:
            array = frame.to_ndarray(format="rgba64le" if is_high_depth else "rgba").astype(np.float32)
            return torch.from_numpy(array).permute(2, 0, 1) / (65535 if is_high_depth else 255)
        frame = frame.reformat(format="yuv444p16le" if is_high_depth else "yuv444p", interpolation="POINT")
    planes = [_read_plane(frame, component.plane) for component in frame.format.components]
    bit_depth = frame.format.components[0].bits
    peak, depth_scale = 2**bit_depth - 1, 2 ** (bit_depth - 8)
    if is_full_range and not has_chroma:
        return torch.stack(planes) / peak
    luma = planes[0] / peak if is_full_range else (planes[0] - 16 * depth_scale) / (219 * depth_scale)
    if not has_chroma:
        return luma[None].clamp(0, 1)
    if matrix is None:
        raise UsageError(f"The video's color matrix (code {frame.colorspace}) is unknown. Specify --matrix.")
    cb, cr = (
        (plane - 128 * depth_scale) / (peak if is_full_range else 224 * depth_scale) for plane in planes[1:3]
    )
    red_weight, blue_weight = _LUMA_WEIGHTS[matrix]
    red_offset, blue_offset = 2 * (1 - red_weight) * cr, 2 * (1 - blue_weight) * cb
    green_offset = -(red_weight * red_offset + blue_weight * blue_offset) / (1 - red_weight - blue_weight)
    alpha_planes = [plane / peak for plane in planes[3:]]
    return torch.stack([luma + red_offset, luma + green_offset, luma + blue_offset, *alpha_planes]).clamp(
        0, 1
    )


def convert_to_yuv(pixels: torch.Tensor, pixel_format: str, matrix_code: int) -> av.VideoFrame:
    """Converts `pixels` (C, H, W) in [0, 1] to limited-range planar YUV, 4:2:0 or 4:4:4."""
    red, green, blue = pixels.expand(3, -1, -1)
    red_weight, blue_weight = _LUMA_WEIGHTS[_MATRIX_NAMES[matrix_code]]
    luma = green + red_weight * (red - green) + blue_weight * (blue - green)
    chroma = 128 + 112 * torch.stack([(blue - luma) / (1 - blue_weight), (red - luma) / (1 - red_weight)])
    if "420" in pixel_format:
        chroma = torch.nn.functional.avg_pool2d(chroma, 2)
    frame = av.VideoFrame(luma.shape[1], luma.shape[0], pixel_format)
    bit_depth = frame.format.components[0].bits
    for plane, values in zip(frame.planes, (16 + 219 * luma, *chroma), strict=True):
        samples = (values * 2 ** (bit_depth - 8)).round().numpy().astype("<u2" if bit_depth > 8 else "u1")
        padding = plane.line_size // samples.itemsize - plane.width
        plane.update(np.pad(samples, ((0, 0), (0, padding))).tobytes())
    return frame


def _read_plane(frame: av.VideoFrame, index: int) -> torch.Tensor:
    """Returns the samples of a plane as (H, W). Chroma is upsampled by repetition, as in FFmpeg.

    PyAV's `to_ndarray` supports only some planar formats, and no odd size with subsampled chroma.
    """
    plane, pixel_format = frame.planes[index], frame.format
    byte_order = ">" if pixel_format.is_big_endian else "<"
    dtype = "u1" if pixel_format.components[0].bits <= 8 else f"{byte_order}u2"
    samples = (
        np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1).view(dtype)[:, : plane.width]
    )
    if plane.line_size < 0:  # the rows are stored bottom to top
        samples = samples[::-1]
    if samples.shape != (frame.height, frame.width):
        samples = samples.repeat(4 // pixel_format.chroma_height(4), 0).repeat(
            4 // pixel_format.chroma_width(4), 1
        )
    return torch.from_numpy(samples[: frame.height, : frame.width].astype(np.float32))
