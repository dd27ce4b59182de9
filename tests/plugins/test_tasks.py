"""The operators and the noise of the built-in tasks."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import block_reduce

import bench
from helpers import TASKS, Mixing, make_random_clip, to_dense_matrix

CLIP_SHAPES = st.tuples(st.integers(1, 6), st.sampled_from([1, 3]), st.integers(1, 7), st.integers(1, 7))


@pytest.mark.parametrize("task", [*TASKS, Mixing])
@given(shape=CLIP_SHAPES, seed=st.integers(0, 99))
def test_adjoint_and_pinv_match_dense_matrix(task, shape, seed):
    problem = bench.make_problem(task, make_random_clip(shape), seed)
    A, matrix = problem.operator, to_dense_matrix(problem.operator)
    y = torch.randn(problem.y.shape, generator=torch.Generator().manual_seed(seed))
    flat_y = y.flatten().numpy()
    assert A.adjoint(y).shape == A.pinv(y).shape == shape
    np.testing.assert_allclose(A.adjoint(y).flatten(), matrix.T @ flat_y, rtol=1e-4, atol=1e-4)
    expected = np.linalg.pinv(matrix, rcond=1e-6) @ flat_y
    for actual in (A.pinv(y), bench.Operator.pinv(A, y)):
        assert np.linalg.norm(actual.flatten().numpy() - expected) <= 2e-3 * np.linalg.norm(expected)
    x = torch.zeros(shape, requires_grad=True)
    (A.forward(x) * y).sum().backward()
    torch.testing.assert_close(x.grad, A.adjoint(y), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("task", ["cs", "flutter", Mixing])
def test_ridge_solution_matches_normal_equations(task):
    problem = bench.make_problem(task, make_random_clip((4, 1, 6, 6)))
    matrix, y = to_dense_matrix(problem.operator), problem.y.flatten().numpy()
    expected = np.linalg.solve(matrix.T @ matrix + 0.5 * np.eye(matrix.shape[1]), matrix.T @ y)
    actual = bench.solve_least_squares(problem.operator, problem.y, ridge=torch.tensor(0.5))
    np.testing.assert_allclose(actual.flatten(), expected, atol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_frame_range_problem_measures_only_its_frames(task):
    clip = make_random_clip((10, 3, 9, 7))
    problem = bench.make_problem(f"{task}[snr=none]", clip)
    for start, stop in ((4, 8), (8, 10)):
        segment = problem.frames(start, stop)
        for A in (segment.operator, bench.Operator.cut(problem.operator, start, stop)):
            torch.testing.assert_close(A.forward(clip.frames[start:stop]), segment.y)
            torch.testing.assert_close(A.adjoint(segment.y), problem.operator.adjoint(problem.y)[start:stop])


def test_splitting_coupled_frames_raises():
    with pytest.raises(ValueError, match="couples 4 frames"):
        bench.make_problem("flutter", make_random_clip((8, 1, 4, 4))).frames(0, 2)


@pytest.mark.parametrize(("side", "measured_side"), [(64, 29), (256, 114)])
def test_cs_matrices_match_paper(side, measured_side):
    clip = make_random_clip((2, 3, side, side))
    problem = bench.make_problem("cs", clip)
    P = problem.operator.left.numpy()
    assert problem.y.shape == (2, 3, measured_side, measured_side)
    assert P.var() == pytest.approx(1 / measured_side, rel=0.06)
    assert not np.allclose(P[0], P[1])
    np.testing.assert_allclose(problem.y[1, 2], P[1, 0] @ clip.frames[1, 2].numpy() @ P[1, 0].T, atol=1e-3)


def test_masks_have_requested_rate_and_differ_by_frame():
    clip = make_random_clip((8, 3, 20, 20))
    mask = bench.make_problem("inpaint", clip).operator.mask
    assert mask.sum((1, 2, 3)).tolist() == [80] * 8
    assert not torch.equal(mask[0], mask[1])
    flutter = bench.make_problem("flutter", clip)
    assert flutter.operator.mask.mean() == 0.5
    torch.testing.assert_close(flutter.y[1], (flutter.operator.mask * clip.frames)[4:].sum(0))


def test_superres_matches_block_mean():
    clip = make_random_clip((2, 1, 8, 12))
    expected = block_reduce(clip.frames.numpy(), (1, 1, 4, 4), np.mean)
    np.testing.assert_allclose(bench.make_problem("superres[factor=4]", clip).y, expected, rtol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_noise_has_requested_snr_and_affects_only_measurements(task):
    clip = make_random_clip((8, 3, 48, 48))
    clean, noisy = (bench.make_problem(f"{task}[snr={snr}]", clip) for snr in ("none", 14))
    is_measured = clean.y != 0
    assert clean.sigma == 0
    assert noisy.sigma == pytest.approx(
        float(clean.y[is_measured].square().mean().sqrt()) * 10**-0.7, rel=1e-5
    )
    assert float((noisy.y - clean.y)[is_measured].std()) == pytest.approx(noisy.sigma, rel=0.03)
    assert not noisy.y[~is_measured].any()


def test_mask_file_is_used_for_every_seed(run):
    mask = np.eye(16, dtype=bool)
    np.save("mask.npy", mask)
    for seed in (0, 1):
        problem = bench.make_problem("inpaint[mask=mask.npy]", make_random_clip((2, 1, 16, 16)), seed)
        assert (problem.operator.mask.numpy() == mask).all()
    with pytest.raises(bench.UsageError, match=r"Expected a mask of \(8, 8\)"):
        run(size=8, set={"inpaint.mask": "mask.npy"})


def test_task_using_global_rng_is_seeded():
    @dataclass
    class GlobalRngTask:
        def operator(self, shape, extras, generator):
            return Mixing().operator(shape, extras, None)

    clip = make_random_clip((3, 1, 4, 4))
    first, same_seed, other_seed = (bench.make_problem(GlobalRngTask, clip, seed).y for seed in (0, 0, 1))
    assert torch.equal(first, same_seed)
    assert not torch.equal(first, other_seed)
