"""The projection of the latent codes onto matrices of low rank."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor

Basis = Literal["pca", "svd"]
SUBSPACE_ITERATIONS = 2
SPECTRAL_SHIFT = 1e-9
"""This multiple of the identity is added to the Gram matrix, whose trace is 1. It keeps the iterated vectors
linearly independent if the codes' rank is lower than their number."""


def project_low_rank(codes: Tensor, rank: int, basis: Basis) -> Tensor:
    """Returns an approximation of `codes` (T, code size) whose rank is at most `rank`.

    `pca` keeps the mean and the top `rank - 1` principal components. `svd` keeps the top `rank` singular
    components.
    """
    mean, component_count = _get_mean_and_component_count(codes, rank, basis)
    U, S, Vh = torch.linalg.svd(codes - mean, full_matrices=False)
    return mean + (U[:, :component_count] * S[:component_count]) @ Vh[:component_count]


def make_projection(initial_codes: Tensor, rank: int, basis: Basis) -> Callable[[Tensor], Tensor]:
    """Returns `project_low_rank` on a CPU. On a GPU, an SVD synchronizes, so it returns an approximation."""
    if initial_codes.is_cpu:
        return partial(project_low_rank, rank=rank, basis=basis)
    return SubspaceProjection(initial_codes, rank, basis)


class SubspaceProjection:
    """Approximates `project_low_rank` by subspace iteration, starting from the previous call's components.

    One gradient step barely rotates the principal subspace, so `SUBSPACE_ITERATIONS` iterations track it. The
    result's rank is at most `rank` in any case. A call updates its state in place, as a CUDA graph requires.
    """

    def __init__(self, initial_codes: Tensor, rank: int, basis: Basis) -> None:
        self.rank, self.basis, codes = rank, basis, initial_codes.double()
        mean, component_count = _get_mean_and_component_count(codes, rank, basis)
        # Orthonormal rows (components, code size).
        self.components = (
            torch.linalg.svd(codes - mean, full_matrices=False).Vh[:component_count].contiguous()
        )

    def __call__(self, codes: Tensor) -> Tensor:
        mean, _ = _get_mean_and_component_count(codes, self.rank, self.basis)
        centered, components = (codes - mean).double(), self.components
        normalized = centered / torch.linalg.vector_norm(centered).clamp_min(1e-100)
        for _ in range(SUBSPACE_ITERATIONS):
            components.addmm_(components @ normalized.T, normalized, beta=SPECTRAL_SHIFT)
            for index, row in enumerate(components, 1):  # modified Gram-Schmidt
                row /= torch.linalg.vector_norm(row)
                if index < len(components):
                    components[index:].addr_(components[index:] @ row, row, alpha=-1)
        return mean + (centered @ components.T @ components).to(codes.dtype)


def _get_mean_and_component_count(codes: Tensor, rank: int, basis: Basis) -> tuple[Tensor, int]:
    return (codes.mean(0), rank - 1) if basis == "pca" else (codes.new_zeros(()), rank)
