"""Suites: TOML files or dictionaries that specify a run.

Each TOML table of a suite, such as `[methods.small]`, defines a label and sets the parameters of its plugin.
"""

import tomllib
from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pydantic

from bench.discovery.registry import Registry
from bench.planning.plugin_config import PluginSweep
from bench.utils.errors import UsageError
from bench.utils.names import match_name, normalize_name, resolve_name
from bench.utils.paths import expand_home

DEFAULT_SUITE = "quick"
_RESERVED_KEYS = {
    "method": ("use", "tasks"),
    "task": ("use", "videos", "seeds"),
    "video": ("use", "path", "join", "gray", "color"),
    "dataset": ("path", "videos", "gray", "color"),
}
"""The keys that bench interprets in a TOML table of each kind. All other keys are plugin parameters."""
SuiteSection = str | list[str] | dict[str, dict[str, Any]]
"""Comma-separated names, a list of names, or TOML tables that each define and select a label."""


class Suite(pydantic.BaseModel):
    """The top-level keys of a suite. `request.make_request` validates the fields of type `Any`."""

    description: str = ""
    primary_metric: str = "psnr"
    """The score by which tables rank the methods."""
    published: str | None = None
    """The path of a CSV file of quoted results, relative to `directory`."""
    methods: SuiteSection = "all"
    tasks: SuiteSection = "all"
    videos: SuiteSection = []
    datasets: dict[str, dict[str, Any]] = {}
    seeds: Any = 0
    size: Any = None
    frames: Any = None
    start: Any = None
    color: Any = None

    name: str = "custom"
    directory: Path = pydantic.Field(default_factory=Path)
    """The base of the suite's relative paths. `read_suite` sets `name` and `directory`; a file cannot."""


def _normalize_keys(table: Mapping[str, Any], known_keys: Collection[str], location: str) -> dict[str, Any]:
    """Returns a copy of `table` with the canonical spelling of `known_keys`. Errors mention `location`."""
    normalized: dict[str, Any] = {}
    for key, value in table.items():
        if (duplicate := match_name(key, normalized)) is not None:
            raise UsageError(f"In {location}, '{duplicate}' and '{key}' are duplicate keys.")
        normalized[match_name(key, known_keys) or key] = value
    return normalized


def _convert_gray_to_color(table: dict[str, Any], location: str) -> None:
    """Replaces the key `gray` of `table` by the negated `color`, in place. Errors mention `location`."""
    if "gray" in table:
        if "color" in table or not isinstance(table["gray"], bool):
            raise UsageError(f"In {location}, set either gray or color, to true or false.")
        table["color"] = not table.pop("gray")


def is_suite_file(suite: str | PathLike[str]) -> bool:
    """Returns whether `suite` is the path of a suite file, as opposed to the name of a registered suite."""
    return not isinstance(suite, str) or suite.lower().endswith(".toml")


def read_selected_suite(suite: str | PathLike[str] | None, has_videos: bool, registry: Registry) -> Suite:
    """Reads `--suite`. Without it, the suite is empty if `--videos` is given, and else `DEFAULT_SUITE`."""
    if suite is None and has_videos:
        return Suite()
    return read_suite(DEFAULT_SUITE if suite is None else suite, registry)


def read_suite(suite: str | PathLike[str], registry: Registry) -> Suite:
    """Reads a suite file, or the suite of that name in `registry`. Raises `UsageError` if it is invalid."""
    if is_suite_file(suite):
        name, source = Path(suite).stem, expand_home(suite)
    else:
        entry = registry.get_entry("suite", str(suite))
        name, source = entry.name, entry.target
    try:
        table = source if isinstance(source, Mapping) else tomllib.loads(Path(source).read_text("utf-8-sig"))
    except UnicodeError as error:
        raise UsageError(
            f"Cannot read the suite '{suite}': it is not UTF-8 text. Save it as UTF-8."
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"Cannot read the suite '{suite}': {getattr(error, 'strerror', None) or error}."
        ) from error

    location = f"the suite '{name}'"
    valid_keys = [key for key in (*Suite.model_fields, "gray") if key not in ("name", "directory")]
    fields = _normalize_keys(table, valid_keys, location)
    _convert_gray_to_color(fields, location)
    for key in fields:
        resolve_name(f"key in {location}:", key, valid_keys)
    try:
        return Suite(
            **fields, name=name, directory=Path() if isinstance(source, Mapping) else Path(source).parent
        )
    except pydantic.ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        expected = "a string"
        if key == "datasets":
            expected = "tables such as [datasets.NAME]"
        elif key in ("methods", "tasks", "videos"):
            expected = f"a list of names, or tables such as [{key}.NAME]"
        raise UsageError(f"In {location}, '{key}' must be {expected}.") from None


def read_tables(suite: Suite, kind: str) -> dict[str, dict[str, Any]]:
    """Returns the TOML tables `[{kind}s.LABEL]` by label, with normalized keys, except `[{kind}s.all]`."""
    section = getattr(suite, f"{kind}s")
    tables = {}
    for label, table in section.items() if isinstance(section, dict) else ():
        if normalize_name(label) != "all":
            tables[label] = _normalize_keys(table, _RESERVED_KEYS[kind], f"[{kind}s.{label}]")
        elif table:
            raise UsageError(f"[{kind}s.all] takes no keys: set parameters under each name.")
    return tables


def apply_table(sweep: PluginSweep, table: dict[str, Any], registry: Registry, suite: Suite) -> None:
    """Sets the contents of the TOML `table` on `sweep`, and pops the keys that are not parameters.

    Those keys are a task's `videos` and `seeds`, a video's `gray`, and a method's `tasks`.
    """
    kind = sweep.entry.kind
    if kind == "task":
        sweep.video_and_seed_filters = {key: table.pop(key) for key in ("videos", "seeds") if key in table}
    if kind == "video":
        _convert_gray_to_color(table, f"the table of '{sweep.label}'")
    task_tables = table.pop("tasks", {}) if kind == "method" else {}
    for name, value in table.items():
        if sweep.get_parameter(name).is_file and isinstance(value, dict) and list(value) == ["download"]:
            sweep.set_download(name, registry.get_entry("download", str(value["download"])))
        else:
            sweep.set_parameter(name, sweep.validate_sweep_values(name, value, suite.directory))
    _apply_task_tables(sweep, task_tables, registry, suite)


def _apply_task_tables(method: PluginSweep, task_tables: Any, registry: Registry, suite: Suite) -> None:
    """Fills `method.task_overrides` from the TOML tables `[methods.LABEL.tasks.TASK]`."""
    if not isinstance(task_tables, dict) or not all(
        isinstance(table, dict) for table in task_tables.values()
    ):
        raise UsageError(
            f"Set {method.label}'s parameters for a task in [methods.{method.label}.tasks.TASK]."
        )
    task_names = [*registry.entries["task"], *(suite.tasks if isinstance(suite.tasks, dict) else ())]
    for task_name, table in task_tables.items():
        overrides = method.task_overrides.setdefault(resolve_name("task", task_name, task_names), {})
        for key, value in table.items():
            name, values = (
                method.get_parameter(key).name,
                method.validate_sweep_values(key, value, suite.directory),
            )
            if len(values) > 1 or len(method.settings.get(name, ())) > 1:
                raise UsageError(
                    f"{method.label}.{name} cannot be both swept and set for the task {task_name}."
                )
            overrides[name] = values[0]
