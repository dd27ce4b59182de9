"""Tasks that measure every pixel: A = I."""

from dataclasses import dataclass

import torch
from torch import Tensor

import bench
from bench_plugins.tasks.base import Decibels, Extras, Task


class Identity(bench.Operator):
    """A = I. `forward`, `adjoint` and `pinv` return copies, because callers may modify a result in place."""

    span = 1  # Each y[t] depends on one frame.

    def forward(self, x: Tensor) -> Tensor:
        return x.clone()

    def adjoint(self, y: Tensor) -> Tensor:
        return y.clone()

    def pinv(self, y: Tensor) -> Tensor:
        return y.clone()

    def export_arrays(self) -> dict[str, object]:
        """Returns the variables that describe this operator in a problem file."""
        return {"operator": "identity"}

    def cut(self, start: int, stop: int) -> bench.Operator:
        """Returns the operator for the frames `start:stop`."""
        return Identity((stop - start, *self.shape[1:]))


@dataclass(frozen=True, kw_only=True)
class Approximate(Task):
    """Measures every pixel without noise, which tests how accurately a method can represent the clip."""

    def operator(self, shape: bench.Shape, extras: Extras, generator: torch.Generator) -> bench.Operator:
        return Identity(shape)


@dataclass(frozen=True, kw_only=True)
class Denoise(Approximate):
    """Denoising: measures every pixel with additive Gaussian noise."""

    snr: Decibels = 20.0
    """The signal-to-noise ratio of the measurements in dB, for Gaussian noise. `none` disables the noise."""
