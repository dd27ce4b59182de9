"""TVAL3 (Li, Yin, Jiang and Zhang, 2013), extended with temporal differences.

The solver introduces the variable w = D x, where D is the finite-difference operator. It alternates
`INNER_STEPS` projected gradient steps on the augmented Lagrangian with an update of the Lagrange multipliers.
`beta` is the penalty parameter of the constraint D x = w.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

import bench
from bench_plugins.methods.common.data_fidelity import DataFidelity
from bench_plugins.methods.common.mosaic import is_mosaic
from bench_plugins.methods.common.parameter_types import NonNegativeFloat, PositiveFloat, PositiveInt
from bench_plugins.methods.common.warm_up import warm_up_method
from bench_plugins.methods.total_variation.luma_chroma import solve_in_luma_chroma

INNER_STEPS, CONVERGENCE_CHECK_INTERVAL = 4, 20
INITIAL_BETA, MAX_BETA, BETA_GROWTH = 4.0, 32.0, 1.1
PENALTY_RATIO = 8.0
"""The penalty parameter of the constraint A x = y is `PENALTY_RATIO * beta`."""
LOW_NOISE_LEVEL = 0.01
"""The step size is about 1 / penalty, so a large penalty on the data term does not converge. Below this noise
level, in intensity units, the penalty is constant although the default `mu` increases. A Lagrange multiplier
accounts for the difference, so the objective is the same."""
REFERENCE_DECAY, ARMIJO_CONSTANT, MAX_BACKTRACKS = 0.85, 1e-4, 8
"""The parameters of Zhang and Hager's nonmonotone line search."""


class _DataTerm:
    """The function ½ ‖W (A x - target)‖², where the preconditioner W gives W A a norm of about 1.

    With an equality constraint, every invertible W gives the same solution. W is then A⁺ if A⁺ has a closed
    form, because TVAL3 converges quickly only for orthonormal rows. Otherwise W is the scalar 1 / ‖A‖.
    """

    def __init__(self, problem: bench.Problem, is_constraint: bool) -> None:
        self.A, self.y, self.target = problem.operator, problem.y, problem.y.clone()
        self.uses_pinv = is_constraint and self.A.has_closed_pinv
        self.squared_operator_norm = 1.0
        if not self.uses_pinv:  # power iteration on AᵀA
            vector = self.A.adjoint(self.A.probe())
            for _ in range(10):
                vector = self.A.adjoint(self.A.forward(vector / vector.norm().clamp_min(1e-30)))
            self.squared_operator_norm = max(float(vector.norm()), 1e-30)

    def __call__(self, x: Tensor) -> tuple[float, Tensor]:
        """Returns the value and the gradient at `x`, and stores the residual for `update_multiplier`."""
        self.residual = self.A.forward(x) - self.target
        if self.uses_pinv:
            gradient = self.A.pinv(self.residual).contiguous()
            return _compute_squared_norm(gradient) / 2, gradient
        gradient = self.A.adjoint(self.residual / self.squared_operator_norm).contiguous()
        return _compute_squared_norm(self.residual) / (2 * self.squared_operator_norm), gradient

    def update_multiplier(self, scale: float) -> None:
        """Sets the scaled multiplier, y - target, to `scale` times the last residual."""
        self.target = torch.sub(self.y, self.residual, alpha=scale)


def _compute_squared_norm(x: Tensor) -> float:
    return float(x.flatten() @ x.flatten())


