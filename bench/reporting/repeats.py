"""Averages repeats: the runs of one method on the same problem that differ only in `init_seed`.

`init_seed` seeds the method's random generators. Unlike a cell's `seed`, it does not affect the measurements.
A `Row` is one cell and, if it has run, its record.
"""

from dataclasses import replace
from statistics import fmean
from typing import Any

from bench.store.records import CellRecord
from bench.store.rows import Row
from bench.utils.grouping import group_by, group_pairs
from bench.utils.labels import parse_label

REPEAT_PARAMETER = "init_seed"


def average_repeats(rows: list[Row]) -> list[Row]:
    """Replaces the repeats of each cell by their mean, labeled `[init_seed=mean]`.

    Returns `rows` itself if there are no repeats.
    """
    rows = _drop_unstarted_repeats(rows)
    mean_labels = {
        method: parse_label(method).format_with(REPEAT_PARAMETER, "mean")
        if _get_init_seed(method)
        else method
        for method in {row.key.method for row in rows}
    }
    averaged = []
    for (label, _), group in group_by(rows, lambda row: (mean_labels[row.key.method], row.key.task)).items():
        repeat_count = len({row.key.method for row in group})
        if repeat_count == 1:
            averaged += group
        else:
            cells = group_by(group, lambda row: (row.key.video, row.key.seed))
            averaged += [_average_rows(repeats, label, repeat_count) for repeats in cells.values()]
    return rows if set(averaged) == set(rows) else averaged


def _get_init_seed(method: str) -> str | None:
    return parse_label(method).settings.get(REPEAT_PARAMETER)


def _drop_unstarted_repeats(rows: list[Row]) -> list[Row]:
    """Drops the other repeats on each task where only one `init_seed` has run.

    A mean requires all of its repeats, so keeping the others would show every result on that task as `not
    run`.
    """
    started = group_pairs(
        {(row.key.task, seed) for row in rows if row.record and (seed := _get_init_seed(row.key.method))}
    )
    only_seeds = {task: seeds[0] for task, seeds in started.items() if len(seeds) == 1}
    retained = [
        row
        for row in rows
        if row.key.task not in only_seeds
        or _get_init_seed(row.key.method) in (None, only_seeds[row.key.task])
    ]
    return retained if len(retained) < len(rows) else rows


def _average_rows(repeats: list[Row], label: str, repeat_count: int) -> Row:
    """Returns the mean of the `repeats` of one cell, with the method label `label`.

    The mean is `ok` only if all `repeat_count` repeats are, since a mean of only the successful ones would be
    biased.
    """
    repeats = list({row.key.method: row for row in repeats}.values())
    row = next((row for row in repeats if row.status != "ok"), repeats[0])
    if row.status == "ok":
        row = replace(row, record=_average_records(repeats) if len(repeats) == repeat_count else None)
    return replace(row, request_entry=row.request_entry.model_copy(update={"method": label}))


def _average_records(repeats: list[Row]) -> CellRecord:
    records = [row.record for row in repeats if row.record]
    readings = _average_numbers([record.readings for record in records])
    readings.pop("deterministic", None)
    # `readings` holds time and memory. `unmetered` maps each that has no valid value to the reason.
    unmetered = {
        column: reason
        for record in records
        for column, reason in record.readings.get("unmetered", {}).items()
    }
    if len({row.hardware for row in repeats}) > 1:
        unmetered |= dict.fromkeys(readings, "the repeats ran on different machines")
    precision = " and ".join(dict.fromkeys(row.precision for row in repeats))
    changed_defaults = records[0].changed_defaults
    return records[0].model_copy(
        update={
            "scores": _average_numbers([record.scores for record in records]),
            "extras": _average_numbers([record.extras for record in records]),
            "readings": _merge_conditions(records)
            | readings
            | dict.fromkeys(unmetered)
            | {"unmetered": unmetered, "precision": precision},
            "changed_defaults": {
                name: default for name, default in changed_defaults.items() if name != REPEAT_PARAMETER
            },
        }
    )


def _merge_conditions(records: list[CellRecord]) -> dict[str, Any]:
    """Returns the readings that have no mean: `deterministic`, and text such as `backend`."""
    texts = group_pairs(
        (name, value)
        for record in records
        for name, value in record.readings.items()
        if isinstance(value, str)
    )
    merged = {name: " and ".join(dict.fromkeys(values)) for name, values in texts.items()}
    return merged | {"deterministic": records[0].readings.get("deterministic")}


def _average_numbers(mappings: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the mean of each key whose value is a number in every mapping."""
    return {
        name: fmean(mapping[name] for mapping in mappings)
        for name in mappings[0]
        if all(isinstance(mapping.get(name), int | float) for mapping in mappings)
    }
