"""Notes on the settings of a run: clips, seeds, hardware, backends and machine load.

A `Row` is one cell and, if it has run, its record.
"""

from collections.abc import Iterable, Sequence

from bench.reporting.grouping import (
    get_device,
    group_by_machine,
    group_videos_by_dataset,
    has_mixed_devices,
)
from bench.reporting.notes.formatting import format_list, format_params, format_seeds, merge_labels
from bench.store.rows import Row
from bench.utils.grouping import group_pairs

MAX_LISTED_VIDEOS = 12
_TIMING_WARNINGS = {
    "shared": "Timings may be inflated: cells shared their device with other cells ({methods}).",
    "busy": "Timings may be inflated: other processes were using the CPU or GPU ({methods}). "
    "`bench run --retime`, with the run's other flags, reruns only those cells.",
}
"""The note for each flag in a record that marks its timing as unreliable."""


def has_multiple_seeds(rows: Iterable[Row]) -> bool:
    """Returns whether more than one seed has a result, so that there can be a standard deviation."""
    return len({row.key.seed for row in rows if row.status == "ok"}) > 1


def format_settings(rows: Sequence[Row]) -> str:
    """Returns one line with the suite, clips, task and metric parameters, seeds, hardware and precision."""
    records = [(row, row.record) for row in rows if row.record]
    clips = group_pairs((row.describe_clip(), row.key.video) for row in rows if row.is_planned)
    params = {row.key.task: record.task_params for row, record in records}
    params |= {name: metric.params for _, record in records for name, metric in record.metrics.items()}
    executed_rows = [row for row, _ in records if not row.is_imported]
    precisions = merge_labels((row.precision, row.key.method) for row in executed_rows)
    parts = [
        f"Suite {format_list(row.request_entry.suite for row in rows)}",
        *(f"{format_list(videos, MAX_LISTED_VIDEOS)}: {clip}" for clip, videos in clips.items()),
        *(f"{name}: {text}" for name, values in params.items() if (text := format_params(values))),
        format_seeds(row.key.seed for row in rows),
        *(group_by_machine(rows) or dict.fromkeys(row.hardware for row in executed_rows)),
        *(f"{name} for {methods}" if len(precisions) > 1 else name for name, methods in precisions.items()),
    ]
    return "; ".join(parts) + "."


def describe_datasets(rows: Sequence[Row]) -> list[str]:
    """Returns a note on the videos that the column of each data set averages."""
    datasets = "; ".join(
        f"{name}: {format_list(videos, MAX_LISTED_VIDEOS)}"
        for name, videos in group_videos_by_dataset(rows).items()
    )
    note = (
        f"A data set's column is the mean over its videos ({datasets}). An overall mean weights all videos "
        "equally, not all data sets."
    )
    return [note] if datasets else []


def describe_hardware(rows: Sequence[Row]) -> list[str]:
    """Returns notes on the machine and, if other methods used its GPU, on the methods that ran on the CPU."""
    hardware = format_list(group_by_machine(rows))
    notes = [f"Hardware: {hardware}."] if hardware else []
    if has_mixed_devices(rows):
        cpu_methods = format_list(row.key.method for row in rows if get_device(row) == "CPU")
        notes.append(f"On the CPU: {cpu_methods}. The other measured methods ran on the GPU.")
    return notes


def describe_timings(rows: Sequence[Row]) -> list[str]:
    """Returns notes on the backends that ran, and on the timings that were measured under load."""
    backends = merge_labels((name, row.key.method) for row in rows if (name := row.get_value("backend")))
    fallbacks = merge_labels(
        (text, row.key.method) for row in rows if (text := row.get_value("backend_fallback"))
    )
    backend_list = "; ".join(f"{name} for {methods}" for name, methods in backends.items())
    notes = [f"Backend: {backend_list}."] if backends else []
    notes += [f"{methods}: {text.rstrip('.')}." for text, methods in fallbacks.items()]
    return notes + [
        template.format(methods=methods)
        for reading, template in _TIMING_WARNINGS.items()
        if (methods := format_list(row.key.method for row in rows if row.get_value(reading)))
    ]
