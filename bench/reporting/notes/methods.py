"""The marks after a method's label, and the notes that explain them.

A `Row` is one cell and, if it has run, its record.
"""

import re
from collections.abc import Callable, Sequence

from bench.reporting.grouping import group_by_method
from bench.reporting.notes.formatting import format_list, merge_labels
from bench.store.rows import Row
from bench.utils.grouping import group_pairs
from bench.utils.labels import format_value

TRAINED_MARK = "†"
REDUCED_STEPS_MARK = "‡"
NONDETERMINISTIC_MARK = "¶"


def format_method_label(method: str, rows: Sequence[Row]) -> str:
    """Returns `method` followed by the footnote marks that apply to any of `rows`."""
    conditions = {
        TRAINED_MARK: _is_trained,
        REDUCED_STEPS_MARK: _has_reduced_steps,
        NONDETERMINISTIC_MARK: _is_nondeterministic,
    }
    marks = "".join(mark for mark, applies in conditions.items() if any(map(applies, rows)))
    qualifiers = ["imported"] if any(row.is_imported for row in rows) else []
    if budgets := sorted({budget for row in rows if (budget := row.request_entry.tuning_budget)}):
        is_partial = any(row.is_planned and not row.request_entry.tuning_budget for row in rows)
        trials = "1 trial" if budgets == [1] else f"{' or '.join(map(str, budgets))} trials"
        qualifiers.append(f"{'partly tuned' if is_partial else 'tuned'}, {trials}")
    parts = method, f"({'; '.join(qualifiers)})" if qualifiers else "", marks
    return " ".join(filter(None, parts))


def describe_methods(rows: Sequence[Row]) -> list[str]:
    """Returns the footnotes for the marks, and notes on non-default parameters and on numbered labels."""
    footnotes: dict[str, Callable[[Row], object]] = {
        f"{TRAINED_MARK} Trained on other frames of the same video.": _is_trained,
        f"{NONDETERMINISTIC_MARK} Opted out of torch's deterministic mode, so it may be faster than it would "
        "otherwise be, and a rerun may differ.": _is_nondeterministic,
        "The parameters of a tuned method were chosen by `bench tune` on validation videos, with that many "
        "trials per task.": lambda row: row.request_entry.tuning_budget,
        "An imported method ran outside bench, which only scored its output. Its time, if shown, was given "
        "at import, and is not compared with the measured times.": lambda row: row.is_imported,
    }
    notes = [note for note, applies in footnotes.items() if any(map(applies, rows))]
    operations = merge_labels(
        (names, row.key.method) for row in rows if (names := row.get_value("nondeterministic_operations"))
    )
    notes += [
        f"A rerun of {methods} may differ: torch has no deterministic form of {names}."
        for names, methods in operations.items()
    ]
    rows_with_records = [row for row in rows if row.record]
    all_tasks = {row.key.task for row in rows_with_records}
    headings = {True: f"{REDUCED_STEPS_MARK} Reduced step count", False: "Non-default parameters"}
    for is_reduced, heading in headings.items():
        matching = group_by_method(row for row in rows_with_records if _has_reduced_steps(row) == is_reduced)
        tasks_by_overrides = group_pairs(
            ((method, _format_overrides(row)), row.key.task)
            for method, group in matching.items()
            for row in group
        )
        entries = [
            f"{method} {overrides}"
            if set(tasks) == all_tasks
            else f"{method} on {format_list(tasks)} {overrides}"
            for (method, overrides), tasks in tasks_by_overrides.items()
            if overrides
        ]
        if entries:
            notes.append(f"{heading}: {'; '.join(entries)}.")
    return notes + list(dict.fromkeys(note for row in rows for note in row.version_notes))


def _format_overrides(row: Row) -> str:
    """Lists the non-default parameters that the label does not show, and `steps` if below its default."""
    assert row.record
    return format_list(
        f"{name}={format_value(row.record.params[name])} (default {format_value(default)})"
        for name, default in row.record.changed_defaults.items()
        if not re.search(rf"[\[,]{name}=", row.key.method) or (name == "steps" and _has_reduced_steps(row))
    )


def _has_reduced_steps(row: Row) -> bool:
    steps = row.record and row.record.params.get("steps")
    default_steps = row.record and row.record.changed_defaults.get("steps")
    return isinstance(steps, int) and isinstance(default_steps, int) and steps < default_steps


def _is_nondeterministic(row: Row) -> bool:
    return row.record is not None and row.record.readings.get("deterministic") is False


def _is_trained(row: Row) -> bool:
    return row.record is not None and row.record.training_frames is not None
