"""`bench.tune_methods`, `bench.run(params=...)`, and the checks for overlap with the test videos."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pytest
from typer.testing import CliRunner

import bench
from bench.cli import app
from bench.discovery.source_hashing.code_normalization import hash_code
from bench.discovery.source_hashing.digests import hash_source
from bench.runner.cell_runner import CellRunner

pytestmark = pytest.mark.usefixtures("in_process")
SMALL = {"size": 12, "frames": 2, "device": "cpu", "quiet": True}


@dataclass(frozen=True)
class Offset:
    """On the task `approx`, where y = x, the error is `offset - 0.03`."""

    search_space: ClassVar = {"offset": (0.0, 0.1)}
    offset: float = 0.1

    def reconstruct(self, problem):
        return problem.y + (self.offset - 0.03)


@dataclass(frozen=True)
class Modes:
    search_space: ClassVar = {"mode": ["poor", "good", "nan", "invalid"], "limit": [None]}
    mode: Literal["poor", "good", "nan", "invalid"] = "poor"
    limit: int | None = None

    def __post_init__(self):
        if self.mode == "invalid":
            raise ValueError("invalid mode")

    def reconstruct(self, problem):
        return problem.y + {"poor": 0.1, "good": 0.01, "nan": float("nan")}[self.mode]


class MeanError:
    higher_is_better = False

    def score(self, truth, estimate):
        return float((truth - estimate).abs().mean())

    @staticmethod
    @bench.hookimpl
    def bench_metrics():
        return {"mean_error": MeanError}


def tune(**options):
    return bench.tune_methods(
        **SMALL | {"methods": Offset, "tasks": "approx", "videos": "bunny", "out": "trials"} | options
    )


def plan_test(**options):
    defaults = {"methods": Offset, "tasks": "approx", "params": "tuned.toml", "dry_run": True}
    return bench.run(**SMALL | defaults | options)


def test_resumed_search_matches_uninterrupted_search_and_finds_the_optimum(monkeypatch):
    (summary,) = tune(budget=9, output="whole.toml", out="whole").itertuples()
    trials = bench.load("whole").rows
    assert (summary.trials, len(trials), trials.method[0]) == (9, 9, "offset")
    assert (summary.default_score, summary.best_score) == (trials.psnr[0], trials.psnr.max())
    assert summary.params["offset"] == pytest.approx(0.03, abs=0.01)

    run_cells, batches = CellRunner.run_cells, []

    def interrupt_eighth_batch(self, cells, *arguments):
        batches.append(cells)
        if len(batches) == 8:
            raise KeyboardInterrupt
        return run_cells(self, cells, *arguments)

    monkeypatch.setattr(CellRunner, "run_cells", interrupt_eighth_batch)
    with pytest.raises(KeyboardInterrupt):
        tune(budget=8)
    assert not Path("tuned.toml").exists()
    tune(budget=9)
    assert len(batches) == 10
    assert bench.load("trials").rows.method.tolist() == trials.method.tolist()
    assert Path("tuned.toml").read_text() == Path("whole.toml").read_text()


def test_failed_trials_use_budget_and_a_finite_space_ends_early(run):
    Path("validation.toml").write_text('primary_metric = "mean_error"')
    methods = [Modes, "backprojection"]
    (summary,) = tune(suite="validation.toml", methods=methods, plugins=[MeanError], budget=6).itertuples()
    assert (summary.trials, summary.failed_trials) == (4, 2)
    assert summary.best_score == pytest.approx(0.01, abs=1e-3)
    rows = run(methods=methods, tasks="approx,denoise", params="tuned.toml").fillna({"tuning_budget": 0})
    assert rows.tuning_budget.tolist() == [6, 0, 0, 0]
    assert json.loads(rows.params[0]) == {"mode": "good", "limit": None, "init_seed": 0}
    assert json.loads(rows.params[2])["mode"] == "poor"


def test_each_task_is_tuned_separately_and_matched_by_its_parameters(run):
    tune(methods="gap-tv[steps=2,temporal=1]", tasks="denoise", set="denoise.snr=5,40", budget=3)
    tuned = tomllib.loads(Path("tuned.toml").read_text())["methods"]["gap-tv[steps=2,temporal=1]"]
    assert {task: list(values) for task, values in tuned.items()} == {
        "denoise[snr=5]": ["weight"],
        "denoise[snr=40]": ["weight"],
    }
    options = {"methods": "gap-tv[steps=2,temporal=1]", "params": "tuned.toml"}
    assert run(**options, tasks={"noisy": "denoise[snr=5]"}).tuning_budget[0] == 3
    with pytest.raises(bench.UsageError, match="applies to none of the selected cells"):
        run(**options, tasks="cs")


def test_command_accepts_the_options_of_a_video_file():
    np.random.default_rng(0).integers(16, 235, 2 * 16 * 12 * 3 // 2, np.uint8).tofile("clip.yuv")
    arguments = "--videos clip.yuv --yuv-size 16x12 --frames 2 --tasks denoise --methods gap-tv --budget 1"
    result = CliRunner().invoke(app, ["tune", *arguments.split()])
    assert result.exit_code == 0, result.output
    assert "gap-tv" in result.stdout
    assert len(tomllib.loads(Path("tuned.toml").read_text())["validation_frames"]["clip"]) == 2


def test_setting_that_differs_from_the_search_is_reported(caplog):
    tune(budget=1, set="offset.init_seed=3")
    plan_test(videos="cockatoo", set="offset.init_seed=3")
    assert not caplog.text
    plan_test(videos="cockatoo")
    assert "offset was tuned with init_seed at 3, but runs with its default." in caplog.text


def test_validation_frames_are_rejected_under_any_label_size_or_path():
    tune(budget=1, start=4)
    frames = bench.load_clip("bunny", frames=8).frames
    np.save("copy.npy", (255 * frames).round().byte().numpy())
    for options in (
        {"videos": {"renamed": "bunny"}, "start": 5},
        {"videos": "bunny", "start": 3, "size": "8x20", "color": False},
        {"videos": "copy.npy", "frames": 8},
        {"videos": "cockatoo+bunny", "start": 4},
        {"videos": bench.load_clip("bunny", size=24), "start": 4},
    ):
        with pytest.raises(bench.UsageError, match="overlaps the validation video 'bunny'"):
            plan_test(**options)
    assert len(plan_test(videos="bunny[start=2],bunny[start=6],cockatoo")) == 3
    with pytest.raises(bench.UsageError, match=r"offset\.offset is set both by --params and"):
        plan_test(videos="cockatoo", set="offset.offset=0")


def test_training_videos_are_rejected_under_any_label_or_path():
    class Trained:
        trained_on = ("bunny", "DAVIS", "data/train", Path.cwd().parent.name)

        def reconstruct(self, problem):
            return problem.y

    other_paths = ("davis/a", "data/train/deep/b", "sets/DAVIS/480p/c", "sets/other/d")
    for path, source in ({"copy": "bunny"} | dict.fromkeys(other_paths, "cockatoo")).items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, bench.load_clip(source, start=50, frames=2).frames.numpy())
    paths = ("copy.npy", "davis", "data/train/deep/b.npy", "sets/DAVIS/480p")
    for videos in ({"renamed": "bunny"}, "cockatoo+bunny", *paths):
        with pytest.raises(bench.UsageError, match=r"trained cannot be tested on .* its trained_on has"):
            plan_test(methods=Trained, videos=videos, params=None)
    assert len(plan_test(methods=Trained, videos="cockatoo,sets/other", params=None)) == 2


@pytest.mark.parametrize(
    ("search_space", "message"),
    [
        ({}, "Nothing to tune in invalid"),
        (["offset"], "Expected a dictionary"),
        ({"ofset": (0, 1)}, "Did you mean 'offset'"),
        ({"offset": (1, 0)}, "must have low < high"),
        ({"offset": (0, 1, "log")}, "must have 0 < low < high"),
        ({"offset": (0, 1, 2)}, "or a list of choices for offset"),
        ({"offset": ["a"]}, "offset must be a number"),
    ],
)
def test_invalid_search_space_is_rejected_before_any_trial(search_space, message):
    with pytest.raises(bench.UsageError, match=message):
        tune(methods=type("Invalid", (Offset,), {"search_space": search_space}))
    assert not Path("trials").exists()


def test_invalid_files_are_rejected_and_not_overwritten():
    Path("tuned.toml").write_text("size = 12")
    with pytest.raises(bench.UsageError, match="exists and is not from `bench tune`"):
        tune()
    with pytest.raises(bench.UsageError, match="the key 'suite' is missing or invalid"):
        plan_test(videos="bunny")
    assert Path("tuned.toml").read_text() == "size = 12"


def test_search_space_is_hashed_only_if_the_code_reads_it():
    def hash_class(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return hash_source(namespace["Method"]).digest

    template = "class Method:\n    {}\n    def reconstruct(self, problem): return {}\n"
    for hash_function in (hash_code, hash_class):
        for result, hash_count in (("problem.y", 1), ("self.search_space", 3)):
            lines = ("pass", "search_space = {'a': (0, 1)}", "search_space: dict = {'a': (0, 2)}")
            assert len({hash_function(template.format(line, result)) for line in lines}) == hash_count
