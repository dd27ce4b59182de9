"""Format-independent types for a decoded frame and for a sequence of frames."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch

from bench.utils.errors import UsageError


class Frame(NamedTuple):
    """One decoded image and the properties of its storage format."""

    pixels: torch.Tensor
    """Float32 (C, H, W) in display orientation. With 2 or 4 channels, the last is alpha."""
    name: str
    """Identifies the frame in error messages."""
    white_level: int | None = 1
    """The divisor that was applied to the stored values. None if the dtype defines none, as for floats."""
    display_size: tuple[int, int] | None = None
    """(height, width) after scaling to square pixels. None means the stored size."""
    is_lossy: bool = False
    """Whether the codec may have added chroma noise."""
    has_fixed_white_level: bool = False
    """Whether the format defines the white level, so that `--white` cannot override it."""

    @property
    def size(self) -> tuple[int, int]:
        """The stored (height, width)."""
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def pixel_aspect_ratio(self) -> Fraction:
        """The width of a pixel divided by its height."""
        height, width = self.display_size or self.size
        return Fraction(width * self.size[0], height * self.size[1])


type LazyFrame = Callable[[], Frame]
"""A function that loads a frame. Readers yield these, so that unused frames are never converted."""


@dataclass(frozen=True)
class FrameSource:
    """A sequence of frames that can be iterated repeatedly."""

    name: str
    """Identifies the source in error messages."""
    iterate_frames: Callable[[], Iterator[LazyFrame]]
    """Returns a new iterator that starts at the first frame."""
    count_frames: Callable[[], int]
    """Returns the approximate frame count, without decoding frames or relying on a video's header."""
    get_frame_rate: Callable[[], Fraction | None] = lambda: None
    """Returns the mean number of frames per second, if known. This may decode every frame."""
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """Named arrays that accompany the frames, such as the masks of snapshot compressive imaging."""


def make_frame(array: np.ndarray, name: str, is_lossy: bool = False) -> Frame:
    """Converts `array`, (H, W) or (H, W, C), to a Frame. uint8 and uint16 are scaled to [0, 1]."""
    white_level = {"u1": 255, "u2": 65535, "b1": 1}.get(array.dtype.str[1:])
    with np.errstate(over="ignore"):
        pixels = torch.from_numpy(np.array(np.atleast_3d(array), np.float32, order="C")).permute(2, 0, 1)
    return Frame(pixels / white_level if white_level else pixels, name, white_level, is_lossy=is_lossy)


def apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Rotates and flips `array` (H, W, ...) according to a TIFF or EXIF orientation tag, 1 to 8.

    This serves 16-bit color and floating-point images, which Pillow's `exif_transpose` cannot represent.
    """
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return array[::row_step, ::column_step]


def composite_alpha(frame: Frame, background: str | None = None) -> Frame:
    """Returns `frame` without its alpha channel.

    `background` is "black", "white" or "ignore". If it is None, alpha must be constant, or the colors must
    already be composited onto black or white; otherwise UsageError is raised.
    """
    if len(frame.pixels) in (1, 3):
        return frame
    colors, alpha = frame.pixels[:-1], frame.pixels[-1:]
    if background == "ignore" or (alpha.min() == alpha.max() and (background is None or alpha.min() >= 1)):
        return frame._replace(pixels=colors)
    peak = 255 if alpha.max() > 1 else 1
    for background_level in {None: (0, peak), "black": (0,), "white": (peak,)}[background]:
        composite = torch.lerp(torch.full_like(colors, background_level), colors, alpha / peak)
        if background or (composite - colors).abs().max() <= peak / 255:
            return frame._replace(pixels=composite)
    raise UsageError(
        f"{frame.name} is partly transparent, so its colors depend on the background. "
        "Specify --background black, white or ignore."
    )
