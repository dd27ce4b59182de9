"""The plugin registry. An installed plugin that fails to load is recorded, and the others remain usable."""

import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from os import PathLike
from typing import Any

import pluggy

from bench.core.columns import COLUMNS
from bench.discovery import hooks
from bench.discovery.downloads import Download
from bench.discovery.parameters import Parameter, get_parameters
from bench.discovery.source_hashing import digests, plugin_files
from bench.utils.errors import UsageError, format_exception
from bench.utils.names import match_name, resolve_name
from bench.utils.paths import expand_home

BUILTIN_DISTRIBUTION = "video-recon-bench"
_KIND_BY_HOOK = {
    f"bench_{kind}s": kind for kind in ("method", "task", "video", "metric", "suite", "download")
}
_REQUIRED_ATTRIBUTES = {
    "method": ("reconstruct",),
    "task": ("operator",),
    "video": ("load",),
    "metric": ("score", "higher_is_better"),
}
PluginSources = Iterable[str | PathLike[str] | object]
"""Plugin files, or objects that have hooks, to load in addition to the installed plugins."""


@dataclass(frozen=True)
class PluginEntry:
    """A registered method, task, video, metric, suite or download."""

    kind: str
    name: str
    target: Any
    """The plugin's class, a suite's path or dictionary, or a `Download`."""
    origin: str
    """The name of the distribution or plugin file that registered it."""

    @property
    def is_download(self) -> bool:
        return isinstance(self.target, Download)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        try:
            return get_parameters(self.kind, self.target)
        except NameError as error:
            raise UsageError(f"The annotations of '{self.name}' cannot be resolved: {error}.") from error

    @cached_property
    def source(self) -> digests.SourceDigest:
        """The hash and source text of the plugin's code, including the user modules that it imports."""
        return digests.hash_source(self.target)

    @property
    def summary(self) -> str:
        """The first paragraph of the class's docstring, on one line."""
        docstring = inspect.cleandoc(self.target.__doc__ or "")
        # @dataclass sets a missing docstring to the class's signature.
        is_generated = docstring.startswith(f"{self.target.__name__}(")
        return "" if is_generated else " ".join(docstring.split("\n\n")[0].split())

    def check_target(self) -> None:
        """Raises `UsageError` unless `target` implements the interface of `kind`."""
        subject = f"The {self.kind} '{self.name}'"
        if self.kind == "suite" or (self.is_download and self.kind in ("video", "download")):
            return
        if self.kind == "download":
            raise UsageError(f"{subject} must be a bench.Download.")
        if not isinstance(self.target, type):
            raise UsageError(f"{subject} must be a class, not an instance of {type(self.target).__name__}.")
        for attribute in _REQUIRED_ATTRIBUTES[self.kind]:
            if not hasattr(self.target, attribute):
                raise UsageError(f"{subject} has no attribute '{attribute}'.")


@dataclass(frozen=True)
class PluginLoadFailure:
    origin: str
    cause: str

    def __str__(self) -> str:
        return f"The plugin {self.origin} failed to load: {self.cause}"


