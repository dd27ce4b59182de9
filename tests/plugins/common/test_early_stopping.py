"""Early stopping of the networks by the discrepancy principle."""

import statistics
from dataclasses import replace

import pytest
import torch

import bench
from bench_plugins.methods.common.data_loss import DataLoss
from bench_plugins.methods.deep_decoder.method import OverParameterized
from bench_plugins.methods.generative.joint import Joint
from helpers import compute_psnr, make_random_clip


@pytest.mark.parametrize("method", [Joint, OverParameterized])
def test_network_stops_before_fitting_noise(method):
    clip = bench.load_clip("cockatoo", size=16, frames=4, color=False)
    stopped, overfitted = (
        method(steps=250, early_stop=early_stop).reconstruct(bench.make_problem("denoise[snr=10]", clip))
        for early_stop in (True, False)
    )
    assert stopped.extras["steps"] < overfitted.extras["steps"] == 250
    assert compute_psnr(clip.frames, stopped.frames) > compute_psnr(clip.frames, overfitted.frames) + 1


@pytest.mark.parametrize("task", ["denoise[snr=5]", "inpaint[snr=5,rate=0.4]"])
def test_early_stop_is_near_best_step_in_heavy_noise(task):
    clip = bench.Clip(0.6 + 0.3 * bench.load_clip("rotating-mnist", size=64, frames=4).frames)

    def compute_gap_to_best_step(seed):
        problem, scores = bench.make_problem(task, clip, seed), []
        scored_problem = replace(problem, submit=lambda x: scores.append(compute_psnr(clip.frames, x)))
        Joint(steps=45, early_stop=False).reconstruct(scored_problem)
        assert scores[-1] < max(scores) - 0.6
        stopped = Joint(steps=45).reconstruct(bench.make_problem(task, clip, seed))
        return max(scores) - compute_psnr(clip.frames, stopped.frames)

    # The noise energy varies between draws, which can delay the stop by one check and cost 1 dB.
    assert statistics.median(map(compute_gap_to_best_step, range(7))) < 0.6


def test_error_along_smallest_singular_vector_prevents_early_stop():
    clip = make_random_clip((1, 1, 16, 16))
    problem = bench.make_problem("cs[rate=0.5]", clip)
    data_loss = DataLoss(problem, mse_tolerance=0.01**2)
    singular_vector = torch.linalg.svd(problem.operator.left[0, 0], full_matrices=False).Vh[-1]
    # This error has an RMS of 1 over the 11x11 measured directions.
    error = torch.outer(singular_vector, singular_vector) * 11
    assert data_loss(clip.frames + 0.02 * error) < 0.005**2
    assert not data_loss.meets_discrepancy_criterion(clip.frames + 0.02 * error)
    assert data_loss.meets_discrepancy_criterion(clip.frames + 0.005 * error)
