"""`bench.tune_methods`: runs one study for each method and task, and writes the best parameters."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import optuna
import pandas
from annotated_types import Ge

from bench.commands.tuning.search_space import read_search_space
from bench.commands.tuning.study import Study
from bench.discovery.parameters import Parameter, to_json_value
from bench.execution.dispatch import Executor
from bench.planning.grid import Cell
from bench.planning.leakage import list_frame_digests
from bench.planning.request import SEED_PARAMETER
from bench.planning.selection import PluginSelection
from bench.planning.tuned_parameters import TunedParameters, format_settings, hash_task, read_tuned_parameters
from bench.runner.run import Run, RunOptions
from bench.store.rows import Row
from bench.utils.atomic_write import write_text
from bench.utils.errors import UsageError
from bench.utils.grouping import group_by
from bench.utils.limits import check_cell_count
from bench.utils.log import log
from bench.utils.paths import expand_home

_BUDGET_PARAMETER = Parameter("budget", Annotated[int, Ge(1)])
_UNSUPPORTED_OPTIONS = ("params", "dry_run", "debug")


def tune_methods(
    *,
    suite: str | PathLike[str] | None = None,
    methods: PluginSelection | None = None,
    budget: int = 20,
    output: str | PathLike[str] = "tuned.toml",
    sampler_seed: int = 0,
    **options: Any,
) -> pandas.DataFrame:
    """Searches each method's `search_space` on each task, and writes the best values for `bench.run`.

    A trial is one set of values, scored by the suite's primary metric, averaged over the videos and seeds.
    Its cells are stored like those of `bench.run`, so repeating a call resumes the search.

    Args:
        suite: The validation suite. Required unless `videos` is given.
        methods: The methods to tune, as in `bench.run`. Default: the suite's methods.
        budget: The number of trials for each method on each task. The first has the method's defaults.
        output: The TOML file to write, for `bench.run(params=...)`.
        sampler_seed: The seed of the search. It does not affect the measurements.
        **options: Other keywords of `bench.run`, such as `tasks`, `videos`, `plugins` and `device`. The
            default of `out` is `results/runs/SUITE-tuning`.

    Returns:
        One row for each method and task, with the columns `method`, `task`, `trials`, `failed_trials`,
        `metric`, `default_score`, `best_score` and `params`. If all of its trials failed, `best_score` is NaN
        and `output` has no entry for it.

    Raises:
        bench.UsageError: An argument or a search space is invalid, or no trial succeeded.
    """
    budget, sampler_seed = _BUDGET_PARAMETER.validate("", budget), SEED_PARAMETER.validate("", sampler_seed)
    if suite is None and options.get("videos") is None:
        raise UsageError("Give the validation videos with --suite or --videos.")
    if unsupported := [name for name in _UNSUPPORTED_OPTIONS if options.get(name)]:
        raise UsageError(f"{unsupported[0]} is not supported for tuning.")
    output = expand_home(output)
    _check_output(output)
    with closing(_TuningRun(RunOptions(suite=suite, methods=methods, **options))) as run, _silence_optuna():
        studies = _make_studies(run, sampler_seed)
        check_cell_count(budget * sum(len(study.cells) for study in studies))
        for index in range(budget):
            batch = {study: cells for study in studies if (cells := study.ask(run.hardware))}
            if batch:
                log.info("Trial %d of %d", index + 1, budget)
                rows = iter(run.run_trials([cell for cells in batch.values() for cell in cells]))
                for study, cells in batch.items():
                    study.tell(list(islice(rows, len(cells))))
    studies = [study for study in studies if study.cells]  # the others were skipped on every video
    tuned = _collect_best_values(run, studies, budget)
    write_text(output, tuned.format_toml())
    log.info("The trials are in %s", run.results_directory)
    return pandas.DataFrame([_summarize_study(study, run.primary_metric) for study in studies])


class _TuningRun(Run):
    """A run that executes successive batches of cells, and keeps its fork servers between them."""

    directory_suffix = "-tuning"
    quotes_published = False

    def __init__(self, options: RunOptions) -> None:
        self._cleanup = ExitStack()
        super().__init__(options)
        self._default_cell_count = len(self.grid.cells)
        self._is_whole_suite = False

    def run_trials(self, cells: list[Cell]) -> list[Row]:
        self.set_grid(replace(self.grid, cells=cells))
        return self.execute().cells

    def close(self) -> None:
        self._cleanup.close()
        super().close()

    @cached_property
    def _executor(self) -> Executor:
        return self._cleanup.enter_context(super()._open_executor(self._default_cell_count))

    def _open_executor(self, cell_count: int) -> AbstractContextManager[Executor]:
        return nullcontext(self._executor)


def _check_output(output: Path) -> None:
    """Refuses to overwrite a file that `bench tune` did not write, such as the suite."""
    if output.is_dir() or (output.is_file() and output.stat().st_size):
        try:
            read_tuned_parameters(output)
        except UsageError:
            raise UsageError(
                f"'{output}' exists and is not from `bench tune`. Give another --output."
            ) from None


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _make_studies(run: Run, seed: int) -> list[Study]:
    if run.grid.is_incomplete:
        raise UsageError("A plugin failed to load, so 'all' is incomplete. Name the methods and tasks.")
    directions = {metric.label: bool(metric.instance.higher_is_better) for metric in run.grid.metrics}
    higher_is_better = directions.get(run.primary_metric, True)
    studies, untuned_labels = [], set()
    for (method, _), cells in group_by(run.grid.cells, lambda cell: (cell.method, cell.task)).items():
        if dimensions := read_search_space(method):
            studies.append(Study(cells, dimensions, run.primary_metric, higher_is_better, seed))
        else:
            untuned_labels.add(method.label)
    if untuned_labels:
        labels = ", ".join(sorted(untuned_labels))
        message = f"Nothing to tune in {labels}: no unset parameter is in a search_space."
        if not studies:
            raise UsageError(
                f'{message} Declare a class attribute, such as search_space = {{"weight": (0.1, 1.0)}}.'
            )
        log.warning("%s", message)
    return studies


def _collect_best_values(run: Run, studies: list[Study], budget: int) -> TunedParameters:
    tuned = TunedParameters(
        suite=run.suite.name,
        metric=run.primary_metric,
        budget=budget,
        methods={},
        tasks={},
        validation_frames={},
    )
    for study in studies:
        if best := study.get_best_trial():
            tuned.methods.setdefault(study.method.label, {})[study.task.label] = to_json_value(best.values)
            if settings := format_settings(study.method):
                tuned.settings.setdefault(study.method.label, {})[study.task.label] = settings
            tuned.tasks[study.task.label] = hash_task(study.task)
    if not tuned.methods:
        raise UsageError(f"No trial succeeded. See `bench report {run.results_directory}` for the causes.")
    for video in dict.fromkeys(cell.video for study in studies for cell in study.cells):
        tuned.validation_frames[video.label] = list(dict.fromkeys(list_frame_digests(video.clip).values()))
    return tuned


def _summarize_study(study: Study, metric: str) -> dict[str, Any]:
    best = study.get_best_trial()
    return {
        "method": study.method.label,
        "task": study.task.label,
        "trials": len(study.trials),
        "failed_trials": sum(trial.score is None for trial in study.trials),
        "metric": metric,
        "default_score": study.trials[0].score,
        "best_score": best.score if best else None,
        "params": to_json_value(best.values) if best else {},
    }
