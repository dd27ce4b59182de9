"""GAP-TV (Yuan, 2016), the standard baseline of snapshot compressive imaging."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

import bench
from bench_plugins.methods.common.data_fidelity import DataFidelity
from bench_plugins.methods.common.mosaic import is_mosaic
from bench_plugins.methods.common.parameter_types import NonNegativeFloat, PositiveFloat, PositiveInt
from bench_plugins.methods.common.warm_up import warm_up_method
from bench_plugins.methods.total_variation.luma_chroma import solve_in_luma_chroma

NOISELESS_WEIGHT, WEIGHT_PER_NOISE_LEVEL = 0.2, 0.8
"""The default `weight` is `WEIGHT_PER_NOISE_LEVEL * noise_level`, or `NOISELESS_WEIGHT` without noise.
`noise_level` is the standard deviation of the measurement noise in intensity units."""
LOW_NOISE_LEVEL = 0.02
"""Each iteration fills the null space of A at a rate proportional to `weight`, so a small `weight` does not
converge. Below this `noise_level`, the default `weight` is therefore proportional to 1 / `noise_level`, up to
`NOISELESS_WEIGHT`."""


def _compute_weight_and_acceleration(fidelity: DataFidelity) -> tuple[float, float]:
    """Returns the default `weight`, and the fraction of the accumulated residual that an iteration retains.

    The effective weight at a fixed point is `weight * (1 - acceleration)`, which is always
    `WEIGHT_PER_NOISE_LEVEL * noise_level`.
    """
    noise_level = float(fidelity.noise_level)
    if not noise_level:
        return NOISELESS_WEIGHT, 1.0
    effective_weight = WEIGHT_PER_NOISE_LEVEL * noise_level
    # Without a null space, an exact projection converges in one iteration for every weight.
    if noise_level >= LOW_NOISE_LEVEL or (fidelity.A.has_closed_pinv and fidelity.sampling_ratio == 1):
        return effective_weight, 0.0
    weight = min(WEIGHT_PER_NOISE_LEVEL * LOW_NOISE_LEVEL**2 / noise_level, NOISELESS_WEIGHT)
    return weight, 1 - effective_weight / weight


@dataclass(frozen=True)
class GapTv:
    """Generalized alternating projection: alternates a data-consistency projection with TV denoising.

    Objective: minimize ½ ‖x - v‖² + weight TV(v) over x and v, subject to A x = y and 0 ≤ v ≤ 1. The
    estimate is v. TV(v) sums sqrt(dx² + dy² + (temporal dt)²) over the pixels of each channel, where dx, dy
    and dt are finite differences. Behind a Bayer filter, the channels are luma and chroma.

    As in the published toolboxes, the denoiser runs only `tv_steps` iterations of Chambolle's dual method.
    Noiseless problems use the accelerated variant, which adds each residual to the measurements. At low
    noise levels, the default `weight` does too, with an exponential decay of the accumulated residual.
    """

    cpu_only: ClassVar[bool] = True
    reuses_prepare: ClassVar[bool] = True
    search_space: ClassVar[dict[str, object]] = {"weight": (0.005, 1.0, "log"), "temporal": (0.0, 4.0)}

    steps: PositiveInt = 200
    """The maximum number of iterations."""
    early_stop: bool = True
    """Stop when the estimate changes by less than `tolerance`."""
    weight: PositiveFloat | None = None
    """The weight of the total variation. By default, 0.8 times the noise level, or 0.2 without noise.
    For underdetermined problems with a noise level below 0.02, the default increases toward 0.2, and partial
    acceleration compensates."""
    temporal: NonNegativeFloat = 0.5
    """The weight of temporal differences. 0 denoises each frame separately, as the published toolboxes do."""
    tv_steps: PositiveInt = 5
    """The number of iterations of the TV denoiser in each of the `steps` outer iterations."""
    tolerance: PositiveFloat = 2e-5
    """The threshold of `early_stop` on the RMS change of the estimate per iteration."""

    def prepare(self, setup: bench.Setup) -> None:
        warm_up_method(replace(self, steps=1), setup)

    @torch.no_grad()
    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        from bench_plugins.methods.total_variation import kernels  # Numba is slow to import.

        if is_mosaic(problem.operator):
            return solve_in_luma_chroma(problem, problem.operator, self.reconstruct)
        bench.record_backend("numba")
        A, fidelity = problem.operator, DataFidelity(replace(problem, y=problem.y.clone()))
        weight, acceleration = _compute_weight_and_acceleration(fidelity)
        if self.weight is not None:
            weight, acceleration = self.weight, 0.0
        # 8 + 4 temporal² is an upper bound on ‖D‖², where D is the finite-difference operator of TV.
        temporal, dual_step_size = (
            np.float32(self.temporal),
            np.float32(1 / (weight * (8 + 4 * self.temporal**2))),
        )
        dual_buffers = np.zeros((2, 3, *A.shape), np.float32)

        def denoise_clip(clip: torch.Tensor) -> torch.Tensor:
            """Returns clip - weight Dᵀ dual, after projected gradient ascent on `dual` from zero."""
            dual, next_dual = dual_buffers
            dual.fill(0)
            denoised, noisy = clip.contiguous().clone(), clip.contiguous().numpy()
            for _ in range(self.tv_steps):
                # This writes the per-pixel unit-ball projection of dual + step size * D denoised.
                kernels.shrink_differences(denoised.numpy(), dual, dual_step_size, temporal, next_dual)
                dual, next_dual = next_dual, dual
                # This writes Dᵀ dual - noisy / weight to `denoised`.
                kernels.update_gradient(
                    dual, temporal, np.float32(-1 / weight), noisy, noisy, noisy, denoised.numpy()
                )
                denoised *= -weight
            return denoised

        estimate, step_count = torch.full(A.shape, 0.5), 0
        while step_count < self.steps:
            step_count += 1
            previous, estimate = estimate, denoise_clip(fidelity.project_estimate(estimate)).clamp_(0, 1)
            if not problem.sigma:
                fidelity.y += problem.y - A.forward(estimate)
            elif acceleration:
                torch.add(problem.y, fidelity.y - A.forward(estimate), alpha=acceleration, out=fidelity.y)
            problem.submit(estimate)
            if self.early_stop and (estimate - previous).square_().mean() < self.tolerance**2:
                break
        return bench.Result(estimate, {"steps": step_count})
