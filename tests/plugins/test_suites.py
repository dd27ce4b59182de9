"""The built-in suites, joined clips, and tasks that are restricted to some videos."""

import csv
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch

import bench
from bench.discovery.registry import Registry
from bench.planning.request import make_request
from bench.planning.suite import read_suite
from bench.runner.run import Run, RunOptions
from bench.utils.labels import get_label_name

REPOSITORY_ROOT = Path(__file__).parents[2]
SUITES = [entry["name"] for entry in bench.plugins() if entry["kind"] == "suite"]
PAPER_METHODS = {"tval3d", "deep-decoder-up", "deep-decoder-op", "joint", "joint-lowrank"}


def make_suite_request(suite):
    registry = Registry()
    return make_request(registry, read_suite(suite, registry))


def plan_cells(**options):
    return Run(RunOptions(**options)).grid.cells


def test_paper_suite_has_grid_of_table_one():
    keys = [key for key in make_suite_request("paper").list_cell_keys() if key[0] in PAPER_METHODS]
    assert [len(set(column)) for column in zip(*keys, strict=True)] == [5, 3, 7, 5]
    assert len(keys) == 525


def test_paper_dip_suite_has_trial_counts_of_tables_four_and_five():
    trials = Counter(
        (get_label_name(method), task, video)
        for method, task, video, _ in make_suite_request("paper-dip").list_cell_keys()
    )
    assert Counter((task, "+" in video, count) for (_, task, video), count in trials.items()) == {
        ("inpaint-line", False, 15): 14,
        ("cs-line", False, 15): 14,
        ("inpaint", True, 12): 6,
        ("cs", True, 12): 6,
    }


def test_video_labels_match_published_tables(data):
    published_path = data.parent / "paper" / "published-psnr.csv"
    if not published_path.exists():
        pytest.skip("paper/published-psnr.csv is not in the parent directory of BENCH_DATA")
    rows = list(csv.DictReader(published_path.read_text().splitlines()))
    for suite, tables in (("paper", {"I"}), ("paper-dip", {"IV", "V"})):
        assert {key[2] for key in make_suite_request(suite).list_cell_keys()} == {
            row["video"] for row in rows if row["table"] in tables
        }


def test_line_initialization_applies_only_to_table_four(data):
    grid = plan_cells(suite="paper-dip", videos="rotating-mnist,handclapping+walking", seeds=0)
    assert {(cell.task.label, cell.video.clip.shape, cell.method.values["start"]) for cell in grid} == {
        ("inpaint-line", (32, 1, 64, 64), "line"),
        ("cs-line", (32, 1, 64, 64), "line"),
        ("inpaint", (64, 1, 64, 64), "random"),
        ("cs", (64, 1, 64, 64), "random"),
    }
    assert torch.equal(grid[0].video.clip.frames, bench.load_clip(data / "authors/rotating-mnist").frames)


@pytest.mark.parametrize("suite", [name for name in SUITES if name not in ("quick", "ci")])
def test_suite_runs_at_reduced_size(data, suite):
    """Plans everything whose downloads exist, and runs sweep method on the last_key task and video."""
    suite_request = make_suite_request(suite)
    keys = suite_request.list_cell_keys()
    assert len(keys) == len(set(keys))
    available_downloads = {
        entry.name for entry in suite_request.list_downloads() if entry.target.location.exists()
    }
    methods, videos = (
        [sweep for sweep in group if {entry.name for entry in sweep.list_downloads()} <= available_downloads]
        for group in (suite_request.methods, suite_request.videos)
    )
    small_options = {"suite": suite, "seeds": 0, "size": 16, "frames": 2, "debug": True, "quiet": True}
    if suite == "sci":  # clips with masks cannot be resized
        small_options["size"] = None
        planned = plan_cells(**small_options, videos=[video.label for video in videos])
        assert {cell.video.clip.shape[1:] for cell in planned} == {(1, 256, 256)}
        rows = bench.run(**small_options, videos="drop", methods="backprojection")
    else:
        planned = plan_cells(
            **small_options,
            videos=[video.label for video in videos],
            methods=[method.label for method in methods],
        )
        assert {cell.video.label for cell in planned} == {get_label_name(key[2]) for key in keys}
        step_overrides = {
            f"{method.label}.{name}": 1
            for method in methods
            for name in method.entry.parameters
            if name.endswith("steps") or name == "train_images"
        }
        method_labels = [next(method.iterate_points())[0] for method in methods]
        last_key = keys[-1]
        rows = bench.run(
            **small_options,
            videos=get_label_name(last_key[2]),
            methods=method_labels,
            tasks=last_key[1],
            set=step_overrides,
        )
    assert set(rows.status) == {"ok"}


