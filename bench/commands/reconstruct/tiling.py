"""Splits a long or large clip into overlapping tiles, and blends the tiles' estimates."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, pairwise, product

import torch

from bench.commands.reconstruct.recording import Measurement
from bench.core.masked_sum import MaskedSum
from bench.core.operator import Shape

MAX_TILE_ELEMENTS = 32 * 3 * 256 * 256
"""Default limit of T * C * H * W per tile: the size of the largest clip that the methods are designed for."""
MAX_BUFFERED_ELEMENTS = 2**27
"""Maximum T * C * H * W of the full-size frames in memory at once. At least 8 frames are always allowed."""
OVERLAP_FRAMES, OVERLAP_PIXELS = 4, 24


@dataclass(frozen=True)
class Tile:
    """The problem of one tile."""

    index: int
    """The tile's position in the order of `iterate_tiles`."""
    operator: MaskedSum
    y: torch.Tensor


@dataclass(frozen=True)
class TileGrid:
    """Overlapping slices along each axis. Every combination of three slices is a tile."""

    time_slices: list[slice]
    """Slices of measurement indices, not of frame indices. Each measurement sums `span` frames."""
    row_slices: list[slice]
    column_slices: list[slice]
    span: int

    def __len__(self) -> int:
        return len(self.time_slices) * len(self.row_slices) * len(self.column_slices)


