"""The base class and the parameter types of the built-in tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le
from torch import Tensor

Extras = Mapping[str, Tensor]
"""The arrays that a clip's file contains besides its frames, by name."""
Fraction = Annotated[float, Gt(0), Le(1)]
Decibels = Annotated[float, Ge(-100), Le(200)] | None


@dataclass(frozen=True, kw_only=True)
class Task:
    """The parameters that every built-in task has. `bench` itself adds the noise that `snr` specifies."""

    snr: Decibels = None
    """The signal-to-noise ratio of the measurements in dB, for Gaussian noise. `none` disables the noise."""
