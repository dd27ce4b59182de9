"""Helpers for the tests of `bench.reconstruct`."""

from dataclasses import dataclass

import numpy as np
import torch

import bench
from clips import make_frames

RECORDED_PROBLEMS = []


@dataclass(frozen=True)
class SpyMethod:
    """Records each problem, and returns `pinv(y)` plus `error` with a sign that alternates by tile."""

    error: float = 0.0

    def reconstruct(self, problem):
        RECORDED_PROBLEMS.append(problem)
        return problem.operator.pinv(problem.y) + self.error * (-1) ** len(RECORDED_PROBLEMS)


def reconstruct(*arguments, **options):
    """Call `bench.reconstruct` in this process, by default with SpyMethod."""
    RECORDED_PROBLEMS.clear()
    return bench.reconstruct(
        *arguments, **{"method": SpyMethod, "device": "cpu", "debug": True, "quiet": True} | options
    )


def add_noise(frames, sigma):
    return frames + sigma * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))


def make_random_mask(*shape):
    return np.random.default_rng(0).random(shape) < 0.5


def simulate_snapshots(masks, span, snapshot_count=3, is_cyclic=False):
    """Return frames (T, H, W) in [0, 1] and their masked sums."""
    frames = np.tile(make_frames(span, *masks.shape[1:])[..., 0] / 255, (snapshot_count, 1, 1))
    frame_masks = masks[np.arange(len(frames)) % (len(masks) if is_cyclic else span)]
    return frames, (frames * frame_masks).reshape(snapshot_count, span, *masks.shape[1:]).sum(1)
