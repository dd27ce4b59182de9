"""The subspace iteration that replaces the SVD of `joint-lowrank` on a GPU."""

import pytest
import torch

import bench
from bench_plugins.methods.generative import joint
from bench_plugins.methods.generative.algorithm1 import sample_codes
from bench_plugins.methods.generative.low_rank import SubspaceProjection, project_low_rank
from helpers import compute_psnr
from network_helpers import make_rng


@pytest.mark.parametrize("basis", ["pca", "svd"])
@pytest.mark.parametrize(
    ("frame_count", "rank", "start"),
    [(32, 4, "random"), (32, 1, "random"), (32, 8, "line"), (3, 4, "random"), (1, 4, "random")],
)
def test_subspace_iteration_tracks_the_svd(basis, frame_count, rank, start):
    rng = make_rng()
    codes = project_low_rank(sample_codes(frame_count, 64, start, rng), rank, basis)
    project_codes = SubspaceProjection(codes, rank, basis)
    for _ in range(20):
        update = 0.01 * torch.randn(codes.shape, generator=rng)
        unprojected = codes + update
        codes = project_codes(unprojected)
        # By the Eckart-Young theorem, the truncated SVD has the minimum error.
        min_error = (project_low_rank(unprojected, rank, basis) - unprojected).norm()
        assert (codes - unprojected).norm() <= 1.1 * min_error + 1e-5
        assert torch.linalg.matrix_rank(codes, rtol=1e-5) <= rank


def test_subspace_iteration_gives_the_psnr_of_the_svd(monkeypatch):
    clip = bench.load_clip("cockatoo", size=16, frames=8, color=False)

    def compute_fit_psnr():
        result = joint.JointLowRank(steps=30).reconstruct(bench.make_problem("inpaint", clip))
        return compute_psnr(clip.frames, result.frames)

    svd_psnr = compute_fit_psnr()
    monkeypatch.setattr(joint, "make_projection", SubspaceProjection)
    assert compute_fit_psnr() == pytest.approx(svd_psnr, abs=0.2)
