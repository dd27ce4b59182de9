"""`bench.compare`: pairs the cells of two runs, and checks each method, task and video for regressions."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bench.core.columns import SCORE_COLUMNS
from bench.gate.checks import Verdict, check_cost, check_score, check_statuses
from bench.gate.tolerances import COSTS, ToleranceOverrides, Tolerances
from bench.store.result_store import Directory
from bench.store.results import Results
from bench.store.rows import Row, read_current_rows
from bench.utils.errors import UsageError
from bench.utils.grouping import group_pairs

MAX_BUSY_FRACTION = 0.2
"""If a run spent a larger fraction of its time competing with other programs, none of its timings count."""


@dataclass(frozen=True)
class Finding:
    """The verdict on one metric of one method, task and video, over all seeds."""

    method: str
    task: str
    video: str
    metric: str
    """`status`, a score column such as `psnr`, or a time or memory metric such as `setup_time`."""
    verdict: Verdict
    detail: str
    """The size of the change, or the reason for the verdict."""
    baseline: float | None
    new: float | None


@dataclass(frozen=True)
class Comparison:
    """The result of `bench.compare`. It is truthy if there is no regression."""

    findings: list[Finding]
    paired_cell_count: int
    """The number of cells that are in both runs."""
    notes: list[str]
    new_rows: Sequence[Row] = field(repr=False, compare=False)

    @property
    def regressions(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == "regression"]

    @property
    def passed(self) -> bool:
        return not self.regressions

    def __bool__(self) -> bool:
        return self.passed


def compare(
    baseline: Directory, new: Directory, *, tolerance: ToleranceOverrides = (), subset: bool = False
) -> Comparison:
    """Compares the status, quality, time and memory of each cell in two results directories.

    Args:
        baseline: The directory of the reference results.
        new: The directory of the results under test.
        tolerance: Overrides such as `"psnr=0.5"`, `["joint.time=2", "memory=off"]` or `{"psnr": 0.5}`.
        subset: Whether to ignore baseline cells that `new` did not request. Otherwise they are regressions.

    Returns:
        A `Comparison`, which lists `findings` and `regressions` and is truthy if there is no regression.

    Raises:
        UsageError: If the baseline is incomplete, or the runs differ in clips or measurements.
    """
    old_rows, new_rows = read_current_rows(baseline), read_current_rows(new)
    if missing := [row for row in old_rows if row.record is None]:
        raise UsageError(
            f"The baseline '{baseline}' has no record for {len(missing)} of its cells, "
            f"such as {missing[0].key}."
        )
    rows = [*old_rows, *new_rows]
    metric_plugins = Results(rows).metrics
    tolerances = Tolerances(tolerance, [row.key.method for row in rows], [*SCORE_COLUMNS, *metric_plugins])
    comparison = compare_runs(old_rows, new_rows, tolerances, metric_plugins, subset)
    if subset and not comparison.paired_cell_count:
        raise UsageError("The runs are not comparable: they have no cell in common.")
    latest_time = max(row.request_entry.time for row in new_rows)
    if earlier_count := sum(row.request_entry.time < latest_time for row in new_rows):
        comparison.notes.append(f"{earlier_count} of the new cells are from earlier runs in that directory.")
    return comparison


def find_problem_mismatch(old: Row, new: Row) -> str | None:
    """Returns how two cells with the same labels differ in clip, task parameters or y, or else None."""
    if old.request_entry.pixels != new.request_entry.pixels:
        clips = f"{old.describe_clip()} vs. {new.describe_clip()}"
        return f"the video '{old.key.video}' has different pixels ({clips})"
    if old.request_entry.task_key != new.request_entry.task_key:
        params = " vs. ".join(str(row.record.task_params) for row in (old, new) if row.record)
        return f"the task '{old.key.task}' has different parameters ({params})"
    if old.has_same_measurements(new) is False:
        return f"the task '{old.key.task}' has the same parameters but produces different measurements"
    return None


def compare_runs(
    baseline: Sequence[Row],
    new: Sequence[Row],
    tolerances: Tolerances,
    higher_is_better: Mapping[str, bool],
    subset: bool,
) -> Comparison:
    """Returns the findings for every method, task and video.

    Args:
        baseline: The cells of the reference run.
        new: The cells of the run under test.
        tolerances: The metrics to check, and their tolerances.
        higher_is_better: The direction of each metric plugin. For other scores, higher is better.
        subset: Whether to ignore baseline cells that are missing from `new`.

    Raises:
        UsageError: If two cells with the same labels solved different problems.
    """
    old_rows = {row.key: row for row in baseline if row.record}
    new_rows = {row.key: row for row in new}
    paired_keys = [key for key in old_rows if key in new_rows]
    mismatches = (find_problem_mismatch(old_rows[key], new_rows[key]) for key in paired_keys)
    if reasons := list(dict.fromkeys(filter(None, mismatches))):
        raise UsageError(f"The runs are not comparable: {'; '.join(reasons[:5])}.")
    groups: dict[tuple[str, str, str], dict[int, tuple[Row | None, Row | None]]] = defaultdict(dict)
    for key in [*(paired_keys if subset else old_rows), *new_rows]:
        groups[key.method, key.task, key.video][key.seed] = old_rows.get(key), new_rows.get(key)

    is_busy_run = _is_busy_run(baseline) or _is_busy_run(new)
    findings, slower_setups = [], []
    for (method, task, video), pairs in groups.items():
        findings += [Finding(method, task, video, "status", *result) for result in check_statuses(pairs)]
        ok_pairs = [
            (before, after)
            for before, after in pairs.values()
            if before and after and before.status == after.status == "ok"
        ]
        if not ok_pairs:
            continue
        for metric, tolerance in tolerances.get_enabled(method).items():
            if metric in COSTS:
                result = check_cost(ok_pairs, COSTS[metric], tolerance, is_busy_run)
            else:
                result = check_score(ok_pairs, metric, tolerance, higher_is_better.get(metric, True))
            findings.append(Finding(method, task, video, metric, *result))
        # Setup time is not checked by default, so moving work from `reconstruct` to `prepare` would appear
        # only as an improvement in time. A note reports the slower setup.
        if factor := tolerances.get_setup_time_warning_factor(method):
            setup = check_cost(ok_pairs, replace(COSTS["setup_time"], depends_on_load=False), factor, False)
            if setup.verdict == "regression" and setup.baseline is not None:
                change = f"{setup.baseline:.2f} s to {setup.new:.2f} s"
                slower_setups.append(f"{method} / {task} / {video} ({change})")

    notes = _describe_exclusions(findings)
    if slower_setups:
        notes.append(
            "Setup time increased, which is a regression only with --tolerance setup_time=FACTOR: "
            f"{', '.join(slower_setups)}."
        )
    if subset and (unpaired_count := len(old_rows) - len(paired_keys)):
        notes.append(f"Excluded because the new run did not request them: {unpaired_count} cells.")
    return Comparison(findings, len(paired_keys), notes, new)


def _describe_exclusions(findings: Sequence[Finding]) -> list[str]:
    counts = Counter(
        (finding.detail, finding.metric) for finding in findings if finding.verdict == "excluded"
    )
    metrics_by_reason = group_pairs(
        (reason, f"{metric} ({count})") for (reason, metric), count in counts.items()
    )
    return [f"Excluded because {reason}: {', '.join(names)}." for reason, names in metrics_by_reason.items()]


def _is_busy_run(rows: Sequence[Row]) -> bool:
    finished = [row for row in rows if row.status == "ok"]
    busy_seconds = sum(row.get_value("seconds") for row in finished if row.get_value("busy"))
    return busy_seconds > MAX_BUSY_FRACTION * sum(row.get_value("seconds") for row in finished)
