"""Builds the stored description of a cell: its request entry, and its record with scores."""

from functools import cache

import numpy as np

from bench.core import metrics
from bench.core.bayer import compute_mosaic_scores
from bench.core.psnr import compute_mean_frame_psnr, compute_psnr
from bench.discovery.parameters import to_json_value
from bench.discovery.source_hashing.import_tracking import serialize_imports
from bench.discovery.source_hashing.plugin_imports import list_plugin_imports, track_plugin_imports
from bench.execution.job import Job, Outcome
from bench.planning.grid import Cell
from bench.planning.plugin_config import PluginConfig
from bench.planning.reuse import find_stale_metrics
from bench.runner.jobs import get_training_frames
from bench.store.provenance import describe_machine, get_library_versions, get_timestamp, redact_paths
from bench.store.records import CellRecord, MachineInfo, MetricInfo, RequestEntry
from bench.utils.errors import format_exception
from bench.utils.hashing import hash_json

MAX_MESSAGE_LENGTH = 1000
_PROJECTION_PERIOD = 65521


def make_request_entry(cell: Cell) -> RequestEntry:
    """Returns the labels and hashes that identify `cell` in a run's stored list of requested cells."""
    return RequestEntry(
        **cell.key._asdict(),
        id=cell.id,
        method_key=hash_json(cell.method.identity),
        task_key=hash_json(cell.task.entry.name, cell.task.params),
        task_source=hash_json(cell.task.identity, cell.identity["core"]),
        precision=cell.placement.precision,
        pixels=cell.video.pixel_digest,
        shape=list(cell.video.clip.shape),
        start=cell.video.start,
        source_size=list(cell.video.clip.source_size or ()) or None,
        dataset=cell.video.dataset,
        dataset_size=cell.video.dataset_size,
        tuning_budget=cell.method.tuning_budget,
    )


def make_record(cell: Cell, job: Job | None, outcome: Outcome, commit: str | None) -> CellRecord:
    """Returns the record of `outcome`, with PSNR and SSIM if it has an estimate.

    `job` holds the method's inputs. It is None if the cell failed or was skipped before they were built.
    """
    array_names = [name for name, value in outcome.extras.items() if isinstance(value, np.ndarray)]
    training_frames = get_training_frames(cell)
    record = CellRecord(
        id=cell.id,
        labels=cell.key._asdict(),
        about=cell.method.entry.summary,
        status=outcome.status,
        message=_sanitize_message(outcome.message),
        scores={},
        metrics={},
        readings=outcome.readings,
        extras={
            name: _sanitize_message(value) if isinstance(value, str) else value
            for name, value in outcome.extras.items()
            if name not in array_names
        },
        extra_arrays=array_names,
        params=redact_paths(to_json_value(cell.method.values)),
        changed_defaults=redact_paths(cell.method.changed_defaults),
        task_params=redact_paths(to_json_value(cell.task.values)),
        task_note=getattr(cell.task.instance, "table_note", None),
        imports=[
            *serialize_imports(
                (module for module in outcome.imports if job and module.name not in job.module_sources),
                cell.method.source_directory,
            ),
            *_serialize_plugin_imports(cell.method),
            *_serialize_plugin_imports(cell.task, task=cell.task.entry.name),
        ],
        sigma=job.sigma if job else None,
        measurement_sketch=_compute_measurement_sketch(job.y) if job else None,
        training_frames=None if training_frames is None else len(training_frames),
        identity=cell.stored_identity,
        time=get_timestamp(),
        commit=commit,
        versions=outcome.versions or get_library_versions(),
        machine=MachineInfo(**outcome.machine or describe_machine(), gpu=outcome.gpu_name),
        arrays={},
    )
    if names := cell.method.find_modified_parameters() + cell.task.find_modified_parameters():
        record.modified_parameters = names
    if outcome.estimate is not None:
        truth = cell.video.clip.frames.numpy()
        frame_mse = metrics.compute_frame_mse(truth, outcome.estimate)
        record.constant_frames = metrics.find_constant_frames(truth)
        scored_indices = np.delete(np.arange(len(truth)), record.constant_frames)
        record.scores = {
            "psnr": compute_psnr(truth, frame_mse),
            "psnr_frames": compute_mean_frame_psnr(frame_mse, record.constant_frames),
            "ssim": metrics.compute_ssim(truth[scored_indices], outcome.estimate[scored_indices]),
        }
        record.scores |= compute_mosaic_scores(cell.task.instance, cell.video.clip, outcome.estimate)
        record.frame_mse = [float(f"{mse:.9g}") for mse in frame_mse]
        record.progress = [
            [
                round(seconds, 4),
                round(compute_psnr(truth, metrics.compute_frame_mse(truth, frames)), 3),
            ]
            for seconds, frames in outcome.intermediate_estimates
            if np.isfinite(frames).all()
        ]
    return record


