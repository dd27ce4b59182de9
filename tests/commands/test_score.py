import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from skimage.color import rgb2ycbcr, rgb2yiq
from skimage.metrics import peak_signal_noise_ratio
from typer.testing import CliRunner

import bench
from bench.cli import app
from bench_plugins.metrics import lpips
from bench_plugins.metrics.pixelwise import TemporalError

FORMAT1 = Path(__file__).parents[1] / "fixtures/format1"
METRIC_PLUGIN = """
import bench
class Constant:
    higher_is_better = False
    def score(self, truth, estimate):
        return {value}
@bench.hookimpl
def bench_metrics():
    return {{"{name}": Constant}}
@bench.hookimpl
def bench_methods():
    {methods}
"""


def write_metric(name, value, methods="return {}"):
    Path("metric.py").write_text(METRIC_PLUGIN.format(name=name, value=value, methods=methods))
    return ["metric.py"]


def test_scores_match_scikit_image_without_the_method_and_survive_a_later_run(run, in_process, plugin, cli):
    options = {"methods": "mine", "tasks": "denoise", "plugins": [plugin(mine="")]}
    assert "psnr_y" not in run(**options)
    Path("mine.py").rename("hidden.py")
    result = CliRunner().invoke(app, ["score", "out"])
    assert (result.exit_code, "temporal_error" in result.stdout) == (0, True)
    row = bench.score_results("out", metrics="psnr_y[luma_range=limited],psnr", quiet=True).iloc[0]
    results = bench.load("out")
    clips = [
        np.moveaxis(clip.astype(float).clip(0, 1), 1, -1) for clip in (results.truth(), results.estimate())
    ]
    for label, convert, peak in (("psnr_y", rgb2yiq, 1), ("psnr_y[luma_range=limited]", rgb2ycbcr, 255)):
        pairs = zip(*(convert(clip)[..., 0] for clip in clips), strict=True)
        expected = np.mean([peak_signal_noise_ratio(*pair, data_range=peak) for pair in pairs])
        assert row[label] == pytest.approx(expected, abs=1e-6)
        assert f"*{expected:.2f} " in bench.report("out", metrics=[label])
    assert "mine" in cli("report", "out", "--metrics", "psnr_y").stdout

    files = set(Path("out/cells").iterdir())
    bench.score_results("out", quiet=True)
    Path("hidden.py").rename("mine.py")
    assert run(**options).psnr_y[0] == row.psnr_y
    assert set(Path("out/cells").iterdir()) == files
    options["plugins"] += write_metric("other", 7)
    assert run(**options)[["psnr_y", "other", "seconds"]].iloc[0].tolist() == [row.psnr_y, 7, row.seconds]


def test_temporal_error_ignores_a_static_error_and_measures_flicker():
    truth = torch.rand(6, 3, 4, 5, dtype=torch.float64)
    assert TemporalError().score(truth, truth + torch.rand(3, 4, 5)) == pytest.approx(0, abs=1e-12)
    flicker = 0.01 * (-1.0) ** torch.arange(6).view(6, 1, 1, 1)
    assert TemporalError().score(truth, truth + flicker) == pytest.approx(0.02)


def test_format_1_is_scored_and_a_copy_without_estimates_is_rejected():
    shutil.copytree(FORMAT1 / "run", "out")
    before, after = bench.load("out").rows, bench.score_results("out", quiet=True)
    assert after[before.columns].equals(before)
    assert after.temporal_error.notna().all()
    with pytest.raises(bench.UsageError, match="has no stored estimates"):
        bench.score_results(FORMAT1 / "saved")


def test_user_metric_with_a_built_in_name_is_used_and_kept(run, in_process, caplog):
    assert run(plugins=write_metric("psnr_y", 1)).psnr_y[0] == 1
    assert bench.score_results("out", quiet=True).psnr_y[0] == 1
    assert "The stored psnr_y is from other code" in caplog.text
    plugins = write_metric("psnr_y", 22, methods="import no_longer_installed")
    assert bench.score_results("out", plugins=plugins, quiet=True).psnr_y[0] == 22


def test_primary_metric_of_a_suite_is_computed_by_the_run(run, in_process):
    Path("s.toml").write_text('primary_metric = "psnr_y"')
    rows = run(suite="s.toml", color=False)
    assert rows.psnr_y[0] == pytest.approx(rows.psnr_frames[0])
    assert "temporal_error" not in rows


def test_failed_metric_and_missing_estimate_leave_other_scores_and_exit_with_status_1(run, in_process):
    run(frames=1, seeds=[0, 1])
    next(Path("out/cells").glob("*_1.*.npy")).unlink()
    assert CliRunner().invoke(app, ["score", "out", "--metrics", "temporal_error"]).exit_code == 1
    rows = bench.score_results("out", metrics="psnr_y", quiet=True)
    assert rows.psnr_y.notna().tolist() == [True, False]
    assert "requires at least 2 frames" in rows.message[0]


def test_lpips_without_its_library_or_weights_is_an_error_and_not_a_score(monkeypatch):
    def fail_download(**_):
        raise URLError("no network")

    shutil.copytree(FORMAT1 / "run", "out")
    library = SimpleNamespace(lpips=SimpleNamespace(_LPIPS=fail_download))
    for module, message in ((None, r"video-recon-bench\[lpips\]"), (library, "Cannot download the weights")):
        monkeypatch.setitem(sys.modules, "torchmetrics.functional.image", module)
        with pytest.raises(bench.UsageError, match=message):
            bench.score_results("out", metrics="lpips")
    assert "lpips" not in bench.load("out").rows


@pytest.mark.skipif(
    not Path(torch.hub.get_dir(), "checkpoints/vgg16-397923af.pth").exists(),
    reason="torchvision's VGG-16 weights are not cached",
)
def test_lpips_equals_the_reference_implementation():
    truth = torch.arange(2 * 32 * 32, dtype=torch.float64).view(2, 1, 32, 32).square().remainder(97) / 96
    metric = lpips.Lpips("vgg")
    assert metric.score(truth, truth) == 0
    # The value is from the authors' package, lpips 0.1.4.
    assert metric.score(truth, truth.square()) == pytest.approx(0.049065, abs=1e-5)
