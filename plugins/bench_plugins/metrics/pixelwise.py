"""Metrics that are closed-form functions of the pixels."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor

import bench


@dataclass(frozen=True)
class LumaPsnr:
    """The mean of the frames' PSNRs at peak 1, on BT.601 luma: Y = 0.299 R + 0.587 G + 0.114 B."""

    higher_is_better: ClassVar[bool] = True
    on_request: ClassVar[bool] = True

    luma_range: Literal["full", "limited"] = "full"
    """`limited` maps Y to 16 to 235 of 255, as MATLAB's rgb2ycbcr does, which adds 1.32 dB."""

    def score(self, truth: Tensor, estimate: Tensor) -> float:
        scale = 219 / 255 if self.luma_range == "limited" else 1  # the offset of 16 cancels in the error
        truth, estimate = (scale * bench.conform(frames, None, 1) for frames in (truth, estimate))
        return bench.compute_psnr_frames(truth.numpy(), estimate.numpy())


@dataclass(frozen=True)
class TemporalError:
    """The RMS error of the differences between consecutive frames, which measures flicker and lost motion."""

    higher_is_better: ClassVar[bool] = False
    on_request: ClassVar[bool] = True

    def score(self, truth: Tensor, estimate: Tensor) -> float:
        if len(truth) < 2:
            raise ValueError("A difference between frames requires at least 2 frames, got 1")
        return float((estimate - truth).diff(dim=0).square().mean().sqrt())
