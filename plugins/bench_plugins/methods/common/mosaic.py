"""Detecting a color filter array from an operator, and demosaicing."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor

import bench

# The filters of Malvar, He and Cutler (ICASSP 2004), times 8. Each is symmetric about both axes, so only its
# top left 3x3 entries are listed.
_GREEN_FILTER = ((0, 0, -1), (0, 0, 2), (-1, 2, 4))
_ROW_NEIGHBOR_FILTER = ((0, 0, 0.5), (0, -1, 0), (-1, 4, 5))
_DIAGONAL_NEIGHBOR_FILTER = ((0, 0, -1.5), (0, 2, 0), (-1.5, 0, 6))


def is_mosaic(operator: bench.Operator) -> TypeGuard[bench.MaskedSum]:
    """Returns whether `operator` measures at most one of three channels at each pixel."""
    if type(operator) is not bench.MaskedSum or operator.mask.shape[1:2] != (3,):
        return False
    return int(operator.mask.any(0).sum(0).max()) <= 1


def find_bayer_pattern(operator: bench.Operator) -> str | None:
    """Returns the pattern, such as "rggb", of the Bayer filter that `operator` measures through, or None."""
    if not is_mosaic(operator):
        return None
    is_measured = operator.mask.any(0).cpu()
    for pattern in ("rggb", "bggr", "grbg", "gbrg"):
        if (is_measured <= bench.make_color_filter(pattern, operator.shape[2:])).all():
            return pattern
    return None


def demosaic_frames(frames: Tensor, pattern: str) -> Tensor:
    """Returns `frames` (T, 3, H, W), with the colors outside the Bayer `pattern` interpolated from the rest.

    Frames with a side below 3 pixels are returned unchanged.
    """
    height, width = frames.shape[2:]
    if min(height, width) < 3:
        return frames
    sites = bench.make_color_filter(pattern, (height + 1, width + 1)).to(frames.device)
    is_own, is_in_row, is_in_column = sites[:, :-1, :-1], sites[:, :-1, 1:], sites[:, 1:, :-1]
    mosaic = (frames * is_own).sum(1, keepdim=True)
    green, row, diagonal = map(torch.tensor, (_GREEN_FILTER, _ROW_NEIGHBOR_FILTER, _DIAGONAL_NEIGHBOR_FILTER))
    filters = F.pad(torch.stack([green, row, row.T, diagonal])[:, None] / 8, (0, 2, 0, 2), mode="reflect")
    padded = F.pad(mosaic, (2, 2, 2, 2), mode="reflect")  # reflection preserves the pattern
    green, row, column, diagonal = F.conv2d(padded, filters.to(frames.device)).split(1, dim=1)
    # Red is a diagonal neighbor of blue, so `flip` gives the diagonal sites of both.
    interpolated = is_in_row * row + is_in_column * column + is_own.flip(0) * diagonal
    interpolated[:, 1:2] = green
    return torch.where(is_own > 0, frames, interpolated.clamp(0, 1))


def solve_and_convert(
    problem: bench.Problem,
    solve: Callable[[bench.Problem], bench.Result],
    convert_estimate: Callable[[Tensor], Tensor],
) -> bench.Result:
    """Returns `solve(problem)`, with `convert_estimate` applied to its final and intermediate estimates."""

    def submit_estimate(frames: Tensor | Callable[[], Tensor]) -> None:
        problem.submit(lambda: convert_estimate(frames() if callable(frames) else frames))

    result = solve(replace(problem, submit=submit_estimate))
    return replace(result, frames=convert_estimate(result.frames))
