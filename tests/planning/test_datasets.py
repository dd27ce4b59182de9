"""Data sets: directories of videos, and `[datasets.NAME]` in a suite."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bench
from bench.runner.run import Run, RunOptions

FRAMES = np.random.default_rng(0).integers(0, 256, (6, 16, 16), np.uint8)
SUITE_HEADER = 'methods = "backprojection"\ntasks = "inpaint"\nsize = 16\nframes = 4\n'


def write_videos(*names):
    """Writes an array for `.npy`, an animation for `.gif`, an image for `.png`, or else a sequence."""
    for path in map(Path, names):
        (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
        images = [Image.fromarray(frame) for frame in FRAMES]
        if path.suffix == ".npy":
            np.save(path, FRAMES)
        elif path.suffix:
            images[0].save(path, append_images=images[1:] if path.suffix == ".gif" else [])
        else:
            for index, image in enumerate(images):
                image.save(path / f"{index:05}.png")


def plan_videos(suite_text="", **options):
    """Returns the data set and the frame count of each video of a run, by label."""
    Path("suite.toml").write_text(SUITE_HEADER + suite_text)
    cells = Run(RunOptions(suite="suite.toml", device="cpu", **options)).grid.cells
    return {cell.video.label: (cell.video.dataset, cell.video.clip.shape[0]) for cell in cells}


def test_directory_is_a_dataset_in_the_results(run, in_process, caplog):
    write_videos("davis/bear", "davis/car.npy", "loose")
    Path("davis/README.txt").touch()
    Path("davis/clip.raw").touch()
    rows = run(videos="davis,loose").fillna({"dataset": ""})
    assert list(zip(rows.video, rows.dataset, strict=True)) == [
        ("bear", "davis"),
        ("car", "davis"),
        ("loose", ""),
    ]
    assert "omits files of unknown type: clip.raw." in caplog.text


def test_directory_of_animations_is_a_dataset():
    write_videos("gifs/a.gif", "gifs/b.gif")
    assert plan_videos(videos="gifs") == {"a": ("gifs", 4), "b": ("gifs", 4)}


def test_frames_with_other_files_are_one_video():
    write_videos("clip", "clip/masks", "clip/mask.npy")
    assert plan_videos(videos="clip") == {"clip": (None, 4)}


def test_equal_names_get_distinct_labels_and_datasets():
    write_videos("a/test/x.npy", "b/test/x.npy")
    assert plan_videos(videos="a/test,b/test") == {
        "a/test/x.npy": ("a/test", 4),
        "b/test/x.npy": ("b/test", 4),
    }


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["set/cover.png", "set/a.npy"], r"ambiguous: it has images \(cover.png\).*videos \(a.npy\)"),
        (["set/JPEGImages/480p/bear"], "such as 'set/JPEGImages/480p'"),
        (["set/a.npy", "set/more/b.npy"], "'set/more/b.npy' is more than one level below"),
    ],
)
def test_ambiguous_directory_is_rejected(names, message):
    write_videos(*names)
    with pytest.raises(bench.UsageError, match=message):
        plan_videos(videos="set")


def test_load_clip_rejects_a_dataset():
    write_videos("set/a.npy")
    with pytest.raises(bench.UsageError, match="is a data set, but one video is expected"):
        bench.load_clip("set")


def test_suite_datasets_and_their_subsets():
    write_videos("one/x.npy", "one/y.npy", "two/x.npy")
    suite = """
        [videos.late]
        use = "bunny"
        start = 8
        frames = 3
        [videos.rotating-mnist]
        [datasets.bundled]
        videos = ["late", "cockatoo"]
        frames = 2
        [datasets.first]
        path = "one"
        [datasets.second]
        path = "two"
    """
    whole = plan_videos(suite)
    assert whole == {
        "late": ("bundled", 3),
        "rotating-mnist": (None, 4),
        "cockatoo": ("bundled", 2),
        "one/x.npy": ("first", 4),
        "y": ("first", 4),
        "two/x.npy": ("second", 4),
    }
    subset = plan_videos(suite, videos="second,y,cockatoo")
    assert subset == {label: whole[label] for label in ("two/x.npy", "y", "cockatoo")}
    assert plan_videos(suite, videos="second", set={"second.frames": 5}) == {"two/x.npy": ("second", 5)}
    assert plan_videos(suite, videos="y[frames=2]") == {"y[frames=2]": ("first", 2)}
    Path("two").rename("moved")
    assert list(plan_videos(suite, videos="bundled")) == ["late", "cockatoo"]
    with pytest.raises(bench.UsageError, match="no file or directory 'two'"):
        plan_videos(suite, videos="second")


def test_task_can_be_restricted_to_a_dataset():
    Path("suite.toml").write_text(
        'methods = "backprojection"\nvideos = "cockatoo"\nframes = 2\ndatasets.set.videos = ["bunny"]\n'
        'tasks.inpaint.videos = ["set"]\ntasks.cs = {}\n'
    )
    plan = bench.run(suite="suite.toml", dry_run=True)
    assert set(plan.task + " " + plan.video) == {"cs cockatoo", "cs bunny", "inpaint bunny"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('datasets = ["a"]', r"must be tables such as \[datasets.NAME\]"),
        ("datasets.a = {}", "needs either path"),
        ('datasets.a = {path = ".", videos = ["bunny"]}', "needs either path"),
        ('datasets.a = {videos = ["bunny"], frame = 2}', "parameter of datasets.a 'frame'"),
        ('datasets.bunny.videos = ["cockatoo"]', "has the name of a video"),
        ('datasets.a.videos = ["bunny"]\ndatasets.b.videos = ["bunny"]', "in the data sets 'a' and 'b'"),
    ],
)
def test_invalid_dataset_table_is_rejected(text, message):
    with pytest.raises(bench.UsageError, match=message):
        plan_videos(text)


def write_distinct_videos(*names):
    for seed, path in enumerate(map(Path, names)):
        path.parent.mkdir(exist_ok=True)
        np.save(path, np.random.default_rng(seed).permuted(FRAMES))


def test_separate_runs_neither_drop_nor_duplicate_a_video_with_a_shared_name(run, in_process):
    write_distinct_videos("one/x.npy", "two/x.npy")
    run(videos="one")
    run(videos="two")
    assert bench.load("out").rows.dataset.tolist() == ["one", "two"]
    run(videos="one,two")
    assert bench.load("out").rows.video.tolist() == ["one/x.npy", "two/x.npy"]


def test_mean_over_part_of_a_dataset_is_marked_and_has_no_published_mean(in_process, caplog):
    write_distinct_videos("set/a.npy", "set/b.npy", "other/c.npy")
    Path("quoted.csv").write_text("method,task,dataset,source,psnr\nTheirs,inpaint,set,A paper,77.7\n")
    Path("suite.toml").write_text(SUITE_HEADER + 'videos = ["set", "other"]\npublished = "quoted.csv"')
    bench.run(suite="suite.toml", videos="a", out="out", quiet=True)
    report = bench.report("out", columns="datasets")
    assert "set (1 of 2 videos)" in report
    assert "77.7" not in report
    assert "whole data set" in caplog.text
    bench.run(suite="suite.toml", videos="b,c", out="out", quiet=True)
    report = bench.report("out", columns="datasets", videos="set")
    assert "(set: a, b)" in report
    assert "of 2 videos" not in report
    assert "77.7" in report


def test_saving_does_not_attach_published_results_to_a_modified_problem(in_process):
    Path("quoted.csv").write_text("method,task,video,source,psnr\nP,inpaint,a,S,77.7\nP,inpaint,b,S,88.8\n")
    write_distinct_videos("a.npy", "b.npy")
    Path("s.toml").write_text(
        SUITE_HEADER + 'videos = ["a.npy", "b.npy"]\nseeds = [0, 1]\npublished = "quoted.csv"'
    )
    runs = [{"videos": "a.npy", "size": 12}, {"videos": "b.npy"}]
    for out, order in {"first": runs, "second": runs[::-1]}.items():
        for flags in order:
            bench.run(suite="s.toml", out=out, seeds=0, quiet=True, **flags)
        bench.save(out, f"{out}-saved", suite="s.toml")
        report = bench.report(f"{out}-saved")
        assert ("77.7" in report, "88.8" in report) == (False, True)


def test_published_results_are_stored_unless_flags_change_the_problems(in_process):
    Path("suites").mkdir()
    Path("suites/quoted.csv").write_text("method,task,video,source,psnr\nTheirs,inpaint,bunny,A paper,30\n")
    Path("suites/s.toml").write_text(SUITE_HEADER + 'videos = "bunny"\npublished = "quoted.csv"')
    for out, flags in {
        "same": {"seeds": 1},
        "size": {"size": 12},
        "rate": {"set": "inpaint.rate=0.9"},
    }.items():
        bench.run(suite="suites/s.toml", out=out, quiet=True, **flags)
        assert ("A paper" in bench.report(out)) == (out == "same")
    Path("suites/quoted.csv").unlink()
    with pytest.raises(bench.UsageError, match=r"quoted\.csv"):
        bench.run(suite="suites/s.toml", dry_run=True)
