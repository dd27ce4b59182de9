"""Tests ranks, ties and the significance tests behind them."""

import numpy as np
import pytest
from scipy import stats

import bench
from report_helpers import get_ranks, get_reports, parse_tables, write_scores_by_seed
from synthetic import make_grid, write_results


@pytest.mark.parametrize(("video_count", "seed_count"), [(1, 2), (4, 3), (5, 1), (6, 3)])
def test_rank_counts_significantly_better_methods(video_count, seed_count):
    generator = np.random.default_rng(0)
    scores = generator.normal(0, 1, (12, video_count, seed_count)) + np.linspace(20, 25, 12)[:, None, None]
    scores += generator.normal(0, 5, (video_count, 1))
    write_results("out", {(f"m{m}", "t", f"v{v}", seed): x for (m, v, seed), x in np.ndenumerate(scores)})
    test, samples = (
        (stats.ttest_rel, scores.mean(2)) if video_count >= 5 else (stats.ttest_ind, scores.mean(1))
    )
    expected = [
        1 + sum(other.mean() > own.mean() and test(other, own).pvalue < 0.05 for other in samples)
        for own in samples
    ]
    assert [int(rank.split()[0]) for rank in get_ranks()] == expected
    assert len(set(expected)) > 2


def test_ties_share_a_rank_and_only_the_best_value_is_bold():
    write_scores_by_seed(a=[30, 31, 32], b=[31.5, 29.5, 30.5], c=[25, 25.1, 25.2], d=[24, 24.1, 24.2])
    assert get_ranks() == ["1 (tie)", "1 (tie)", "3", "4"]
    assert ["<strong>" in row[2] for row in parse_tables()[0][1:]] == [True, False, False, False]
    assert all("two-sample t-test over seeds" in report for report in get_reports())


def test_ties_with_a_high_variance_method_are_not_transitive():
    write_scores_by_seed(strong=[27, 27.1, 27.2], noisy=[24, 5, 23], weak=[9, 9.1, 9.2])
    assert get_ranks() == ["1 (tie)", "1 (tie)", "2"]
    assert get_ranks(methods="strong,weak") == ["1", "2"]


def test_many_videos_allow_a_significance_test_with_one_seed():
    videos = [str(index) for index in range(30)]
    write_results(
        "out", make_grid(lambda m, t, v, seed: int(v) + 13 * (m == "a") + 5, "ab", "t", videos, [0])
    )
    assert get_ranks() == ["1", "2"]
    assert all("paired t-test over videos" in text and "untested" not in text for text in get_reports())


def test_seeds_with_identical_results_count_as_one_sample():
    write_scores_by_seed(a=[30, 30 + 1e-7, 30], b=[29.99] * 3)
    assert all("Ranks are untested" in text and "t-test" not in text for text in get_reports())
    write_scores_by_seed(a=[30, 31] * 4, b=[29, 30] * 4)
    assert get_ranks() == ["1 (tie)", "1 (tie)"]


def test_deterministic_methods_have_untested_ranks_even_if_another_varies():
    write_scores_by_seed(a=[30, 30], b=[29, 29], c=[10, 11])
    assert "Ranks are untested among a, b" in bench.report("out")


def test_ranks_from_one_seed_are_reported_as_untested():
    write_scores_by_seed(a=[30], b=[30.01], c=[30])
    assert [row[-1] for row in parse_tables()[0][1:]] == ["2 (tie)", "1", "2 (tie)"]
    assert "Ranks are untested" in bench.report("out")
