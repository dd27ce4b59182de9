"""`tval3d` against PyProximal's primal-dual solver, with the same objective, precision and initial point."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

import bench
from bench.execution.host_memory import keep_freed_memory
from bench_plugins.methods.total_variation.tval3d import Tval3d
from timing import Clock, compute_psnr, format_speedup, print_table

PSNR_TOLERANCE = 0.1
STEP_SIZES = (0.005, 0.01, 0.02, 0.04, 0.08)
"""The candidates for PyProximal's primal step size. The fastest on the smaller clip is used for both."""


class ConvergenceCurve:
    """A solver callback that records points of (seconds, PSNR). The seconds exclude the time of scoring."""

    def __init__(self, clock: Clock, truth: torch.Tensor) -> None:
        self.clock, self.truth, self.points, self.start_time = clock, truth, [], clock.read_seconds()

    def __call__(self, estimate: torch.Tensor | np.ndarray) -> None:
        seconds = self.clock.read_seconds() - self.start_time
        self.points.append(
            (seconds, compute_psnr(self.truth, torch.as_tensor(estimate).view(self.truth.shape)))
        )
        self.start_time = self.clock.read_seconds() - seconds

    def get_settling_time(self, final_psnr: float) -> float:
        """Returns the time from which the PSNR stays within `PSNR_TOLERANCE` of `final_psnr`, or infinity."""
        settling_time = math.inf
        for seconds, psnr in reversed(self.points):
            if abs(psnr - final_psnr) > PSNR_TOLERANCE:
                break
            settling_time = seconds
        return settling_time


def time_primal_dual(
    clock: Clock, truth: torch.Tensor, problem: bench.Problem, tau: float, final_psnr: float, timeout: float
) -> float:
    """Returns PyProximal's settling time with the primal step size `tau`, or infinity if it does not settle.

    The solver runs for 1.25 times its settling time or `timeout`, whichever is shorter.
    """
    import pylops
    import pyproximal

    temporal = Tval3d().temporal
    is_measured, y = problem.operator.mask.numpy().ravel() > 0, problem.y.numpy().ravel()
    differences = pylops.Gradient(
        tuple(truth[:, 0].shape), (1 / temporal, 1, 1), kind="forward", dtype="float32"
    )
    constraint = pyproximal.Box(
        np.where(is_measured, y, np.float32(0)), np.where(is_measured, y, np.float32(1))
    )
    initial_x, dual_step_size = (
        np.where(is_measured, y, np.float32(0.5)),
        0.99 / (tau * (8 + 4 * temporal**2)),
    )
    curve = ConvergenceCurve(clock, truth)

    def record_iterate(x: np.ndarray) -> None:
        assert x.dtype == np.float32, "Double precision would slow PyProximal down unfairly."
        curve(x)
        if curve.points[-1][0] > 1.25 * min(timeout, curve.get_settling_time(final_psnr)):
            raise TimeoutError

    with suppress(TimeoutError):
        pyproximal.optimization.primaldual.PrimalDual(
            constraint,
            pyproximal.L21(3),
            differences,
            initial_x,
            np.float32(tau),
            np.float32(dual_step_size),
            niter=5000,
            callback=record_iterate,
        )
    return curve.get_settling_time(final_psnr)


def benchmark_tval3d(clock: Clock) -> None:
    """The time of `tval3d` to converge to within 0.1 dB, against PyProximal."""
    keep_freed_memory()
    rows, step_sizes = [], STEP_SIZES
    for size in (64, 256):
        clip = bench.load_clip("cockatoo", size=size, frames=32, color=False)
        problem = bench.make_problem("inpaint", clip)
        Tval3d().prepare(bench.Setup(operator=problem.operator))
        curve = ConvergenceCurve(clock, clip.frames)
        final_psnr = compute_psnr(clip.frames, Tval3d().reconstruct(replace(problem, submit=curve)).frames)
        seconds, baseline_seconds = curve.get_settling_time(final_psnr), {}
        for tau in step_sizes:
            baseline_seconds[tau] = time_primal_dual(
                clock,
                clip.frames,
                problem,
                tau,
                final_psnr,
                timeout=min([50 * seconds, *baseline_seconds.values()]),
            )
        best_tau = min(baseline_seconds, key=baseline_seconds.get)
        step_sizes = (best_tau,)
        rows.append(
            [
                f"{size}x{size} gray",
                final_psnr,
                best_tau,
                baseline_seconds[best_tau],
                seconds,
                *format_speedup(baseline_seconds[best_tau] / seconds, 5),
            ]
        )
    print_table(
        [
            "Inpainting, 32 frames",
            "Converged (dB)",
            "PyProximal's tau",
            "PyProximal (s)",
            "`tval3d` (s)",
            "Speedup",
            "Target",
        ],
        rows,
    )
