"""`bench.score_results`: computes metrics from the stored estimates, without the methods, tasks or videos."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bench.core.columns import SCORE_COLUMNS
from bench.discovery.registry import PluginSources, Registry
from bench.planning.overrides import Overrides, apply_overrides
from bench.planning.plugin_config import PluginConfig, PluginSweep
from bench.planning.reuse import find_stale_metrics
from bench.planning.selection import apply_label_settings, parse_requested_label
from bench.runner.records import add_plugin_scores
from bench.store.result_store import Directory
from bench.store.results import Results, load, load_array
from bench.store.rows import Row, read_rows
from bench.utils.errors import UsageError, translate_memory_errors
from bench.utils.hashing import hash_json
from bench.utils.labels import split_list
from bench.utils.log import log
from bench.utils.names import match_name
from bench.utils.progress import WorkItem, show_progress

if TYPE_CHECKING:
    import pandas


def score_results(
    directory: Directory,
    *,
    metrics: str | Iterable[str] | None = None,
    plugins: PluginSources = (),
    set: Overrides = (),
    quiet: bool = False,
) -> "pandas.DataFrame":
    """Adds scores to the cells in `directory`. A score from the same code and parameters is not recomputed.

    Args:
        directory: A results directory with stored estimates.
        metrics: Names, or labels such as `"lpips[network=vgg]"`, in a list or a comma-separated string.
            Default: every metric, except a built-in one that needs pretrained weights.
        plugins: Paths of plugin files, or objects with hooks, that define metrics.
        set: The metrics' parameter values, as `{"NAME.PARAM": VALUE}` or `["NAME.PARAM=VALUE"]`.
        quiet: Whether to suppress the progress output.

    Returns:
        One row for each cell that has run, with the columns of `bench export`. If a metric raises an
        exception, its score is empty and `message` has the cause.

    Raises:
        bench.UsageError: An argument is invalid, or `directory` has no estimates.
    """
    return add_scores(directory, metrics, plugins, set, quiet)[0].rows


@translate_memory_errors("scoring a cell", "Use a machine with more memory. Finished scores are stored.")
def add_scores(
    directory: Directory,
    metrics: str | Iterable[str] | None,
    plugins: PluginSources,
    overrides: Overrides,
    quiet: bool,
) -> tuple[Results, list[str]]:
    """Implements `score_results`, and returns the results and the labels of the selected metrics."""
    rows = [row for row in read_rows(directory) if row.status == "ok"]
    if not any(row.record and row.store.find_array(row.record, "estimate") for row in rows):
        raise UsageError(
            f"'{directory}' has no stored estimates. Name the directory that `bench run` wrote to, not a "
            "copy from `bench save` or `bench baseline`."
        )
    configs = _select_metrics(Registry(plugins, skipped_kinds=["method"]), metrics, overrides, rows)
    # Cells that differ only in their labels share a record.
    stale = {row.record.id: row for row in rows if row.record and find_stale_metrics(row.record, configs)}
    with show_progress([WorkItem()] * len(stale), 1, quiet, show_bar=True) as report_item:
        for row in stale.values():
            start_time = time.perf_counter()
            message = _score_row(row, configs)
            report_item(WorkItem(), time.perf_counter() - start_time, f"{row.key}: {message}", ())
    return load(directory), [config.label for config in configs]


def _score_row(row: Row, metrics: list[PluginConfig]) -> str:
    """Stores the cell's missing scores, and returns a summary of them."""
    assert row.record
    try:
        truth, estimate = load_array(row, "truth"), load_array(row, "estimate")
    except UsageError as error:
        log.warning("%s", error)
        return "not scored"
    add_plugin_scores(row.record, metrics, truth, estimate)
    row.store.add_record(row.record)
    scores = {metric.label: row.record.scores[metric.label] for metric in metrics}
    return ", ".join(
        f"{label} {score:.4g}" if score is not None else row.record.metrics[label].error
        for label, score in scores.items()
    )


def _select_metrics(
    registry: Registry, selection: str | Iterable[str] | None, overrides: Overrides, rows: list[Row]
) -> list[PluginConfig]:
    for failure in registry.load_failures:
        log.warning("%s", failure)
    if selection is None:
        sweeps = [
            PluginSweep(name, entry)
            for name, entry in registry.get_available_entries("metric").items()
            if not getattr(entry.target, "needs_weights", False)
        ]
    else:
        texts = [selection] if isinstance(selection, str) else selection
        requested = [parse_requested_label(label) for text in texts for label in split_list(text)]
        sweeps = []
        for name, settings in requested:
            if match_name(name, SCORE_COLUMNS) is None:  # every cell has those scores
                entry = registry.get_entry("metric", name)
                sweeps.append(apply_label_settings(PluginSweep(entry.name, entry), settings))
    apply_overrides(overrides, sweeps)
    if swept_labels := [sweep.label for sweep in sweeps if sweep.point_count > 1]:
        raise UsageError(
            f"The metric {swept_labels[0]} is a single column, so its parameters cannot be swept."
        )
    configs = list({config.label: config for sweep in sweeps for config in sweep.expand_configs()}.values())
    if selection is None:
        configs = [
            config
            for config in configs
            if config.label in registry.entries["metric"] or not _has_other_version(config, rows)
        ]
    if not configs:
        raise UsageError(f"No metric is left to compute. Every cell has {', '.join(SCORE_COLUMNS)} already.")
    return configs


def _has_other_version(metric: PluginConfig, rows: list[Row]) -> bool:
    """Returns whether other code, such as a user's plugin with the same name, computed a stored score."""
    keys = {info.key for row in rows if row.record and (info := row.record.metrics.get(metric.label))}
    if other_keys := keys - {None, hash_json(metric.identity)}:
        log.warning(
            "The stored %s is from other code or parameters, and is kept. To replace it, add --metrics %s.",
            metric.label,
            metric.label,
        )
    return bool(other_keys)
