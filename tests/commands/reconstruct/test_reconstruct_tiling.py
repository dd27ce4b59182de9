"""Tiling of large clips, and blending of the tiles' estimates."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.commands.reconstruct.tiling import MAX_TILE_ELEMENTS, plan_tiles
from clips import convert_to_tensor, make_frames
from reconstruct_helpers import RECORDED_PROBLEMS, SpyMethod, reconstruct


@given(
    snapshot_count=st.integers(1, 400),
    span=st.sampled_from([1, 2, 4, 8, 50]),
    channels=st.sampled_from([1, 3]),
    size=st.tuples(st.integers(1, 4000), st.integers(1, 4000)),
)
def test_tiles_are_bounded_and_cover_the_clip(snapshot_count, span, channels, size):
    grid = plan_tiles((snapshot_count * span, channels, *size), span)
    axes = (grid.time_slices, grid.row_slices, grid.column_slices)
    max_lengths = [max(interval.stop - interval.start for interval in slices) for slices in axes]
    assert span * channels * np.prod(max_lengths) <= MAX_TILE_ELEMENTS
    for slices, length in zip(axes, (snapshot_count, *size), strict=True):
        covered = {index for interval in slices for index in range(interval.start, interval.stop)}
        assert covered == set(range(length))


@pytest.mark.parametrize(("frame_count", "piece"), [(7, "3x20x32"), (2, "1x20x32"), (12, "11x31x47")])
def test_tile_weights_sum_to_one(frame_count, piece):
    frames = convert_to_tensor(make_frames(frame_count))
    torch.testing.assert_close(reconstruct(frames, piece=piece, sigma=0), frames)
    assert len(RECORDED_PROBLEMS) >= 8


@pytest.mark.parametrize(("shape", "axis", "overlap"), [((1, 1, 20, 300), 3, 24), ((40, 1, 20, 20), 0, 4)])
def test_tiles_with_different_estimates_blend_smoothly(shape, axis, overlap):
    actual = reconstruct(torch.full(shape, 0.5), method=SpyMethod(0.1), piece="16x20x100", sigma=0)
    assert (float(actual.min()), float(actual.max())) == pytest.approx((0.4, 0.6))
    assert actual.diff(dim=axis).abs().max() <= 0.2 * np.pi / 2 / overlap
