"""The `hybrid` method, which is original to this project. docs/hybrid.md describes it."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from annotated_types import Ge, Le, MultipleOf
from torch import Tensor

import bench
from bench_plugins.methods.common.data_fidelity import DataFidelity
from bench_plugins.methods.common.parameter_types import PositiveInt
from bench_plugins.methods.common.warm_up import warm_up_method
from bench_plugins.methods.hybrid.block_matching import SEARCH_WINDOW
from bench_plugins.methods.hybrid.denoiser import PatchDenoiser
from bench_plugins.methods.hybrid.initialization import fit_initial_estimate
from bench_plugins.methods.hybrid.patches import PatchConfig
from bench_plugins.methods.hybrid.triton_check import verify_triton_kernels

# Successive iterations cycle through the patch shapes, (frames, side), of their phase. A group of patches
# from many frames averages out slow motion, and later iterations cannot restore it. The early phase, where
# the denoiser is strongest, therefore includes searches of only the adjacent frames.
EARLY_CONFIGS = (
    PatchConfig(2, 8, temporal_radius=1),
    PatchConfig(1, 16),
    PatchConfig(1, 6, temporal_radius=1),
    PatchConfig(2, 6),
    PatchConfig(1, 10),
)
LATE_CONFIGS = tuple(PatchConfig(*shape) for shape in ((1, 8), (3, 6), (1, 12), (2, 4), (2, 8), (1, 6)))
PILOT_CONFIG = PatchConfig(1, 16)
EARLY_FRACTION = 0.5
"""The fraction of `steps` in the early phase."""
EARLY_MOMENTUM, LATE_MOMENTUM, OVERRELAXATION = 0.9, 0.6, 0.5
"""The input of the denoiser is `x + momentum * (x - previous_x) + OVERRELAXATION * (x - denoised)`. A weak
denoiser overfits its input, and a high momentum would accelerate that."""
LEAVE_ONE_OUT = 0.7
"""The exponent of the leave-one-out correction, without which the errors of a patch confirm themselves."""
INITIAL_STRENGTH_FACTOR, FINAL_STRENGTH = 1.5, 0.0015
"""The denoising *strength* is the standard deviation of the error that the denoiser removes. It decays
geometrically from `INITIAL_STRENGTH_FACTOR` times the RMS error of the initial estimate to
`FINAL_STRENGTH`."""
MIN_STRENGTH_FACTOR = 0.2
"""The denoising strength is at least `MIN_STRENGTH_FACTOR * noise_level`, where `noise_level` is the
standard deviation of the measurement noise in intensity units."""
PRIOR_STD_FACTOR = 1.35
"""The data-consistency step returns the posterior mean for the prior N(denoised, prior_std² I), where
`prior_std = PRIOR_STD_FACTOR * strength / sampling_ratio ** (1/3)`. A larger `prior_std` fits the
measurements more closely. With few measurements per pixel (`sampling_ratio`), that adds less noise."""
PILOT_STRENGTH_FACTOR = 1.4
"""If A is orthogonal, one pass at this multiple of `noise_level` gives the pilot of the Wiener filter."""
WIENER_SCHEDULE = (
    (PatchConfig(2, 8), 1.0),
    (PatchConfig(1, 10), 0.5),
    (PatchConfig(3, 5), 0.45),
    (PatchConfig(1, 7), 0.4),
    (PatchConfig(2, 6), 0.35),
    (PatchConfig(4, 4), 0.3),
)
"""For each step of the Wiener filter, the patch shape and the fraction of the residual A⁺(y - A x) that is
added to x before filtering."""
FEEDBACK_PRIOR_STD_FACTOR = 10
"""That residual is regularized with a `prior_std` of this many times `noise_level`, in case A is
ill-conditioned."""
NEGLIGIBLE_NOISE_LEVEL = 5e-5
"""Below this `noise_level`, which includes 16-bit quantization, the measurements are treated as noiseless."""


@dataclass(frozen=True)
class Hybrid:
    """This project's method, not the paper's: a small untrained generator, then nonlocal low-rank shrinkage.

    Objective: minimize ‖A x - y‖² / (2 σ²) + Σ_g R_τ(P_g x), or the sum subject to A x = y if σ = 0. P_g x
    is the matrix of one group of similar patches, and R_τ is the implicit penalty of a shrinkage that removes
    its components with squared singular values below τ. Plug-and-play iterations update the groups and
    decrease τ, so the objective changes as they run. With noise, a Wiener filter follows. Nothing is
    pretrained.
    """

    is_default: ClassVar[bool] = True  # The default method of `bench reconstruct`.
    reuses_prepare: ClassVar[bool] = True
    search_space: ClassVar[dict[str, object]] = {
        "steps": (30, 240, "log"),
        "generator_steps": (20, 240, "log"),
        "members": [16, 32, 48, 64],
    }

    steps: PositiveInt = 120
    """The number of patch shrinkage iterations over which the denoising strength decays."""
    early_stop: bool = True
    """Stop the iterations when the denoising strength has decayed to 0.2 times the noise level."""
    generator: bool = True
    """Run the first stage, which fits the generator. If false, the second stage starts from x = 0.5."""
    generator_steps: PositiveInt = 60
    """The number of gradient steps of the first stage, which fits the generator."""
    patches: bool = True
    """Run the second stage, the low-rank shrinkage of patch groups, and the Wiener filter."""
    members: Annotated[int, Ge(16), Le(256), MultipleOf(16)] = 32
    """The number of patches in a group. The Wiener filter uses twice as many, up to 256."""
    triton: bool = True
    """On a GPU, use Triton kernels, if Triton is installed, its self-check passes and
    `members` is 16 or 32."""

    def __post_init__(self) -> None:
        if not (self.generator or self.patches):
            raise ValueError("generator and patches cannot both be false.")

    def prepare(self, setup: bench.Setup) -> bool:
        """Compiles the kernels, and returns whether to use Triton."""
        use_triton = (
            self.triton and self.patches and verify_triton_kernels(setup, self.members, key=type(self))
        )
        warm_up_method(replace(self, steps=1, generator_steps=1), setup, prepared=use_triton)
        return use_triton

    @torch.no_grad()
    def reconstruct(self, problem: bench.Problem) -> bench.Result:
        bench.record_backend("triton" if problem.prepared else "torch")
        if problem.sigma and DataFidelity(problem).noise_level < NEGLIGIBLE_NOISE_LEVEL:
            problem = replace(problem, sigma=0.0)
        fidelity = DataFidelity(problem)
        denoiser = PatchDenoiser(self.members, problem.generator, use_triton=bool(problem.prepared))
        if self.patches and fidelity.is_orthogonal():  # There is no null space to fill.
            x, step_count = problem.operator.pinv(problem.y), 0
            if problem.sigma:
                x = denoiser.denoise(x, x, PILOT_CONFIG, PILOT_STRENGTH_FACTOR * float(fidelity.noise_level))
        else:
            x = torch.full(problem.operator.shape, 0.5, device=problem.device)
            if self.generator:
                x = fit_initial_estimate(problem, fidelity, self.generator_steps)
            if not self.patches:
                return bench.Result(x if problem.sigma else fidelity.project_estimate(x), {"steps": 0})
            x, step_count = self._run_plug_and_play(problem, fidelity, denoiser, x)
        if problem.sigma:
            x = self._apply_wiener_filter(problem, fidelity, denoiser, x)
        return bench.Result(x, {"steps": step_count})

    def _run_plug_and_play(
        self, problem: bench.Problem, fidelity: DataFidelity, denoiser: PatchDenoiser, denoised: Tensor
    ) -> tuple[Tensor, int]:
        """Alternates denoising with a data-consistency step, and returns the estimate and the step count."""
        # Noise and color mosaics put as much error into chroma as into luma. Without them, the error has
        # the colors of the clip, and filtering all channels jointly is both better and faster.
        separates_chroma = problem.sigma > 0 or fidelity.mixes_luma_and_chroma()
        denoiser = replace(denoiser, leave_one_out=LEAVE_ONE_OUT, separates_chroma=separates_chroma)
        noise_level, initial_error = float(fidelity.noise_level), float(fidelity.estimate_rms_error(denoised))
        min_strength = MIN_STRENGTH_FACTOR * noise_level
        initial_strength = INITIAL_STRENGTH_FACTOR * max(initial_error, noise_level, 2 * FINAL_STRENGTH)
        prior_std_per_strength = PRIOR_STD_FACTOR / fidelity.sampling_ratio ** (1 / 3)
        x = previous_x = fidelity.apply_prox(denoised, prior_std_per_strength * initial_strength)
        for step in range(self.steps):
            progress = step / max(1, self.steps - 1)
            strength = max(initial_strength * (FINAL_STRENGTH / initial_strength) ** progress, min_strength)
            is_early = progress < EARLY_FRACTION
            configs, momentum = (EARLY_CONFIGS, EARLY_MOMENTUM) if is_early else (LATE_CONFIGS, LATE_MOMENTUM)
            extrapolated = torch.lerp(previous_x, x, 1 + momentum).add_(x - denoised, alpha=OVERRELAXATION)
            denoised = denoiser.denoise(
                extrapolated, denoised, configs[step % len(configs)], strength
            ).clamp_(0, 1)
            previous_x, x = x, fidelity.apply_prox(denoised, prior_std_per_strength * strength)
            problem.submit(x)
            if self.early_stop and strength <= min_strength:
                break
        return x, step + 1

    def _apply_wiener_filter(
        self, problem: bench.Problem, fidelity: DataFidelity, denoiser: PatchDenoiser, x: Tensor
    ) -> Tensor:
        """Refines `x` by iterative regularization, with each step's result as the next step's pilot."""
        denoiser = replace(denoiser, group_size=min(2 * self.members, SEARCH_WINDOW**2), is_guided=True)
        noise_level, mean_estimate = float(fidelity.noise_level), x.clone()
        for step, (config, fraction) in enumerate(WIENER_SCHEDULE[: self.steps]):
            residual = fidelity.apply_prox(x, FEEDBACK_PRIOR_STD_FACTOR * noise_level) - x
            removed_noise = residual * (1 - fraction) / fidelity.sampling_ratio.sqrt()  # per measurement
            x = denoiser.denoise(x + fraction * residual, x, config, noise_level, removed_noise)
            mean_estimate.lerp_(x, 6 / (step + 6))  # The weight of the newest estimate decays from 1.
            problem.submit(mean_estimate)
        return mean_estimate
