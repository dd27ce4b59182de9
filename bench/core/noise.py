"""Measurement noise: Poisson noise, then Gaussian noise, then quantization, in the order of a camera."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.core.operator import Operator
from bench.utils.errors import Skip

NOISE_PARAMETERS = ("snr", "sigma", "photons", "bits")


def get_noise_settings(task: object, params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the noise parameters among a task's `params` that bench applies, including any that are None.

    A task's own field named `sigma`, `photons` or `bits` keeps its meaning, such as the width of a blur
    kernel. Its field `snr` only declares the default noise level.
    """
    own_names = (
        {field.name for field in dataclasses.fields(task)} if dataclasses.is_dataclass(task) else set()
    )
    return {name: params[name] for name in NOISE_PARAMETERS if name in params.keys() - (own_names - {"snr"})}


def add_noise(
    y: Tensor,
    operator: Operator,
    generator: torch.Generator,
    *,
    snr: float | None = None,
    sigma: float | None = None,
    photons: float | None = None,
    bits: int | None = None,
) -> tuple[Tensor, float]:
    """Returns noisy measurements, and the expected RMS of the noise over the measured entries.

    Entries of `y` that are zero for every clip, such as masked pixels, stay zero.

    Args:
        y: The noiseless measurements, which `operator` produced.
        operator: The measurement operator A.
        generator: The source of randomness.
        snr: Adds Gaussian noise that is this many dB below the RMS of `y`.
        sigma: Adds Gaussian noise with this standard deviation, unless `snr` is set.
        photons: Replaces y by Poisson(photons * y) / photons, so this is the expected count where y = 1.
        bits: Clips to the full scale of the measurements, and rounds to 2 ** bits uniform levels.

    Raises:
        Skip: If `photons` is set and `y` has negative values.
    """
    is_measured = operator.probe() != 0  # `probe()` is A applied to white noise.
    clean_values = y[is_measured].numpy()
    if snr is not None:
        sigma = float(np.sqrt(np.square(clean_values, dtype=np.float64).mean()) * 10 ** (-snr / 20))
    # An operator that is implemented by an FFT can round a zero to a tiny negative number.
    is_signed = clean_values.min() < -1e-5 * np.abs(clean_values).max()
    standard_deviations = [sigma or 0.0]
    # Drawn first, so that the Gaussian sample is the same with and without Poisson noise.
    gaussian_noise = (sigma or 0.0) * is_measured * torch.randn(y.shape, generator=generator)
    if photons is not None:
        if is_signed:
            raise Skip("Poisson noise (`photons`) requires nonnegative measurements.")
        y = (torch.poisson(photons * y.double().clamp(min=0), generator) / photons).float()
        standard_deviations.append(math.sqrt(max(0, clean_values.mean(dtype=np.float64)) / photons))
    y = y + gaussian_noise
    if bits is not None:
        # The full scale is from 0 to the largest measurement of a white clip. Signed measurements have no
        # such bound in practice, so their full scale is symmetric and fits the largest magnitude.
        magnitude = float(np.abs(clean_values).max())
        high = (
            magnitude
            if is_signed
            else max(magnitude, float(operator.forward(torch.ones(operator.shape)).max()))
        )
        low = -high if is_signed else 0.0
        step = (high - low) / (2**bits - 1)
        y = (is_measured * (low + step * ((y.double().clamp(low, high) - low) / step).round())).float()
        standard_deviations.append(step / math.sqrt(12))
    return y, math.hypot(*standard_deviations)
