"""Total variation behind a Bayer filter."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import bench
from bench_plugins.methods.total_variation.gap_tv import GapTv
from bench_plugins.methods.total_variation.luma_chroma import _LumaChromaOperator
from bench_plugins.methods.total_variation.tval3d import Tval3d
from helpers import compute_psnr, make_random_clip, to_dense_matrix


def test_adjoint_and_pinv_match_dense_matrix():
    problem = bench.make_problem("sci[bayer=gbrg,span=2]", make_random_clip((3, 3, 3, 5)))
    A, y = _LumaChromaOperator(problem.operator), problem.y
    matrix = to_dense_matrix(A)
    np.testing.assert_allclose(A.adjoint(y).flatten(), matrix.T @ y.flatten().numpy(), atol=1e-5)
    np.testing.assert_allclose(A.pinv(y).flatten(), np.linalg.pinv(matrix) @ y.flatten().numpy(), atol=1e-5)


@pytest.mark.parametrize("method", [GapTv(), Tval3d()], ids=["gap-tv", "tval3d"])
def test_mosaic_psnr_exceeds_that_of_separate_bayer_planes(method):
    """The SCI toolboxes reconstruct the four planes of the mosaic as gray videos."""
    clip, submitted = bench.load_clip("bunny", frames=8), []
    problem = replace(bench.make_problem("sci[bayer=rggb]", clip), submit=submitted.append)
    color_filter = bench.make_color_filter("rggb", (64, 64))

    def split_planes(frames):
        return F.pixel_unshuffle((frames * color_filter).sum(1, keepdim=True), 2)

    masks, truth = split_planes(problem.operator.mask), split_planes(clip.frames)
    planes_problem = bench.Problem(operator=bench.MaskedSum(masks.shape, masks, 8), y=split_planes(problem.y))
    estimate = method.reconstruct(problem).frames
    planes_psnr = compute_psnr(truth, method.reconstruct(planes_problem).frames)
    assert compute_psnr(truth, split_planes(estimate)) > planes_psnr
    assert torch.equal(submitted[-1](), estimate)
