"""Detecting a Bayer filter, and demosaicing."""

import pytest
import torch

import bench
from bench_plugins.methods.common.mosaic import demosaic_frames, find_bayer_pattern, is_mosaic
from helpers import make_random_clip

CLIP = make_random_clip((4, 3, 9, 12))


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "grbg", "gbrg"])
def test_pattern_is_detected_and_linear_ramps_are_demosaiced_exactly(pattern):
    assert find_bayer_pattern(bench.make_problem(f"sci[bayer={pattern}]", CLIP).operator) == pattern
    channels, rows, columns = torch.meshgrid(*map(torch.arange, (3, 9, 12)), indexing="ij")
    ramps = (0.2 * channels + 0.01 * (channels + 1) * rows + 0.01 * (3 - channels) * columns)[None]
    result = demosaic_frames(ramps * bench.make_color_filter(pattern, (9, 12)), pattern)
    torch.testing.assert_close(result[..., 2:-2, 2:-2], ramps[..., 2:-2, 2:-2])


def test_operator_that_measures_several_channels_of_a_pixel_is_no_mosaic():
    assert not is_mosaic(bench.make_problem("sci", CLIP).operator)
    assert not is_mosaic(bench.MaskedSum(CLIP.shape, CLIP.frames))
