"""The scores of a cell, and how tables show missing cells."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import bench


def test_scores_match_closed_forms(run, in_process):
    truth = torch.full((2, 1, 16, 16), 0.25)
    truth[1] = 0.75

    @dataclass
    class Offset:
        first: float = 0.0
        second: float = 0.0

        def reconstruct(self, problem):
            return problem.y + torch.tensor([self.first, self.second]).view(2, 1, 1, 1)

    methods = {"exact": Offset(), "offset": Offset(0.125, 5)}  # the second frame is clipped to 1
    rows = run(methods=methods, tasks="approx", videos=truth, frames=2).set_index("method")
    assert rows.loc["exact", ["psnr", "psnr_frames", "ssim"]].tolist() == [100, 100, 1]
    assert rows.psnr["offset"] == pytest.approx(10 * np.log10(0.5**2 / ((0.125**2 + 0.25**2) / 2)), abs=1e-9)
    assert rows.psnr_frames["offset"] == pytest.approx(-10 * np.log10(0.125 * 0.25), abs=1e-9)
    luminance = [(2 * a * b + 1e-4) / (a * a + b * b + 1e-4) for a, b in ((0.25, 0.375), (0.75, 1))]
    assert rows.ssim["offset"] == pytest.approx(np.mean(luminance), abs=1e-9)
    results = bench.load("out")
    assert results.estimate("offset").max() == 5.75
    assert results.record("offset")["frame_mse"] == [0.125**2, 0.25**2]


def test_ssim_uses_an_11x11_gaussian_window(run, in_process):
    row = run(color=False, debug=False).iloc[0]
    results = bench.load("out")
    x, y = (torch.tensor(a).double() for a in (results.truth(), results.estimate()))
    gaussian = torch.exp(-(torch.arange(-5.0, 6).double() ** 2) / (2 * 1.5**2))

    def blur(image):
        return torch.conv2d(image, torch.outer(gaussian, gaussian)[None, None] / gaussian.sum() ** 2)

    mean_x, mean_y = blur(x), blur(y)
    structure = (2 * (blur(x * y) - mean_x * mean_y) + 9e-4) / (
        blur(x * x) - mean_x**2 + blur(y * y) - mean_y**2 + 9e-4
    )
    assert row.ssim == pytest.approx(
        float(((2 * mean_x * mean_y + 1e-4) / (mean_x**2 + mean_y**2 + 1e-4) * structure).mean())
    )


def test_method_with_missing_cells_is_shown_but_not_ranked(run, in_process):
    clip = bench.load_clip("cockatoo", size=16, frames=4)
    skipped_checksum = float(bench.make_problem("denoise", clip, 1).y.sum())

    class Partial:
        def reconstruct(self, problem):
            if float(problem.y.sum()) == skipped_checksum:
                raise bench.Skip("unsupported seed")
            return torch.nn.functional.avg_pool2d(problem.y, 3, 1, 1) * 0.1 + problem.y * 0.9

    class Gray:
        def reconstruct(self, problem):
            return torch.full_like(problem.y, 0.5)

    rows = run(methods=[Partial, Gray], tasks="denoise", seeds=[0, 1, 2])
    assert rows.status.value_counts().to_dict() == {"ok": 5, "skipped": 1}
    text = bench.report("out")
    partial_line, gray_line = (
        next(line for line in text.splitlines() if name in line) for name in ("partial", "gray")
    )
    assert "(2 of 3 seeds, 1 skipped)" in partial_line
    assert partial_line.endswith("unranked")
    assert "*" not in partial_line
    scores = rows[rows.method == "gray"].psnr
    assert f"*{scores.mean():.2f} ± {scores.std():.2f}" in gray_line
    assert "unsupported seed" in text
