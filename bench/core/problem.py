"""The arguments and the result of a method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from bench.core.operator import Operator

Precision = Literal["fp32", "bf16"]
Estimate = Tensor | Callable[[], Tensor]


def _discard_estimate(estimate: Estimate) -> None:
    """Ignores an intermediate estimate. It is the default `Problem.submit`, which `bench run` replaces."""


@dataclass(frozen=True, kw_only=True)
class _MethodContext:
    """The fields that `Setup` and `Problem` share."""

    operator: Operator
    """The linear map A from clips to measurements."""
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))
    """The method's random generator. It is on the CPU, so that every device gets the same random numbers."""
    precision: Precision = "fp32"
    """The precision to compute in.

    It can be bf16 only if the method's class sets `supports_bf16 = True`, and its `bf16_devices`, if defined,
    includes the device type.
    """

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32


@dataclass(frozen=True, kw_only=True)
class Setup(_MethodContext):
    """The argument of a method's `prepare`: the operator, but not the measurements."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    training_frames: Tensor | None = None
    """Frames (N, C, H, W) of the same video outside the clip, if the method sets `needs_training_frames`."""


@dataclass(frozen=True, kw_only=True)
class Problem(_MethodContext):
    """Recover x, of `operator.shape` and with values in [0, 1], from y = A x + noise."""

    y: Tensor
    """The measurements: float32, in the shape that `operator.forward` returns."""
    sigma: float = 0.0
    """The RMS of the noise on the measurements: for Gaussian noise alone, its standard deviation."""
    prepared: Any = None
    """The return value of the method's `prepare`."""
    submit: Callable[[Estimate], None] = _discard_estimate
    """Submits an intermediate estimate, or a function that computes one if it is to be stored.

    Storing the estimate is excluded from the method's time and memory. Calling the function is included.
    """

    @property
    def device(self) -> torch.device:
        return self.y.device

    def to(self, device: torch.device | str) -> "Problem":
        """Returns a copy with `y` and `operator` on `device`."""
        return replace(self, y=self.y.to(device), operator=self.operator.to(device))

    def frames(self, start: int, stop: int) -> "Problem":
        """Returns the subproblem of the frames `start:stop`. No measurement may couple them to others."""
        return replace(
            self,
            y=self.y[self.operator.rows(start, stop)],
            operator=self.operator.frames(start, stop),
            submit=_discard_estimate,
        )


@dataclass(frozen=True)
class Result:
    """A method's estimate, with further values to store in the cell's record."""

    frames: Tensor
    """The estimate: float32 (T, C, H, W), in [0, 1]."""
    extras: Mapping[str, float | str | Tensor | None] = field(default_factory=dict)
    """Numbers (such as `steps` and `parameters`), arrays (such as latent `codes`) and text, by name."""
