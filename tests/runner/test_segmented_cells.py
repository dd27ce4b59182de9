"""The task `sci` runs each snapshot as a separate segment, and a suite sets the primary metric."""

import time
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from helpers import make_random_clip

RELEASED_SCI_RESULTS = Path(__file__).parents[1] / "fixtures/format1/saved"


@pytest.fixture
def scene():
    masks = (make_random_clip((2, 1, 16, 16), 1).frames < 0.5).float()
    return bench.Clip(make_random_clip((5, 1, 16, 16)).frames, extras={"mask": masks})


class Recorder:
    call_count = 0

    def reconstruct(self, problem):
        type(self).call_count += 1
        start = time.perf_counter()
        time.sleep(0.3)
        extras = {"y": problem.y, "calls": self.call_count, "snapshots": len(problem.y)}
        extras["method_seconds"] = time.perf_counter() - start
        return bench.Result(problem.operator.pinv(problem.y), extras)


def test_each_snapshot_is_solved_in_a_separate_process_and_timed_separately(run, scene):
    tasks = {"separate": "sci[snr=30]", "joint": "sci[snr=30,joint_snapshots=true]"}
    rows = run(methods=Recorder, tasks=tasks, videos=scene, frames="all")
    results, problem = bench.load("out"), bench.make_problem("sci[snr=30]", scene)
    for task, snapshot_count in (("separate", 1), ("joint", 3)):
        extras = results.extras(task=task)
        assert (extras["calls"], extras["snapshots"]) == (1, snapshot_count)
        assert np.array_equal(extras["y"], problem.y)
        assert torch.allclose(torch.tensor(results.estimate(task=task)), problem.operator.pinv(problem.y))
    assert rows.segment_count.tolist() == [3, 1]
    assert 0.3 <= rows.seconds[0] < 2 * results.extras(task="separate")["method_seconds"]
    assert "seconds per snapshot" in bench.report("out", tasks="separate")
    assert "joint_snapshots=true" in bench.report("out", tasks="joint")


def test_timeout_covers_all_snapshots_of_a_cell(run, scene):
    class Slow:
        def reconstruct(self, problem):
            time.sleep(5)
            return problem.operator.pinv(problem.y)

    assert run(methods=Slow, tasks="sci", videos=scene, frames="all", timeout=12).status[0] == "timeout"


def test_released_sci_records_are_marked_as_joint():
    results = bench.load(RELEASED_SCI_RESULTS)
    assert results.primary_metric == "psnr_frames"
    assert set(results.rows.query("task == 'sci'").task_params) == {'{"snr": null, "joint_snapshots": true}'}
    assert "joint_snapshots=true" in bench.report(RELEASED_SCI_RESULTS)


def test_primary_metric_is_validated_and_saved(run, in_process):
    suite = 'primary_metric = "{}"\nmethods = ["backprojection"]\ntasks = ["inpaint"]\nvideos = ["cockatoo"]'
    Path("ours.toml").write_text(suite.format("snr"))
    with pytest.raises(bench.UsageError, match=r"primary_metric 'snr'.*psnr_frames"):
        run(suite="ours.toml")
    Path("ours.toml").write_text(suite.format("SSIM"))
    run(suite="ours.toml")
    bench.save("out", "saved", suite="ours.toml")
    assert bench.load("out").primary_metric == bench.load("saved").primary_metric == "ssim"


def test_exception_in_cut_fails_only_its_cell(run, in_process):
    class Uncuttable(bench.Operator):
        span = 1

        def forward(self, x):
            return x.clone()

        def adjoint(self, y):
            return y.clone()

        def cut(self, start, stop):
            raise NotImplementedError("cut")

    class Separate:
        separate_measurements = True

        def operator(self, shape, extras, generator):
            return Uncuttable(shape)

    rows = run(tasks=[Separate, "denoise"])
    assert rows.status.tolist() == ["failed", "ok"]
    assert "NotImplementedError: cut" in rows.message[0]
    with pytest.raises(NotImplementedError):
        run(tasks=Separate, debug=True)
