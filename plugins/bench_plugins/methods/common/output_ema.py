"""The exponential moving average of a network's output, with early stopping that needs no ground truth."""

from collections.abc import Iterable

import torch

import bench
from bench_plugins.methods.common.data_loss import DataLoss

DISCREPANCY_CHECK_INTERVAL, CONVERGENCE_CHECK_INTERVAL = 5, 100
"""The number of steps between two checks of each early-stopping criterion."""
CONVERGENCE_TOLERANCE = 0.001
"""The average has converged if its RMS change over `CONVERGENCE_CHECK_INTERVAL` steps is less than this."""
EMA_RAMP_STEPS, MIN_EMA_WEIGHT = 8, 0.05
"""The output of step k, which counts from 1, has the weight `EMA_RAMP_STEPS / (EMA_RAMP_STEPS + k - 1)` in
the moving average, and at least `MIN_EMA_WEIGHT`."""


def average_outputs(
    problem: bench.Problem,
    network: torch.nn.Module,
    outputs: Iterable[torch.Tensor],
    data_loss: DataLoss,
    early_stop: bool,
) -> bench.Result:
    """Runs a fit by iterating over `outputs`, and returns their moving average, which reduces Adam's jitter.

    The result's extras are the number of `steps` and the number of `parameters` of `network`.

    Args:
        problem: The problem, whose `submit` receives the moving average after every step.
        network: The network that is being fitted.
        outputs: The detached output (T, C, H, W) of `network` at each of one or more optimization steps.
        data_loss: The loss of the fit, which divides the frames into subproblems that stop separately.
        early_stop: Whether to freeze the average of a subproblem once it has converged, or its residual is
            within the noise level or the tolerance of `data_loss`. The fit ends when all are frozen.
    """
    output_ema, ema_at_last_check = (
        torch.zeros(problem.operator.shape, device=problem.device) for _ in range(2)
    )
    is_finished, frame_mask = False, output_ema.new_ones(len(output_ema), 1, 1, 1)  # 0 for frozen frames

    def freeze_subproblems(should_freeze: torch.Tensor) -> bool:
        """Freezes the subproblems where `should_freeze` is true, and returns whether all are frozen."""
        frame_mask.view(-1).masked_fill_(
            should_freeze.repeat_interleave(data_loss.subproblem_length)[: len(frame_mask)], 0
        )
        return not frame_mask.any()

    for step, output in enumerate(outputs, 1):
        output_ema.lerp_(
            output, frame_mask * max(MIN_EMA_WEIGHT, EMA_RAMP_STEPS / (EMA_RAMP_STEPS + step - 1))
        )
        if early_stop and data_loss.has_discrepancy_criterion and step % DISCREPANCY_CHECK_INTERVAL == 0:
            is_finished = freeze_subproblems(data_loss.meets_discrepancy_criterion(output_ema))
        if early_stop and step % CONVERGENCE_CHECK_INTERVAL == 0:
            squared_change = ema_at_last_check.sub_(output_ema).square_().sum((1, 2, 3))
            ema_at_last_check.copy_(output_ema)
            is_finished = freeze_subproblems(
                data_loss.sum_by_subproblem(squared_change) / data_loss.pixel_counts
                < CONVERGENCE_TOLERANCE**2
            )
        problem.submit(output_ema)
        if is_finished:
            break
    return bench.Result(
        output_ema, {"steps": step, "parameters": sum(weight.numel() for weight in network.parameters())}
    )