@dataclass(frozen=True)
class Tval3d:
    """Minimizes total variation in space and time, by an augmented Lagrangian method.

    Objective: minimize TV(x) subject to A x = y (`model=exact`), or minimize TV(x) + mu/2 ‖A x - y‖²
    (`model=noisy`). TV(x) sums sqrt(dx² + dy² + (temporal dt)²) over the pixels of each channel, where dx,
    dy and dt are finite differences. Behind a Bayer filter, the channels are luma and chroma.
    """

    cpu_only: ClassVar[bool] = True
    reuses_prepare: ClassVar[bool] = True
    search_space: ClassVar[dict[str, object]] = {"mu": (4.0, 4000.0, "log"), "temporal": (0.0, 8.0)}

    steps: PositiveInt = 2000
    """The maximum number of gradient steps."""
    early_stop: bool = True
    """Stop when the estimate changes by less than `tolerance`."""
    model: Literal["auto", "exact", "noisy"] = "auto"
    """`exact` constrains A x = y, and `noisy` penalizes the residual. `auto` is `noisy` if the task has noise
    or `mu` is set."""
    mu: PositiveFloat | None = None
    """The weight of the data term for `model=noisy`. By default, 2 / (σ c), where σ is the standard deviation
    of the noise and c is the RMS column norm of A. Unlike a large explicit value, the default converges at
    any noise level, because the solver bounds its penalty parameter."""
    temporal: NonNegativeFloat = 1.5
    """The weight of temporal differences, relative to spatial ones."""
    box: bool = True
    """Constrain the estimate to [0, 1]."""
    tolerance: PositiveFloat = 4e-6
    """The threshold of `early_stop` on the RMS change of the estimate per step."""

    def __post_init__(self) -> None:
        if self.model == "exact" and self.mu is not None:
            raise ValueError("mu applies only to the noisy model, so it cannot be set with model=exact.")

    def prepare(self, setup: bench.Setup) -> None:
        warm_up_method(replace(self, steps=1), setup)

    def _resolve_mu(self, problem: bench.Problem) -> float | None:
        """Returns the weight of the data term, or None for the exact model."""
        if self.mu is not None or self.model == "exact" or (self.model == "auto" and not problem.sigma):
            return self.mu
        if not problem.sigma:
            raise bench.Skip("model=noisy needs measurements with noise, or a value for mu.")
        # The noise of Aᵀy at one pixel, sigma * column_norm, sets the smallest edge that TV should preserve.
        # `probe()` is A applied to white noise, so its squared norm estimates ‖A‖_F².
        column_norm = math.sqrt(
            _compute_squared_norm(problem.operator.probe()) / math.prod(problem.operator.shape)
        )
        return 1 / (0.5 * problem.sigma * max(column_norm, 1e-30))

    @torch.no_grad()
    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        from bench_plugins.methods.total_variation import kernels  # Numba is slow to import.

        if is_mosaic(problem.operator):
            return solve_in_luma_chroma(problem, problem.operator, self.reconstruct)
        bench.record_backend("numba")
        mu = self._resolve_mu(problem)
        data_term, temporal = _DataTerm(problem, is_constraint=mu is None), np.float32(self.temporal)
        # The data term's penalty is `mu_fraction * mu`. At a fixed point, its multiplier scales the residual
        # by 1 / mu_fraction.
        mu_fraction = 1.0
        if mu is not None and self.mu is None:
            mu_fraction = min(float(DataFidelity(problem).noise_level) / LOW_NOISE_LEVEL, 1.0)
        low, high = map(np.float32, (0, 1) if self.box else (-1e30, 1e30))
        x = torch.full(problem.operator.shape, 0.5)
        x = (x - data_term(x)[1]).clamp_(float(low), float(high))
        # `trial_x` holds the trial point during a line search, and the previous iterate after it.
        trial_x, gradient, x_at_last_check = x.clone(), torch.zeros_like(x), x.clone()
        # `dual` is beta (D x - w) + multiplier: the gradient with respect to D x, and the next multiplier.
        multiplier, dual = np.zeros((2, 3, *x.shape), np.float32)
        beta, step_count, step_size = INITIAL_BETA, 0, 0.0

        def evaluate_lagrangian(point: Tensor) -> tuple[float, Tensor]:
            """Returns the Lagrangian minimized over w, and the data term's gradient. Updates `dual`."""
            data_value, data_gradient = data_term(point)
            tv_value = kernels.shrink_differences(point.numpy(), multiplier, np.float32(beta), temporal, dual)
            return tv_value + penalty * data_value, data_gradient

        def update_gradient(data_gradient: Tensor) -> tuple[float, float]:
            return kernels.update_gradient(
                dual,
                temporal,
                np.float32(penalty),
                data_gradient.numpy(),
                x.numpy(),
                trial_x.numpy(),
                gradient.numpy(),
            )

        while step_count < self.steps:
            penalty = (
                PENALTY_RATIO * beta if mu is None else mu_fraction * mu * data_term.squared_operator_norm
            )
            min_step_size = 1 / (beta * (8 + 4 * self.temporal**2) + 1.1 * penalty)  # 1 / Lipschitz constant
            # The line search compares with `reference`, a weighted mean of the past Lagrangian values.
            reference, data_gradient = evaluate_lagrangian(x)
            update_gradient(data_gradient)
            reference_weight, step_size = 1.0, max(step_size, min_step_size)
            for _ in range(min(INNER_STEPS, self.steps - step_count)):
                for _ in range(MAX_BACKTRACKS):
                    predicted_decrease = kernels.take_projected_step(
                        x.numpy(), gradient.numpy(), np.float32(step_size), low, high, trial_x.numpy()
                    )
                    value, data_gradient = evaluate_lagrangian(trial_x)
                    if (
                        step_size <= min_step_size
                        or value <= reference - ARMIJO_CONSTANT * predicted_decrease
                    ):
                        break
                    step_size = max(min_step_size, step_size / 3)
                x, trial_x = trial_x, x
                reference = (REFERENCE_DECAY * reference_weight * reference + value) / (
                    REFERENCE_DECAY * reference_weight + 1
                )
                reference_weight = REFERENCE_DECAY * reference_weight + 1
                squared_step, curvature = update_gradient(data_gradient)
                barzilai_borwein_step = squared_step / curvature if curvature > 0 else 0
                step_size = min(max(barzilai_borwein_step, min_step_size), 1000 * min_step_size)
                step_count += 1
            multiplier, dual = dual, multiplier
            previous_beta, beta = beta, min(MAX_BETA, beta * BETA_GROWTH)
            if mu is None:
                data_term.update_multiplier(previous_beta / beta)
            elif mu_fraction < 1:
                data_term.update_multiplier(1 - mu_fraction)
            problem.submit(x)
            if self.early_stop and step_count % CONVERGENCE_CHECK_INTERVAL == 0:
                if (
                    _compute_squared_norm(x - x_at_last_check)
                    < x.numel() * (CONVERGENCE_CHECK_INTERVAL * self.tolerance) ** 2
                ):
                    break
                x_at_last_check.copy_(x)
        return bench.Result(x, {"steps": step_count})
