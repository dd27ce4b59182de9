"""The statistics of `sigma`, `photons` and `bits`, against closed forms."""

import json
import math
from dataclasses import dataclass

import pytest
import torch

import bench
from helpers import TASKS, make_random_clip

CLIP = bench.Clip(0.25 + 0.5 * make_random_clip((8, 3, 64, 64)).frames)


def simulate_noise(task):
    """Returns the problem, its noiseless measurements, and the noise on its measured entries."""
    problem = bench.make_problem(task, CLIP)
    clean = problem.operator.forward(CLIP.frames)
    assert not problem.y[clean == 0].any()
    return problem, clean[clean != 0].double(), (problem.y - clean)[clean != 0].double()


@pytest.mark.parametrize("task", TASKS)
def test_sigma_is_absolute_and_replaces_the_default_snr(task):
    problem, _, noise = simulate_noise(f"{task}[sigma=25/255]")
    assert problem.sigma == 25 / 255
    assert float(noise.std()) == pytest.approx(25 / 255, rel=0.02)
    assert abs(noise.mean()) < 4 * problem.sigma / math.sqrt(len(noise))


def test_poisson_counts_are_integers_with_variance_equal_to_their_mean():
    problem, clean, noise = simulate_noise("flutter[photons=20]")
    assert torch.allclose(20 * problem.y, (20 * problem.y).round(), atol=1e-4)
    for selection in (clean < clean.median(), clean >= clean.median()):
        assert float(noise[selection].var()) == pytest.approx(float(clean[selection].mean()) / 20, rel=0.04)


@pytest.mark.parametrize(("task", "full_scale"), [("approx", 1), ("flutter", 4)])
def test_quantization_rounds_to_uniform_levels_of_the_full_scale(task, full_scale):
    problem, clean, noise = simulate_noise(f"{task}[bits=6]")
    step = full_scale / 63
    assert torch.allclose(clean + noise, step * (clean / step).round(), atol=1e-6)
    assert problem.sigma == pytest.approx(step / math.sqrt(12))


@pytest.mark.parametrize(
    "task",
    ["inpaint[sigma=0.02,photons=900,bits=4]", "denoise[photons=200]", "cs[bits=6]", "cs[snr=30,bits=6]"],
)
def test_problem_sigma_is_the_rms_of_the_combined_noise(task):
    problem, _, noise = simulate_noise(task)
    assert float(noise.square().mean().sqrt()) == pytest.approx(problem.sigma, rel=0.02)


def test_noise_parameters_do_not_change_the_masks():
    masks = bench.make_problem("inpaint", CLIP).operator.mask
    assert torch.equal(bench.make_problem("inpaint[sigma=0.1,photons=9,bits=8]", CLIP).operator.mask, masks)


def test_task_field_named_sigma_keeps_its_meaning():
    @dataclass
    class Attenuation:
        sigma: float = 0.5

        def operator(self, shape, extras, generator):
            return bench.MaskedSum(shape, torch.full((shape[0], 1, *shape[2:]), self.sigma))

    problem = bench.make_problem(Attenuation(sigma=0.25), CLIP)
    assert problem.sigma == 0
    assert torch.equal(problem.y, 0.25 * CLIP.frames)


def test_sigma_with_an_explicit_snr_is_rejected():
    with pytest.raises(bench.UsageError, match="sigma and snr"):
        bench.make_problem("denoise[sigma=0.1,snr=20]", CLIP)


def test_labels_and_records_show_only_the_noise_that_was_applied(run, in_process):
    rows = run(tasks="denoise,inpaint,cs[photons=10]", set=["denoise.sigma=10/255,30/255"])
    assert rows.task.tolist() == [
        "denoise[sigma=10/255]",
        "denoise[sigma=30/255]",
        "inpaint",
        "cs[photons=10]",
    ]
    assert rows.status.tolist() == ["ok", "ok", "ok", "skipped"]
    assert json.loads(rows.task_params[1]) == {"snr": None, "sigma": 30 / 255}
    assert json.loads(rows.task_params[2]) == {"snr": None, "rate": 0.2, "mask": None}
    assert "denoise[sigma=30/255]" in bench.report("out", tasks="denoise[sigma=30/255]")
