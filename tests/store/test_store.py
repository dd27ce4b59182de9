"""Results directories: merging, label versions (`tval3d #2`), damaged files and stored extras."""

import csv
import io
import json
from pathlib import Path

import pytest
import torch

import bench
from helpers import Blur

pytestmark = pytest.mark.usefixtures("in_process")


def test_runs_accumulate_in_a_directory_and_directories_merge(run):
    run()
    run(tasks="cs")
    run(seeds=[0, 1], out="other")
    assert bench.load("out").rows.task.tolist() == ["inpaint", "cs"]
    merged = bench.load("out", "other").rows
    assert sorted(zip(merged.task, merged.seed, strict=True)) == [("cs", 0), ("inpaint", 0), ("inpaint", 1)]


def test_different_pixels_or_parameters_give_numbered_labels(run):
    run(methods="tval3d", seeds=[0, 1], set={"tval3d.steps": 4})
    run(methods="tval3d", seeds=[1, 2], set={"tval3d.steps": 8})
    run(size=12)
    rows = bench.load("out").rows
    assert list(zip(rows.method, rows.video, rows.seed, strict=True)) == [
        ("tval3d #1", "cockatoo #1", 0),
        ("tval3d #2", "cockatoo #1", 1),
        ("tval3d #2", "cockatoo #1", 2),
        ("backprojection", "cockatoo #2", 0),
    ]
    assert bench.report("out").count("unranked") == 3
    assert run(methods="tval3d", seeds=1, set={"tval3d.steps": 4}, dry_run=True).action[0] == "reuse"


def test_damaged_record_is_rerun_and_newer_format_is_rejected(run, caplog):
    psnr = run().psnr[0]
    (path,) = Path("out/cells").glob("*.json")
    path.write_bytes(path.read_bytes()[:100])
    assert "not run" in bench.report("out")
    assert "damaged" in caplog.text
    assert run().psnr[0] == psnr
    newest = max(Path("out/cells").glob("*.json"))
    newest.write_text(json.dumps(json.loads(newest.read_text()) | {"format": 99}))
    for action in (run, lambda: bench.load("out")):
        with pytest.raises(bench.UsageError, match="format 99"):
            action()


def test_unwritable_output_directory_is_rejected_before_running(run):
    Path("out").write_text("mine")
    with pytest.raises(bench.UsageError, match="'out'"):
        run()
    assert Path("out").read_text() == "mine"


def test_labels_and_messages_are_escaped_in_every_format(run):
    label = "=../<script>_%&#|"

    class Skipping:
        def reconstruct(self, problem):
            raise bench.Skip("=1+1 <b> \x1b[2J 50%")

    run(methods={label: Skipping, "plain": "backprojection"})
    assert [path.name for path in Path().iterdir()] == ["out"]
    row = next(csv.DictReader(io.StringIO(bench.export("out"))))
    assert (row["method"], row["message"][:5]) == ("'" + label, "'=1+1")
    assert bench.load("out").rows.method[0] == label
    assert "\x1b" not in bench.report("out")
    markdown = bench.report("out", format="markdown")
    assert r"=../&lt;script>\_%&amp;#\|" in markdown
    assert "<" not in markdown
    latex = bench.report("out", format="latex", output="tables.tex")
    assert r"=../\textless{}script\textgreater{}\_\%\&\#\textbar{}" in latex
    assert Path("tables.tex").read_text() == latex


def test_task_label_is_numbered_only_if_measurements_differ(run):
    def make_task(operator_seed, unused_constant):
        class Scaled:
            def operator(self, shape, extras, generator):
                return Blur(shape, torch.Generator().manual_seed(operator_seed + 0 * unused_constant))

        return Scaled

    for label, version in (("a", (1, 0)), ("b", (1, 1)), ("c", (2, 0))):
        run(methods={label: "backprojection"}, tasks=make_task(*version))
    assert bench.load("out").rows.task.tolist() == ["scaled #1", "scaled #1", "scaled #2"]


def test_different_precisions_give_numbered_labels(run):
    class Mixed:
        supports_bf16 = True

        def reconstruct(self, problem):
            return problem.y.to(problem.dtype)

    for seed, precision in enumerate(("fp32", "bf16")):
        run(methods=Mixed, seeds=seed, precision=precision)
    assert r"fp32 for mixed \#1; bf16 for mixed \#2" in bench.report("out", format="latex")


def test_extras_of_every_type_are_stored(run):
    class WithExtras:
        def reconstruct(self, problem):
            return bench.Result(problem.y, {"note": "converged", "nothing": None, "root": 1j, "count": 3})

    run(methods=WithExtras)
    assert bench.load("out").extras() == {"note": "converged", "nothing": None, "root": 1j, "count": 3}


def test_rerun_supersedes_a_later_run_in_another_directory(run):
    run()
    run(out="other")
    rerun = run(force=True)
    assert bench.load("out", "other").rows.seconds.tolist() == rerun.seconds.tolist()


def test_released_record_is_rescored_without_constant_frames(run):
    frames = bench.load_clip("bunny", frames=4, size=16).frames
    frames[:2] = 0
    rows = run(methods={"old": "backprojection", "new": "backprojection[init_seed=1]"}, videos=frames)
    (path,) = Path("out/cells").glob("old*.json")
    record = json.loads(path.read_text())
    del record["constant_frames"]
    record["scores"]["psnr_frames"] = (record["scores"]["psnr_frames"] + 100) / 2
    path.write_text(json.dumps(record))
    loaded = bench.load("out").rows
    assert loaded.psnr_frames.tolist() == pytest.approx(rows.psnr_frames.tolist())
    assert loaded.ssim.isna().tolist() == [True, False]
