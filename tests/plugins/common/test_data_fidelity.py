"""The proximal operator of the data term."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bench
from bench_plugins.methods.common.data_fidelity import DataFidelity
from helpers import Mixing, make_random_clip, to_dense_matrix


@pytest.mark.parametrize("task", ["cs[snr=20,rate=0.1]", "flutter[snr=20]", "denoise", Mixing])
def test_prox_is_gaussian_posterior_mean(task):
    problem = replace(bench.make_problem(task, make_random_clip((4, 1, 6, 6))), sigma=0.1)
    A, y, estimate = (
        to_dense_matrix(problem.operator),
        problem.y.flatten().double().numpy(),
        make_random_clip((4, 1, 6, 6), seed=3).frames,
    )
    prior_mean = estimate.flatten().double().numpy()
    expected = prior_mean + A.T @ np.linalg.solve(
        A @ A.T + (0.1 / 0.2) ** 2 * np.eye(len(A)), y - A @ prior_mean
    )
    assert DataFidelity(problem).apply_prox(estimate, torch.tensor(0.2)).flatten().numpy() == pytest.approx(
        expected, abs=0.02
    )
