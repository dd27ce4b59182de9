"""Determines which masks produced the snapshots.

A snapshot is the sum of `span` frames, each multiplied by a mask. A mask's pattern is visible in a snapshot,
so their spatial gradients correlate. Gradients suppress the scene and any vignetting, which unrelated masks
can share.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch

from bench.utils.errors import UsageError
from bench.utils.log import log

MAX_GRADIENT_SAMPLES = 2**16
MIN_SPAN_TEST_SAMPLES = 1000
"""With fewer gradient samples, the span is not estimated."""
Z_THRESHOLD = 4
"""Number of standard errors at which a difference is significant."""
MIN_CORRELATION = 0.1
"""A snapshot matches its masks if its gradient has at least this correlation with that of their sum."""
MIN_RELATIVE_SLOPE = 0.25
"""A snapshot also matches its masks if its regression slope may reach this fraction of the expected slope.

The slope is that of the snapshot's gradient against the gradient of the masks' sum. Its expected value is
mean(snapshot) / mean(sum of the masks), the scene's mean brightness.
"""


class MaskFit(NamedTuple):
    """Agreement between the gradient of one snapshot and that of the sum of its masks."""

    correlation: float
    is_mismatch: bool
    """Whether the snapshot contradicts the masks. An inconclusive test (uniform masks) gives False."""


def select_masks(
    name: str,
    snapshots: Iterable[tuple[int, torch.Tensor]],
    masks: torch.Tensor,
    span: int,
    is_span_explicit: bool,
) -> tuple[torch.Tensor, bool]:
    """Tests whether the snapshots cycle through all masks, or all use the first `span`.

    Args:
        name: Identifies the snapshots in messages.
        snapshots: Each snapshot's index in the file, and its values (H, W).
        masks: (N, 1, H, W), where N is at least `span`.
        span: The number of frames per snapshot.
        is_span_explicit: Whether the user gave `span`, in which case a smaller estimate is only a warning.

    Returns:
        The masks to cycle through, and whether the test was conclusive.
    """
    mask_gradients = torch.stack([_sample_gradients(mask[0]) for mask in masks])
    mask_means = masks.mean((1, 2, 3)).double() if masks.min() >= 0 else torch.zeros(len(masks))
    fixed_fits: dict[int, MaskFit] = {}
    cyclic_fits: dict[int, MaskFit] = {}
    first_gradient = None
    for index, snapshot in snapshots:
        gradient = _sample_gradients(snapshot)
        first_gradient = gradient if first_gradient is None else first_gradient
        for fits, offset in ((fixed_fits, 0), (cyclic_fits, index * span)):
            selected = (offset + torch.arange(span)) % len(masks)
            mask_mean = float(mask_means[selected].sum())
            expected_slope = float(snapshot.nanmean()) / mask_mean if mask_mean else 0
            fits[index] = _compute_mask_fit(gradient, mask_gradients[selected].sum(0), expected_slope)

    correlation_gain = sum(
        cyclic_fits[index].correlation - fixed_fits[index].correlation for index in fixed_fits
    )
    # Cyclic and fixed masks differ only for the snapshots whose first mask in the cycle is not mask 0.
    informative_count = sum(index * span % len(masks) != 0 for index in fixed_fits)
    margin = Z_THRESHOLD * math.sqrt(2 * informative_count / max(1, mask_gradients.shape[1]))
    is_conclusive = not informative_count or abs(correlation_gain) > margin
    is_cyclic = correlation_gain > margin
    # The span is checked before the fits, because a wrong span also causes mismatches. Estimating the span
    # requires a snapshot that starts at mask 0.
    if first_gradient is not None and not (is_cyclic and min(fixed_fits) * span % len(masks)):
        _check_span(name, _estimate_span(first_gradient, mask_gradients), span, is_span_explicit)
    _check_fits(name, cyclic_fits if is_cyclic else fixed_fits, len(masks), span)
    return masks if is_cyclic else masks[:span].clone(), is_conclusive


def _sample_gradients(image: torch.Tensor) -> torch.Tensor:
    gradients = torch.cat([image.diff(dim=0).flatten(), image.diff(dim=1).flatten()])
    if len(gradients) > MAX_GRADIENT_SAMPLES:  # random, because a stride can alias with a periodic mask
        generator = torch.Generator().manual_seed(0)
        gradients = gradients[torch.randint(len(gradients), (MAX_GRADIENT_SAMPLES,), generator=generator)]
    return gradients.nan_to_num(0, 0, 0).double()


def _compute_mask_fit(gradient: torch.Tensor, mask_gradient: torch.Tensor, expected_slope: float) -> MaskFit:
    mask_norm, norm = float(mask_gradient.norm()), float(gradient.norm())
    if mask_norm < 1e-3 or not norm:
        return MaskFit(0, False)
    products = gradient * mask_gradient
    correlation = float(products.sum()) / (mask_norm * norm)
    slope_upper_bound = float(products.sum() + Z_THRESHOLD * products.norm()) / mask_norm**2
    is_slope_too_low = expected_slope > 0 and slope_upper_bound < MIN_RELATIVE_SLOPE * expected_slope
    return MaskFit(correlation, correlation < MIN_CORRELATION and is_slope_too_low)


def _estimate_span(gradient: torch.Tensor, mask_gradients: torch.Tensor) -> int | None:
    """Returns k if exactly the first k masks contribute to the snapshot, or None if that is unclear."""
    gram = mask_gradients @ mask_gradients.T
    if len(gradient) < MIN_SPAN_TEST_SAMPLES or not torch.linalg.cond(gram) < 1e4:
        return None
    inverse_gram = gram.inverse()
    weights = inverse_gram @ (mask_gradients @ gradient)  # the mean brightness of each mask's frame
    standard_errors = (gradient - weights @ mask_gradients).std() * inverse_gram.diagonal().sqrt()
    threshold = weights.max() / 4
    span = int((weights > threshold).sum())
    is_significant = ((weights - threshold).abs() > 2 * standard_errors).all()
    is_step_function = (weights[:span] > 2 * threshold).all() and (weights[span:] < threshold / 2).all()
    return span if span and is_significant and is_step_function else None


def _check_span(name: str, estimated_span: int | None, span: int, is_span_explicit: bool) -> None:
    if estimated_span in (None, span):
        return
    message = f"The first snapshot read from '{name}' matches the first {estimated_span} masks, not {span}."
    if estimated_span > span:
        raise UsageError(f"{message} Specify --span {estimated_span}.")
    if not is_span_explicit:
        raise UsageError(
            f"{message} Specify --span {estimated_span}, or --span {span} if the other frames are black."
        )
    log.warning("%s Check --span.", message)


def _check_fits(name: str, fits: dict[int, MaskFit], mask_count: int, span: int) -> None:
    mismatches = [index for index, fit in fits.items() if fit.is_mismatch]
    if not mismatches:
        return
    message = (
        f"The masks do not match {len(mismatches)} of {len(fits)} snapshots in '{name}': snapshot "
        f"{mismatches[0]} has a correlation of {fits[mismatches[0]].correlation:.2f} with its mask sum."
    )
    if mask_count > span:
        message += f" Both the first {span} masks and a cycle through all {mask_count} were tested."
    message += " Check --mask, --span and the orientation of the masks."
    if 2 * len(mismatches) > len(fits):
        raise UsageError(message)
    log.warning("%s", message)
