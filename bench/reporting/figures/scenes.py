"""Scenes. A scene is the stored ground truth, measurements and estimates of one task, video and seed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.reporting import notes
from bench.reporting.figures.charts import MAX_SERIES
from bench.reporting.grouping import group_by_task_and_video, select_common_seed, select_seed
from bench.reporting.metric_columns import MetricColumn
from bench.store.records import CellRecord
from bench.store.results import load_array
from bench.store.rows import Row

Array = NDArray[Any]
ERROR_COLORMAP = "inferno"
ERROR_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Scene:
    """The cells of one task, video and seed whose arrays are stored."""

    rows: list[Row]
    """One cell for each method."""
    omission_notes: list[str]
    """Notes on the methods that are not in `rows`."""
    value_notes: list[str]
    metric: MetricColumn
    """The score that appears in the captions."""

    @property
    def notes(self) -> list[str]:
        return self.omission_notes + self.value_notes

    @property
    def video(self) -> str:
        return self.rows[0].key.video

    @property
    def title(self) -> str:
        key = self.rows[0].key
        return f"{key.task} / {key.video} / seed {key.seed}"

    @property
    def shape(self) -> list[int]:
        """The clip's (T, C, H, W)."""
        return self.rows[0].request_entry.shape

    @property
    def _records(self) -> list[CellRecord]:
        return [row.record for row in self.rows if row.record]

    @cached_property
    def scored_frames(self) -> list[int]:
        """The indices of the ground-truth frames that are not constant (of one color, such as black)."""
        return sorted(set(range(self.shape[0])) - set(self._records[0].constant_frames))

    @cached_property
    def error_scale(self) -> float:
        """The absolute error at which all error maps saturate.

        It is the first of `ERROR_SCALES` that is at least twice the median RMSE over methods, or else the
        last.
        """
        rmse = median_low(
            math.sqrt(np.take(record.frame_mse, self.scored_frames).mean()) for record in self._records
        )
        return next((scale for scale in ERROR_SCALES if scale >= 2 * rmse), ERROR_SCALES[-1])

    def format_caption(self, row: Row) -> tuple[str, str]:
        """Returns the method's label and its score."""
        value = row.get_value(self.metric.column)
        unit = "dB" if self.metric.title.endswith("(dB)") else self.metric.title
        score = f"no {self.metric.column}" if value is None else f"{self.metric.format_value(value)} {unit}"
        return notes.format_method_label(row.key.method, [row]), score

    def load_shared_array(self, name: str) -> Array:
        """Returns `truth` or `measurements`, which are the same for all cells."""
        return load_array(self.rows[0], name, memory_map=True)

    def load_estimate(self, row: Row) -> Array:
        """Returns a memory map (T, C, H, W), so that only the frames that are used are read."""
        return load_array(row, "estimate", memory_map=True)

    def compute_error_maps(self, estimate: Array, truth: Array) -> Array:
        """Returns the absolute error (T, H, W) of frames (T, C, H, W), as a fraction of `error_scale`."""
        return np.abs(estimate.clip(0, 1) - truth).mean(1) / self.error_scale

    def make_measurement_images(self, frames: Iterable[int]) -> tuple[Array, str]:
        """Visualizes the measurements y, whatever their shape.

        Returns:
            The measurement of each of `frames` as images (len(frames), C, h, w), scaled for display in
            [0, 1], and a caption that states any reshaping or scaling.
        """
        frame_count, captions = self.shape[0], []
        y = self.load_shared_array("measurements")
        y = np.abs(y) if np.iscomplexobj(y) else y
        if y.ndim == 3 and len(y) <= frame_count and min(y.shape[1:]) > 4:  # gray images without a C axis
            y = y[:, None]
        if y.ndim != 4 or y.shape[1] not in (1, 3):
            y = y.reshape(frame_count if y.ndim > 1 and len(y) == frame_count else 1, -1)
            width = math.ceil(math.sqrt(y.shape[1]))
            y = np.pad(y, ((0, 0), (0, -y.shape[1] % width))).reshape(len(y), 1, -1, width)
            captions.append("reshaped to 2D")
        sample_stride = 1 + y.size // 100_000 * 2  # odd, so that it does not alias with an even image width
        low, high = np.quantile(y.ravel()[::sample_stride], (0.005, 0.995))
        # The range [0, 1] is kept unless y extends far outside it or would appear almost black.
        if low < -0.25 or high > 1.25 or high < 0.05:
            captions.append(f"display range {low:.3g} to {high:.3g}")
        else:
            low, high = 0, 1
        if len(y) < frame_count:
            captions.append(f"{len(y)} per {frame_count} frames")
        span = self._get_frames_per_measurement(len(y))
        return (y[[frame // span for frame in frames]] - low) / ((high - low) or 1), ", ".join(captions)

    def _get_frames_per_measurement(self, measurement_count: int) -> int:
        """Returns the number of consecutive frames that each of `measurement_count` measurements covers.

        The task's parameter `span` is used if it is consistent. Dividing the frame count can underestimate
        it, because the last measurement may cover fewer frames.
        """
        span = self._records[0].task_params.get("span")
        if isinstance(span, int) and span > 0 and math.ceil(self.shape[0] / span) == measurement_count:
            return span
        return math.ceil(self.shape[0] / measurement_count)


def find_scenes(
    rows: Iterable[Row], metric: MetricColumn, extra: str | None = None, in_table_order: bool = False
) -> list[Scene]:
    """Returns a scene for each task and video with stored arrays.

    Its cells are ordered by `metric`, best first, or with `in_table_order` as they are in `rows`.

    If `extra` is given, a scene contains only the methods that stored an array of that name in
    `Result.extras`, whether or not their estimates are stored.
    """
    array_names = "truth", "measurements", "extras" if extra else "estimate"
    scenes = []
    for group in group_by_task_and_video(rows).values():
        candidates = [row for row in group if not extra or (row.record and extra in row.record.extra_arrays)]
        stored = select_common_seed(
            row
            for row in candidates
            if row.record and all(row.store.find_array(row.record, name) for name in array_names)
        )
        if not stored:
            continue
        best = sorted(stored, key=lambda row: _get_sort_key(row, metric))[:MAX_SERIES]
        if in_table_order:
            best = [row for row in stored if row in best]
        seed = stored[0].key.seed
        scene_notes = (
            [f"The best {len(best)} of {len(stored)} methods are shown."] if len(best) < len(stored) else []
        )
        scene_notes += notes.describe_omitted_methods(
            select_seed(candidates, seed),
            (row.key.method for row in stored),
            f"no arrays stored for seed {seed}",
        )
        scenes.append(
            Scene(best, scene_notes, notes.describe_values(best, [] if extra else [metric]), metric)
        )
    return scenes


def _get_sort_key(row: Row, metric: MetricColumn) -> float:
    """Returns a key that sorts the best score first, and a missing score last."""
    if (value := row.get_value(metric.column)) is None:
        return math.inf
    return -value if metric.higher_is_better else value


def sample_frame_indices(frame_count: int, max_count: int) -> list[int]:
    """Returns up to `max_count` evenly spaced indices, from the first frame to the last."""
    return np.linspace(0, frame_count - 1, min(frame_count, max_count)).round().astype(int).tolist()


def convert_to_uint8(frames: Array) -> Array:
    """Converts (T, C, H, W) in [0, 1] to 8-bit (T, H, W, C)."""
    return (frames.clip(0, 1) * 255).round().astype(np.uint8).transpose(0, 2, 3, 1)
