"""Reconstructing a clip in segments."""

from dataclasses import replace

import pytest
import torch

import bench
from bench_plugins.methods.common.segments import PreparedFit, split_frames
from bench_plugins.methods.generative.generator import Generator
from bench_plugins.methods.generative.joint import Joint, JointLowRank, VideoDip
from bench_plugins.methods.generative.latent import Latent
from helpers import Mixing, make_random_clip


def make_test_problem(task):
    return bench.make_problem(task, make_random_clip((7, 1, 16, 16)))


@pytest.mark.parametrize("method", [Joint, JointLowRank, VideoDip])
def test_segments_equal_separate_fits(method):
    submissions = []
    problem = replace(make_test_problem("cs"), submit=lambda estimate: submissions.append(estimate().clone()))
    result = method(steps=2, segment=4).reconstruct(problem)
    fresh_problem = make_test_problem("cs")
    segment_results = [
        method(steps=2).reconstruct(fresh_problem.frames(*bounds)) for bounds in ((0, 4), (4, 7))
    ]
    assert torch.equal(result.frames, torch.cat([segment.frames for segment in segment_results]))
    assert torch.equal(
        result.extras["codes"], torch.cat([segment.extras["codes"] for segment in segment_results])
    )
    assert (result.extras["steps"], result.extras["parameters"]) == (
        2,
        2 * segment_results[0].extras["parameters"],
    )
    assert len(submissions) == 4
    assert torch.equal(submissions[-1], result.frames)


def test_latent_segments_share_one_generator():
    problem = make_test_problem("inpaint")
    network = Generator(problem.operator.shape, problem.generator)
    unsegmented, segmented = (
        Latent(steps=1, segment=length).reconstruct(replace(problem, prepared=PreparedFit(network=network)))
        for length in (None, 3)
    )
    assert segmented.extras["parameters"] == unsegmented.extras["parameters"]
    assert segmented.extras["codes"].shape == (7, 64)


@pytest.mark.parametrize(
    ("task", "length", "expected"),
    [
        ("flutter[span=2]", 5, [(0, 4), (4, 7)]),
        ("flutter[span=4]", 1, [(0, 4), (4, 7)]),
        ("inpaint", 100, [(0, 7)]),
        ("inpaint", None, [(0, 7)]),
        (Mixing, 2, [(0, 7)]),
    ],
)
def test_segments_do_not_split_measurements(task, length, expected):
    assert split_frames(make_test_problem(task).operator, length) == expected
