"""The methods that fit an untrained generator to the measurements.

In their objectives, G_γ is the generator with weights γ, and the rows of Z are the frames' latent codes.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F

import bench
from bench_plugins.methods.common.mosaic import demosaic_frames, find_bayer_pattern, solve_and_convert
from bench_plugins.methods.common.parameter_types import PositiveFloat, PositiveInt
from bench_plugins.methods.common.segments import PreparedFit, fit_in_segments, prepare_fit, uses_cuda_graph
from bench_plugins.methods.generative.algorithm1 import (
    CodeInitialization,
    OptimizerConfig,
    fit_generator,
    sample_codes,
)
from bench_plugins.methods.generative.generator import Generator
from bench_plugins.methods.generative.low_rank import make_projection, project_low_rank


@dataclass(frozen=True)
class VideoDip:
    """Deep image prior for video: fits one generator's weights to all frames, with fixed latent codes.

    Objective: minimize ‖A G_γ(Z) - y‖² over the weights γ.
    """

    supports_bf16: ClassVar[bool] = True
    reuses_prepare: ClassVar[bool] = True
    search_space: ClassVar[dict[str, object]] = {"weight_rate": (0.0003, 0.02, "log")}

    steps: PositiveInt = 2000
    """The maximum number of gradient steps."""
    early_stop: bool = True
    """Stop when the RMS residual reaches the noise level or a tolerance of at most 1/255 (on a [0, 1]
    intensity scale), or when the estimate converges."""
    weight_rate: PositiveFloat = 0.0025
    """The peak learning rate of Adam on the generator's weights."""
    start: CodeInitialization = "random"
    """The initial codes: independent Gaussian vectors (`random`), or equally spaced points on the line
    between two Gaussian vectors (`line`)."""
    unit_codes: bool = True
    """Scale the sampled codes to norm 1. If false, their entries are N(0, 1), as in the paper's Tables IV
    and V."""
    code_size: PositiveInt | None = None
    """The length of a latent code. By default, 64 for 64x64 gray, 256 for 64x64 color and 512 for 256x256."""
    segment: PositiveInt | None = None
    """Fit a separate generator to each segment of this many frames. By default, the clip is not split."""
    cuda_graph: bool = True
    """On a GPU, run each step as a CUDA graph if that gives the same result, to save kernel launches."""

    def prepare(self, setup: bench.Setup) -> PreparedFit:
        return prepare_fit(self, setup, self.segment)

    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        fit_clip = partial(fit_in_segments, length=self.segment, fit_segment=self._fit_segment)
        if pattern := find_bayer_pattern(problem.operator):
            # The output layer has stride 2, and so separate weights for each color at each pixel of a 2x2
            # block. Those of the colors that a Bayer filter blocks receive no gradient.
            return solve_and_convert(problem, fit_clip, partial(demosaic_frames, pattern=pattern))
        return fit_clip(problem)

    def _fit_segment(self, problem: bench.Problem) -> bench.Result:
        shape = problem.operator.shape
        network = Generator(shape, problem.generator, self.code_size, problem.dtype).to(problem.device)
        codes = self._initialize_codes(shape[0], network.code_size, problem.generator).to(problem.device)
        config = replace(self._make_config(codes), cuda_graph=uses_cuda_graph(problem))
        return fit_generator(problem, network, codes, config, self.steps, self.early_stop)

    def _make_config(self, codes: torch.Tensor) -> OptimizerConfig:
        return OptimizerConfig(code_rate=0, weight_rate=self.weight_rate)

    def _initialize_codes(self, count: int, size: int, rng: torch.Generator) -> torch.Tensor:
        return sample_codes(count, size, self.start, rng, self.unit_codes)


@dataclass(frozen=True)
class Joint(VideoDip):
    """The method of Hyder and Asif: fits a generator's weights and the frames' latent codes jointly.

    Objective: minimize ‖A G_γ(Z) - y‖² over the weights γ and the codes Z.
    """

    search_space: ClassVar[dict[str, object]] = VideoDip.search_space | {"code_rate": (0.01, 2.0, "log")}

    code_rate: PositiveFloat = 0.2
    """The learning rate of the codes is `code_rate * code_size`, or `code_rate * code_size²` if `unit_codes`
    is false."""

    def _make_config(self, codes: torch.Tensor) -> OptimizerConfig:
        # The factor `code_size` is empirical: with longer codes, similar frames need a higher learning rate
        # to get similar codes. The factor `squared_norm` makes the relative step independent of the
        # initial norm: for a code of norm c, the gradient is proportional to 1/c and the step must be
        # proportional to c, so the learning rate must be proportional to c².
        code_size = codes.shape[1]
        squared_norm = 1 if self.unit_codes else code_size
        return replace(super()._make_config(codes), code_rate=self.code_rate * code_size * squared_norm)


@dataclass(frozen=True)
class JointLowRank(Joint):
    """`joint` with the matrix of latent codes projected to a low rank after every step.

    Objective: minimize ‖A G_γ(Z) - y‖² over the weights γ and the codes Z, subject to rank(Z) ≤ `rank`.
    """

    search_space: ClassVar[dict[str, object]] = VideoDip.search_space | {
        "code_rate": (0.0005, 0.05, "log"),
        "rank": (2, 8),
    }

    code_rate: PositiveFloat = 0.005
    """The learning rate of the codes is `code_rate * code_size`, or `code_rate * code_size²` if `unit_codes`
    is false."""
    rank: PositiveInt = 4
    """The maximum rank of the matrix of codes."""
    basis: Literal["pca", "svd"] = "pca"
    """The projection: the mean and `rank - 1` principal components (`pca`), or a truncated SVD (`svd`)."""
    code_scale: PositiveFloat = 0.01
    """The initial codes are multiplied by this factor. If it is small, the first gradient steps outweigh the
    random initial values, so similar frames get similar codes."""

    def _make_config(self, codes: torch.Tensor) -> OptimizerConfig:
        return replace(
            super()._make_config(codes),
            project_codes=make_projection(codes, self.rank, self.basis),
        )

    def _initialize_codes(self, count: int, size: int, rng: torch.Generator) -> torch.Tensor:
        codes = super()._initialize_codes(count, size, rng)
        if self.start == "random":
            codes = F.normalize(project_low_rank(codes, self.rank, self.basis), dim=1) * codes.norm(
                dim=1, keepdim=True
            )
        # In a subspace of dimension `rank`, gradient descent rarely moves one code past another. Without
        # `code_scale`, the codes would keep their random initial arrangement, whatever the frames contain.
        return self.code_scale * codes
