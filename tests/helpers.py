import time

import numpy as np
import psutil
import torch

import bench
from bench.discovery.registry import Registry

TASKS = [entry["name"] for entry in bench.plugins() if entry["kind"] == "task" and entry["name"] != "sci"]
METHODS = list(Registry().entries["method"])
SMALL_RUN_ARGUMENTS = [
    "--videos",
    "cockatoo",
    "--size",
    "16",
    "--frames",
    "4",
    "--device",
    "cpu",
    "--out",
    "out",
]


def make_random_clip(shape, seed=0):
    return bench.Clip(torch.rand(shape, generator=torch.Generator().manual_seed(seed)))


def to_dense_matrix(operator):
    """The operator as a float64 matrix."""
    basis = torch.eye(int(np.prod(operator.shape)))
    return np.stack([operator.forward(e.view(operator.shape)).flatten().double().numpy() for e in basis], 1)


def compute_psnr(truth, estimate):
    return float(-10 * (estimate.clamp(0, 1) - truth).square().mean().log10())


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Blur(bench.Operator):
    """A third-party operator with only the required methods. It couples all frames, and y is a vector."""

    def __init__(self, shape, generator):
        super().__init__(shape)
        self.mix = 30 * (torch.eye(shape[0]) + 0.2 * torch.rand(shape[0], shape[0], generator=generator))

    def forward(self, x):
        return (self.mix @ x.flatten(1)).flatten()

    def adjoint(self, y):
        return (self.mix.T @ y.view(self.shape[0], -1)).view(self.shape)


class Mixing:
    def operator(self, shape, extras, generator):
        return Blur(shape, generator)
