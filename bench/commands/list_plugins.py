"""`bench.plugins`: descriptions of the registered plugins and their parameters."""

import ast
import inspect
import textwrap
import tokenize
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from bench.discovery.parameters import WINDOW_PARAMETERS, describe_type, to_json_value
from bench.discovery.registry import PluginEntry, PluginSources, Registry
from bench.planning.suite import read_suite
from bench.utils.errors import format_exception
from bench.utils.labels import format_value

_CORE_PARAMETER_DESCRIPTIONS = {
    "method": {"init_seed": "Seed of the method's random generators. It does not affect the measurements."},
    "task": {
        "snr": "Signal-to-noise ratio of the measurements in dB, with Gaussian noise; none adds no noise.",
        "sigma": "Standard deviation of Gaussian noise on a [0, 1] scale, such as 25/255. It replaces snr.",
        "photons": "Poisson noise, as the expected number of photons for a white pixel.",
        "bits": "Quantization of the measurements to this many bits.",
    },
}
"""The parameters that bench adds to every method or task, which have no field docstring."""


def plugins(files: PluginSources = ()) -> list[dict[str, Any]]:
    """Describes every registered method, task, video, metric, suite and download.

    Args:
        files: Plugin files, or objects with hooks, to load in addition to the installed plugins.

    Returns:
        One dictionary for each plugin, with the keys `kind`, `name`, `origin` (its package or file),
        `summary` and `parameters`. `parameters` maps each name to the strings `default`, `accepts` (the valid
        values) and `description` (the field's docstring, or "" if it has none). A plugin that failed to load
        has the kind `broken`, and its error as the summary.
    """
    registry = Registry(files)
    descriptions, failures = [], [(failure.origin, failure.cause) for failure in registry.load_failures]
    for entries in map(registry.get_available_entries, registry.entries):
        for entry in entries.values():
            try:
                descriptions.append(_describe_entry(entry, registry))
            except Exception as error:
                failures.append((entry.origin, f"The {entry.kind} '{entry.name}': {format_exception(error)}"))
    return descriptions + [
        {"kind": "broken", "name": origin, "origin": origin, "summary": cause, "parameters": {}}
        for origin, cause in failures
    ]


def _describe_entry(entry: PluginEntry, registry: Registry) -> dict[str, Any]:
    parameters = {}
    if entry.kind == "suite":
        summary = read_suite(entry.name, registry).description
    elif entry.is_download:
        fetch_note = "" if entry.target.location.exists() else f" Needs `bench data fetch {entry.name}`."
        summary = (entry.target.summary + fetch_note).strip()
    else:
        summary, parameters = entry.summary, _describe_parameters(entry)
    return {
        "kind": entry.kind,
        "name": entry.name,
        "origin": entry.origin,
        "summary": summary,
        "parameters": parameters,
    }


def _describe_parameters(entry: PluginEntry) -> dict[str, dict[str, str]]:
    docstrings = dict(_CORE_PARAMETER_DESCRIPTIONS.get(entry.kind, {}))
    # A subclass that redeclares a field without a docstring inherits the docstring.
    for cls in reversed(entry.target.__mro__):
        docstrings |= _read_field_docstrings(cls)
    search_space = getattr(entry.target, "search_space", None)
    for name, values in search_space.items() if isinstance(search_space, Mapping) else ():
        docstrings[name] = f"{docstrings.get(name, '')} Search space: {values!r}.".lstrip()
    return {
        name: {
            "default": "required"
            if parameter.is_required
            else format_value(to_json_value(parameter.default)),
            "accepts": describe_type(parameter.annotation),
            "description": docstrings.get(name, ""),
        }
        for name, parameter in entry.parameters.items()
        if entry.kind != "video" or name not in WINDOW_PARAMETERS
    }


def _read_field_docstrings(cls: type) -> dict[str, str]:
    """Returns the string literal below each field in the body of `cls`, or {} if it has no source."""
    try:
        # The `if` block accepts the source of a nested class at any indentation.
        tree = ast.parse("if True:\n" + textwrap.indent(inspect.getsource(cls), " "))
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):
        return {}
    bodies = (
        node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == cls.__name__
    )
    docstrings = {}
    for statements in pairwise(next(bodies, [])):
        match statements:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = " ".join(text.split())
    return docstrings
