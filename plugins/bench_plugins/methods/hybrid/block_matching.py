"""Block matching: finding groups of similar spatiotemporal patches.

A patch is identified by the flat index of its first pixel. A *group* consists of a *reference* patch and the
patches that are most similar to it.
"""

import torch
from torch import Tensor

from bench_plugins.methods.common import kernels
from bench_plugins.methods.hybrid.patches import GROUPS_PER_BATCH, PatchConfig, get_patch_offsets

SEARCH_WINDOW = 16
"""The side of the search window, in pixels, in the reference patch's frame and in the two adjacent frames."""
TRACKING_WINDOW = 8
"""The side of the search window in all other frames."""


def find_similar_patches(
    clip: Tensor, references: Tensor, config: PatchConfig, group_size: int, use_triton: bool = False
) -> Tensor:
    """Returns groups (references, group_size): each reference and its most similar patches in `clip`.

    `clip` is (1, T, H, W), and similarity is measured by the squared Euclidean distance. Beyond the adjacent
    frames, the search tracks motion: the window is centered on the position that the best match in the
    previous frame predicts, at a constant velocity since the reference's frame.
    """
    # Numba and Triton are slow to import, and Triton is optional.
    if use_triton:
        from bench_plugins.methods.hybrid.triton_kernels.block_matching import find_groups

        return find_groups(clip, references, config, group_size)
    if kernels.supports_cpu_kernels(clip):
        from bench_plugins.methods.hybrid.kernels.block_matching import fill_groups

        groups = references.new_empty(len(references), group_size)
        row_offsets = get_patch_offsets(clip, config.frame_count, config.side)[..., 0].contiguous()
        shape = (clip.shape[1] - config.frame_count + 1, *clip.shape[2:], config.side)
        search = (config.temporal_radius, SEARCH_WINDOW, TRACKING_WINDOW)
        fill_groups(clip.contiguous(), references, row_offsets, shape, search, groups)
        return groups
    batches = references.split(GROUPS_PER_BATCH)
    return torch.cat([_match_with_torch(clip, batch, config, group_size) for batch in batches])


def _match_with_torch(clip: Tensor, references: Tensor, config: PatchConfig, group_size: int) -> Tensor:
    _, clip_length, height, width = clip.shape
    pixels, side, start_frame_count = clip.flatten(), config.side, clip_length - config.frame_count + 1
    reference_values = pixels[
        references[:, None, None, None] + get_patch_offsets(clip, config.frame_count, side)[0]
    ]
    indices = torch.arange(len(references), device=clip.device)
    frames, rows, columns = references // (height * width), references // width % height, references % width
    search_length = min(start_frame_count, 2 * config.temporal_radius + 1)
    first_frames = (frames - config.temporal_radius).clamp(0, start_frame_count - search_length)
    last_frames = first_frames + search_length - 1
    all_distances, all_candidates = [], []

    def search_window(frame_offsets: Tensor | int, row: Tensor, column: Tensor, size: int) -> Tensor:
        """Appends the candidates (references, size²) and their squared distances, and returns the nearest."""
        # A window of even size cannot be centered, so its offset alternates with the reference index.
        top = (row - size // 2 + indices % 2).clamp(0, height - side + 1 - size)
        left = (column - size // 2 + indices // 2 % 2).clamp(0, width - side + 1 - size)
        searched_frames = (frames + frame_offsets).clamp(first_frames, last_frames)
        corners = ((searched_frames * height + top) * width + left)[:, None, None, None]
        regions = pixels[corners + get_patch_offsets(clip, config.frame_count, size + side - 1)[0]]
        patch_rows = (regions[:, :, start : start + size].unfold(3, side, 1) for start in range(side))
        row_distances = [
            (values - reference_values[:, :, start, None, None]).square().sum((1, 4))
            for start, values in enumerate(patch_rows)
        ]
        distances = torch.stack(row_distances).sum(0).flatten(1)
        candidates = (corners + get_patch_offsets(clip, 1, size)[0]).flatten(1)
        # A negative distance keeps each reference in its own group.
        distances.masked_fill_(candidates == references[:, None], -1)
        distances.masked_fill_((searched_frames != frames + frame_offsets)[:, None], torch.inf)
        all_distances.append(distances)
        all_candidates.append(candidates)
        return candidates.gather(1, distances.argmin(1, keepdim=True))[:, 0]

    _, match, previous_match = (search_window(offset, rows, columns, SEARCH_WINDOW) for offset in (0, 1, -1))
    forward_step_count = (last_frames - frames - 1).clamp_min(0)
    for step in range(search_length - 2):  # forward to the last frame, then backward from the reference
        is_forward = step < forward_step_count
        match = torch.where(forward_step_count == step, previous_match, match)
        elapsed = (
            torch.where(is_forward, step, step - forward_step_count) + 1
        )  # frames from reference to match
        row, column = (
            position + (2 * (position - start) + elapsed) // (2 * elapsed)  # adds the rounded velocity
            for position, start in ((match // width % height, rows), (match % width, columns))
        )
        match = search_window(
            torch.where(is_forward, elapsed + 1, -elapsed - 1), row, column, TRACKING_WINDOW
        )
    nearest = torch.cat(all_distances, 1).topk(group_size, largest=False, sorted=False).indices
    return torch.cat(all_candidates, 1).gather(1, nearest)
