"""Sharing cells between runs, and saving a suite that has run only in part."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import bench

SNAPSHOT = Path("saved/mine.results.jsonl")
SUITE = """
methods = ["backprojection"]
tasks = ["inpaint"]
videos = ["bunny", "cockatoo", "handwaving"]
seeds = [0, 1]
size = 16
frames = 4
"""


@pytest.fixture
def run_subset(monkeypatch, in_process):
    monkeypatch.setenv("BENCH_DATA", "nothing")
    Path("mine.toml").write_text(SUITE)
    return lambda **options: bench.run(**{"suite": "mine.toml", "quiet": True} | options)


def load_statuses(directory):
    return {row.key[2:]: row.status for row in bench.load(directory).cells}


def test_partial_runs_accumulate_and_missing_cells_are_not_run(run_subset):
    first = run_subset(videos="bunny", seeds=0, out="here")
    assert bench.save("here", "saved", suite="mine.toml") == (1, 5)
    assert list(Path("saved").iterdir()) == [SNAPSHOT]
    report = bench.report("saved")
    assert "not run" in report
    assert "#" not in report
    assert load_statuses("saved")["handwaving", 1] == "not run"

    text = SNAPSHOT.read_text()
    bench.save("here", "saved", suite="mine.toml")
    assert SNAPSHOT.read_text() == text

    second = run_subset(videos="cockatoo", out="elsewhere")
    assert list(load_statuses("saved").values()).count("not run") == 5
    assert [row.status for row in bench.load("saved", "elsewhere").cells].count("not run") == 3
    assert bench.save("elsewhere", "saved", suite="mine.toml") == (3, 3)
    assert sorted(bench.load("saved").rows.psnr) == sorted([*first.psnr, *second.psnr])


def test_older_run_never_replaces_a_newer_run(run_subset):
    run_subset(videos="bunny", seeds=0, out="old")
    new = run_subset(videos="bunny", seeds=0, out="new", size=12)
    for run in ("old", "new", "old"):
        bench.save(run, "saved", suite="mine.toml", force=True)
    assert bench.load("saved").rows.psnr.tolist() == new.psnr.tolist()
    assert SNAPSHOT.read_text().count('"record"') == 1


def test_save_selects_the_named_suite_and_rejects_other_targets(run_subset):
    shutil.copy("mine.toml", "other.toml")
    run_subset(videos="bunny", seeds=0, out="out")
    with pytest.raises(bench.UsageError, match="no run of the suite 'other'"):
        bench.save("out", "saved", suite="other.toml")
    run_subset(suite="other.toml", videos="cockatoo", seeds=0, out="out")
    assert bench.save("out", "saved", suite="mine.toml") == (1, 5)
    with pytest.raises(bench.UsageError, match="holds the suite 'mine'"):
        bench.save("out", "saved", suite="other.toml")
    with pytest.raises(bench.UsageError, match="holds a run with its arrays"):
        bench.save("out", "out", suite="mine.toml")


def test_reuse_copies_a_cell_with_its_arrays(run, in_process):
    first = run(out="first")
    options = {"methods": {"floor": "backprojection"}, "seeds": [0, 1], "reuse": "first"}
    assert run(**options, dry_run=True).reason.tolist() == ["stored in first", "new"]
    assert run(**options).seconds[0] == first.seconds[0]
    estimate = bench.load("first").estimate()
    shutil.rmtree("first")
    assert np.array_equal(bench.load("out").estimate("floor", seed=0), estimate)
    with pytest.raises(bench.UsageError, match="no results to reuse in 'first'"):
        run(**options)


def test_saving_again_changes_one_line_for_each_new_cell(run_subset):
    def run_and_save(**options):
        run_subset(out="out", **options)
        bench.save("out", "saved", suite="mine.toml")
        return set(SNAPSHOT.read_text().splitlines()[1:])

    lines = run_and_save(videos="bunny")
    more_lines = run_and_save(videos="cockatoo", seeds=0)
    assert {line for line in lines if '"record"' in line} < more_lines
    assert (len(more_lines), len(more_lines - lines)) == (6, 1)


def test_saving_again_keeps_the_timestamps_of_older_cells(run_subset):
    run_subset(videos="bunny", seeds=0, out="old")
    again = run_subset(videos="bunny", seeds=0, out="new")
    run_subset(videos="cockatoo", seeds=0, out="old")
    bench.save("old", "saved", suite="mine.toml")
    assert bench.load("saved", "new").record(video="bunny")["readings"]["seconds"] == again.seconds[0]


def test_history_ignores_saved_copies(run_subset):
    run_subset(videos="bunny", seeds=0, out="out")
    bench.save("out", "saved", suite="mine.toml")
    assert "History" not in bench.report("out", "saved")


@pytest.mark.parametrize("change", [{"size": 8}, {"set": {"inpaint.rate": 0.9}}])
def test_result_of_another_problem_is_replaced_only_with_force(run_subset, change):
    full = run_subset(videos="bunny", seeds=0, out="full")
    run_subset(videos="bunny", seeds=0, out="smoke", **change)
    bench.save("full", "saved", suite="mine.toml")
    with pytest.raises(bench.UsageError, match=r"other pixels or task parameters.*--force"):
        bench.save("smoke", "saved", suite="mine.toml")
    assert bench.load("saved").rows.psnr.tolist() == full.psnr.tolist()
