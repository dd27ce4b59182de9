"""Block matching on the CPU: finding the group of patches that are most similar to each *reference* patch.

`x` is a flat gray clip, and a patch is identified by the offset of its first pixel. `row_offsets` holds the
offset of each row of a patch, relative to that pixel. `LANES` is the number of floats in a SIMD vector.

Candidate patches are compared in square blocks of `LANES` x `LANES` positions. Each candidate has an int32
*key*: the bits of its float32 squared distance, with the lowest bits replaced by the candidate's index. Keys
are therefore distinct, and ordered like the distances.
"""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from bench_plugins.methods.common.kernels.compilation import (
    FloatArray,
    IndexArray,
    compile_helper,
    compile_inline,
    compile_kernel,
)
from bench_plugins.methods.common.kernels.simd import (
    LANES,
    Vector,
    load_float,
    load_vector,
    make_vector,
    store_vector,
)

SearchShape = tuple[int, int, int, int]
"""(number of frames at which a patch can start, H, W, side of a patch)."""
SearchWindow = tuple[int, int, int]
"""(temporal radius, window side in the reference's frame and the adjacent ones, window side in other frames).
The sides are multiples of `LANES`."""
CANDIDATES_PER_BLOCK = LANES * LANES
MAX_CANDIDATES = 8192
"""The maximum number of candidates per reference patch. It is a power of two, so that `MAX_CANDIDATES - 1`
masks the bits of a key that hold the candidate's index."""
REFERENCES_PER_CHUNK = 64


@compile_inline
def _add_squared_error(total: Vector, x: FloatArray, offset: int, reference_value: Vector) -> Vector:
    difference = load_vector(x, offset) - reference_value
    return total + difference * difference


@compile_helper
def _compute_block_distances(
    x: FloatArray,
    reference: int,
    corner: int,
    row_offsets: IndexArray,
    side: int,
    width: int,
    distances: FloatArray,
) -> None:
    """Writes the squared distances from `reference` to the block of candidates that starts at `corner`."""
    # One accumulator per row of candidates. Separate variables stay in registers.
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = make_vector(0.0)
    for row_offset in row_offsets:
        for pixel_offset in range(row_offset, row_offset + side):
            value, offset = make_vector(load_float(x, reference + pixel_offset)), corner + pixel_offset
            sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7 = (
                _add_squared_error(sum0, x, offset, value),
                _add_squared_error(sum1, x, offset + width, value),
                _add_squared_error(sum2, x, offset + 2 * width, value),
                _add_squared_error(sum3, x, offset + 3 * width, value),
                _add_squared_error(sum4, x, offset + 4 * width, value),
                _add_squared_error(sum5, x, offset + 5 * width, value),
                _add_squared_error(sum6, x, offset + 6 * width, value),
                _add_squared_error(sum7, x, offset + 7 * width, value),
            )
    for row, row_distances in enumerate((sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7)):
        store_vector(distances, row * LANES, row_distances)


@compile_inline
def _encode_keys(keys: NDArray[np.int32], first_candidate: int) -> int:
    """Converts distances to keys in place, and returns the index of the nearest candidate."""
    min_key = np.int32(2**31 - 1)
    for index in range(len(keys)):
        keys[index] = np.int32(keys[index] & np.int32(-MAX_CANDIDATES)) | np.int32(first_candidate + index)
        min_key = min(min_key, keys[index])
    return int(min_key) & (MAX_CANDIDATES - 1)


@compile_helper
def _select_smallest(keys: NDArray[np.int32], selected: IndexArray) -> None:
    """Writes the indices of the `len(selected) - 1` smallest keys, which it finds by bisecting a threshold.

    The last element of `selected` is scratch space for the branch-free loop at the end.
    """
    low, high = -1, 2**31 - 1
    while True:
        threshold, count = np.int32((low + high + 1) >> 1), np.int32(0)
        for index in range(len(keys)):
            count = np.int32(count + np.int32(keys[index] <= threshold))
        if count == len(selected) - 1:
            break
        low, high = (int(threshold), high) if count < len(selected) else (low, int(threshold) - 1)
    selected_count = np.uint64(0)
    for index in range(len(keys)):
        selected[selected_count] = index
        selected_count += np.uint64(keys[index] <= threshold)


