"""The Clip type, the window that selects frames from a video, and frame resizing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from bench.core.operator import Shape
from bench.utils import limits
from bench.utils.errors import UsageError
from bench.utils.hashing import hash_array, hash_json


@dataclass(frozen=True)
class Clip:
    """A video in memory.

    Arrays and tensors are accepted. Frames are converted to float32 on the CPU, and uint8 is divided by 255.
    """

    frames: torch.Tensor
    """(T, C, H, W) in [0, 1], with 1 or 3 channels."""
    spare: torch.Tensor | None = None
    """Frames (N, C, H, W) of the same video that are not in `frames`, on which a method may train."""
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """Named arrays that are passed to the task, such as the `mask` of snapshot compressive imaging."""
    source_digest: str | None = None
    """Hash of the window's pixels before resizing and gray conversion. Set when a clip is loaded."""
    source_size: tuple[int, int] | None = None
    """The stored (height, width) if the frames were upscaled from it, otherwise None."""
    frame_digests: tuple[str, ...] | None = None
    """The hash of each frame before resizing and gray conversion. Set when a clip is loaded."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", _convert_frames(self.frames))
        object.__setattr__(
            self, "extras", {name: torch.as_tensor(array) for name, array in self.extras.items()}
        )
        if self.spare is not None:
            spare = _convert_frames(self.spare)
            if spare.shape[1:] != self.shape[1:]:
                raise UsageError(
                    f"Expected spare frames with (C, H, W) = {self.shape[1:]}, got {tuple(spare.shape[1:])}."
                )
            object.__setattr__(self, "spare", spare)

    @property
    def shape(self) -> Shape:
        """(T, C, H, W)."""
        frame_count, channel_count, height, width = self.frames.shape
        return frame_count, channel_count, height, width

    def get_source_digest(self) -> str:
        """Returns `source_digest`, or the equivalent digest of `frames` if it is not set."""
        return self.source_digest or hash_json(*map(hash_frame, self.frames))


def hash_frame(pixels: torch.Tensor) -> str:
    """Hashes a frame (C, H, W) in [0, 1], quantized to 8 bits. Gray frames hash alike for C = 1 and 3."""
    levels = (pixels * 255).clamp_(0, 255).round_().byte()
    is_gray = all(torch.equal(levels[0], channel) for channel in levels[1:])
    return hash_array(levels[:1] if is_gray else levels)


def _convert_frames(array: object) -> torch.Tensor:
    frames = (
        array.detach().cpu()
        if isinstance(array, torch.Tensor)
        else torch.from_numpy(np.array(array, order="C"))
    )
    if frames.ndim != 4 or frames.shape[1] not in (1, 3):
        raise UsageError(f"Expected frames (T, C, H, W) with 1 or 3 channels, got {tuple(frames.shape)}.")
    frames = frames / 255 if frames.dtype == torch.uint8 else frames.float()
    if frames.numel() and not (frames.min() >= 0 and frames.max() <= 1):
        raise UsageError(f"Expected values in [0, 1], got {frames.min():g} to {frames.max():g}.")
    return frames.contiguous()


@dataclass(frozen=True)
class Window:
    """The frames to read from a video, and their output format."""

    size: tuple[int, int] | None = (64, 64)
    """Output (height, width), or None for the native size."""
    frames: int | None = 32
    """Number of frames, or None for all frames from `start` on."""
    start: int = 0
    """Index of the first frame."""
    channels: int | None = None
    """1 for gray, 3 for RGB, or None to detect it from the video."""
    has_default_size: bool = False
    """Whether `size` is the default, not set by a flag, label or suite. A default size never upscales."""
    has_default_frames: bool = False
    """Whether `frames` is the default, not set by a flag, label or suite."""


def conform(frames: torch.Tensor, size: tuple[int, int] | None, channels: int | None) -> torch.Tensor:
    """Crops, resizes and converts frames in the same way as `--size`, `--gray` and `--color`.

    Args:
        frames: (T, C, H, W) with 1 or 3 channels.
        size: Output (height, width), or None to keep the size. The largest center crop with this aspect
            ratio is resized bilinearly, with antialiasing.
        channels: 1 for gray (BT.601 luma), 3 for RGB, or None to keep the channel count.

    Returns:
        A contiguous tensor (T, channels, height, width), clamped to [0, 1].
    """
    return crop_and_resize_frames(frames, size, channels).clamp(0, 1).contiguous()


def crop_and_resize_frames(
    frames: torch.Tensor, size: tuple[int, int] | None, channels: int | None, pixel_aspect_ratio: float = 1
) -> torch.Tensor:
    """Applies `conform` without clamping. `pixel_aspect_ratio` is an input pixel's width over its height."""
    if channels == 1 and frames.shape[1] == 3:
        red, green, blue = frames.split(1, dim=1)
        frames = green + 0.299 * (red - green) + 0.114 * (blue - green)  # exact where the three are equal
    height, width = frames.shape[-2:]
    if size is not None:
        limits.check_clip_size(len(frames), frames.shape[1], *size)
        crop_height = max(1, min(height, round(width * pixel_aspect_ratio * size[0] / size[1])))
        crop_width = max(1, min(width, round(height / pixel_aspect_ratio * size[1] / size[0])))
        top, left = (height - crop_height) // 2, (width - crop_width) // 2
        frames = frames[..., top : top + crop_height, left : left + crop_width]
        if (crop_height, crop_width) != size:
            frames = torch.nn.functional.interpolate(
                frames.contiguous(), size, mode="bilinear", antialias=True
            )
    return frames.expand(-1, channels or -1, -1, -1)
