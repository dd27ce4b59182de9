"""The data-consistency steps of the plug-and-play methods, for any operator."""

import math

import torch
from torch import Tensor

import bench

MAX_CG_ITERATIONS, CG_TOLERANCE = 15, 1e-3
MIN_RELATIVE_RIDGE = 1e-4
"""AᵀA may be singular, so `MIN_RELATIVE_RIDGE * squared_row_norm` is added to every ridge parameter."""


class DataFidelity:
    """The projection and the proximal operator of the data term ‖A x - y‖² / (2 sigma²).

    All clips are (T, C, H, W).

    Attributes:
        measurement_count: The number of measurements, at most the number of pixels.
        squared_row_norm: An estimate of the mean squared norm of the rows of A.
        sampling_ratio: The number of measurements per pixel, at most 1.
        noise_level: `sigma / sqrt(squared_row_norm)`: the noise standard deviation in intensity units.
    """

    def __init__(self, problem: bench.Problem) -> None:
        self.A, self.y, self.sigma = problem.operator, problem.y, problem.sigma
        # A applied to white noise: zero where nothing is measured, and its squared norm estimates ‖A‖_F².
        probe = self.A.probe(problem.device)
        self.measurement_count = (probe != 0).sum().clamp(1, math.prod(self.A.shape))
        self.squared_row_norm = probe.square().sum().clamp_min(1e-30) / self.measurement_count
        self.sampling_ratio = self.measurement_count / math.prod(self.A.shape)
        self.noise_level = self.sigma / self.squared_row_norm.sqrt()

    def is_orthogonal(self) -> bool:
        """Returns whether AᵀA is a multiple of the identity, so that A⁺ y is the clip plus white noise."""
        if self.sampling_ratio < 1:
            return False
        noise = self._sample_noise(channel_count=self.A.shape[1])
        product = self.A.adjoint(self.A.forward(noise))
        return bool((product / product.norm() - noise / noise.norm()).abs().max() * noise.norm() < 1e-3)

    def mixes_luma_and_chroma(self) -> bool:
        """Returns whether AᵀA maps gray clips to colored ones, as it does with a Bayer filter."""
        if self.A.shape[1] == 1:
            return False
        product = self.A.adjoint(self.A.forward(self._sample_noise(channel_count=1)))
        return bool((product - product.mean(1, keepdim=True)).norm() > 0.1 * product.norm())

    def _sample_noise(self, channel_count: int) -> Tensor:
        """Returns a fixed clip of white noise, whose channels are equal if `channel_count` is 1."""
        frame_count, _, height, width = self.A.shape
        noise = torch.randn(
            frame_count, channel_count, height, width, generator=torch.Generator().manual_seed(0)
        )
        return noise.to(self.y.device).expand(self.A.shape).contiguous()

    def estimate_rms_error(self, x: Tensor) -> Tensor:
        """Returns the RMS error of `x` in the measured subspace, which includes the measurement noise."""
        return ((self.project_estimate(x) - x).square().sum() / self.measurement_count).sqrt()

    def project_estimate(self, x: Tensor) -> Tensor:
        """Returns x + A⁺(y - A x), the clip nearest to `x` that is consistent with the measurements.

        If A⁺ has no closed form, it is approximated by at most `MAX_CG_ITERATIONS` conjugate gradient steps.
        """
        if self.A.has_closed_pinv:
            return x + self.A.pinv(self.y - self.A.forward(x))
        return self._apply_ridge_correction(x, ridge=0)

    def apply_prox(self, x: Tensor, prior_std: Tensor | float) -> Tensor:
        """Returns the posterior mean of the clip for the Gaussian prior N(x, prior_std² I)."""
        if not self.sigma:
            return self.project_estimate(x)
        return self._apply_ridge_correction(x, ridge=(self.sigma / prior_std) ** 2)

    def _apply_ridge_correction(self, x: Tensor, ridge: Tensor | float) -> Tensor:
        """Returns x + (AᵀA + ridge I)⁻¹ Aᵀ (y - A x)."""
        return x + bench.solve_least_squares(
            self.A,
            self.y - self.A.forward(x),
            ridge=ridge + MIN_RELATIVE_RIDGE * self.squared_row_norm,
            max_iterations=MAX_CG_ITERATIONS,
            tolerance=CG_TOLERANCE,
        )