def plan_tiles(
    shape: Shape, span: int, max_tile_size: tuple[int, int, int] | None = None, alignment: int = 1
) -> TileGrid:
    """Covers a video of `shape` (T, C, H, W), whose measurements each sum `span` frames, with tiles.

    `max_tile_size` is (frames, height, width). If it is None, a tile has at most `MAX_TILE_ELEMENTS` values,
    and the height and width that minimize the total area of the tiles. The row and the column at which a
    tile starts are multiples of `alignment`.
    """
    frame_count, channel_count, height, width = shape
    frame_elements = channel_count * height * width
    if max_tile_size is not None:
        max_frames = max_tile_size[0]
    elif span >= 8:
        max_frames = span  # one snapshot at a time, as is standard in snapshot compressive imaging
    else:  # 32 to 64 frames, or as few as 8 if the frames are too large to buffer
        max_frames = min(
            64, max(32, MAX_TILE_ELEMENTS // frame_elements), max(8, MAX_BUFFERED_ELEMENTS // frame_elements)
        )
    time_slices = _split_axis(
        frame_count // span, max(1, max_frames // span), math.ceil(OVERLAP_FRAMES / span)
    )

    def make_grid(max_height: int, max_width: int) -> TileGrid:
        row_slices = _split_pixels(height, max_height, alignment)
        return TileGrid(time_slices, row_slices, _split_pixels(width, max_width, alignment), span)

    if max_tile_size is not None:
        return make_grid(*max_tile_size[1:])
    max_area = max(32 * 32, MAX_TILE_ELEMENTS // (channel_count * span * _get_slice_length(time_slices[0])))
    side = math.isqrt(max_area)
    # The candidates are roughly square tiles, and tiles of the full width.
    tile_heights = {
        min(height, candidate) for candidate in (*range(side // 2, 2 * side + 1), max_area // width)
    }
    grids = [
        make_grid(tile_height, max_area // tile_height)
        for tile_height in sorted(tile_heights)
        if tile_height >= min(height, side // 2)
    ]
    return min(
        grids,
        key=lambda grid: (
            sum(map(_get_slice_length, grid.row_slices)) * sum(map(_get_slice_length, grid.column_slices))
        ),
    )


def iterate_tiles(measurements: Iterator[Measurement], grid: TileGrid) -> Iterator[Tile]:
    """Yields the tiles of `grid` by time, then row, then column. It buffers only one time slice."""
    buffer: deque[Measurement] = deque()
    indices = count()
    for times, completed_count in zip(grid.time_slices, _count_completed_measurements(grid), strict=True):
        buffer.extend(islice(measurements, _get_slice_length(times) - len(buffer)))
        for rows, columns in product(grid.row_slices, grid.column_slices):
            y = torch.stack([measurement.y[:, rows, columns] for measurement in buffer])
            mask = torch.cat([measurement.mask[..., rows, columns] for measurement in buffer])
            shape = len(mask), y.shape[1], y.shape[2], y.shape[3]
            yield Tile(next(indices), MaskedSum(shape, mask, grid.span), y)
        for _ in range(completed_count):
            buffer.popleft()


def blend_tiles(estimates: Iterator[torch.Tensor], grid: TileGrid, shape: Shape) -> Iterator[torch.Tensor]:
    """Yields each frame (C, H, W) of a video of `shape` once all its tiles have been read from `estimates`.

    `estimates` are (T, C, H, W), in the order of `iterate_tiles`.
    """
    weighted_rows, weighted_columns = map(_pair_with_blend_weights, (grid.row_slices, grid.column_slices))
    weighted_times = _pair_with_blend_weights(grid.time_slices, grid.span)
    frame_sums: deque[torch.Tensor] = deque()
    for (_, time_weights), completed_count in zip(
        weighted_times, _count_completed_measurements(grid), strict=True
    ):
        frame_sums.extend([torch.zeros(shape[1:]) for _ in range(len(time_weights) - len(frame_sums))])
        for (rows, row_weights), (columns, column_weights) in product(weighted_rows, weighted_columns):
            spatial_weights = torch.outer(row_weights, column_weights)
            for frame_sum, frame, time_weight in zip(frame_sums, next(estimates), time_weights, strict=True):
                frame_sum[:, rows, columns] += time_weight * spatial_weights * frame.clamp(0, 1)
        yield from (frame_sums.popleft().clamp_(0, 1) for _ in range(completed_count * grid.span))


def _count_completed_measurements(grid: TileGrid) -> list[int]:
    """Returns for each time slice the number of its measurements that no later slice contains."""
    boundaries = [*(times.start for times in grid.time_slices), grid.time_slices[-1].stop]
    return [stop - start for start, stop in pairwise(boundaries)]


def _get_slice_length(interval: slice) -> int:
    return interval.stop - interval.start


def _split_pixels(axis_length: int, max_length: int, alignment: int) -> list[slice]:
    """Applies `_split_axis` to groups of `alignment` pixels. The last group may be incomplete."""
    if axis_length <= max_length:
        return [slice(0, axis_length)]
    slices = _split_axis(
        math.ceil(axis_length / alignment), max_length // alignment, OVERLAP_PIXELS // alignment
    )
    return [slice(alignment * groups.start, min(alignment * groups.stop, axis_length)) for groups in slices]


def _split_axis(axis_length: int, max_length: int, overlap: int) -> list[slice]:
    """Covers an axis with the fewest equally long slices. `overlap` is limited to a third of `max_length`."""
    if axis_length <= max_length:
        return [slice(0, axis_length)]
    overlap = min(overlap, max_length // 3)
    slice_count = math.ceil((axis_length - overlap) / (max_length - overlap))
    length = math.ceil((axis_length + (slice_count - 1) * overlap) / slice_count)
    starts = [index * (axis_length - length) // (slice_count - 1) for index in range(slice_count)]
    return [slice(start, start + length) for start in starts]


def _pair_with_blend_weights(intervals: list[slice], span: int = 1) -> list[tuple[slice, torch.Tensor]]:
    """Pairs each interval with its blending weights, which have `span` entries per index of the interval.

    The weights follow a sin² ramp where intervals overlap, and sum to 1 over the intervals at every position.
    """

    def make_ramp(length: int) -> torch.Tensor:
        return torch.sin((torch.arange(length) + 0.5) * math.pi / (2 * length or 1)).square()

    overlaps = [0, *((first.stop - second.start) * span for first, second in pairwise(intervals)), 0]
    weight_sum, pairs = torch.zeros(intervals[-1].stop * span), []
    for interval, (leading_overlap, trailing_overlap) in zip(intervals, pairwise(overlaps), strict=True):
        weights = torch.ones(_get_slice_length(interval) * span)
        weights[:leading_overlap] *= make_ramp(leading_overlap)
        weights[len(weights) - trailing_overlap :] *= make_ramp(trailing_overlap).flip(0)
        weight_sum[interval.start * span : interval.stop * span] += weights
        pairs.append((interval, weights))
    return [
        (interval, weights / weight_sum[interval.start * span : interval.stop * span])
        for interval, weights in pairs
    ]
