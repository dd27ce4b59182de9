"""`tval3d`, against a convex solver and published scores."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import bench
from bench_plugins.methods.total_variation.tval3d import Tval3d
from helpers import Mixing, compute_psnr, to_dense_matrix


def make_difference_matrices(shape, temporal):
    """Returns the sparse forward-difference matrices for time, rows and columns."""

    def make_axis_matrix(axis):
        length = shape[axis]
        difference = sp.diags([np.r_[-np.ones(length - 1), 0], np.ones(length - 1)], [0, 1])
        return sp.kron(
            sp.kron(sp.eye(int(np.prod(shape[:axis]))), difference), sp.eye(int(np.prod(shape[axis + 1 :])))
        )

    return [temporal * make_axis_matrix(0), make_axis_matrix(2), make_axis_matrix(3)]


@pytest.mark.parametrize(
    ("task", "mu", "box"),
    [
        ("inpaint", None, True),
        ("cs", None, False),
        ("flutter", None, True),
        (Mixing, None, True),
        ("denoise", 20.0, False),
        ("cs[snr=20]", 15.0, True),
    ],
)
def test_objective_matches_interior_point_solver(task, mu, box):
    clip = bench.load_clip("cockatoo", size=(6, 8), frames=4)
    problem = bench.make_problem(task, clip)
    A, y = to_dense_matrix(problem.operator), problem.y.flatten().double().numpy()
    x = cp.Variable(A.shape[1])
    objective = cp.sum(cp.norm(cp.vstack([D @ x for D in make_difference_matrices(clip.shape, 0.7)]), axis=0))
    constraints = [x >= 0, x <= 1] if box else []
    if mu is None:
        constraints.append(A @ x == y)
    else:
        objective += mu / 2 * cp.sum_squares(A @ x - y)
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)

    result = Tval3d(mu=mu, temporal=0.7, box=box).reconstruct(problem)
    x.value = result.frames.flatten().double().numpy()
    assert objective.value == pytest.approx(optimum, rel=2e-3)
    assert mu or np.linalg.norm(A @ x.value - y) < 1e-3 * np.linalg.norm(y)
    assert result.extras["steps"] < Tval3d.steps


def test_early_stop_is_within_tenth_of_decibel_of_convergence():
    clip = bench.load_clip("rotating-mnist", frames=8)
    stopped, converged = (
        compute_psnr(
            clip.frames, Tval3d(early_stop=early_stop).reconstruct(bench.make_problem("cs", clip)).frames
        )
        for early_stop in (True, False)
    )
    assert stopped == pytest.approx(converged, abs=0.1)


def test_noisy_model_without_noise_or_mu_is_skipped():
    with pytest.raises(bench.Skip, match="needs measurements with noise"):
        Tval3d(model="noisy").reconstruct(bench.make_problem("cs", torch.rand(2, 1, 4, 4)))


@pytest.mark.parametrize(("task", "min_psnr"), [("denoise", 35.8), ("inpaint", 24.5), ("cs", 35.0)])
def test_tval3d_matches_published_psnr_on_rotating_mnist(data, task, min_psnr):
    clip = bench.load_clip(data / "authors" / "rotating-mnist")
    assert compute_psnr(clip.frames, Tval3d().reconstruct(bench.make_problem(task, clip)).frames) >= min_psnr
