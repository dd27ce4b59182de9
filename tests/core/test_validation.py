"""Noise seeds, constant frames, and the estimates and operators that must not be scored."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import bench
from bench.core.validation import find_range_error
from helpers import TASKS


def get_unit_noise(clip, task="denoise"):
    problem = bench.make_problem(task, clip)
    return ((problem.y - clip.frames) / problem.sigma).flatten()


def test_noise_is_independent_between_clips_and_windows():
    windows = [("bunny", 0), ("cockatoo", 0), ("bunny", 1)]
    noise = torch.stack([get_unit_noise(bench.load_clip(v, frames=4, start=start)) for v, start in windows])
    assert (noise.corrcoef() - torch.eye(3)).abs().max() < 4 / noise.shape[1] ** 0.5


def test_noise_depends_on_neither_label_nor_container_nor_level(run, in_process):
    clip = bench.load_clip("bunny", frames=4)
    np.save("copy.npy", (clip.frames * 255).round().byte().numpy())
    videos = {"named": "bunny", "file": "copy.npy", "array": clip.frames}
    run(tasks="denoise", videos=videos, size=64)
    for label in videos:
        assert np.allclose(bench.load("out").measurements(video=label), bench.make_problem("denoise", clip).y)
    assert torch.allclose(get_unit_noise(clip), get_unit_noise(clip, "denoise[snr=5]"), atol=1e-4)


def test_constant_frames_are_omitted_from_per_frame_means(run, in_process):
    frames = bench.load_clip("bunny", frames=6, size=16).frames
    frames[0], frames[4] = 0, torch.tensor([0.2, 0.4, 0.9]).view(3, 1, 1)

    class Darkened:
        def reconstruct(self, problem):
            return problem.y * 0.9

    videos = {"padded": frames, "content": frames[[1, 2, 3, 5]]}
    rows = run(methods=Darkened, tasks="approx", videos=videos, frames="all")
    expected = -10 * (0.1 * videos["content"]).square().mean((1, 2, 3)).log10().mean()
    assert rows.psnr_frames.tolist() == pytest.approx([float(expected)] * 2, abs=1e-4)
    assert rows.ssim[0] == rows.ssim[1]
    assert bench.load("out").record(video="padded")["constant_frames"] == [0, 4]


@dataclass
class Rescaled:
    low: float = 0
    high: float = 255

    def reconstruct(self, problem):
        return self.low + (self.high - self.low) * problem.operator.pinv(problem.y)


def test_an_estimate_in_another_range_fails_the_cell_and_the_check(run, in_process):
    rows = run(methods={"bytes": Rescaled(), "tanh": Rescaled(-1, 1)}, tasks="denoise")
    assert rows.status.tolist() == ["failed", "failed"]
    assert "[0, 255]" in rows.message[0]
    assert "[-1, 1]" in rows.message[1]
    assert rows.psnr.isna().all()
    assert "[0, 255]" in str(bench.check(Rescaled))


@pytest.mark.parametrize("snr", ["none", 20, 0, -20])
@pytest.mark.parametrize("task", TASKS)
def test_only_a_wrong_range_is_rejected(task, snr):
    natural = bench.load_clip("cockatoo", size=16, frames=4).frames
    for truth in (natural, 0.55 + 0.4 * natural, 0.1 * natural):
        problem = bench.make_problem(f"{task}[snr={snr}]", bench.Clip(truth))
        A, y, noise = problem.operator, problem.y, torch.randn(truth.shape, generator=problem.generator)
        for estimate in (truth, A.pinv(y), A.adjoint(y), 0 * truth, 0.6 * truth, noise, 1000 * noise):
            assert find_range_error(estimate, problem) is None
        if snr in ("none", 20):
            assert "[0, 255]" in find_range_error(255 * truth, problem)
        if snr == "none":
            assert "[-1, 1]" in find_range_error(2 * truth - 1, problem)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda x: x + 0.01 * torch.randn_like(x), "random"),
        (lambda x: x * (torch.rand_like(x) < 0.5), "random"),
        (lambda x: x.clamp(0, 1), "not linear"),
        (lambda x: (255 * x).round() / 255, "not linear"),
        (lambda x: x + 0.1, "not linear"),
    ],
)
def test_a_random_or_nonlinear_operator_fails_the_cell(run, in_process, forward, cause):
    class Operator(bench.Operator):
        def forward(self, x):
            return forward(x)

        def adjoint(self, y):
            return y

    class Task:
        def operator(self, shape, extras, generator):
            return Operator(shape)

    row = run(tasks=Task).iloc[0]
    assert row.status == "failed"
    assert cause in row.message


def test_operator_that_draws_its_mask_on_the_first_call_is_rejected():
    class LazyMask(bench.Operator):
        def forward(self, x):
            return vars(self).setdefault("mask", torch.rand(self.shape) < 0.5) * x

        adjoint = forward

    class Task:
        def operator(self, shape, extras, generator):
            return LazyMask(shape)

    with pytest.raises(ValueError, match="random"):
        bench.make_problem(Task, bench.load_clip("cockatoo", size=16, frames=4))


def test_wrong_range_is_rejected_when_most_photon_counts_are_zero():
    clip = bench.load_clip("cockatoo", frames=4)
    problem = bench.make_problem("denoise[photons=1,snr=none]", clip)
    assert "[0, 255]" in find_range_error(255 * clip.frames, problem)
    assert find_range_error(problem.y, problem) is None
