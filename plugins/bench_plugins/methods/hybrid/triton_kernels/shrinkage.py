"""Low-rank shrinkage and aggregation on the GPU.

The residuals are summed in 64-bit fixed point, so the result does not depend on the order of the programs.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bench_plugins.methods.hybrid.shrinkage import MIN_DIAGONAL, RELATIVE_THRESHOLD, Shrinkage

FIXED_POINT_SCALE = 2.0**32
BLOCK_WIDTH = 16
"""The number of elements of each patch that a program holds at a time."""
WARP_COUNTS = {16: 1, 32: 2, 64: 8}
"""The number of warps of a program, by group size. Fewer would spill registers."""


@triton.jit
def _load_centered_patches(
    clip_ptr: tl.tensor, pixels: tl.tensor, is_valid: tl.tensor, GROUP_SIZE: tl.constexpr
) -> tl.tensor:
    patches = tl.load(clip_ptr + pixels, mask=is_valid[None, :], other=0.0)
    return patches - tl.sum(patches, 0)[None, :] / GROUP_SIZE


@triton.jit
def _invert_matrix(matrix: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Inverts a positive definite matrix (SIZE, SIZE) with the sweep operator, which needs no row swaps."""
    for pivot in range(SIZE):
        is_pivot = tl.arange(0, SIZE) == pivot
        column = tl.sum(tl.where(is_pivot[None, :], matrix, 0.0), 1)
        row = tl.sum(tl.where(is_pivot[:, None], matrix, 0.0), 0)
        inverse_pivot = 1 / tl.maximum(tl.sum(tl.where(is_pivot, row, 0.0), 0), 0.5)
        column, row = tl.where(is_pivot, -1.0, column), tl.where(is_pivot, -1.0, row) * inverse_pivot
        matrix = tl.where(is_pivot[:, None] | is_pivot[None, :], 0.0, matrix) - column[:, None] * row[None, :]
    return -matrix


@triton.jit(do_not_specialize=["patch_size"])
def shrinkage_kernel(
    clip_ptr: tl.tensor,
    guide_ptr: tl.tensor,
    groups_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    window_ptr: tl.tensor,
    thresholds_ptr: tl.tensor,
    output_ptr: tl.tensor,
    patch_size: tl.tensor,
    leave_one_out: tl.tensor,
    relative_threshold: tl.tensor,
    min_diagonal: tl.tensor,
    GROUP_SIZE: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    """Adds the residual of one group, times `window`, to `output`."""
    members = tl.arange(0, GROUP_SIZE)
    patches = tl.load(groups_ptr + tl.program_id(0) * GROUP_SIZE + members).to(tl.int32)
    gram = tl.zeros((GROUP_SIZE, GROUP_SIZE), tl.float32)
    # The matrix to invert has a condition number of up to 5e5, so plain TF32 products are too inaccurate.
    for start in tl.range(0, patch_size, BLOCK_WIDTH, num_stages=1):
        elements = start + tl.arange(0, BLOCK_WIDTH)
        pixels = (
            patches[:, None] + tl.load(offsets_ptr + elements, mask=elements < patch_size, other=0)[None, :]
        )
        Q = _load_centered_patches(guide_ptr, pixels, elements < patch_size, GROUP_SIZE)
        gram = tl.dot(Q, tl.trans(Q), gram, input_precision="tf32x3")
    identity = (members[:, None] == members[None, :]).to(tl.float32)
    threshold = tl.load(thresholds_ptr + tl.program_id(0))
    squared_norm = tl.sum(tl.sum(gram * identity, 1), 0)
    M = _invert_matrix(identity + gram / (threshold + relative_threshold * squared_norm), GROUP_SIZE)
    R = tl.dot(tl.dot(M, M, input_precision="tf32x3"), 3 * identity - 2 * M, input_precision="tf32x3")
    gains = tl.exp(-leave_one_out * tl.log(tl.maximum(tl.sum(R * identity, 1), min_diagonal)))
    R *= gains[:, None]
    for start in tl.range(0, patch_size, BLOCK_WIDTH, num_stages=1):
        elements = start + tl.arange(0, BLOCK_WIDTH)
        is_valid = elements < patch_size
        pixels = patches[:, None] + tl.load(offsets_ptr + elements, mask=is_valid, other=0)[None, :]
        P = _load_centered_patches(clip_ptr, pixels, is_valid, GROUP_SIZE)
        residual = (
            tl.dot(R, P, input_precision="tf32x3")
            * tl.load(window_ptr + elements, mask=is_valid, other=0.0)[None, :]
        )
        tl.atomic_add(output_ptr + pixels, residual.to(tl.int64), mask=is_valid[None, :], sem="relaxed")


def sum_residuals(
    clip: Tensor, guide: Tensor | None, groups: Tensor, offsets: Tensor, window: Tensor, shrinkage: Shrinkage
) -> Tensor:
    """Returns the result of `compute_shrinkage_residual`. `offsets` is that of `get_patch_offsets`."""
    clip, group_size = clip.contiguous(), groups.shape[1]
    output = torch.zeros_like(clip, dtype=torch.int64)
    scaled_window = (window * FIXED_POINT_SCALE).expand(offsets.shape).contiguous()
    shrinkage_kernel[(len(groups),)](
        *(clip, clip if guide is None else guide.contiguous(), groups.contiguous(), offsets.flatten().int()),
        *(scaled_window, shrinkage.thresholds, output, offsets.numel(), shrinkage.leave_one_out),
        *(RELATIVE_THRESHOLD, MIN_DIAGONAL, group_size, BLOCK_WIDTH),
        num_warps=WARP_COUNTS[group_size],
    )
    return output / FIXED_POINT_SCALE
