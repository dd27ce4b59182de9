"""Low-rank shrinkage of patch groups.

Clips are (C, T, H, W), a patch is identified by the flat index of its first pixel, and `groups` is
(group count, group size).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bench_plugins.methods.common import kernels
from bench_plugins.methods.hybrid.patches import GROUPS_PER_BATCH, get_patch_offsets

RELATIVE_THRESHOLD = 2e-6
"""This fraction of a group's squared norm is added to the threshold, to keep the float32 inverse stable."""
MIN_DIAGONAL = 0.2
"""The lower limit on Rᵢᵢ in the leave-one-out correction."""
MAX_THREADS = 8
"""The maximum thread count of the CPU kernel, which allocates one clip-sized output buffer per thread."""
VECTOR_PADDING = 8
"""The number of floats that the vector loads of the CPU kernel may read past the end of an array."""


class Shrinkage(NamedTuple):
    thresholds: Tensor
    """For each group, the squared singular value below which a component is removed."""
    leave_one_out: float
    """The exponent of the leave-one-out correction. At 0, there is none. At 1, each patch is replaced by a
    prediction from the other patches of its group alone."""


def compute_shrinkage_residual(
    clip: Tensor,
    guide: Tensor | None,
    groups: Tensor,
    window: Tensor,
    shrinkage: Shrinkage,
    use_triton: bool = False,
) -> Tensor:
    """Returns the sum over all `groups` of what shrinkage removes from their patches, times `window`.

    `window` holds the weight of each pixel of a patch, (frame count, side, side).

    Let the rows of P be a group's patches minus their mean, and let Q be the same for `guide`. If `guide`
    is None, Q = P. The residual is R P, where R = 3 M² - 2 M³ and M = (I + Q Qᵀ / threshold)⁻¹. Without an
    SVD, R selects the components whose squared singular value is far below `threshold`, and rejects those far
    above. The leave-one-out correction divides row i of R by `Rᵢᵢ ** leave_one_out`.
    """
    offsets, group_size = get_patch_offsets(clip, *window.shape[:2]), groups.shape[1]
    if use_triton:
        from bench_plugins.methods.hybrid.triton_kernels.shrinkage import sum_residuals

        return sum_residuals(clip, guide, groups, offsets, window, shrinkage)
    if kernels.supports_cpu_kernels(clip):
        from bench_plugins.methods.hybrid.kernels.shrinkage import accumulate_residuals

        # An empty array represents `guide=None`.
        flat_clip, flat_guide = (
            clip.new_empty(0) if source is None else F.pad(source.flatten(), (0, VECTOR_PADDING))
            for source in (clip, guide)
        )
        outputs = clip.new_zeros(min(torch.get_num_threads(), MAX_THREADS), len(flat_clip))
        padded_window = F.pad(window.expand(offsets.shape), (0, VECTOR_PADDING)).contiguous()
        options = (group_size, window.shape[1], shrinkage.leave_one_out, RELATIVE_THRESHOLD, MIN_DIAGONAL)
        row_offsets = offsets[..., 0].contiguous()
        accumulate_residuals(
            flat_clip, flat_guide, groups, shrinkage.thresholds, row_offsets, padded_window, options, outputs
        )
        return outputs.sum(0)[: clip.numel()].view(clip.shape)

    sources = [source.flatten() for source in (clip, guide) if source is not None]
    residual = torch.zeros_like(sources[0])
    identity = torch.eye(group_size, dtype=clip.dtype, device=clip.device)
    for batch, thresholds in zip(
        groups.split(GROUPS_PER_BATCH), shrinkage.thresholds.split(GROUPS_PER_BATCH), strict=True
    ):
        indices = batch[..., None] + offsets.flatten()
        centered = [
            patches - patches.mean(1, keepdim=True) for patches in (source[indices] for source in sources)
        ]
        gram = centered[-1] @ centered[-1].mT
        squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        M = torch.linalg.inv_ex(
            identity + gram / (thresholds[:, None, None] + RELATIVE_THRESHOLD * squared_norm)
        ).inverse
        R = M @ M @ (3 * identity - 2 * M)
        R = R / R.diagonal(dim1=1, dim2=2).clamp_min(MIN_DIAGONAL)[..., None] ** shrinkage.leave_one_out
        weighted = R @ centered[0] * window.expand(offsets.shape).flatten()
        residual.index_add_(0, indices.flatten(), weighted.flatten())
    return residual.view(clip.shape)
