"""Puts torch in the same state for every method: its global settings, and the libraries it has loaded."""

from contextlib import suppress
from functools import cache

import torch
import torch.nn.functional as F

from bench.execution.precision import reset_fp32_precision


def configure_torch(device: torch.device, thread_count: int, deterministic: bool = True) -> None:
    """Sets the thread count and IEEE fp32. On a GPU, also enables or disables deterministic algorithms."""
    torch.set_num_threads(thread_count)
    reset_fp32_precision()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.use_deterministic_algorithms(deterministic, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


@torch.enable_grad()
def warm_up_torch(device: torch.device) -> None:
    """Initializes the thread pool, BLAS, autograd, the optimizers and on a GPU the CUDA libraries."""
    weight = torch.ones(192, 192, device=device, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    (weight @ weight).square().sum().backward()
    optimizer.step()
    if device.type == "cuda":
        load_gpu_libraries(device)


@cache
@torch.enable_grad()
def load_gpu_libraries(device: torch.device) -> None:
    """Calls cuDNN, cuFFT and cuSOLVER, which otherwise load during a method's first call of them."""
    images = torch.ones(8, 8, 3, 3, device=device, requires_grad=True)
    for call_library in (
        lambda: F.conv2d(images, images, padding=1).sum().backward(),
        lambda: torch.fft.rfft2(images),
        lambda: torch.linalg.qr(torch.eye(8, device=device)),
    ):
        with suppress(RuntimeError):  # A broken library must fail only the methods that use it.
            call_library()
