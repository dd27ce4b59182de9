"""The self-check that decides whether `hybrid` uses its Triton kernels."""

from dataclasses import replace
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

import bench
from bench_plugins.methods.hybrid.denoiser import PatchDenoiser
from bench_plugins.methods.hybrid.patches import PatchConfig

SUPPORTED_GROUP_SIZES = (16, 32)
"""A block's size is a power of two, and the matrices of a group twice as large must fit in registers."""
SAMPLE_SHAPE = (6, 37, 43)
"""The frame count, height and width of the clip on which the kernels are checked."""
TOLERANCE = 0.03
"""The maximum relative error of the removed noise. Rounding can swap two nearly equal matches."""


def verify_triton_kernels(setup: bench.Setup, group_size: int, key: object) -> bool:
    """Returns whether the kernels can run on `setup.device`, and give the results of plain PyTorch there."""
    if setup.device.type != "cuda" or group_size not in SUPPORTED_GROUP_SIZES or not find_spec("triton"):
        return False
    return bench.verify_backend(
        "triton",
        setup,
        lambda use_triton: compute_sample_residuals(setup, group_size, use_triton),
        key=(key, group_size),
        tolerance=TOLERANCE,
    )


def compute_sample_residuals(setup: bench.Setup, group_size: int, use_triton: bool) -> list[Tensor]:
    """Returns what the denoiser removes from a random clip, without and with a guide, at two strengths."""
    rng = torch.Generator().manual_seed(0)
    shape = (SAMPLE_SHAPE[0], setup.operator.shape[1], *SAMPLE_SHAPE[1:])
    clean = F.interpolate(torch.rand((*shape[:2], 5, 5), generator=rng), shape[2:], mode="bicubic")
    clean, noise = clean.to(setup.device), torch.randn(shape, generator=rng).to(setup.device)
    unguided = PatchDenoiser(group_size, rng, use_triton, leave_one_out=0.5)
    guided = replace(unguided, group_size=2 * group_size, is_guided=True)
    residuals = []
    for denoiser in (unguided, guided):
        for config, noise_std in ((PatchConfig(2, 5), 0.002), (PatchConfig(1, 16, temporal_radius=1), 0.1)):
            noisy = clean + noise_std * noise
            residuals.append(noisy - denoiser.denoise(noisy, clean, config, 2 * noise_std, noisy - clean))
    return residuals
