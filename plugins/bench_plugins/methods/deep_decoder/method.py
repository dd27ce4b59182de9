"""The deep decoder baselines, which fit an independent untrained network to each frame."""

from dataclasses import dataclass
from typing import ClassVar

import torch

import bench
from bench_plugins.methods.common.cuda_graph import make_step_function
from bench_plugins.methods.common.data_loss import DataLoss
from bench_plugins.methods.common.optimizer import make_adam
from bench_plugins.methods.common.output_ema import average_outputs
from bench_plugins.methods.common.parameter_types import PositiveFloat, PositiveInt
from bench_plugins.methods.common.segments import PreparedFit, fit_in_segments, prepare_fit, uses_cuda_graph
from bench_plugins.methods.deep_decoder.network import DeepDecoderBatch, get_max_batch_size

DEFAULT_BATCH_SIZE = 32
FINAL_RATE_FRACTION = 0.02
"""The learning rate decays linearly to this fraction of `rate`, over about the second half of the steps."""


@dataclass(frozen=True)
class UnderParameterized:
    """Fits an under-parameterized deep decoder, with 11 thousand weights, to each frame.

    Objective: minimize ‖A x - y‖² over the weights θ_1, ..., θ_T, where frame x_t = D(θ_t) is the output of
    a deep decoder with a fixed random input.
    """

    reuses_prepare: ClassVar[bool] = True
    search_space: ClassVar[dict[str, object]] = {"rate": (0.001, 0.1, "log")}
    widths: ClassVar[tuple[int, ...]] = (128, 64, 32, 16, 8, 8, 8)  # The channel count of each layer.
    cpu_batch_size: ClassVar[int] = DEFAULT_BATCH_SIZE

    steps: PositiveInt = 2000
    """The maximum number of gradient steps for each frame."""
    early_stop: bool = True
    """Stop fitting a frame when its residual reaches the noise level, or when its estimate converges."""
    rate: PositiveFloat = 0.01
    """The learning rate of Adam. It decays linearly to 2% of this value over the second half of `steps`."""
    batch: PositiveInt | None = None
    """The number of frames that are fitted in parallel, which affects only speed, memory and rounding. By
    default it depends on the device type and the frame size."""
    cuda_graph: bool = True
    """On a GPU, run each step as a CUDA graph if that gives the same result, to save kernel launches."""

    def prepare(self, setup: bench.Setup) -> PreparedFit:
        return prepare_fit(self, setup, self.get_batch_size(setup.operator.shape, setup.device))

    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        batch_size = self.get_batch_size(problem.operator.shape, problem.device)
        result = fit_in_segments(problem, batch_size, self._fit_batch)
        return bench.Result(result.frames, {**result.extras, "batch": batch_size})

    def get_batch_size(self, shape: bench.Shape, device: torch.device) -> int:
        """Returns the number of frames to fit in parallel, which is `batch` if that is set.

        The default on a CPU is `cpu_batch_size`, which is chosen for the CPU cache. On a GPU it is
        `DEFAULT_BATCH_SIZE`, reduced for large frames to limit the memory of the feature maps.
        """
        gpu_batch_size = min(DEFAULT_BATCH_SIZE, get_max_batch_size(shape[2:], self.widths[-1]))
        return self.batch or (self.cpu_batch_size if device.type == "cpu" else gpu_batch_size)

    def _fit_batch(self, problem: bench.Problem) -> bench.Result:
        decoders = DeepDecoderBatch(problem.operator.shape, self.widths, problem.generator, problem.dtype).to(
            problem.device
        )
        data_loss = DataLoss(problem, per_measurement=True)
        optimizer = make_adam(list(decoders.parameters()), self.rate)

        def update_weights() -> torch.Tensor:
            frames = decoders()
            data_loss(frames).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            return frames.detach()

        run_step = make_step_function(update_weights, optimizer, uses_cuda_graph(problem))

        def run_scheduled_step(step: int) -> torch.Tensor:
            decoders.activation.update_min_slope(step + 1)  # the lower bound on the sigmoid's derivative
            return run_step(self.rate * min(1, FINAL_RATE_FRACTION + 2 * (1 - step / self.steps)))

        outputs = map(run_scheduled_step, range(self.steps))
        return average_outputs(problem, decoders, outputs, data_loss, self.early_stop)


@dataclass(frozen=True)
class OverParameterized(UnderParameterized):
    """Fits an over-parameterized deep decoder, with 397 thousand weights, to each frame.

    Objective: minimize ‖A x - y‖² over the weights θ_1, ..., θ_T, where frame x_t = D(θ_t) is the output of
    a deep decoder with 256 channels in every layer and a fixed random input.
    """

    # With only 8 channels, `UnderParameterized` loses up to 0.5 dB in bf16 and is barely faster.
    supports_bf16: ClassVar[bool] = True
    bf16_devices: ClassVar[tuple[str, ...]] = ("cuda",)  # The CPU kernels always compute in float32.
    widths: ClassVar[tuple[int, ...]] = (256,) * 7
    cpu_batch_size: ClassVar[int] = 2
