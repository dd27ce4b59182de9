"""Best values and ranks. A method is compared only if it has a value wherever any method has a result.

An `Aggregate` is one method's mean of a metric on one task, with its means by video and by seed. It
`is_comparable` if it covers every video and seed that any method finished, and is not an imported time.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bench.reporting.aggregation import Aggregate, TaskResults, subtract_mean
from bench.reporting.metric_columns import MetricColumn

SIGNIFICANCE_LEVEL = 0.05
MIN_PAIRED_VIDEOS = 5
SEED_TOLERANCE = 1e-6
"""The relative difference below which the results of two seeds differ only by floating-point rounding."""


@dataclass(frozen=True)
class Ranking:
    ranks: dict[str, int]
    """For each compared method, 1 plus the number of methods that are significantly better."""
    is_paired: bool
    """Whether the t-test is paired over videos. Otherwise it is a two-sample test over seeds."""
    untested_methods: list[str]
    """The methods with no variance over seeds, if at least two. No t-test applies, so means rank them."""


def order_methods_by_mean(aggregates: Mapping[str, Aggregate], metric: MetricColumn) -> dict[str, int]:
    """Returns 0 for the methods with the best mean, 1 for those with the second best, and so on."""
    means = _get_signed_means(aggregates, metric)
    indices = {mean: index for index, mean in enumerate(sorted(set(means.values()), reverse=True))}
    return {method: indices[mean] for method, mean in means.items()}


def rank_methods(task: TaskResults, metric: MetricColumn) -> Ranking:
    """Ranks the methods of `task` by their mean over videos, with a t-test for every pair of methods."""
    aggregates = task.aggregate_metric(metric)
    means = _get_signed_means(aggregates, metric)
    is_paired = len(task.finished_seeds) >= MIN_PAIRED_VIDEOS
    if is_paired:
        samples = [list(aggregates[method].by_video.values()) for method in means]
    else:
        samples = _get_distinct_seed_samples([aggregates[method] for method in means])
    # Methods a and b differ significantly if mean_a - mean_b > critical t * standard error. With residuals r,
    # that threshold is scale * ||r_a - r_b|| (paired), or scale * hypot(||r_a||, ||r_b||) (two-sample).
    scale = _compute_threshold_scale(len(samples[0]) if len(samples) > 1 else 0, is_paired)
    residuals = [subtract_mean(sample) for sample in samples]
    norms = [math.hypot(*residual) for residual in residuals]
    statistics = list(zip(means.values(), residuals, norms, strict=True))
    ranks = {
        method: 1
        + sum(
            other_mean - mean
            > scale * (math.dist(residual, other_residual) if is_paired else math.hypot(norm, other_norm))
            for other_mean, other_residual, other_norm in statistics
            if other_mean > mean
        )
        for method, (mean, residual, norm) in zip(means, statistics, strict=True)
    }
    deterministic = [
        method
        for method, sample in zip(means, samples, strict=True)
        if not is_paired and _are_close((value, sample[0]) for value in sample)
    ]
    return Ranking(ranks, is_paired, deterministic if len(deterministic) > 1 else [])


def _compute_threshold_scale(sample_size: int, is_paired: bool) -> float:
    """Returns the two-sided critical t divided by sqrt(n * (n - 1)), for n = `sample_size`."""
    if sample_size < 2:
        return 0.0
    from scipy.special import stdtrit  # scipy.stats takes several times longer to import

    degrees_of_freedom = sample_size - 1 if is_paired else 2 * (sample_size - 1)
    critical_t = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)
    return float(critical_t) / math.sqrt(sample_size * (sample_size - 1))


def _get_signed_means(aggregates: Mapping[str, Aggregate], metric: MetricColumn) -> dict[str, float]:
    """Returns the mean of each method whose aggregate `is_comparable`, negated if lower is better."""
    if metric.higher_is_better is None:
        return {}
    sign = 1 if metric.higher_is_better else -1
    return {
        method: sign * aggregate.mean
        for method, aggregate in aggregates.items()
        if aggregate.is_comparable and aggregate.mean is not None
    }


def _get_distinct_seed_samples(aggregates: list[Aggregate]) -> list[list[float]]:
    """Returns each method's values by seed, for the t-test.

    A seed is dropped if every method's value equals its value at an earlier seed. Such a seed is a duplicate,
    not an independent sample.
    """
    distinct: list[tuple[float, ...]] = []
    for results in zip(*(aggregate.by_seed.values() for aggregate in aggregates), strict=True):
        if not any(_are_close(zip(results, earlier, strict=True)) for earlier in distinct):
            distinct.append(results)
    return [[results[index] for results in distinct] for index in range(len(aggregates))]


def _are_close(pairs: Iterable[tuple[float, float]]) -> bool:
    return all(math.isclose(first, second, rel_tol=SEED_TOLERANCE) for first, second in pairs)
