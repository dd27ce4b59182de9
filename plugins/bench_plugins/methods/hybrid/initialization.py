"""The first stage of `hybrid`: fitting a small generator and temporally smoothed latent codes jointly."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

import bench
from bench_plugins.methods.common.data_fidelity import DataFidelity
from bench_plugins.methods.common.optimizer import make_adam

CODE_CHANNELS, HIDDEN_CHANNELS = 24, 16
WEIGHT_LEARNING_RATE, CODE_LEARNING_RATE = 0.01, 0.05
CODE_NOISE_STD = 0.1
"""The standard deviation of the initial codes, and of the noise that is added to the codes at each step."""
TEMPORAL_RADIUS = 3
"""The generator's input for frame t is a weighted mean of the codes of the frames s with
`|s - t| <= TEMPORAL_RADIUS`, with weights proportional to exp(-|s - t|)."""
BLUR_WEIGHT, PRIOR_STD_PER_NOISE_LEVEL = 0.3, 4
"""The target of a step is `apply_prox(lerp(output, blurred output, BLUR_WEIGHT), prior_std)`, with
`prior_std = PRIOR_STD_PER_NOISE_LEVEL * noise_level`. The blur damps fine detail in the null space of A.
`apply_prox(x, prior_std)` is the posterior mean for the prior N(x, prior_std² I), and `noise_level` is the
standard deviation of the measurement noise in intensity units."""


def _blur_frames(frames: Tensor) -> Tensor:
    """Applies the 3x3 binomial filter."""
    return F.avg_pool2d(F.avg_pool2d(F.pad(frames, (1, 1, 1, 1), mode="replicate"), 2, 1), 2, 1)


@torch.no_grad()
def fit_initial_estimate(problem: bench.Problem, fidelity: DataFidelity, step_count: int) -> Tensor:
    """Returns a smooth clip (T, C, H, W) that roughly fits the measurements.

    The clip is the moving average of the generator's output over `step_count` steps. Each step moves the
    output toward a target, which is the output after a slight blur and a data-consistency step.
    """
    frame_count, channel_count, height, width = problem.operator.shape

    def sample_normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=problem.generator).to(problem.device)

    layer_shapes = (
        (CODE_CHANNELS, CODE_CHANNELS),
        (HIDDEN_CHANNELS, CODE_CHANNELS),
        (4 * channel_count, HIDDEN_CHANNELS),
    )
    # The variance is that of PyTorch's default initialization, 1 / (3 fan_in), where fan_in = 9 in_channels.
    weights = [
        (sample_normal(out_channels, 3, 3, in_channels) / math.sqrt(27 * in_channels)).permute(0, 3, 1, 2)
        for out_channels, in_channels in layer_shapes
    ]
    biases = [torch.zeros(out_channels, device=problem.device) for out_channels, _ in layer_shapes]
    code_shape = (math.ceil(height / 4), math.ceil(width / 4), CODE_CHANNELS)
    codes = CODE_NOISE_STD * sample_normal(1, *code_shape).repeat(frame_count, 1, 1, 1)
    optimizer = make_adam([tensor.requires_grad_() for tensor in weights + biases], WEIGHT_LEARNING_RATE)
    optimizer.add_param_group({"params": [codes.requires_grad_()], "lr": CODE_LEARNING_RATE})
    times = torch.arange(frame_count, device=problem.device)
    time_distances = (times[:, None] - times).abs()
    temporal_filter = F.normalize(torch.exp(-time_distances) * (time_distances <= TEMPORAL_RADIUS), p=1)

    def generate_frames(inputs: Tensor) -> Tensor:
        features = F.leaky_relu_(F.conv2d(inputs.permute(0, 3, 1, 2), weights[0], biases[0], padding=1), 0.1)
        features = F.interpolate(features, scale_factor=2)
        features = F.leaky_relu_(F.conv2d(features, weights[1], biases[1], padding=1), 0.1)
        features = F.pixel_shuffle(F.conv2d(features, weights[2], biases[2], padding=1), 2)
        return (features[..., :height, :width] + 0.5).contiguous()

    # Each step adds a random slice of this noise to the codes, so that a GPU does not wait for new samples.
    noise = CODE_NOISE_STD * sample_normal(2 * codes.numel())
    output_ema = torch.zeros(problem.operator.shape, device=problem.device)
    for step in range(step_count):
        start = int(torch.randint(codes.numel(), (), generator=problem.generator))
        with torch.enable_grad():
            smoothed_codes = (temporal_filter @ codes.flatten(1)).view_as(codes)
            frames = generate_frames(smoothed_codes + noise[start : start + codes.numel()].view_as(codes))
        # The argument of `backward` is the gradient of ½ ‖frames - target‖² for a constant target.
        frames.backward(
            frames
            - fidelity.apply_prox(
                torch.lerp(frames, _blur_frames(frames), BLUR_WEIGHT),
                PRIOR_STD_PER_NOISE_LEVEL * fidelity.noise_level,
            )
        )
        optimizer.step()
        optimizer.zero_grad()
        output_ema.lerp_(frames, 8 / (step + 8))  # The weight of the newest output decays from 1.
        problem.submit(output_ema)
    return output_ema
