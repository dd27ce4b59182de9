"""Latent-code optimization with a pretrained generator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import torch
from annotated_types import Ge, Lt

import bench
from bench_plugins.methods.common.parameter_types import PositiveFloat, PositiveInt
from bench_plugins.methods.common.segments import PreparedFit, fit_in_segments, prepare_fit, uses_cuda_graph
from bench_plugins.methods.generative import pretraining, training_images
from bench_plugins.methods.generative.algorithm1 import (
    CodeInitialization,
    OptimizerConfig,
    fit_generator,
    sample_codes,
)

MIN_TRAINING_FRAMES = 16


@dataclass(frozen=True)
class Latent:
    """Fits only the latent codes of a pretrained generator.

    Objective: minimize ‖A G(Z) - y‖² over the codes Z, one per frame, with the generator G fixed. `prepare`
    trains G and caches its weights.
    """

    supports_bf16: ClassVar[bool] = True
    reuses_prepare: ClassVar[bool] = True
    search_space: ClassVar[dict[str, object]] = {"code_rate": (0.5, 50.0, "log")}

    steps: PositiveInt = 1000
    """The maximum number of gradient steps."""
    early_stop: bool = True
    """Stop when the RMS residual reaches the noise level or a tolerance of at most 1/255 (on a [0, 1]
    intensity scale), or when the estimate converges."""
    code_rate: PositiveFloat = 5.0
    """The learning rate of the codes."""
    start: CodeInitialization = "random"
    """The initial codes: independent Gaussian vectors (`random`), or equally spaced points on the line
    between two Gaussian vectors (`line`)."""
    segment: PositiveInt | None = None
    """Fit the codes in segments of this many frames, to limit memory. By default, the clip is not split."""
    cuda_graph: bool = True
    """On a GPU, run each step as a CUDA graph if that gives the same result, to save kernel launches."""
    train_on: Literal["video", "photographs", "folder", "cifar10"] = "video"
    """The training set: the video's frames outside the clip (`video`, the paper's Generator1), crops of
    scikit-image's sample images (`photographs`), the images in the directory `data` (`folder`), or CIFAR-10
    (`cifar10`, the paper's Generator2)."""
    data: bench.File | None = None
    """The image directory for `train_on=folder`, or CIFAR-10's binary version for `train_on=cifar10`."""
    weights: bench.File | None = None
    """A file with a generator's `state_dict()`, saved by `torch.save`. It replaces the training."""
    train_steps: PositiveInt = 3000
    """The number of training steps."""
    train_batch: PositiveInt = 16
    """The training batch size."""
    train_images: PositiveInt = 1024
    """The maximum number of training images."""
    train_seed: Annotated[int, Ge(0), Lt(2**32)] = 0
    """The seed of the training. It is independent of the run's seeds, which share one trained generator."""

    def __post_init__(self) -> None:
        if (self.train_on in ("folder", "cifar10")) != (self.data is not None):
            raise ValueError(
                "data is required with train_on=folder or train_on=cifar10, and not allowed otherwise."
            )
        if self.weights is not None and self.train_on != "video":
            raise ValueError("weights and train_on cannot both be set.")
        if self.train_on == "folder" and not Path(str(self.data)).is_dir():
            raise ValueError("data must be a directory of images.")
        # Read the files now, so that an invalid one is reported before the run starts.
        if self.train_on == "cifar10":
            training_images.read_cifar10(Path(str(self.data)), (1, 3, 32, 32), count=1)
        if self.weights is not None:
            pretraining.read_weights(Path(self.weights))

    @property
    def needs_training_frames(self) -> bool:
        return self.train_on == "video" and self.weights is None

    def prepare(self, setup: bench.Setup) -> PreparedFit:
        path = Path(self.weights or self._get_or_train_weights(setup))
        network = pretraining.load_generator(path, setup.operator.shape, setup.dtype).to(setup.device)
        return prepare_fit(self, setup, self.segment, network)

    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        network = problem.prepared.network
        config = OptimizerConfig(code_rate=self.code_rate, weight_rate=0, cuda_graph=uses_cuda_graph(problem))

        def fit_segment(segment: bench.Problem) -> bench.Result:
            codes = sample_codes(segment.operator.shape[0], network.code_size, self.start, segment.generator)
            return fit_generator(
                segment, network, codes.to(segment.device), config, self.steps, self.early_stop
            )

        result = fit_in_segments(problem, self.segment, fit_segment)
        # The segments share one generator, so its parameters count once.
        parameter_count = sum(weight.numel() for weight in network.parameters())
        return bench.Result(result.frames, {**result.extras, "parameters": parameter_count})

    def _get_or_train_weights(self, setup: bench.Setup) -> Path:
        """Returns the path of the trained weights, after training them if they are not in the cache."""
        images = self._load_training_images(setup)
        options = (self.train_steps, self.train_batch, self.train_seed, setup.dtype)
        # The key includes everything that affects rounding, so cached weights equal retrained weights.
        key = (pretraining.train_generator, images, options, bench.get_compute_environment(setup.device))
        return bench.cached_file(
            key,
            lambda stream: torch.save(
                pretraining.train_generator(images.to(setup.device), *options).state_dict(), stream
            ),
        )

    def _load_training_images(self, setup: bench.Setup) -> torch.Tensor:
        shape = setup.operator.shape
        if self.train_on == "photographs":
            return training_images.sample_photograph_crops(shape, self.train_images, self.train_seed)
        if self.data is not None and self.train_on == "cifar10":
            return training_images.read_cifar10(Path(self.data), shape, self.train_images)
        if self.data is not None:
            return bench.read_images(self.data, shape[2:], shape[1], self.train_images)
        frames = setup.training_frames
        if frames is None or len(frames) < MIN_TRAINING_FRAMES:
            raise bench.Skip(
                f"The video has {0 if frames is None else len(frames)} spare frames outside the window, and "
                f"training needs {MIN_TRAINING_FRAMES}. "
                "Use fewer --frames, or --set latent.train_on=photographs."
            )
        return frames[: self.train_images]
