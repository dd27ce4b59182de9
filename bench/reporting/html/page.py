"""Renders the report as one self-contained HTML file.

A `Row` is one cell and, if it has run, its record.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from bench.reporting import notes
from bench.reporting.escaping import format_note
from bench.reporting.figures import palette, scenes, similarity, sweeps, time_charts
from bench.reporting.html import galleries, player
from bench.reporting.selection import Selection
from bench.reporting.tables.model import Table, TableCell
from bench.reporting.tables.overview import make_leaderboard, make_resource_tables
from bench.reporting.tables.standard import make_standard_tables
from bench.store.records import CellKey
from bench.store.rows import Row
from bench.utils.grouping import group_by, group_pairs
from bench.utils.labels import parse_label
from bench.utils.text import strip_control_characters


def render_page(selection: Selection, layout: str, history: Sequence[Table]) -> str:
    """Returns the page. `layout` is the value of `--columns`, and `history` follows the other tables."""
    rows = selection.rows
    records = [row.record for row in rows if row.record]
    dates = sorted({record.time[:10] for record in records})
    script = _read_asset("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_sanitize_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "data_url": _make_data_url,
        "bar_widths": _compute_bar_widths,
        "note": _format_html_note,
    }
    return environment.from_string(_read_asset("page.html")).render(
        style=Markup(_read_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        suites=notes.format_list((row.request_entry.suite for row in rows), 5),
        label_counts={field: len({getattr(row.key, field) for row in rows}) for field in CellKey._fields},
        has_multiple_seeds=notes.has_multiple_seeds(rows),
        status_counts=Counter(row.status for row in rows),
        date_range=" to ".join(dict.fromkeys(dates[:1] + dates[-1:])),
        commits=notes.format_list((record.commit for record in records if record.commit), 12),
        settings=notes.format_settings(rows),
        leaderboard=make_leaderboard(selection),
        tables=[*make_standard_tables(selection, layout), *make_resource_tables(selection), *history],
        clips=galleries.make_clip_gallery(scenes.find_scenes(rows, selection.ranking_metric)),
        error_colors=", ".join(f"#{color.tobytes().hex()}" for color in player.ERROR_COLORS),
        pareto=galleries.make_chart_gallery(time_charts.make_pareto_charts(selection)),
        convergence=galleries.make_chart_gallery(time_charts.make_convergence_charts(selection)),
        sweeps=galleries.make_chart_gallery(sweeps.make_sweep_charts(selection)),
        similarities=galleries.make_similarity_gallery(similarity.find_scenes_with_codes(selection)),
        failures=sorted(
            notes.summarize_failures(rows), key=lambda failure: failure.status not in ("failed", "timeout")
        ),
        methods=_summarize_methods(rows),
        get_color=palette.get_color,
        environments=_summarize_environments(rows),
    )


def _read_asset(name: str) -> str:
    return (resources.files("bench.reporting.html") / "assets" / name).read_text("utf-8")


def _sanitize_value(value: Any) -> Any:
    """Removes control characters from plain strings. `Markup`, a subclass of `str`, is left unchanged."""
    return strip_control_characters(value) if type(value) is str else value


def _format_html_note(note: str) -> Markup:
    return Markup(format_note(note, escape, Markup("<code>{}</code>").format))


def _make_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _compute_bar_widths(cells: list[TableCell]) -> list[int]:
    """Returns each cell's value as a percentage of the largest."""
    values = [max(cell.value or 0, 0) for cell in cells]
    largest = max(values) or 1
    return [round(100 * value / largest) for value in values]


class MethodSummary(NamedTuple):
    name: str
    description: str
    """The first paragraph of the method's docstring at the time of its run."""
    parameter_sets: dict[str, str]
    """For each distinct set of parameters, the labels and tasks that used it."""


def _summarize_methods(rows: list[Row]) -> list[MethodSummary]:
    """Returns one summary for each method name, which covers all labels of its sweeps."""
    summaries = []
    for name, group in group_by(rows, lambda row: parse_label(row.key.method).name).items():
        records = [row.record for row in group if row.record]
        description = next((record.about for record in reversed(records) if record.about), "")
        plugins = notes.format_list(record.identity.method.plugin for record in records)
        if plugins not in ("", name) and not any(row.is_imported for row in group):
            description = f"A configuration of {plugins}. {description}"
        tasks = {row.key.task for row in group}
        usages = group_pairs((notes.format_params(row.record.params), row) for row in group if row.record)
        parameter_sets = {params: _format_usage(usage, tasks) for params, usage in usages.items() if params}
        summaries.append(MethodSummary(name, description, parameter_sets))
    return summaries


def _format_usage(rows: list[Row], all_tasks: set[str]) -> str:
    labels = notes.format_list((row.key.method for row in rows), 6)
    tasks = [row.key.task for row in rows]
    return labels if set(tasks) == all_tasks else f"{labels} on {notes.format_list(tasks, 6)}"


def _summarize_environments(rows: list[Row]) -> list[dict[str, str]]:
    """Returns each distinct combination of hardware, precision and versions, with its number of cells."""
    counts = Counter(
        (
            ("Hardware", row.hardware),
            (
                "Machine",
                f"{record.machine.cores} cores, {record.machine.memory_gb} GB, {record.machine.system}",
            ),
            ("Device", f"{record.identity.device}, {row.precision}"),
            ("Versions", notes.format_list(f"{name} {version}" for name, version in record.versions.items())),
        )
        for row in rows
        if (record := row.record) and not row.is_imported
    )
    return [dict(fields) | {"Cells": f"{count:,}"} for fields, count in counts.items()]