def _serialize_plugin_imports(plugin: PluginConfig, **owner: str) -> list[dict[str, str]]:
    """Returns the `CellRecord.imports` of `plugin` in this process, each with the items of `owner`."""
    hashed_modules = plugin.entry.source.modules
    modules = [
        module for module in list_plugin_imports(plugin.entry.target) if module.name not in hashed_modules
    ]
    return [entry | owner for entry in serialize_imports(modules, plugin.source_directory)]


def _compute_measurement_sketch(y: metrics.Array) -> list[float]:
    """Returns the norm of `y` and its inner products with two fixed vectors.

    These show whether two cells had the same measurements. Unlike a hash, they tolerate rounding errors.
    """
    values = y.ravel().astype(np.float64)
    # The projection vectors are periodic, so the values are first summed over the periods.
    period_sum = np.pad(values, (0, -values.size % _PROJECTION_PERIOD)).reshape(-1, _PROJECTION_PERIOD).sum(0)
    sketch = (np.sqrt(np.square(values).sum()), *(_make_projection_vectors() * period_sum).sum(1))
    return [float(f"{value:.8g}") for value in sketch]


@cache
def _make_projection_vectors() -> metrics.Array:
    """Returns one period of sin(n²) and cos(n²), which are pseudo-random but need no random generator."""
    phases = np.square(np.arange(_PROJECTION_PERIOD), dtype=np.float64)
    return np.stack([np.sin(phases), np.cos(phases)])


def add_plugin_scores(
    record: CellRecord, plugins: list[PluginConfig], truth: metrics.Array, estimate: metrics.Array
) -> None:
    """Adds to `record` the score of each metric in `plugins` that is missing or out of date.

    `truth` and `estimate` have the shape (T, C, H, W). A metric that raises an exception gets the score None
    and a message, but does not fail the cell.
    """
    for metric in find_stale_metrics(record, plugins):
        key: str | None = hash_json(metric.identity)
        failure = {}
        try:
            with track_plugin_imports(metric.entry.target):
                record.scores[metric.label] = metrics.compute_plugin_score(metric.instance, truth, estimate)
        except Exception as error:
            record.scores[metric.label] = key = None
            failure["error"] = _sanitize_message(
                f"The metric {metric.label} failed: {format_exception(error)}"
            )
        record.imports = [entry for entry in record.imports if entry.get("metric") != metric.label]
        record.imports += _serialize_plugin_imports(metric, metric=metric.label)
        record.metrics[metric.label] = MetricInfo(
            key=None if metric.find_modified_parameters() else key,
            params=redact_paths(to_json_value(metric.values)),
            higher_is_better=bool(metric.instance.higher_is_better),
            **failure,
        )
    record.message = _sanitize_message(" ".join(info.error for info in record.metrics.values() if info.error))


def _sanitize_message(text: str) -> str:
    """Removes absolute paths and unencodable characters from `text`, and truncates it."""
    text = redact_paths(text[: 4 * MAX_MESSAGE_LENGTH]).encode(errors="replace").decode()
    return text if len(text) <= MAX_MESSAGE_LENGTH else text[:MAX_MESSAGE_LENGTH] + "…"