@compile_inline
def _get_candidate_offset(candidate: int, corners: IndexArray, width: int) -> int:
    return int(
        corners[candidate // CANDIDATES_PER_BLOCK]
        + candidate % CANDIDATES_PER_BLOCK // LANES * width
        + candidate % LANES
    )


@compile_helper
def _search_candidates(
    x: FloatArray,
    reference: int,
    reference_index: int,
    row_offsets: IndexArray,
    shape: SearchShape,
    window: SearchWindow,
    distances: FloatArray,
    corners: IndexArray,
) -> int:
    """Fills `distances` with the candidates' keys, and returns the number of candidates.

    `corners` receives the offset of the first candidate of each block.
    """
    (frame_count, height, width, side), (radius, search_window, tracking_window) = shape, window
    keys, reference_frame = distances.view(np.int32), reference // (height * width)
    first_frame = max(0, min(reference_frame - radius, frame_count - 2 * radius - 1))
    count, forward_center, backward_center = 0, reference, reference
    for step in range(4 * radius + 1):  # frame offsets 0, +1, -1, +2, -2, ...
        frame = reference_frame + (step + 1) // 2 if step % 2 else reference_frame - step // 2
        if not first_frame <= frame < min(frame_count, first_frame + 2 * radius + 1):
            continue
        center, first_candidate = forward_center if step % 2 else backward_center, count
        row, column, window_size = center // width % height, center % width, search_window
        elapsed = (step - 1) // 2  # the number of frames from the reference to `center`
        if elapsed > 0:  # Predict the position at a constant velocity, rounded to whole pixels.
            row += (2 * (row - reference // width % height) + elapsed) // (2 * elapsed)
            column += (2 * (column - reference % width) + elapsed) // (2 * elapsed)
            window_size = tracking_window
        # A window of even size cannot be centered, so its offset alternates with the reference index.
        top = max(0, min(row - window_size // 2 + reference_index % 2, height - side + 1 - window_size))
        left = max(
            0, min(column - window_size // 2 + reference_index // 2 % 2, width - side + 1 - window_size)
        )
        for block_top in range(top, top + window_size, LANES):
            for block_left in range(left, left + window_size, LANES):
                corners[count // CANDIDATES_PER_BLOCK] = corner = (
                    frame * height + block_top
                ) * width + block_left
                _compute_block_distances(x, reference, corner, row_offsets, side, width, distances[count:])
                count += CANDIDATES_PER_BLOCK
        best_match = _get_candidate_offset(
            _encode_keys(keys[first_candidate:count], first_candidate), corners, width
        )
        if step == 0:  # A negative key keeps the reference in its own group.
            row, column = row - top, column - left
            keys[
                (row // LANES * (window_size // LANES) + column // LANES) * CANDIDATES_PER_BLOCK
                + row % LANES * LANES
                + column % LANES
            ] = -1
        elif step % 2:
            forward_center = best_match
        else:
            backward_center = best_match
    return count


@compile_helper
def _match_chunk(
    x: FloatArray,
    references: IndexArray,
    start: int,
    row_offsets: IndexArray,
    shape: SearchShape,
    window: SearchWindow,
    groups: IndexArray,
) -> None:
    group_size = len(groups) // len(references)
    distances, corners = (
        np.empty(MAX_CANDIDATES, np.float32),
        np.empty(MAX_CANDIDATES // CANDIDATES_PER_BLOCK, np.int64),
    )
    selected = np.empty(group_size + 1, np.int64)
    for index in range(start, min(start + REFERENCES_PER_CHUNK, len(references))):
        count = _search_candidates(
            x, references[index], index, row_offsets, shape, window, distances, corners
        )
        _select_smallest(distances.view(np.int32)[:count], selected)
        for member in range(group_size):
            groups[index * group_size + member] = _get_candidate_offset(selected[member], corners, shape[2])


@compile_kernel
def fill_groups(
    x: FloatArray,
    references: IndexArray,
    row_offsets: IndexArray,
    shape: SearchShape,
    window: SearchWindow,
    groups: IndexArray,
) -> None:
    """Fills `groups` (references, group size) with the patches of `x` that are nearest to each reference."""
    for chunk in prange((len(references) + REFERENCES_PER_CHUNK - 1) // REFERENCES_PER_CHUNK):
        _match_chunk(x, references, chunk * REFERENCES_PER_CHUNK, row_offsets, shape, window, groups)
