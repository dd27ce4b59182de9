"""Parameter overrides: `--set NAME.PARAM=VALUE`, and the `set` keyword in Python.

A `PluginSweep` is one selected plugin, with a list of values for each parameter that is set.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bench.planning.plugin_config import PluginSweep
from bench.planning.videos import FILE_ENTRY
from bench.utils.errors import UsageError
from bench.utils.labels import format_value, get_label_name, split_list
from bench.utils.limits import check_cell_count
from bench.utils.names import normalize_name, resolve_name

Overrides = Mapping[str, Any] | Iterable[str] | None
"""Values by `NAME.PARAM`, or strings of the form `NAME.PARAM=VALUE`."""


def apply_overrides(overrides: Overrides, sweeps: list[PluginSweep]) -> list[PluginSweep]:
    """Sets the parameters in `overrides` on the matching `sweeps` in place, and returns those sweeps.

    NAME is first matched against the labels, with and without their brackets. If no label matches, NAME is a
    plugin's or data set's name, and selects all of its sweeps. A value in a label's brackets is never
    overridden.
    """
    valid_names = [name for sweep in sweeps for name in (sweep.label, get_label_name(sweep.label))]
    # `entry` is the registered plugin. All video files share `FILE_ENTRY`, so its name is not a valid NAME.
    valid_names += [sweep.entry.name for sweep in sweeps if sweep.entry is not FILE_ENTRY]
    valid_names += [sweep.dataset for sweep in sweeps if sweep.dataset]
    applied_keys, overridden = set(), []
    for key, value in overrides.items() if isinstance(overrides, Mapping) else _parse_assignments(overrides):
        name, dot, parameter_name = key.rpartition(".")
        if not dot:
            raise UsageError(f"Expected --set NAME.PARAM=VALUE, got '{key}={format_value(value)}'.")
        if normalize_name(key) in applied_keys:
            raise UsageError(f"{key} is set twice. For a sweep, list the values together: {key}=A,B.")
        applied_keys.add(normalize_name(key))
        name = resolve_name("name in --set", name, valid_names)
        matches = [sweep for sweep in sweeps if name in (sweep.label, get_label_name(sweep.label))]
        matches = matches or [sweep for sweep in sweeps if name in (sweep.entry.name, sweep.dataset)]
        targets = [
            sweep
            for sweep in matches
            if sweep.get_parameter(parameter_name).name not in sweep.label_parameter_names
        ]
        if not targets:
            raise UsageError(f"{key} cannot be set, because the label {matches[0].label} fixes it.")
        for sweep in targets:
            sweep.set_parameter(parameter_name, _validate_override(sweep, parameter_name, value))
        overridden += targets
    return overridden


def _parse_assignments(texts: Iterable[str] | None) -> list[list[str]]:
    texts = [texts] if isinstance(texts, str) else list(texts or ())
    if invalid := [text for text in texts if "=" not in text]:
        raise UsageError(f"Expected --set NAME.PARAM=VALUE, got '{invalid[0]}'.")
    return [text.split("=", 1) for text in texts]


def _validate_override(sweep: PluginSweep, name: str, value: Any) -> list[Any]:
    """Validates `value` for the parameter `name`, and returns the list of values to sweep.

    A string is split at its commas, unless the parameter is a `bench.File` and the string is an existing
    path.
    """
    if not isinstance(value, str):
        return sweep.validate_sweep_values(name, value)
    parameter = sweep.get_parameter(name)
    items = [value] if parameter.is_file and Path(value).exists() else split_list(value) or [value]
    check_cell_count(len(items))
    return [parameter.validate(sweep.label, item) for item in items]
