"""The frames and the magnified region that a frame figure shows.

A `Scene` is the stored arrays of one task, video and seed, with one of its `rows` for each method.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from bench.reporting.figures.scenes import Array, Scene
from bench.utils.errors import UsageError
from bench.utils.labels import split_list
from bench.utils.names import resolve_name

MAX_FRAMES = 16
Integers = str | Iterable[int]
CropOption = Integers | Iterable[str] | Mapping[str, Integers] | None
"""One crop for all videos, texts of the form `[VIDEO=]LEFT,TOP,SIDE`, or a crop for each video."""


class Crop(NamedTuple):
    """A square region of a frame, in pixels."""

    left: int
    top: int
    side: int


def parse_integers(flag: str, value: Integers) -> list[int]:
    try:
        return [int(item) for item in (split_list(value) if isinstance(value, str) else value)]
    except (TypeError, ValueError):
        raise UsageError(f"Expected integers for {flag}, got '{value}'.") from None


def parse_crops(option: CropOption, videos: Sequence[str], rename: Callable[[str], str]) -> dict[str, Crop]:
    """Returns the crop of each of `videos` that `option` gives one. `rename` maps its names to `videos`."""
    if option is None or isinstance(option, Mapping):
        pairs: list[tuple[str, Integers]] = list((option or {}).items())
    else:
        items = [option] if isinstance(option, str) else list(option)
        if all(isinstance(item, str) for item in items):
            pairs = [
                (video.strip(), text) for video, _, text in (str(item).rpartition("=") for item in items)
            ]
        else:
            pairs = [("", cast(list[int], items))]
    crops: dict[str, Crop] = {}
    for name, value in sorted(pairs, key=lambda pair: bool(pair[0])):  # a named crop takes precedence
        if len(numbers := parse_integers("--crop", value)) != 3:
            raise UsageError(f"Expected --crop [VIDEO=]LEFT,TOP,SIDE in pixels, got '{value}'.")
        targets = [resolve_name("video in --crop", rename(name), videos)] if name else videos
        crops |= dict.fromkeys(targets, Crop(*numbers))
    return crops


def validate_frames_and_crop(scene: Scene, frames: Sequence[int] | None, crop: Crop | None) -> None:
    """Raises `UsageError` unless `frames` and `crop` lie inside the clip of `scene`."""
    frame_count, _, height, width = scene.shape
    if frames is not None and not 0 < len(frames) <= MAX_FRAMES:
        raise UsageError(f"--frames takes 1 to {MAX_FRAMES} indices, got {len(frames)}.")
    if frames is not None and not 0 <= min(frames) <= max(frames) < frame_count:
        raise UsageError(
            f"--frames is out of range: '{scene.video}' has frames 0 to {frame_count - 1}. "
            "Change it, or select other --videos."
        )
    if crop and not (
        crop.side > 0 and 0 <= crop.left <= width - crop.side and 0 <= crop.top <= height - crop.side
    ):
        raise UsageError(
            f"--crop does not lie inside '{scene.video}', which is {width} wide and {height} high."
        )


def find_default_crop(scene: Scene, frames: Sequence[int]) -> Crop:
    """Returns the square, of side `min(H, W) // 3`, in which the estimates of `frames` differ most.

    That is where their squared deviation from their median is largest. Each method's deviation is scaled to
    the same total, so that one poor method does not decide alone. If there is only one estimate, or all are
    equal, the square is where the ground truth has the largest total variation.
    """
    estimates = np.stack([scene.load_estimate(row)[frames].clip(0, 1) for row in scene.rows])
    deviations = ((estimates - np.median(estimates, 0)) ** 2).sum((1, 2), np.float64)
    weights = (deviations / np.maximum(deviations.sum((1, 2), keepdims=True), 1e-12)).sum(0)
    if not weights.any():
        truth = scene.load_shared_array("truth")[frames]
        vertical, horizontal = (np.diff(truth, axis=axis, append=truth.take([-1], axis)) for axis in (2, 3))
        weights = (np.abs(vertical) + np.abs(horizontal)).sum((0, 1))
    return _find_largest_sum(weights)


def _find_largest_sum(weights: Array) -> Crop:
    """Returns the square with the largest sum of `weights` (H, W), using a summed-area table."""
    side = max(1, min(weights.shape) // 3)
    integral = np.pad(np.cumsum(np.cumsum(weights, 0, np.float64), 1), ((1, 0), (1, 0)))
    sums = (
        integral[side:, side:] - integral[:-side, side:] - integral[side:, :-side] + integral[:-side, :-side]
    )
    top, left = np.unravel_index(sums.argmax(), sums.shape)
    return Crop(int(left), int(top), side)
