"""Cosine similarity matrices over time: of a clip's frames, its measurements and methods' latent codes.

A `Scene` is the stored arrays of one task, video and seed, with one of its `rows` for each method.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bench.reporting import notes
from bench.reporting.figures.rendering import wrap_label
from bench.reporting.figures.scenes import Array, Scene, find_scenes, sample_frame_indices
from bench.reporting.selection import Selection
from bench.store.results import load_extra_arrays

MAX_FRAMES = 512


class SimilarityMatrix(NamedTuple):
    title: str
    values: Array
    """A symmetric matrix of at most `MAX_FRAMES` rows, with NaN for constant frames."""
    vector_count: int
    """The number of vectors before subsampling."""


def find_scenes_with_codes(selection: Selection) -> list[Scene]:
    """Returns the scenes with at least two frames, of the methods that return `Result.extras["codes"]`."""
    scenes = find_scenes(selection.rows, selection.ranking_metric, extra="codes")
    return [scene for scene in scenes if scene.shape[0] > 1]


def compute_cosine_similarity(array: Array) -> Array:
    """Returns the (N, N) cosine similarities of the N items of `array`. A zero vector has similarity 0."""
    vectors = array.reshape(len(array), -1).astype(np.result_type(array, np.float64))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    return (vectors @ vectors.conj().T).real


def compute_similarities(scene: Scene) -> tuple[list[SimilarityMatrix], list[str]]:
    """Returns the matrices of `scene`, and notes on the arrays and frames that they omit."""
    frame_count = scene.shape[0]
    arrays = {
        "Frames": scene.load_shared_array("truth"),
        "Measurements": scene.load_shared_array("measurements"),
    }
    for row in scene.rows:
        label = notes.format_method_label(row.key.method, [row])
        arrays[f"Codes of {label}"] = load_extra_arrays(row)["codes"]
    matrices, omissions = [], []
    for title, array in arrays.items():
        if array.ndim > 1 and array.size and len(array) <= frame_count and np.isfinite(array).all():
            indices = sample_frame_indices(len(array), MAX_FRAMES)
            values = compute_cosine_similarity(array[indices])
            if len(array) == frame_count:  # constant frames would dominate the color scale
                is_constant = ~np.isin(indices, scene.scored_frames)
                values[is_constant] = values[:, is_constant] = np.nan
            matrices.append(SimilarityMatrix(title, values, len(array)))
        else:
            omissions.append(
                f"{title}: not shown, since the array is not finite or its first axis is not time."
            )
    if len(scene.scored_frames) < frame_count:
        omissions.append("Constant frames are blank.")
    if frame_count > MAX_FRAMES:
        omissions.append(f"{MAX_FRAMES} of {frame_count} frames are compared.")
    return matrices, omissions


def draw_similarities(matrices: Sequence[SimilarityMatrix]) -> Figure:
    """Draws each matrix with its own color scale.

    A shared scale would hide the structure of the frames: their similarities are within a few percent of 1,
    whereas those of random latent codes are near 0.
    """
    column_count = len(matrices) if len(matrices) <= 5 else 4
    row_count = math.ceil(len(matrices) / column_count)
    figure = Figure(figsize=(2.6 * column_count, 2.25 * row_count), layout="constrained")
    for index, matrix in enumerate(matrices, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        end = matrix.vector_count - 0.5
        limits = min(float(np.nanmin(matrix.values, initial=1)), 0.999), 1
        image = axes.imshow(
            matrix.values, "viridis", clim=limits, extent=(-0.5, end, end, -0.5), interpolation="none"
        )
        axes.set_title(wrap_label(matrix.title, 28), fontsize=8.5)
        axes.spines[:].set_visible(False)
        axes.locator_params(nbins=4, integer=True)
        colorbar = figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)), ticks=MaxNLocator(4))
        colorbar.ax.spines[:].set_visible(False)
    return figure
