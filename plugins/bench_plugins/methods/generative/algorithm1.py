"""Algorithm 1 of Hyder and Asif: the loop that `latent`, `video-dip`, `joint` and `joint-lowrank` share."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

import bench
from bench_plugins.methods.common.cuda_graph import make_step_function
from bench_plugins.methods.common.data_loss import DataLoss
from bench_plugins.methods.common.optimizer import make_adam
from bench_plugins.methods.common.output_ema import average_outputs
from bench_plugins.methods.generative.generator import Generator

CodeInitialization = Literal["random", "line"]
WARM_UP_STEPS, DECAY_INTERVAL, DECAY_FACTOR = 100, 500, 0.75
"""The learning rate of the weights rises linearly for `WARM_UP_STEPS` steps, and is multiplied by
`DECAY_FACTOR` every `DECAY_INTERVAL` steps."""
MSE_TOLERANCE = (1 / 255) ** 2
"""The early-stopping tolerance of `DataLoss`: an RMS error of 1/255, on an intensity scale of [0, 1]."""


@dataclass(frozen=True)
class OptimizerConfig:
    """How Algorithm 1 updates the latent codes and the generator's weights."""

    code_rate: float
    """The learning rate of gradient descent on each code, for its own frame's MSE. 0 freezes the codes."""
    weight_rate: float
    """The peak learning rate of Adam on the weights. 0 freezes the weights."""
    project_codes: Callable[[Tensor], Tensor] | None = None
    """A projection that is applied to the codes after every step. It must not synchronize with the host."""
    cuda_graph: bool = False


def iterate_gradient_descent(
    network: Generator,
    codes: Tensor,
    compute_loss: Callable[[], tuple[Tensor, Tensor]],
    config: OptimizerConfig,
) -> Iterator[Tensor]:
    """Updates `codes` (T, code size) and `network` in place by one gradient step per iteration, without end.

    `compute_loss` returns the frames that `network` generates from `codes`, or from a batch of them, and
    their mean squared error. Each iteration yields those frames.
    """
    codes.requires_grad_(config.code_rate > 0)
    optimizer = make_adam(
        list(network.requires_grad_(config.weight_rate > 0).parameters()), config.weight_rate
    )

    def update_parameters() -> Tensor:
        frames, loss = compute_loss()
        loss.backward()  # One backward pass gives the gradients of both the codes and the weights.
        if codes.grad is not None:  # The loss is a mean over frames, which `len(frames)` undoes.
            codes.data.sub_(codes.grad, alpha=config.code_rate * len(frames))
            codes.grad = None
        if config.project_codes:
            codes.data.copy_(config.project_codes(codes.data))
        optimizer.step()
        optimizer.zero_grad()
        return frames.detach()

    run_step = make_step_function(update_parameters, optimizer, config.cuda_graph)
    for step in itertools.count(1):
        if config.weight_rate:
            network.activation.update_min_slope(step)  # the lower bound on the output sigmoid's derivative
        yield run_step(
            config.weight_rate * min(1, step / WARM_UP_STEPS) * DECAY_FACTOR ** (step // DECAY_INTERVAL)
        )


def fit_generator(
    problem: bench.Problem,
    network: Generator,
    codes: Tensor,
    config: OptimizerConfig,
    max_steps: int,
    early_stop: bool,
) -> bench.Result:
    """Minimizes ‖A network(codes) - y‖², and returns the moving average of the generated frames.

    The result's extras are the final `codes`, the number of `steps` and the number of network `parameters`.
    """
    data_loss = DataLoss(problem, mse_tolerance=MSE_TOLERANCE)

    def compute_loss() -> tuple[Tensor, Tensor]:
        frames = network(codes)
        return frames, data_loss(frames).sum()

    outputs = itertools.islice(iterate_gradient_descent(network, codes, compute_loss, config), max_steps)
    result = average_outputs(problem, network, outputs, data_loss, early_stop)
    return bench.Result(result.frames, {"codes": codes.detach(), **result.extras})


def sample_codes(
    count: int, size: int, start: CodeInitialization, rng: torch.Generator, unit_norm: bool = True
) -> Tensor:
    """Returns Gaussian codes (count, size), scaled to norm 1 if `unit_norm`.

    With `start="line"`, the codes between the first and the last are interpolated linearly instead.
    """
    codes = torch.randn(count, size, generator=rng)
    codes = F.normalize(codes, dim=1) if unit_norm else codes
    return torch.lerp(codes[0], codes[-1], torch.linspace(0, 1, count)[:, None]) if start == "line" else codes