class Registry:
    """The plugins of all installed packages and of `plugins`, which are file paths or objects with hooks.

    The hooks of `skipped_kinds`, such as `method`, are not called.

    Attributes:
        entries: The entries by kind and name, which `all` selects.
        on_request_entries: Likewise, the built-in entries whose class sets `on_request = True`. They are used
            only if named, and an item of `entries` with the same name takes precedence.
        load_failures: The errors of installed packages. An error in `plugins` raises `UsageError` instead,
            because the user requested that plugin.
    """

    def __init__(self, plugins: PluginSources = (), skipped_kinds: Collection[str] = ()) -> None:
        self._skipped_kinds = skipped_kinds
        self.entries: dict[str, dict[str, PluginEntry]] = {kind: {} for kind in _KIND_BY_HOOK.values()}
        self.on_request_entries: dict[str, dict[str, PluginEntry]] = {kind: {} for kind in self.entries}
        self.load_failures: list[PluginLoadFailure] = []
        entry_points = [
            ((point.dist or point).name, point) for point in metadata.entry_points(group="bench.plugins")
        ]
        # The first registration of a name wins: the built-in plugins, then the others in alphabetical order.
        entry_points.sort(key=lambda pair: (pair[0] != BUILTIN_DISTRIBUTION, pair[0], pair[1].name))
        for origin, entry_point in entry_points:
            try:
                errors = self._register_hooks(entry_point.load(), origin)
            except (Exception, SystemExit) as error:
                errors = [format_exception(error)]
            self.load_failures += [PluginLoadFailure(origin, cause) for cause in errors]
        plugins = [plugins] if isinstance(plugins, str | PathLike) else list(plugins or ())
        if any(isinstance(plugin, str | PathLike) for plugin in plugins):
            plugin_files.unload_dependencies()
        for plugin in plugins:
            self._register_requested_plugin(plugin)

    def _register_requested_plugin(self, plugin: object) -> None:
        path = expand_home(plugin) if isinstance(plugin, str | PathLike) else None
        if path is not None and not path.is_file():
            raise UsageError(f"There is no plugin file '{path}'.")
        origin = path.name if path else getattr(plugin, "__name__", type(plugin).__name__)
        try:
            errors = self._register_hooks(plugin_files.import_file(path) if path else plugin, origin)
        except (Exception, SystemExit) as error:
            raise UsageError(str(PluginLoadFailure(origin, format_exception(error)))) from error
        if errors:
            raise UsageError(str(PluginLoadFailure(origin, " ".join(errors))))

    def _register_hooks(self, plugin: object, origin: str) -> list[str]:
        """Adds the valid entries that the hooks of `plugin` return, and returns a message for each error."""
        manager = pluggy.PluginManager("bench")
        manager.add_hookspecs(hooks)
        manager.register(plugin, origin)
        implemented = {hook.name: hook for hook in manager.get_hookcallers(plugin) or []}
        errors = [
            f"{name} is missing the decorator @bench.hookimpl."
            for name in _KIND_BY_HOOK
            if hasattr(plugin, name) and name not in implemented
        ]
        if not implemented and not errors:
            return [f"It implements no hook. Valid hooks: {', '.join(_KIND_BY_HOOK)}."]
        for name, hook in implemented.items():
            if name not in _KIND_BY_HOOK:
                errors.append(f"There is no hook '{name}'. Valid hooks: {', '.join(_KIND_BY_HOOK)}.")
                continue
            for targets in () if _KIND_BY_HOOK[name] in self._skipped_kinds else hook():
                if not isinstance(targets, Mapping):
                    errors.append(
                        f"{name} must return a dictionary of plugins by name, not {type(targets).__name__}."
                    )
                    continue
                for entry_name, target in targets.items():
                    try:
                        self._add_entry(PluginEntry(_KIND_BY_HOOK[name], entry_name, target, origin))
                    except UsageError as error:
                        errors.append(str(error))
        return errors

    def _add_entry(self, entry: PluginEntry) -> None:
        check_name(entry.kind, entry.name)
        is_on_request = entry.origin == BUILTIN_DISTRIBUTION and getattr(entry.target, "on_request", False)
        entries = (self.on_request_entries if is_on_request else self.entries)[entry.kind]
        if (duplicate := match_name(entry.name, entries)) is not None:
            raise UsageError(
                f"The {entry.kind} '{entry.name}' has a name that {entries[duplicate].origin} already uses."
            )
        if entry.kind == "metric" and entry.name in COLUMNS:
            raise UsageError(f"The metric '{entry.name}' has the name of a built-in column.")
        entry.check_target()
        entries[entry.name] = entry

    def get_available_entries(self, kind: str) -> dict[str, PluginEntry]:
        """Returns the `entries` of `kind` by name, then the `on_request_entries` that they do not replace."""
        return self.entries[kind] | {
            name: entry
            for name, entry in self.on_request_entries[kind].items()
            if match_name(name, self.entries[kind]) is None
        }

    def get_entry(self, kind: str, name: str, labels: Iterable[str] = ()) -> PluginEntry:
        """Returns the entry of `kind` called `name`.

        Otherwise raises a `UsageError` that lists the registered names, the suite's `labels` and any load
        failures.
        """
        entries = self.get_available_entries(kind)
        try:
            return entries[resolve_name(kind, name, [*entries, *labels])]
        except UsageError as error:
            raise UsageError("\n".join(map(str, [error, *self.load_failures]))) from None

    def register_class(self, kind: str, cls: type, has_label: bool) -> PluginEntry:
        """Returns the entry of a class that was passed from Python, creating it if necessary.

        The entry is named after the class, never after a label: a task's name seeds its random operator, and
        relabeling a task must not change its measurements. If `has_label` is true, the caller supplies a
        unique label. The name may then be a duplicate, and the entry is not added to `entries`.
        """
        for entry in self.get_available_entries(kind).values():
            if entry.target is cls:
                return entry
        kebab_case_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower().strip("_")
        entry = PluginEntry(kind, kebab_case_name, cls, "Python")
        if has_label:
            entry.check_target()
        else:
            self._add_entry(entry)
        return entry


def check_name(kind: str, name: object) -> None:
    """Raises `UsageError` for a name that conflicts with the syntax of lists, labels and `--set`."""
    if not isinstance(name, str) or name.strip().lower() in ("", "all") or re.search(r"[,\[\]\n]", name):
        raise UsageError(
            f"Invalid {kind} name {name!r}: expected a non-empty string other than 'all', without commas, "
            "square brackets or newlines."
        )
