"""The checks of one method on one task and video. Each takes a (baseline, new) pair of cells per seed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, median_high, median_low
from typing import Literal, NamedTuple

from bench.gate.tolerances import Cost
from bench.store.rows import Row

Verdict = Literal["regression", "improvement", "unchanged", "new", "excluded"]
CellPair = tuple[Row, Row]
"""The baseline's and the new run's result of one cell."""


class CheckResult(NamedTuple):
    verdict: Verdict
    detail: str
    """The size of the change, or the reason for the verdict."""
    baseline: float | None = None
    new: float | None = None


def check_statuses(pairs: dict[int, tuple[Row | None, Row | None]]) -> Iterator[CheckResult]:
    """Yields a result for each distinct status change. `pairs` is keyed by seed; None is a missing cell."""
    seeds_by_change = defaultdict(list)
    for seed, (old, new) in pairs.items():
        old_status = old.status if old else "absent"
        new_status = new.status if new else "missing"
        if old_status != new_status and {old_status, new_status} != {"failed", "timeout"}:
            message = f": {new.record.message}" if new and new.record and new.record.message else ""
            seeds_by_change[old_status, new_status, message].append(str(seed))
    for (old_status, new_status, message), seeds in seeds_by_change.items():
        detail = f"{old_status} to {new_status} (seed {', '.join(seeds)}){message}"
        if old_status == "absent":
            yield CheckResult("new" if new_status in ("ok", "skipped") else "regression", detail)
        else:
            yield CheckResult("improvement" if new_status == "ok" else "regression", detail)


def check_score(
    pairs: Sequence[CellPair], column: str, tolerance: float, higher_is_better: bool
) -> CheckResult:
    """Compares the means of the score `column` over seeds. Worsening by over `tolerance` is a regression.

    Both runs solve the same problem at each seed, so the variation between seeds cancels in the difference.
    """
    if _find_cell_with_missing_value(pairs, column):
        return CheckResult("regression", "the new run has no value")
    if not (values := _get_value_pairs(pairs, column)):
        return CheckResult("excluded", "the baseline has no value")
    old_mean, new_mean = map(fmean, zip(*values, strict=True))
    change = new_mean - old_mean
    improvement = change if higher_is_better else -change
    verdict = _get_verdict(is_worse=improvement < -tolerance, is_better=improvement > tolerance)
    change_text = f"{change:+.2f} dB" if column.startswith("psnr") else f"{change:+.3g}"
    return CheckResult(verdict, f"{change_text} (tolerance {tolerance:g})", old_mean, new_mean)


def check_cost(pairs: Sequence[CellPair], cost: Cost, factor: float, is_busy_run: bool) -> CheckResult:
    """Compares the time or memory `cost`.

    A seed is worse if its value grows by more than both `factor` and `cost.min_increase`. The verdict changes
    only if more than half of the seeds agree, so that one outlier has no effect. `is_busy_run` means that
    other processes loaded the machine during either run.
    """
    seed_count = len(pairs)
    pairs = [(old, new) for old, new in pairs if _get_environment(old) == _get_environment(new)]
    if not pairs:
        return CheckResult("excluded", "the hardware, thread count or precision differs")
    if cell := _find_cell_with_missing_value(pairs, cost.column):
        reason = cell.get_unmetered_reason(cost.column)
        return CheckResult("regression", "the new run has no value" + (f": {reason}" if reason else ""))
    if cost.depends_on_load:
        # Drops the seeds that were timed while other programs (`busy`) or other cells (`shared`) ran.
        pairs = [
            pair
            for pair in pairs
            if not any(row.get_value("busy") or row.get_value("shared") for row in pair)
        ]
        if is_busy_run or len(pairs) <= seed_count / 2:
            return CheckResult("excluded", "the machine was busy or shared")
    if cost.depends_on_cache:
        # Drops the seeds at which only the new run had to fill its cache, which is typically the first seed.
        pairs = [(old, new) for old, new in pairs if _has_cold_cache(old) or not _has_cold_cache(new)]
        seed_count = len(pairs)
        if not pairs:
            return CheckResult("excluded", "only the new run's `prepare` filled a cache (rerun with --force)")
    if not (values := _get_value_pairs(pairs, cost.column)):
        return CheckResult("excluded", "it was not measured")

    def is_increase(before: float, after: float) -> bool:
        return after > max(factor * before, before + cost.min_increase)

    is_worse = sum(is_increase(old, new) for old, new in values) > seed_count / 2
    is_better = sum(is_increase(new, old) for old, new in values) > seed_count / 2
    if cost.depends_on_cache and any(_has_cold_cache(old) for old, _ in pairs):
        is_better = False  # a warm cache would explain the decrease
    if not is_worse and median_low(old for old, _ in values) < cost.min_increase:
        return CheckResult("excluded", "the baseline value is below the measurement noise")
    median = median_high if is_better else median_low
    ratio, old_value, new_value = median((new / max(old, 1e-9), old, new) for old, new in values)
    detail = f"x{ratio:.3g} (tolerance x{factor:g})"
    return CheckResult(_get_verdict(is_worse, is_better), detail, old_value, new_value)


def _get_verdict(is_worse: bool, is_better: bool) -> Verdict:
    if is_worse:
        return "regression"
    return "improvement" if is_better else "unchanged"


def _get_value_pairs(pairs: Iterable[CellPair], column: str) -> list[tuple[float, float]]:
    values = ((old.get_value(column), new.get_value(column)) for old, new in pairs)
    return [pair for pair in values if None not in pair]


def _find_cell_with_missing_value(pairs: Iterable[CellPair], column: str) -> Row | None:
    """Returns the first new cell that has no value in `column` although its baseline cell has one."""
    cells = (new for old, new in pairs if old.get_value(column) is not None and new.get_value(column) is None)
    return next(cells, None)


def _has_cold_cache(row: Row) -> bool:
    """Returns whether the method's setup (`prepare`) wrote files, such as compiled kernels or weights."""
    return bool(row.get_value("cold_cache"))


def _get_environment(row: Row) -> tuple[object, ...]:
    return row.hardware, row.record and row.record.machine.cores, row.precision
