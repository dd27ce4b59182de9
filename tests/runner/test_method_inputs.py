"""Every method receives the same problem, and none receives the ground truth."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from helpers import make_random_clip


@dataclass(frozen=True)
class Echo:
    """Returns its inputs and random samples as extras, and then overwrites the inputs."""

    tag: int = 0

    def reconstruct(self, problem):
        samples = [
            torch.rand(1, generator=problem.generator),
            torch.rand(1),
            torch.tensor([np.random.rand()]),
        ]
        inputs = {
            "y": problem.y.clone(),
            "mask": problem.operator.mask.clone(),
            "samples": torch.cat(samples),
        }
        problem.y.zero_()
        problem.operator.mask.zero_()
        return bench.Result(problem.y, inputs)


def test_every_method_receives_the_same_problem_in_any_order(run):
    tasks = "inpaint[snr=20]"
    run(methods=Echo, tasks=tasks, seeds=[0, 1], set={"echo.tag": [0, 1], "echo.init_seed": [0, 1]})
    run(methods=Echo, tasks=["flutter", tasks], seeds=[1, 0], jobs=2, out="other")
    first, other = bench.load("out"), bench.load("other")
    clip = bench.load_clip("cockatoo", size=16, frames=4)
    for seed in (0, 1):
        problem = bench.make_problem(tasks, clip, seed)
        all_extras = [first.extras(label, seed=seed) for label in first.rows.method.unique()]
        for extras in [*all_extras, other.extras(task=tasks, seed=seed)]:
            assert np.array_equal(extras["y"], problem.y)
            assert np.array_equal(extras["mask"], problem.operator.mask)
        assert np.array_equal(all_extras[0]["samples"], all_extras[2]["samples"])
        assert (all_extras[0]["samples"] != all_extras[1]["samples"]).all()
        assert all_extras[0]["samples"][0] == torch.rand(1, generator=problem.generator)
    assert not np.array_equal(*(other.extras(task=tasks, seed=seed)["mask"] for seed in (0, 1)))


def test_masks_depend_on_neither_pixels_nor_noise():
    cases = (
        ("inpaint", make_random_clip((3, 1, 8, 8), 0)),
        ("inpaint[snr=5]", make_random_clip((3, 1, 8, 8), 1)),
    )
    masks = [bench.make_problem(*case).operator.mask for case in cases]
    assert torch.equal(*masks)


@pytest.mark.skipif(sys.platform != "linux", reason="reads its own memory through /proc")
def test_ground_truth_is_absent_from_the_memory_of_the_cell_process(run):
    clip = make_random_clip((4, 1, 16, 16), 5)
    clip = bench.Clip(clip.frames, spare=make_random_clip((3, 1, 16, 16), 6).frames)

    class MemoryDump:
        def prepare(self, setup):
            assert not hasattr(setup, "y")
            assert setup.training_frames is None

        def reconstruct(self, problem):
            with Path("/proc/self/mem").open("rb", 0) as memory, Path("dump").open("wb") as dump:
                for line in Path("/proc/self/maps").read_text().splitlines():
                    address_range, mode, _, _, inode, *_ = line.split()
                    low, high = (int(address, 16) for address in address_range.split("-"))
                    if mode.startswith("rw") and inode == "0":
                        dump.write(os.pread(memory.fileno(), high - low, low))
            return torch.zeros(problem.operator.shape)

    class CachingOperator(bench.Operator):
        def forward(self, x):
            self.last = x
            return x[:1]

        def adjoint(self, y):
            return torch.cat([y, torch.zeros(3, 1, 16, 16)])

    class FirstFrame:
        def operator(self, shape, extras, generator):
            return CachingOperator(shape)

    assert run(methods=MemoryDump, tasks=FirstFrame, videos=clip).status.tolist() == ["ok"]
    memory = Path("dump").read_bytes()
    Path("dump").unlink()
    assert clip.frames[0, 0, 3].numpy().tobytes() in memory, "the search must find what was measured"
    assert clip.frames[2, 0, 3].numpy().tobytes() not in memory
    assert clip.spare[2, 0, 3].numpy().tobytes() not in memory


def test_training_frames_exclude_the_test_window_and_are_marked_in_tables(run):
    frames = make_random_clip((9, 1, 16, 16)).frames
    frames[8] = frames[3]  # a repeat of a test frame

    class Learner:
        needs_training_frames = True

        def prepare(self, setup):
            return setup.training_frames

        def reconstruct(self, problem):
            return bench.Result(problem.y, {"training_frames": problem.prepared})

    run(methods=Learner, videos=frames, start=2)
    received = bench.load("out").extras()["training_frames"]
    assert sorted(int((frames.numpy() == frame).all((1, 2, 3)).argmax()) for frame in received) == [
        0,
        1,
        6,
        7,
    ]
    assert bench.report("out").count("learner †") == 3
