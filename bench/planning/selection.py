"""Converting `--methods` and `--tasks` (names, labels or Python objects) to `PluginSweep`s.

A `PluginSweep` is a registered plugin (its `entry`), with a list of values for each parameter that is set.
"""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from bench.discovery.parameters import get_field_values, instantiate_plugin
from bench.discovery.registry import Registry, check_name
from bench.discovery.source_hashing.digests import hash_source
from bench.planning.plugin_config import PluginSweep
from bench.planning.suite import Suite, apply_table, read_tables
from bench.utils.errors import UsageError
from bench.utils.labels import get_label_name, parse_label, split_list
from bench.utils.names import match_name, normalize_name

PluginSelection = str | PathLike[str] | Iterable[Any] | Mapping[str, Any] | Any
"""Labels in a comma-separated string or a list; classes, instances or clips; or a dictionary by label."""


class PluginSelector:
    """Converts a selection of methods or tasks to sweeps. `VideoSelector` extends it for videos.

    Attributes:
        suite_tables: The suite's TOML tables for this kind, such as `[methods.small]`, by label.
        selected_all: Whether a selection contained `all`.
    """

    def __init__(self, kind: str, registry: Registry, suite: Suite) -> None:
        self.kind, self.registry, self.suite = kind, registry, suite
        self.suite_tables = read_tables(suite, kind)
        self.selected_all = False

    def select_sweeps(self, selection: PluginSelection | None) -> list[PluginSweep]:
        """Returns the sweeps of `selection` without duplicates. None selects what the suite lists."""
        base_directory = self.suite.directory if selection is None else Path()
        if selection is None:
            selection = self._list_suite_selection()
        sweeps = []
        if isinstance(selection, Mapping):
            for label, item in selection.items():
                check_name(self.kind, label)
                sweeps.append(self._resolve_item(item, base_directory, has_label=True))
                sweeps[-1].label = label
        else:
            sweeps = self._resolve_items(self._list_items(selection, base_directory), base_directory)
        if not sweeps:
            valid_names = ", ".join(self.registry.entries[self.kind])
            raise UsageError(f"No {self.kind} is selected. Valid choices: {valid_names}.")
        by_label: dict[str, PluginSweep] = {}
        for sweep in sweeps:
            if by_label.setdefault(sweep.label, sweep) != sweep:
                raise UsageError(f"Two different {self.kind}s have the label '{sweep.label}'. Relabel one.")
        return list(by_label.values())

    def _list_suite_selection(self) -> list[Any]:
        section = getattr(self.suite, f"{self.kind}s")
        return [section] if isinstance(section, str) else list(section)

    def _list_items(self, selection: PluginSelection, base_directory: Path) -> list[Any]:
        """Splits comma-separated strings, and expands `all`.

        `all` stands for the labels that the suite defines and every registered plugin that is not a download.
        """
        items: list[Any] = []
        for element in selection if isinstance(selection, list | tuple | set) else [selection]:
            for item in self._split_text(element, base_directory) if isinstance(element, str) else [element]:
                if isinstance(item, str) and normalize_name(item) == "all":
                    self.selected_all = True
                    entries = self.registry.entries[self.kind].values()
                    items += [*(entry.name for entry in entries if not entry.is_download), *self.suite_tables]
                else:
                    items.append(item)
        return items

    def _split_text(self, text: str, base_directory: Path) -> list[str]:
        return split_list(text)

    def _resolve_items(self, items: list[Any], base_directory: Path) -> list[PluginSweep]:
        return [self._resolve_item(item, base_directory) for item in items]

    def _resolve_item(self, item: Any, base_directory: Path, has_label: bool = False) -> PluginSweep:
        """Returns the sweep of a label, a class or an instance.

        Paths are relative to `base_directory`. `has_label` means that the caller will replace the sweep's
        label.
        """
        if isinstance(item, str):
            name, settings = parse_requested_label(item)
            table_label = match_name(name, self.suite_tables)
            sweep = (
                self._resolve_name(name, self.suite_tables)
                if table_label is None
                else self._resolve_table(table_label)
            )
            return apply_label_settings(sweep, settings)
        entry = self.registry.register_class(
            self.kind, item if isinstance(item, type) else type(item), has_label
        )
        sweep = PluginSweep(entry.name, entry)
        if not isinstance(item, type):
            _check_instance_is_reproducible(item)
            for name, value in get_field_values(item).items():
                sweep.set_parameter(
                    name, [None if value is None else entry.parameters[name].validate(entry.name, value)]
                )
        return sweep

    def _resolve_name(self, name: str, other_choices: Iterable[str] = ()) -> PluginSweep:
        """Returns the sweep of a registered plugin. An unknown-name error also lists `other_choices`."""
        entry = self.registry.get_entry(self.kind, name, other_choices)
        return PluginSweep(entry.name, entry)

    def _resolve_table(self, label: str) -> PluginSweep:
        """Returns the sweep that the suite defines in a TOML table such as `[methods.LABEL]`."""
        check_name(self.kind, label)
        table = dict(self.suite_tables[label])
        sweep = self._resolve_suite_table(label, table)
        apply_table(sweep, table, self.registry, self.suite)
        return sweep

    def _resolve_suite_table(self, label: str, table: dict[str, Any]) -> PluginSweep:
        """Returns the sweep of the plugin named by the key `use` (default: `label`), and pops that key."""
        sweep = self._resolve_name(str(table.pop("use", label)))
        sweep.label = match_name(label, [sweep.label]) or label
        return sweep


def parse_requested_label(label: str) -> tuple[str, dict[str, str]]:
    """Returns the name and the settings of a label that a user typed, or raises `UsageError`."""
    name = get_label_name(label)
    if "[" in label and ("[" in name or not label.endswith("]")):
        raise UsageError(f"Expected a label such as NAME[PARAM=VALUE], got '{label}'.")
    return name, parse_label(label).settings


def apply_label_settings(sweep: PluginSweep, settings: Mapping[str, str]) -> PluginSweep:
    """Sets `settings`, from a label's brackets, on `sweep` and appends them to its label. Returns `sweep`."""
    values = {}
    for name, text in settings.items():
        parameter = sweep.get_parameter(name)
        values[parameter.name] = parameter.validate(sweep.label, text)
        sweep.set_parameter(name, [values[parameter.name]])
    sweep.label_parameter_names, sweep.label = set(values), sweep.format_label(values)
    return sweep


def _check_instance_is_reproducible(instance: object) -> None:
    """Raises `UsageError` if constructing the class from the fields of `instance` gives other attributes.

    Each cell constructs its own instance from the fields, so any other state would be silently lost.
    """
    cls, field_values = type(instance), get_field_values(instance)
    try:
        rebuilt_state = getattr(instantiate_plugin(cls, field_values), "__dict__", {})
    except TypeError:
        raise UsageError(
            f"{cls.__name__} must be a dataclass, so that its parameters are recorded."
        ) from None
    state = getattr(instance, "__dict__", {})
    for name in sorted(state.keys() - field_values.keys()):
        if (
            name not in rebuilt_state
            or hash_source(state[name]).digest != hash_source(rebuilt_state[name]).digest
        ):
            raise UsageError(
                f"This {cls.__name__} has the attribute '{name}', which is not set by its parameters. Make "
                "it a dataclass field (weights can be a bench.File), or create it in prepare()."
            )
