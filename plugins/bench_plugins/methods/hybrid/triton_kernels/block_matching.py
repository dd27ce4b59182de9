"""Block matching on the GPU. A kernel computes the candidates' distances, and `topk` selects the nearest."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bench_plugins.methods.hybrid.block_matching import SEARCH_WINDOW, TRACKING_WINDOW
from bench_plugins.methods.hybrid.patches import PatchConfig, get_patch_offsets

WARP_COUNT = 1
REFERENCES_PER_LAUNCH = 32768
"""Limits the memory for distances and candidates to 1 GB."""


@triton.jit
def _search_window(
    inputs: tl.tuple,
    shape: tl.tuple,
    distances_ptr: tl.tensor,
    candidates_ptr: tl.tensor,
    center: tl.tuple,
    WINDOW: tl.constexpr,
) -> tl.tuple:
    """Stores the WINDOW² candidates around `center` and their squared distances, and returns the nearest."""
    clip_ptr, offsets_ptr, patch_size, reference = inputs
    height, width, side = shape
    frame, row, column = center
    # A window of even size cannot be centered, so its offset alternates with the reference index.
    top = tl.minimum(tl.maximum(row - WINDOW // 2 + tl.program_id(0) % 2, 0), height - side + 1 - WINDOW)
    left = tl.minimum(
        tl.maximum(column - WINDOW // 2 + tl.program_id(0) // 2 % 2, 0), width - side + 1 - WINDOW
    )
    corner = (frame * height + top) * width + left
    indices = tl.arange(0, WINDOW * WINDOW)
    candidates = corner + indices // WINDOW * width + indices % WINDOW
    distances = tl.zeros((WINDOW * WINDOW,), tl.float32)
    for element in tl.range(patch_size, loop_unroll_factor=4):
        element_ptr = clip_ptr + tl.load(offsets_ptr + element)
        difference = tl.load(element_ptr + candidates) - tl.load(element_ptr + reference)
        distances += difference * difference
    # A negative distance keeps the reference in its own group.
    tl.store(distances_ptr + indices, tl.where(candidates == reference, -1.0, distances))
    tl.store(candidates_ptr + indices, candidates)
    nearest = tl.argmin(distances, 0).to(tl.int32)
    return top + nearest // WINDOW, left + nearest % WINDOW


@triton.jit
def _compute_velocity(displacement: tl.tensor, elapsed: tl.tensor) -> tl.tensor:
    """Returns `displacement / elapsed`, rounded half up. Triton's `//` rounds toward zero, not down."""
    numerator, denominator = 2 * displacement + elapsed, 2 * elapsed
    return tl.where(numerator < 0, numerator - denominator + 1, numerator) // denominator


@triton.jit(
    do_not_specialize=[
        "patch_size",
        "side",
        "start_frame_count",
        "height",
        "width",
        "radius",
        "search_length",
        "candidate_count",
    ]
)
def match_kernel(
    clip_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    references_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    candidates_ptr: tl.tensor,
    patch_size: tl.tensor,
    side: tl.tensor,
    start_frame_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    radius: tl.tensor,
    search_length: tl.tensor,
    candidate_count: tl.tensor,
    SEARCH_WINDOW: tl.constexpr,
    TRACKING_WINDOW: tl.constexpr,
) -> None:
    """Fills one row of `distances` and `candidates`, which are (references, candidate_count)."""
    reference = tl.load(references_ptr + tl.program_id(0)).to(tl.int32)
    inputs, shape = (clip_ptr, offsets_ptr, patch_size, reference), (height, width, side)
    frame, row, column = reference // (height * width), reference // width % height, reference % width
    first_frame = tl.minimum(tl.maximum(frame - radius, 0), start_frame_count - search_length)
    start = tl.program_id(0) * candidate_count
    _search_window(
        inputs, shape, distances_ptr + start, candidates_ptr + start, (frame, row, column), SEARCH_WINDOW
    )
    start += SEARCH_WINDOW * SEARCH_WINDOW
    for direction in tl.static_range(-1, 2, 2):
        frame_count = first_frame + search_length - 1 - frame if direction > 0 else frame - first_frame
        if frame_count > 0:
            center = (frame + direction, row, column)
            match_row, match_column = _search_window(
                inputs, shape, distances_ptr + start, candidates_ptr + start, center, SEARCH_WINDOW
            )
            start += SEARCH_WINDOW * SEARCH_WINDOW
            for elapsed in range(1, frame_count):
                predicted = (
                    frame + direction * (elapsed + 1),
                    match_row + _compute_velocity(match_row - row, elapsed),
                    match_column + _compute_velocity(match_column - column, elapsed),
                )
                match_row, match_column = _search_window(
                    inputs, shape, distances_ptr + start, candidates_ptr + start, predicted, TRACKING_WINDOW
                )
                start += TRACKING_WINDOW * TRACKING_WINDOW


def find_groups(clip: Tensor, references: Tensor, config: PatchConfig, group_size: int) -> Tensor:
    """Returns the groups (references, group_size) of `clip` (1, T, H, W), as `find_similar_patches` does."""
    _, clip_length, height, width = clip.shape
    start_frame_count = clip_length - config.frame_count + 1
    search_length = min(start_frame_count, 2 * config.temporal_radius + 1)
    search_count = min(search_length, 3)
    candidate_count = search_count * SEARCH_WINDOW**2 + (search_length - search_count) * TRACKING_WINDOW**2
    offsets = get_patch_offsets(clip, config.frame_count, config.side).flatten().int()
    groups = []
    for batch in references.split(REFERENCES_PER_LAUNCH):
        # In the first and last frame, a reference has one adjacent frame, and so fewer candidates.
        distances = clip.new_full((len(batch), candidate_count), torch.inf)
        candidates = torch.zeros_like(distances, dtype=torch.int32)
        match_kernel[(len(batch),)](
            *(clip.contiguous(), offsets, batch, distances, candidates, len(offsets), config.side),
            *(start_frame_count, height, width, config.temporal_radius, search_length, candidate_count),
            *(SEARCH_WINDOW, TRACKING_WINDOW),
            num_warps=WARP_COUNT,
        )
        groups.append(candidates.gather(1, distances.topk(group_size, largest=False, sorted=False).indices))
    return torch.cat(groups).long()
