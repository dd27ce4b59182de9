"""Warming up a method in `prepare`, so that compiling and loading kernels is not timed as reconstruction."""

from typing import Any

import torch

import bench


def warm_up_method(method: Any, setup: bench.Setup, prepared: Any = None) -> None:
    """Runs `method.reconstruct` on synthetic measurements, with `prepared` as `problem.prepared`."""
    y = setup.operator.forward(torch.full(setup.operator.shape, 0.5, device=setup.device))
    method.reconstruct(
        bench.Problem(operator=setup.operator, y=y, sigma=0.1, precision=setup.precision, prepared=prepared)
    )
