"""Training the generator of `latent`, and loading its weights."""

import itertools
import pickle
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import bench
from bench_plugins.methods.generative.algorithm1 import (
    OptimizerConfig,
    iterate_gradient_descent,
    sample_codes,
)
from bench_plugins.methods.generative.generator import Generator

TRAINING_CONFIG = OptimizerConfig(code_rate=12.5, weight_rate=0.0025, project_codes=F.normalize)


def train_generator(
    images: Tensor, step_count: int, batch_size: int = 16, seed: int = 0, dtype: torch.dtype = torch.float32
) -> Generator:
    """Returns a generator fitted to `images` (N, C, H, W).

    As in the `joint` method, the weights and one code per image are optimized together. Training uses
    minibatches, and normalizes the codes after every step.
    """
    rng = torch.Generator().manual_seed(seed)
    count, channel_count, height, width = images.shape
    network = Generator((count, channel_count, height, width), rng, dtype=dtype).to(images.device)
    codes = sample_codes(count, network.code_size, "random", rng).to(images.device)
    batch_size = min(batch_size, count)
    epochs = (torch.randperm(count, generator=rng)[: count - count % batch_size] for _ in itertools.count())
    batches = (indices for epoch in epochs for indices in epoch.to(images.device).split(batch_size))

    def compute_loss() -> tuple[Tensor, Tensor]:
        indices = next(batches)
        generated = network(codes[indices])
        return generated, F.mse_loss(generated, images[indices])

    for _ in itertools.islice(
        iterate_gradient_descent(network, codes, compute_loss, TRAINING_CONFIG), step_count
    ):
        pass
    return network


def read_weights(path: Path) -> list[Tensor]:
    """Returns the tensors of the `state_dict()` in `path`, in order. No code in the file is executed."""
    with suppress(pickle.UnpicklingError, RuntimeError, EOFError, OSError, AttributeError, LookupError):
        weights = list(torch.load(path, map_location="cpu", weights_only=True).values())
        if weights[0].ndim == 2 and all(isinstance(weight, Tensor) for weight in weights):
            return weights
    raise bench.UsageError(f"'{path.name}' is not a generator's state_dict() saved by torch.save.")


def load_generator(path: Path, shape: bench.Shape, dtype: torch.dtype) -> Generator:
    """Returns a generator for clips of `shape`. The weights in `path` are matched by order, not by name."""
    weights = read_weights(path)
    actual_shapes = [tuple(weight.shape) for weight in weights]
    network = Generator(shape, torch.Generator(), code_size=actual_shapes[0][1], dtype=dtype)
    expected_shapes = [tuple(weight.shape) for weight in network.parameters()]
    if actual_shapes != expected_shapes:
        raise bench.UsageError(
            f"Expected weights of shapes {expected_shapes} for this clip, "
            f"but '{path.name}' has {actual_shapes}."
        )
    network.load_state_dict(dict(zip(network.state_dict(), weights, strict=True)))
    return network
