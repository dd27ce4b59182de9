"""`bench baseline` deletes no results without `--force`."""

from pathlib import Path

import pytest

import bench


@pytest.mark.parametrize(
    ("options", "has_arrays", "cause"),
    [
        ({"seeds": [0, 1]}, False, "1 cells that the run lacks"),
        ({"size": 32}, False, "1 cells that the run lacks"),
        ({"suite": "ci", "seeds": 0}, False, "the suite 'ci'"),
        ({}, True, "arrays"),
    ],
)
def test_other_results_are_replaced_only_with_force(run, in_process, options, has_arrays, cause):
    run(**options, out="target" if has_arrays else "other")
    if not has_arrays:
        bench.save_baseline("other", "target")
    run()
    files = sorted(Path("target").rglob("*"))
    with pytest.raises(bench.UsageError, match=f"{cause}.*--force"):
        bench.save_baseline("out", "target")
    assert sorted(Path("target").rglob("*")) == files
    assert bench.save_baseline("out", "target", force=True) == len(bench.load("target").rows) == 1
    assert not list(Path("target").rglob("*.npy"))


def test_a_run_with_more_cells_updates_its_baseline_but_never_itself(run, in_process):
    run()
    bench.save_baseline("out", "baseline")
    run(seeds=[0, 1])
    assert bench.save_baseline("out", "baseline") == 2
    with pytest.raises(bench.UsageError, match="arrays"):
        bench.save_baseline("out", "out", force=True)


def test_every_results_path_expands_the_home_directory(run, in_process, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run(out="~/run")
    bench.save_baseline("~/run", "~/baseline")
    assert len(bench.load("~/run").rows) == 1
    assert bench.compare("~/baseline", "~/run")
    assert "backprojection" in bench.report("~/run", "~/baseline")
    assert "backprojection" in bench.export("~/run")
    assert not Path("~").exists()