def test_minimum_reproduction_requests_subset_of_every_suite():
    Path("bench").write_text('#!/bin/sh\necho "$@"\n')
    Path("bench").chmod(0o755)
    environment = os.environ | {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}
    commands = subprocess.check_output(
        [REPOSITORY_ROOT / "tools/reproduce.sh", "minimum"], env=environment, text=True
    )
    registry, requested_keys = Registry(), {}
    for arguments in map(str.split, commands.splitlines()):
        flags = dict(zip(arguments[1::2], arguments[2::2], strict=True))
        names = {kind: flags.get(f"--{kind}s") for kind in ("method", "task", "video")}
        command_request = make_request(
            registry, read_suite(flags["--suite"], registry), names, flags.get("--seeds")
        )
        requested_keys.setdefault(flags["--suite"], set()).update(command_request.list_cell_keys())
    assert set(requested_keys) == set(SUITES) - {"quick", "ci"}
    for suite, keys in requested_keys.items():
        assert keys <= set(make_suite_request(suite).list_cell_keys())
    assert sum(key[0] in PAPER_METHODS for key in requested_keys["paper"]) == 3 * (4 * 9 + 3 * 4)


def test_documented_suite_has_documented_cell_counts():
    Path("quoted.csv").write_text("method,task,video,psnr_frames,source\nOther,cs,bunny,30,A paper\n")
    Path("s.toml").write_text(
        re.search(r"```toml\n(.*?)```", (REPOSITORY_ROOT / "docs/suites.md").read_text(), re.S)[1]
    )
    assert Counter(cell.task.label for cell in plan_cells(suite="s.toml")) == {"cs": 3 * 3 * 3, "inpaint": 3}


def test_long_and_joined_clips_have_paper_lengths(data):
    def get_clip_lengths(suite, **options):
        grid = plan_cells(suite=suite, seeds=0, tasks="cs", **options)
        return {cell.video.label: len(cell.video.clip.frames) for cell in grid}

    assert get_clip_lengths("paper-similarity") == {"handwaving-long": 400, "six-clips": 96}
    assert get_clip_lengths("paper-dip", videos="handclapping+walking") == {"handclapping+walking": 64}


def test_join_concatenates_windows_of_its_videos():
    window = {"size": 16, "frames": 3, "start": 2}
    gray, color = (bench.load_clip(name, **window).frames for name in ("rotating-mnist", "bunny"))
    joined = bench.load_clip("Rotating_MNIST + bunny", **window).frames
    assert torch.equal(joined, torch.cat([gray.expand(-1, 3, -1, -1), color]))
    assert bench.load_clip("rotating-mnist+bunny[frames=1]", color=False).shape == (2, 1, 64, 64)


JOIN_SUITE = """
methods = ["backprojection"]
seeds = [0, 1]
size = 8

[tasks.cs]
videos = ["Both"]
seeds = [1]

[tasks.approx]
videos = "late"

[videos.late]
use = "bunny"
start = 50

[videos.both]
join = ["cockatoo", "late"]
frames = [1, 2]
"""


def test_suite_joins_labeled_videos_and_restricts_tasks():
    Path("s.toml").write_text(JOIN_SUITE)
    grid = plan_cells(suite="s.toml")
    assert [cell.key for cell in grid] == make_suite_request("s.toml").list_cell_keys()
    assert [str(cell.key).partition(" / ")[2] for cell in grid] == [
        "approx / late / seed 0",
        "approx / late / seed 1",
        "cs / both[frames=1] / seed 1",
        "cs / both[frames=2] / seed 1",
    ]
    assert torch.equal(grid[3].video.clip.frames[2:], grid[0].video.clip.frames[:2])
    (selected_cell,) = plan_cells(suite="s.toml", videos="both[frames=2]", frames=5)
    assert (selected_cell.key, selected_cell.id) == (grid[3].key, grid[3].id)
    assert [cell.task.label for cell in plan_cells(suite="s.toml", videos="bunny", seeds=7)] == [
        "cs",
        "approx",
    ]
    with pytest.raises(bench.UsageError, match="runs none of these"):
        plan_cells(suite="s.toml", videos="late", tasks="cs")


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"cockatoo", "late"', '"both", "late"', "'both' is a concatenation"),
        ('"cockatoo", "late"', '"late"', "two or more videos"),
        ('"cockatoo"', '"cockato"', "Did you mean 'cockatoo'?"),
        ("start = 50", "start = [1, 2]", "'late' is a sweep"),
        ("start = 50", "size = 4", "differ in size"),
        ('"Both"', '"bot"', "Did you mean 'both'?"),
        ("seeds = [1]", "seeds = [2]", "the seed 2, which is not in the suite's seeds"),
    ],
)
def test_invalid_join_or_restriction_is_reported(old, new, expected_message):
    Path("s.toml").write_text(JOIN_SUITE.replace(old, new))
    with pytest.raises(bench.UsageError, match=re.escape(expected_message)):
        plan_cells(suite="s.toml")
