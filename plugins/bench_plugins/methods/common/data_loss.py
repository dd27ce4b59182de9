"""The loss of the network-based methods, and their early stopping by the discrepancy principle."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import bench


class DataLoss:
    """The loss ‖A x - y‖² / ‖A‖_F², which estimates the mean squared error (MSE) of x.

    The normalization makes the loss independent of the scale of A, so one learning rate suits any A. The loss
    has one value per *subproblem*: a range of consecutive frames that is stopped early as a unit.

    Args:
        problem: The operator A, the measurements y and their noise level.
        per_measurement: Whether each `y[i]`, with the `operator.span` frames that it measures, is a separate
            subproblem. Otherwise the whole clip is one subproblem.
        mse_tolerance: Sets the MSE in the measured subspace at which a fit stops, which is
            `mse_tolerance * (1 - sampling_ratio)`, with `sampling_ratio` measurements per pixel. Fitting the
            measured components more closely only increases the error of the unmeasured components.
    """

    def __init__(
        self, problem: bench.Problem, per_measurement: bool = False, mse_tolerance: float = 0
    ) -> None:
        self.operator, self.y, self.mse_tolerance = problem.operator, problem.y, mse_tolerance
        frame_count, *frame_shape = self.operator.shape
        self.subproblem_length = self.operator.span if per_measurement and self.operator.span else frame_count
        self.subproblem_count = math.ceil(frame_count / self.subproblem_length)
        self.pixel_counts = self.sum_by_subproblem(
            torch.ones(frame_count, device=problem.device)
        ) * math.prod(frame_shape)
        # A applied to white noise: zero where nothing is measured, and its squared norm estimates ‖A‖_F².
        probe = self.operator.probe(problem.device).reshape(self.subproblem_count, -1)
        measurement_counts = (probe != 0).sum(1)
        self.squared_frobenius_norm = probe.square().sum(1).clamp_min(1e-30)
        self.sampling_ratio = (measurement_counts / self.pixel_counts).clamp(max=1)
        noise_variance = problem.sigma**2 * measurement_counts / self.squared_frobenius_norm
        # The discrepancy principle stops at loss = noise_variance. The PSNR peaks at a slightly lower loss,
        # because fine detail is fitted along with some noise. The margin, `fitted_noise_fraction`, is larger
        # for weak noise and for a low sampling ratio. Its constants are empirical.
        fitted_noise_fraction = (0.002 / (self.sampling_ratio * noise_variance.sqrt())).clamp(max=0.15)
        self.noise_threshold = (1 - fitted_noise_fraction) * noise_variance
        self.has_discrepancy_criterion = problem.sigma > 0 or mse_tolerance > 0

    def __call__(self, x: Tensor) -> Tensor:
        """Returns the loss of the clip `x` (T, C, H, W), of shape (subproblems,)."""
        return self._compute_loss(self.operator.forward(x))

    def _compute_loss(self, predicted_y: Tensor) -> Tensor:
        return (
            _SquaredDistance.apply(predicted_y, self.y, self.subproblem_count) / self.squared_frobenius_norm
        )

    @torch.no_grad()
    def meets_discrepancy_criterion(self, x: Tensor) -> Tensor:
        """Returns, per subproblem, whether the error of `x` is within the noise level or `mse_tolerance`."""
        predicted_y = self.operator.forward(x)
        mse = loss = self._compute_loss(predicted_y)
        if self.mse_tolerance and self.operator.has_closed_pinv:
            # The loss underweights errors along the small singular values of A, which converge last.
            measured_error = self.operator.pinv(predicted_y - self.y)
            mse = self.sum_by_subproblem(measured_error.square().sum((1, 2, 3))) / (
                self.sampling_ratio * self.pixel_counts
            )
        return (loss <= self.noise_threshold) | (mse <= self.mse_tolerance * (1 - self.sampling_ratio))

    def sum_by_subproblem(self, frame_values: Tensor) -> Tensor:
        """Sums `frame_values` (T,) over the frames of each subproblem, and returns (subproblems,)."""
        return (
            F.pad(frame_values, (0, -len(frame_values) % self.subproblem_length))
            .view(self.subproblem_count, -1)
            .sum(1)
        )


class _SquaredDistance(torch.autograd.Function):
    """‖prediction - target‖² for each of `count` equal slices, with half of autograd's memory traffic."""

    @staticmethod
    def forward(ctx: Any, prediction: Tensor, target: Tensor, count: int) -> Tensor:
        residual, ctx.shape = (prediction - target).reshape(count, -1), prediction.shape
        ctx.save_for_backward(residual)
        # `vector_norm` accumulates rounding error on long vectors, so it is applied to short chunks.
        chunks = residual.unflatten(1, (-1, math.gcd(residual.shape[1], 256)))
        return torch.linalg.vector_norm(chunks, dim=2).square().sum(1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (residual,) = ctx.saved_tensors
        return residual.mul_(2 * gradient[:, None]).view(ctx.shape), None, None
