"""Inputs for the tests of `hybrid`'s kernels."""

import torch

from bench_plugins.methods.hybrid.method import EARLY_CONFIGS, LATE_CONFIGS, PILOT_CONFIG, WIENER_SCHEDULE
from bench_plugins.methods.hybrid.patches import sample_references

ALL_CONFIGS = sorted({*EARLY_CONFIGS, *LATE_CONFIGS, PILOT_CONFIG, *dict(WIENER_SCHEDULE)}, key=repr)


def sample_uniform(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def sample_test_references(clip, config, count):
    """Returns `count` references, from the first frame to the last."""
    references = sample_references(clip, config, torch.Generator().manual_seed(0))
    return references[torch.linspace(0, len(references) - 1, count).long()]
