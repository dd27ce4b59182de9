"""Simulates measurements: the task draws the operator, and bench applies it and adds the noise."""

from collections.abc import Mapping
from typing import Any

import torch

from bench.core.clip import Clip
from bench.core.noise import add_noise, get_noise_settings
from bench.core.operator import Operator
from bench.core.problem import Problem
from bench.core.seeding import derive_method_seed, derive_seed, seeded_globals
from bench.core.validation import apply_linear_operator


def draw_operator(task: Any, name: str, params: Mapping[str, Any], clip: Clip, seed: int) -> Operator:
    """Returns the task's operator for `clip`. The arguments are those of `simulate_measurements`."""
    extras = {key: array.clone() for key, array in clip.extras.items()}
    # The noise parameters are not part of the seed, so that every noise level gets the same operator.
    unseeded_names = {*get_noise_settings(task, params), *getattr(task, "unseeded_parameters", ())}
    operator_params = {key: params[key] for key in params.keys() - unseeded_names}
    with seeded_globals(derive_seed("operator", name, operator_params, clip.shape, seed)) as generator:
        operator = task.operator(clip.shape, extras, generator)
    if not isinstance(operator, Operator):
        raise TypeError(f"Expected the task to return a bench.Operator, got {type(operator).__name__}")
    if tuple(operator.shape) != clip.shape:
        raise ValueError(f"Expected an operator of shape {clip.shape}, got {tuple(operator.shape)}")
    return operator


def simulate_measurements(task: Any, name: str, params: Mapping[str, Any], clip: Clip, seed: int) -> Problem:
    """Returns the problem y = A x + noise on the CPU, where x is `clip.frames`.

    Args:
        task: An instance of a task plugin.
        name: The name that the task is registered under.
        params: The task's parameters as JSON values, including its noise parameters.
        clip: The ground truth.
        seed: The cell's seed. With `name` and `params`, it determines the operator.
    """
    operator = draw_operator(task, name, params, clip, seed)
    with torch.no_grad():
        y = apply_linear_operator(operator, clip.frames)
        sigma = 0.0
        noise_settings = get_noise_settings(task, params)
        if any(value is not None for value in noise_settings.values()):
            # The seed includes the clip's digest. Otherwise all clips of one shape would share a noise
            # sample, which a method could learn from one clip and subtract from another.
            noise_seed = derive_seed("noise", name, clip.get_source_digest(), clip.shape, seed)
            y, sigma = add_noise(y, operator, torch.Generator().manual_seed(noise_seed), **noise_settings)
    generator = torch.Generator().manual_seed(derive_method_seed(seed, 0))
    return Problem(operator=operator, y=y, sigma=sigma, generator=generator)
