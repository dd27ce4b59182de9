from pathlib import Path

import numpy as np
import pytest
import scipy.io
from skimage.metrics import peak_signal_noise_ratio

import bench
from helpers import make_random_clip

CLIPS = {name: make_random_clip((4, 1, 12, 16), seed) for seed, name in enumerate("ab")}
PROBLEMS = {"tasks": "inpaint", "videos": CLIPS}


def write_estimates(error, **variables):
    for name, clip in CLIPS.items():
        estimate = (clip.frames.numpy() * (1 - error))[:, 0].transpose(1, 2, 0)
        scipy.io.savemat(f"{name}.mat", {"recon": estimate} | variables)


def import_estimates(label="theirs", **options):
    return bench.import_results(label, "{video}.mat", out="out", **PROBLEMS | options)


def test_imported_cells_are_scored_marked_and_kept_by_a_later_run(run, in_process):
    write_estimates(0.1)
    rows = import_estimates()
    truth = CLIPS["a"].frames.numpy()
    assert rows.psnr[0] == pytest.approx(
        peak_signal_noise_ratio(truth, 0.9 * truth, data_range=np.ptp(truth))
    )
    assert rows[["seconds", "peak_memory_mb", "threads"]].isna().all(axis=None)
    run(**PROBLEMS, size="native")
    results = bench.load("out")
    assert results.rows.groupby("method").imported.all().to_dict() == {
        "theirs": True,
        "backprojection": False,
    }
    assert (
        results.record("theirs", video="a")["arrays"]["measurements"]
        == (results.record("backprojection", video="a")["arrays"]["measurements"])
    )
    assert "imported" in bench.report("out")
    with pytest.raises(bench.UsageError, match="has measured results of 'backprojection'"):
        import_estimates("backprojection")
    import_estimates()
    assert bench.save_baseline("out", "baseline") == 2
    assert set(bench.load("baseline").rows.method) == {"backprojection"}


def test_reimport_replaces_changed_cells_and_retains_the_scores_of_unchanged_ones():
    write_estimates(0.1)
    first_psnr = import_estimates().psnr
    bench.score_results("out", metrics="temporal_error", quiet=True)
    np.testing.assert_array_equal(import_estimates().psnr, first_psnr)
    scipy.io.savemat("b.mat", {"recon": CLIPS["b"].frames.numpy()[:, 0] * 0.99})
    import_estimates()
    rows = bench.load("out").rows
    assert rows.method.tolist() == ["theirs", "theirs"]
    assert (rows.psnr - first_psnr).tolist() == pytest.approx([0, 20], abs=1e-3)
    assert rows.temporal_error.isna().tolist() == [False, True]


def test_every_unusable_file_is_named_and_nothing_is_stored():
    videos = CLIPS | {"c": CLIPS["a"]}
    write_estimates(0.1)
    scipy.io.savemat("b.mat", {"estimate": np.zeros((12, 16, 3))})
    with pytest.raises(bench.UsageError) as error:
        import_estimates(videos=videos)
    assert str(error.value).splitlines() == [
        "Nothing was imported, because of 2 file(s):",
        "  'estimate' in 'b.mat' has the shape (12, 16, 3), but the problem has 4 gray frame(s) of 12x16.",
        "  'c.mat' is missing (inpaint / c / seed 0).",
    ]
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [0, 1]}, r"Add \{seed\} to the pattern"),
        ({"tasks": "inpaint,cs"}, r"Add \{task\} to the pattern"),
        ({"seconds": float("nan")}, "--seconds must be a positive number"),
        ({"white": 0}, "white must be a number > 0"),
        ({"tasks": "sci[bayer=rggb]"}, "no problem to import"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    write_estimates(0.1)
    with pytest.raises(bench.UsageError, match=message):
        import_estimates(**options)


def test_given_time_is_per_snapshot_and_a_file_overrides_the_flag():
    write_estimates(0.1)
    assert import_estimates(tasks="sci[span=2]", seconds=3).seconds.tolist() == [1.5, 1.5]
    write_estimates(0.1, seconds=8)
    assert import_estimates(tasks="sci[span=2]", seconds=3).seconds.tolist() == [4, 4]


def test_problems_that_are_not_exported_need_no_file_and_the_suites_methods_need_no_plugin():
    Path("s.toml").write_text('methods = ["absent"]\ntasks = ["approx", "sci[bayer=rggb]", "inpaint"]')
    for name, clip in CLIPS.items():
        np.save(f"inpaint-{name}.npy", 0.9 * clip.frames.numpy())
    rows = bench.import_results("theirs", "{task}-{video}.npy", suite="s.toml", videos=CLIPS, out="out")
    assert rows.status.tolist() == ["skipped", "ok"] * 2


def test_suite_that_ranks_by_a_mosaic_score_can_be_imported():
    Path("s.toml").write_text('primary_metric = "psnr_mosaic"\ntasks = ["sci[span=2,bayer=rggb]"]')
    clip = make_random_clip((4, 3, 12, 16))
    np.save("a.npy", 0.9 * clip.frames.numpy())
    rows = bench.import_results("theirs", "a.npy", suite="s.toml", videos={"a": clip}, out="out")
    assert rows.psnr_mosaic[0] == pytest.approx(10 * np.log10(300), abs=0.3)  # the MSE is 0.01 / 3
    assert bench.load("out").primary_metric == "psnr_mosaic"


def test_estimate_of_another_video_is_reported(caplog):
    write_estimates(0.1)
    import_estimates(videos={"a": CLIPS["a"], "b": CLIPS["a"]})
    assert "fit their measurements poorly" in caplog.text
    assert ("'a.mat'" in caplog.text, "'b.mat'" in caplog.text) == (False, True)
