"""The clips of the page's video player. Each is a sprite sheet: one PNG of its frames, stacked vertically."""

import io
import math
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from bench.reporting.figures.scenes import (
    ERROR_COLORMAP,
    Array,
    Scene,
    convert_to_uint8,
    sample_frame_indices,
)

MAX_SIDE = 256
MIN_FRAMES = 4
MAX_FRAMES = 64
PNG_COMPRESSION_RATIO = 0.6
"""The estimated PNG size divided by the raw size, for choosing the frame count before encoding."""
ERROR_COLORS = colormaps[ERROR_COLORMAP](np.linspace(0, 1, 32), bytes=True)[:, :3]


class SpriteSheet(NamedTuple):
    title: str
    caption: str
    png: bytes
    aspect_ratio: float
    """The width of one frame divided by its height."""


class Playback(NamedTuple):
    """The clips of one scene (one task, video and seed), which play in sync."""

    title: str
    frames: list[int]
    pairs: list[tuple[SpriteSheet, SpriteSheet]]
    """The ground truth and the measurements, then each estimate and its error map."""
    error_scale: float
    """The absolute error at which the error maps saturate."""
    notes: list[str]


def make_playback(scene: Scene, byte_budget: float) -> Playback:
    """Encodes as many frames as fit in about `byte_budget` bytes, between `MIN_FRAMES` and `MAX_FRAMES`."""
    frame_count, channel_count, height, width = scene.shape
    stride = _compute_stride(height, width)
    # An error map compresses to about half the size of one channel.
    pair_bytes = PNG_COMPRESSION_RATIO * (channel_count + 0.5) * height * width / stride**2
    # There is one pair for each method (`scene.rows`). The ground truth and measurements count as two more.
    budgeted_frame_count = int(byte_budget / (pair_bytes * (len(scene.rows) + 2)))
    frames = sample_frame_indices(frame_count, min(MAX_FRAMES, max(MIN_FRAMES, budgeted_frame_count)))
    truth = _subsample_pixels(scene.load_shared_array("truth")[frames])
    measurements, caption = scene.make_measurement_images(frames)
    pairs = [
        (
            _encode_frames("Ground truth", "", truth),
            _encode_frames("Measurements", caption, _subsample_pixels(measurements)),
        )
    ]
    for row in scene.rows:
        estimate = _subsample_pixels(scene.load_estimate(row)[frames])
        error = scene.compute_error_maps(estimate, truth)
        pairs.append((_encode_frames(*scene.format_caption(row), estimate), _encode_error_maps(error)))
    notes = [f"{len(frames)} of the {frame_count} frames are shown."] if len(frames) < frame_count else []
    if stride > 1:
        notes.append(f"Frames are subsampled by a factor of {stride} in height and width.")
    return Playback(scene.title, frames, pairs, scene.error_scale, notes + scene.notes)


def _compute_stride(height: int, width: int) -> int:
    return math.ceil(max(height, width) / MAX_SIDE)


def _subsample_pixels(frames: Array) -> Array:
    """Reduces (T, C, H, W) to at most `MAX_SIDE` pixels a side. Averaging instead would hide noise."""
    stride = _compute_stride(*frames.shape[2:])
    return frames[:, :, ::stride, ::stride]


def _encode_frames(title: str, caption: str, frames: Array) -> SpriteSheet:
    sheet = np.concatenate(convert_to_uint8(frames))
    image = Image.fromarray(sheet[..., 0] if sheet.shape[2] == 1 else sheet)
    return _encode_sheet(title, caption, image, len(frames))


def _encode_error_maps(error: Array) -> SpriteSheet:
    """Encodes `error` (T, H, W) with `ERROR_COLORS`, which saturate at 1."""
    color_indices = (error.clip(0, 1) * (len(ERROR_COLORS) - 1)).round().astype(np.uint8)
    image = Image.fromarray(np.concatenate(color_indices))
    image.putpalette(ERROR_COLORS.tobytes())
    return _encode_sheet("Error", "", image, len(error))


def _encode_sheet(title: str, caption: str, image: Image.Image, frame_count: int) -> SpriteSheet:
    stream = io.BytesIO()
    image.save(stream, "png")
    return SpriteSheet(title, caption, stream.getvalue(), image.width * frame_count / image.height)
