"""The file that `bench tune` writes, and its application to a run with `--params`."""

import tomllib
from dataclasses import replace
from os import PathLike
from typing import Any

import pydantic

from bench.execution.devices import Hardware
from bench.planning.grid import Grid, replace_method
from bench.planning.leakage import check_validation_overlap
from bench.planning.plugin_config import PluginConfig
from bench.utils.errors import UsageError
from bench.utils.hashing import hash_json
from bench.utils.labels import format_value
from bench.utils.log import log
from bench.utils.paths import expand_home


class TunedParameters(pydantic.BaseModel, extra="forbid"):
    """The best parameter values of each method on each task, and the conditions of their search."""

    suite: str
    """The name of the validation suite."""
    metric: str
    budget: pydantic.PositiveInt
    """The number of trials for each method on each task."""
    methods: dict[str, dict[str, dict[str, Any]]]
    """The values by method label, task label and parameter name."""
    settings: dict[str, dict[str, dict[str, str]]] = {}
    """Likewise, the result of `format_settings` during the search, if it is not empty."""
    tasks: dict[str, str]
    """The result of `hash_task`, by task label."""
    validation_frames: dict[str, list[str]]
    """The hashes of the validation frames before cropping and resizing, by video label."""

    def format_toml(self) -> str:
        import tomlkit

        content = self.model_dump(exclude=None if self.settings else {"settings"})
        for tables in content["methods"].values():
            for task, values in tables.items():
                tables[task] = {name: _encode_none(value) for name, value in values.items()}
        return f"# Written by `bench tune`, for `bench run --params`.\n{tomlkit.dumps(content)}"


def _encode_none(value: Any) -> Any:
    """TOML has no null, so a value with one is written as text, which `Parameter.validate` parses."""
    return format_value(value) if value is None or (isinstance(value, list) and None in value) else value


def hash_task(task: PluginConfig) -> str:
    """Returns the hash of the name and parameters of `task`, which does not depend on its label."""
    return hash_json(task.entry.name, task.params)


def format_settings(method: PluginConfig) -> dict[str, str]:
    """Returns the text of each non-default parameter value of `method`. A file is represented by its hash."""
    return {name: format_value(method.params[name]) for name in method.changed_defaults}


def read_tuned_parameters(path: str | PathLike[str]) -> TunedParameters:
    """Reads the output of `bench tune`, or raises `UsageError`."""
    try:
        return TunedParameters.model_validate(tomllib.loads(expand_home(path).read_text("utf-8-sig")))
    except pydantic.ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        cause = f"the key '{key}' is missing or invalid. Write the file with `bench tune`"
    except (OSError, ValueError, RecursionError) as error:
        cause = str(getattr(error, "strerror", None) or error)
    raise UsageError(f"Cannot read --params '{path}': {cause}.")


def apply_tuned_parameters(grid: Grid, tuned: TunedParameters, hardware: Hardware) -> Grid:
    """Returns `grid` with the tuned values in each method that `tuned` has for the cell's task.

    Raises:
        UsageError: `tuned` applies to no cell, a tuned parameter is also set by a flag or the suite, or a
            tuned cell has frames of the validation videos.
    """
    methods = {}
    for method, task in dict.fromkeys((cell.method, cell.task) for cell in grid.cells):
        if (tuned_task := _find_tuned_task(tuned, method, task)) is not None:
            values = tuned.methods[method.label][tuned_task]
            if conflicts := [name for name in values if name in method.explicit_parameters]:
                raise UsageError(
                    f"{method.label}.{conflicts[0]} is set both by --params and by a flag or the suite. "
                    "Remove the setting, or tune with it."
                )
            _warn_of_changed_settings(method, tuned.settings.get(method.label, {}).get(tuned_task, {}))
            methods[method, task] = replace(method.replace_values(values), tuning_budget=tuned.budget)
    if not methods:
        pairs = [f"{method} on {task}" for method, tasks in tuned.methods.items() for task in tasks]
        raise UsageError(f"--params applies to none of the selected cells. It has {', '.join(pairs)}.")
    tuned_videos = dict.fromkeys(cell.video for cell in grid.cells if (cell.method, cell.task) in methods)
    check_validation_overlap(tuned_videos, tuned.validation_frames)
    cells = [
        replace_method(cell, methods[key], hardware) if (key := (cell.method, cell.task)) in methods else cell
        for cell in grid.cells
    ]
    return replace(grid, cells=cells)


def _warn_of_changed_settings(method: PluginConfig, tuned_settings: dict[str, str]) -> None:
    settings = format_settings(method)
    for name in tuned_settings | settings:
        before, after = (values.get(name, "its default") for values in (tuned_settings, settings))
        if before != after:
            log.warning("%s was tuned with %s at %s, but runs with %s.", method.label, name, before, after)


def _find_tuned_task(tuned: TunedParameters, method: PluginConfig, task: PluginConfig) -> str | None:
    """Returns the label of the task of `method` with the parameters of `task`, or else with its label."""
    by_task = tuned.methods.get(method.label, {})
    if labels := [label for label in by_task if tuned.tasks.get(label) == hash_task(task)]:
        return task.label if task.label in labels else labels[0]
    if task.label in by_task:
        log.warning("%s was tuned on %s with other task parameters.", method.label, task.label)
    elif by_task or getattr(method.instance, "search_space", None):
        log.warning("--params has no values for %s on %s, so it runs untuned.", method.label, task.label)
    return task.label if task.label in by_task else None
