"""Runs a cell as several independent problems (segments), such as one for each coded snapshot.

A coded snapshot is the sum of `operator.span` masked frames. A job is one call of a method on one problem,
and its readings are its time and memory measurements.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import cloudpickle
import numpy as np

from bench.core.operator import Operator
from bench.execution.dispatch import Executor
from bench.execution.job import Job, Outcome


def get_segment_ranges(task: object, operator: Operator) -> list[tuple[int, int]]:
    """Returns the (start, stop) frame range of each problem that a method solves separately."""
    frame_count = operator.shape[0]
    is_separate = getattr(task, "separate_measurements", False)
    length = operator.span if is_separate and operator.span else frame_count
    return [(start, min(start + length, frame_count)) for start in range(0, frame_count, length)]


def make_segment_job(job: Job, operator: Operator, rows: slice) -> Job:
    """Returns `job` with a segment's `operator`, and only the `rows` of the measurements."""
    return replace(job, operator=cloudpickle.dumps(operator), y=job.y[rows])


def run_segments(
    executor: Executor, make_job: Callable[[int, int], Job | Outcome], ranges: Sequence[tuple[int, int]]
) -> Outcome:
    """Runs a job for each frame range in a separate process, so that no state is shared between them.

    `make_job(start, stop)` returns the job of a range, or the cell's outcome if that job cannot be built.

    Returns the first outcome that is not `ok`, or else the concatenated estimate with the mean time and the
    maximum memory over the segments. Intermediate estimates are discarded, since none covers the clip.
    """
    outcomes: list[Outcome] = []
    elapsed_seconds = 0.0
    for start, stop in ranges:
        job = make_job(start, stop)
        if isinstance(job, Outcome):
            return replace(job, wall_seconds=elapsed_seconds)
        with executor.run(replace(job, elapsed_seconds=elapsed_seconds)) as outcome:
            outcome.intermediate_estimates = []
        elapsed_seconds += outcome.wall_seconds
        if outcome.status != "ok":
            return replace(outcome, wall_seconds=elapsed_seconds)
        outcomes.append(outcome)
    readings = _group_by_name([outcome.readings for outcome in outcomes])
    extras = _group_by_name([outcome.extras for outcome in outcomes])
    return replace(
        outcomes[0],
        estimate=np.concatenate([outcome.estimate for outcome in outcomes if outcome.estimate is not None]),
        readings={name: _merge_readings(name, values) for name, values in readings.items()},
        extras={name: _merge_extras(values) for name, values in extras.items()},
        imports=list(dict.fromkeys(module for outcome in outcomes for module in outcome.imports)),
        wall_seconds=elapsed_seconds,
    )


def _group_by_name(dictionaries: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for dictionary in dictionaries for name in dictionary)
    return {name: [dictionary[name] for dictionary in dictionaries if name in dictionary] for name in names}


def _merge_readings(name: str, values: list[Any]) -> Any:
    """Combines the segments' `values` of the reading `name`, or returns None if any value is None.

    Times are averaged, dictionaries are merged and text is joined. Other readings take their maximum.
    """
    if None in values:
        return None
    if isinstance(values[0], dict):
        return {key: item for value in values for key, item in value.items()}
    if isinstance(values[0], str) and name != "precision":
        return "; ".join(dict.fromkeys(values))
    return fmean(values) if name.endswith("seconds") else max(values)


def _merge_extras(values: list[Any]) -> Any:
    """Concatenates arrays (flattened, if their shapes are incompatible), averages numbers and joins text."""
    if any(isinstance(value, np.ndarray) for value in values):
        arrays = [np.atleast_1d(value) for value in values if isinstance(value, np.ndarray)]
        return np.concatenate(arrays, axis=0 if len({array.shape[1:] for array in arrays}) == 1 else None)
    if len(set(values)) == 1:
        return values[0]
    if all(isinstance(value, int | float) for value in values):
        return fmean(values)
    return "; ".join(value for value in values if isinstance(value, str)) or None
