"""Recordings of coded snapshots: the order of their masks, and their white level.

The white level of snapshots is the stored value that one white frame adds where its mask is 1.
The CACTI convention, from the toolbox of that name, scales 8-bit snapshots as `meas / 255 * span / 2`.
"""

import math
from collections.abc import Iterator

import torch

from bench.commands.reconstruct.mask_matching import select_masks
from bench.commands.reconstruct.recording import Recording
from bench.media.intensity_range import compute_intensity_scale
from bench.utils.errors import UsageError
from bench.utils.log import log


class SnapshotRecording(Recording):
    """Measurements that each sum `span` masked frames. Call `assign_masks` before `calibrate`."""

    is_coded = True
    masks: torch.Tensor

    def assign_masks(self, masks: torch.Tensor, is_span_explicit: bool) -> None:
        """Sets `self.masks` to all `masks` (N, 1, H, W) or to the first `span`, whichever fits the data."""
        if masks.shape[2:] != self.first_frame.size:
            raise UsageError(
                f"The masks are {tuple(masks.shape[2:])} but the snapshots are {self.first_frame.size}."
            )
        snapshots = ((index, values.mean(0)) for index, values in self._iterate_stored_values())
        self.masks, is_conclusive = select_masks(
            self.source.name, snapshots, masks, self.span, is_span_explicit
        )
        if len(masks) == self.span:
            return
        if not is_conclusive and len(masks) == self.source.count_frames() * self.span:
            self.masks = masks  # one mask per frame
        if len(self.masks) == len(masks):
            message = f"Cycling through all {len(masks)} masks, {self.span} per snapshot."
        else:
            message = f"Using the first {self.span} of {len(masks)} masks for every snapshot."
        if is_conclusive:
            self.messages.append(message)
        else:
            log.warning(
                "%s The measurements neither confirm nor contradict this. To override it, provide exactly %d "
                "masks, or one per frame.",
                message,
                self.span,
            )

    def _iterate_stored_values(self) -> Iterator[tuple[int, torch.Tensor]]:
        """Yields each snapshot's index and its values (C, H, W) in stored units. Infinities become NaN."""
        for index, frame in self._iterate_frames():
            yield (
                index,
                frame.pixels.nan_to_num(math.nan, math.nan, math.nan) * (self.first_frame.white_level or 1),
            )

    def _compute_intensity_scale(self, value_range: tuple[float, float]) -> float:
        """Returns the factor that scales one frame to [0, 1], which a snapshot's dtype does not define."""
        is_integer_valued, maximum = True, 0.0
        for values in (values.nan_to_num() for _, values in self._iterate_stored_values()):
            is_integer_valued &= bool(self.first_frame.white_level) or torch.equal(values, values.round())
            maximum = max(maximum, round(float(values.max()), 3))
        white = self.options.white or self._infer_camera_white_level(is_integer_valued, maximum)
        dtype_scale = self.first_frame.white_level or 1
        stored_range = value_range[0] * dtype_scale, value_range[1] * dtype_scale
        scale = compute_intensity_scale(
            f"{self.source.name}, for each frame", None, stored_range, white, is_noisy=True
        )
        if white is None:
            self.messages.append(f"Snapshots are read as sums of masked frames, with --white {1 / scale:g}.")
            if self.span > 1 and 0 < maximum <= 1 / scale:
                log.warning(
                    "The snapshots in '%s' are read as sums of %d frames, but none exceeds the white level "
                    "of one frame. Specify --white %g if they are means, or --white %g for a dark scene.",
                    self.source.name,
                    self.span,
                    1 / scale / self.span,
                    1 / scale,
                )
        return dtype_scale * scale

    def _infer_camera_white_level(self, is_integer_valued: bool, maximum: float) -> float | None:
        """Returns the white level of a camera's snapshots, or None if the snapshots are unscaled sums.

        A simulated sum under calibrated (fractional) masks is not integer-valued. Integer values therefore
        indicate a sensor's output, even in a floating-point array: published recordings are MATLAB doubles.
        """
        name, span, dtype_maximum = self.source.name, self.span, self.first_frame.white_level
        if span == 1:
            return None
        if is_integer_valued and _are_masks_calibrated(self.masks):
            if dtype_maximum not in (None, 255) or maximum > 255:
                raise UsageError(
                    f"'{name}' has integer snapshots of more than 8 bits, whose scale is unknown. Give "
                    f"--white: 255 for a sum of 8-bit frames, or for a sensor with maximum M, M / {span} for "
                    f"the mean of the masked frames and 2 * M / {span} for the CACTI convention."
                )
            self.messages.append(
                "8-bit snapshots with calibrated masks: using the CACTI convention, "
                f"meas / 255 * {span} / 2 (--white {255 * 2 / span:g}). "
                f"For means of the masked frames, specify --white {255 / span:g}."
            )
            return 255 * 2 / span
        if dtype_maximum == 255:
            raise UsageError(
                f"'{name}' has 8-bit snapshots, whose scale is ambiguous. Specify --white {255 / span:g} if "
                f"each is the mean of its {span} masked frames, --white {255 * 2 / span:g} for the CACTI "
                f"convention (meas / 255 * {span} / 2), or --white 255 if it is their sum."
            )
        return None


def _are_masks_calibrated(masks: torch.Tensor) -> bool:
    """Returns whether `masks` contain measured transmittances instead of a binary or integer code."""
    is_intermediate = (masks > masks.min()) & (masks < masks.max())
    return bool((is_intermediate & (masks != masks.round())).any())
