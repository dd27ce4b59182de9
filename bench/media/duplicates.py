"""Detects frames outside the test window that duplicate a test frame, even after lossy compression.

The test window holds the frames that are reconstructed and scored. A method may train on the other (spare)
frames, so a duplicate among them would leak the ground truth.

A small distance does not identify a repeat, since all frames of a static camera are close. Instead, a repeat
is much closer to its original than to the frames next to that original. With d(i, j) the squared distance
between frames i and j, and sums over all pairs (i, j) at one time offset:

    alignment ratio = Σ d(i, j) / min(Σ d(i, j - 1), Σ d(i, j + 1))

A ratio below the applicable limit marks all of those pairs as repeats.
"""

from bisect import bisect
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F

from bench.utils.hashing import hash_array

THUMBNAIL_SIZE = 64
"""Frames are compared at no more than this height and width."""
MAX_EDGE_FRAMES = 256
"""Only this many frames at each end of the window are compared with all frames, to bound time and memory."""
MAX_SINGLE_FRAME_RATIO = 0.08
"""Two frames are copies if their squared distance is below this fraction of that between adjacent frames."""
MAX_LOOP_RATIO = 0.85
"""A video loops with period p if the alignment ratio at offset p is below this limit over two or more cycles.
"""
MAX_RATIO_ACROSS_CUT = 0.6
"""The alignment ratio limit for `MIN_PAIR_COUNT_ACROSS_CUT` or more pairs that a shot cut separates."""
MIN_PAIR_COUNT_ACROSS_CUT = 3
MIN_CUT_STEP_RATIO = 3
"""A shot cut is a step between frames whose squared distance is this many times that of both adjacent steps.
"""
MAX_RATIO_BY_PAIR_COUNT = {1: 0.0, 4: 0.15, 16: 0.2, 32: 0.35, 64: 0.45, 128: 0.65}
"""The alignment ratio limit for any other offset, interpolated by the number of frame pairs.

Fewer pairs have a stricter limit, because periodic motion, such as hand waving in the KTH data set, aligns
for a few frames without being a repeat.
"""


def drop_repeated_frames(window: torch.Tensor, candidates: Mapping[int, torch.Tensor]) -> torch.Tensor:
    """Concatenates, in their given order, the `candidates` that repeat no frame of `window` (T, C, H, W).

    Each candidate is (1, C, H, W). Its key is its distance in frames from the window, negative before it.
    """
    if not candidates:
        return window[:0].clone()
    offsets = sorted(candidates)
    batches = [candidates[offset] for offset in offsets]
    start = bisect(offsets, 0)
    batches.insert(start, window)
    is_repeat = dict(
        zip(offsets, _find_repeats(_make_thumbnails(batches), start, start + len(window)), strict=True)
    )
    test_hashes = {hash_array(frame) for frame in window.split(1)}
    retained = [
        frame
        for offset, frame in candidates.items()
        if not is_repeat[offset] and hash_array(frame) not in test_hashes
    ]
    return torch.cat([window[:0], *retained])


def _find_repeats(thumbnails: torch.Tensor, start: int, stop: int) -> list[bool]:
    """Returns whether each frame outside `thumbnails[start:stop]` repeats a frame inside it."""
    frame_count = len(thumbnails)
    # In every matrix below, columns are all frames, and rows omit the middle of a long window.
    columns = torch.arange(frame_count)
    rows = columns[(columns < start + MAX_EDGE_FRAMES) | (columns >= stop - MAX_EDGE_FRAMES)]
    is_test_column = (columns >= start) & (columns < stop)
    is_spare_row = ~is_test_column[rows]
    distances = torch.cdist(thumbnails[rows], thumbnails).square()

    # A single copied frame is far closer to its original than to its own neighbors.
    adjacent_distances = F.pad(thumbnails.diff(dim=0).square().sum(1), (1, 1))
    motion = torch.maximum(adjacent_distances[:-1], adjacent_distances[1:])
    matches = distances < MAX_SINGLE_FRAME_RATIO * torch.minimum(motion[rows, None], motion)

    # A replay has a constant difference of frame indices, and a reversed replay a constant sum.
    lags, index_sums = rows[:, None] - columns, rows[:, None] + columns
    all_pairs, test_pairs = lags > 1, (lags.abs() > 1) & is_spare_row[:, None] & is_test_column
    for offsets, selected in (
        (lags.abs(), all_pairs),
        (lags + frame_count, test_pairs),
        (index_sums, all_pairs),
        (index_sums, test_pairs),
    ):
        ratios, pair_counts = _compute_alignment_ratios(distances, offsets, selected)
        max_ratios = np.interp(
            pair_counts, list(MAX_RATIO_BY_PAIR_COUNT), list(MAX_RATIO_BY_PAIR_COUNT.values())
        )
        matches |= (ratios < torch.from_numpy(max_ratios))[offsets]

    # A short replay is tested again within each shot, because it may be spliced in between two cuts.
    is_cut = adjacent_distances[1:-1] > MIN_CUT_STEP_RATIO * torch.maximum(
        adjacent_distances[:-2], adjacent_distances[2:]
    )
    shots = F.pad(is_cut.cumsum(0), (1, 0))
    is_across_cut = shots[rows, None] != shots
    _, shot_ranks = shots[rows, None].unique(return_inverse=True)
    for offsets in (lags + frame_count, index_sums):
        shot_offsets = offsets + 2 * frame_count * shot_ranks
        ratios, pair_counts = _compute_alignment_ratios(distances, shot_offsets, test_pairs & is_across_cut)
        matches |= ((ratios < MAX_RATIO_ACROSS_CUT) & (pair_counts >= MIN_PAIR_COUNT_ACROSS_CUT))[
            shot_offsets
        ]

    # In a loop, every multiple of the period is a repeat.
    ratios, _ = _compute_alignment_ratios(distances, lags, all_pairs)
    for period in (ratios[: frame_count // 2 + 1] < MAX_LOOP_RATIO).nonzero():
        matches |= lags % period == 0
    return matches[is_spare_row][:, is_test_column].any(1).tolist()


def _make_thumbnails(batches: list[torch.Tensor]) -> torch.Tensor:
    """Returns one row per frame, with the temporal mean removed to keep float32 distances accurate."""
    height, width = batches[0].shape[2:]
    size = min(height, THUMBNAIL_SIZE), min(width, THUMBNAIL_SIZE)
    thumbnails = torch.cat([F.adaptive_avg_pool2d(batch, size).flatten(1) for batch in batches])
    return thumbnails.sub_(thumbnails.mean(0))


def _compute_alignment_ratios(
    distances: torch.Tensor, offsets: torch.Tensor, selected: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the alignment ratio and the pair count of each offset, over the `selected` frame pairs."""
    previous_distances = torch.cat([distances[:, 1:2], distances[:, :-1]], 1)
    following_distances = torch.cat([distances[:, 1:], distances[:, -2:-1]], 1)
    indices, offset_count = offsets[selected], int(offsets.max()) + 1
    aligned, *shifted = (
        indices.bincount(values[selected], offset_count)
        for values in (distances, previous_distances, following_distances)
    )
    return aligned / torch.minimum(*shifted), indices.bincount(minlength=offset_count)
