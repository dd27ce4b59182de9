"""Streaming access to real measurements, with their masks and intensity scale."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F

from bench.core.bayer import make_color_filter
from bench.core.clip import Window, crop_and_resize_frames
from bench.media.frame import Frame, FrameSource
from bench.media.frame_validator import FrameValidator
from bench.media.read_options import ReadOptions
from bench.utils.errors import UsageError


class Measurement(NamedTuple):
    """One measured frame, or one coded snapshot: the sum of `span` masked frames."""

    y: torch.Tensor
    """(C, H, W), and 0 where nothing is measured."""
    mask: torch.Tensor
    """(span, 1, H, W), or (span, C, H, W) for a Bayer mosaic: the weight of each frame in `y`."""


class Recording:
    """A sequence of measurements. Each pass reads the source again, so memory does not grow with its length.

    The constructor validates every frame. Set `masks`, if there are any, and then call `calibrate`.

    Args:
        source: The stored measurements.
        options: How to interpret the source.
        window: The measurements to use, and their channel count.
        span: The number of frames that each measurement sums.
    """

    is_coded = False
    """Whether the measurements are coded snapshots."""
    masks: torch.Tensor | None = None
    """(N, 1, H, W). Frame t of the source uses mask t modulo N."""
    color_filter: torch.Tensor | None = None
    """(3, H, W), if the source is a Bayer mosaic."""

    def __init__(self, source: FrameSource, options: ReadOptions, window: Window, span: int = 1) -> None:
        self.source, self.options, self.window, self.span = source, options, window, span
        self._validator = FrameValidator(source.name, window, options)
        measurement_count = sum(1 for _ in self._iterate_frames())
        self._validator.check_frame_count()
        self.first_frame = self._validator.first_frame
        self.shape = (measurement_count * span, self._validator.channel_count, *self.first_frame.size)
        """(T, C, H, W) of the video to reconstruct."""
        self.intensity_scale = 1.0
        self.missing_pixel_count = 0
        self.messages: list[str] = []
        """Log lines that state which arrays, masks and white level (the stored value of white) are used."""

    def calibrate(self) -> None:
        """Sets `missing_pixel_count`, `intensity_scale` and `intensity_range` from one pass over the data.

        `intensity_range` spans the mask-weighted means of 4x4 blocks, which vary less with noise than pixels.
        """
        minimum, maximum = math.inf, -math.inf
        for y, mask in self.iterate_measurements():
            self.missing_pixel_count += int((~mask.any(0)).sum())
            block_weights = F.avg_pool2d(mask.sum(0), 4, ceil_mode=True)
            is_measured = block_weights[0] > block_weights.max() / 8
            if is_measured.any():
                means = (F.avg_pool2d(y, 4, ceil_mode=True) / block_weights)[:, is_measured]
                minimum, maximum = min(minimum, float(means.min())), max(maximum, float(means.max()))
        if minimum > maximum:
            raise UsageError(f"Every pixel of '{self.source.name}' is missing or NaN.")
        self.intensity_scale = self._compute_intensity_scale((minimum, maximum))
        self.intensity_range = self.intensity_scale * minimum, self.intensity_scale * maximum

    def set_bayer_pattern(self, pattern: str) -> None:
        """Reads the single channel as a mosaic of a color video. Call this after `calibrate`."""
        frame_count, channel_count, height, width = self.shape
        if channel_count != 1:
            raise UsageError(f"--bayer needs a single-channel mosaic, but '{self.source.name}' is in color.")
        self.color_filter = make_color_filter(pattern, (height, width))
        self.shape = frame_count, 3, height, width
        self.messages.append(f"Bayer pattern: {pattern}.")

    @property
    def bit_depth(self) -> int:
        """The input's bits per sample, limited to 8 to 16. Floating-point data in [0, 1] counts as 8 bits."""
        dtype_maximum = self.first_frame.white_level
        white_level = (dtype_maximum or 1) / self.intensity_scale
        return min(16, max(8, round(min(white_level, dtype_maximum or white_level)).bit_length()))

    def iterate_measurements(self) -> Iterator[Measurement]:
        """Yields the measurements on a [0, 1] intensity scale, with non-finite pixels masked."""
        for measurement in self._read_measurements(1):
            if self.color_filter is None:
                yield measurement
            else:
                yield Measurement(*(values * self.color_filter for values in measurement))

    def iterate_planes(self, step: int) -> Iterator[Measurement]:
        """Yields every `step`-th measurement, with a mosaic split into four channels of half its size."""
        height, width = (length // 2 * 2 for length in self.shape[2:])
        for measurement in self._read_measurements(step):
            if self.color_filter is None:
                yield measurement
            else:
                yield Measurement(*(F.pixel_unshuffle(x[..., :height, :width], 2) for x in measurement))

    def _read_measurements(self, step: int) -> Iterator[Measurement]:
        for index, frame in self._iterate_frames(step):
            y = crop_and_resize_frames(frame.pixels[None], None, self._validator.channel_count)[0]
            mask = y.isfinite().all(0)[None, None].float()
            if self.masks is not None:
                mask = mask * self.masks[(index * self.span + torch.arange(self.span)) % len(self.masks)]
            # `y / (1 / scale)` rounds as `bench run` does in `windowing._scale_pixels`; `y * scale` does not.
            yield Measurement(torch.where(mask.any(0), y / (1 / self.intensity_scale), 0), mask)

    def _iterate_frames(self, step: int = 1) -> Iterator[tuple[int, Frame]]:
        """Yields every `step`-th stored frame of the window, with its index in the source."""
        stop = None if self.window.frames is None else self.window.start + self.window.frames
        for index, lazy_frame in islice(
            enumerate(self.source.iterate_frames()), self.window.start, stop, step
        ):
            yield index, self._validator.load_frame(lazy_frame)

    def _compute_intensity_scale(self, value_range: tuple[float, float]) -> float:
        return self._validator.compute_intensity_scale(value_range, is_noisy=True)

    def __str__(self) -> str:
        frame_count, channel_count, height, width = self.shape
        text = f"{frame_count} {'gray' if channel_count == 1 else 'color'} frames of {height}x{width}"
        if self.is_coded:
            return f"{text} from {frame_count // self.span} snapshot(s) of {self.span}"
        missing_fraction = self.missing_pixel_count / (frame_count * height * width)
        return f"{text}, {missing_fraction:.1%} missing" if missing_fraction else text
