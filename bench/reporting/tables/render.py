"""Renders tables as terminal text or Markdown, and lists the renderers of all text formats.

Each renderer takes the `tables`, and `failure_notes` on the benchmark cells that failed or did not run,
which follow the last table.
"""

import textwrap
from collections.abc import Callable, Iterable, Sequence

from tabulate import tabulate

from bench.reporting.escaping import escape_markdown, format_markdown_note
from bench.reporting.tables.latex import render_latex
from bench.reporting.tables.model import Table
from bench.utils.text import strip_control_characters

_TERMINAL_WRAPPER = textwrap.TextWrapper(width=110, subsequent_indent="  ", break_on_hyphens=False)


def render_terminal(tables: Sequence[Table], failure_notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        has_best = any(part.is_best for row in table.rows for cell in row for part in cell.get_parts())
        title = strip_control_characters(table.title) + ("; * marks the best" if has_best else "")
        grid = _format_grid(table, "simple", strip_control_characters, best_template="*{}")
        blocks.append("\n\n".join(filter(None, [title, grid, _wrap_notes(table.notes)])))
    return "\n\n\n".join(filter(None, [*blocks, _wrap_notes(failure_notes)])) + "\n"


def render_markdown(tables: Sequence[Table], failure_notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        grid = _format_grid(table, "pipe", escape_markdown, best_template="**{}**")
        blocks += [f"### {escape_markdown(table.title)}", grid, *map(format_markdown_note, table.notes)]
    blocks.append("\n".join(f"- {format_markdown_note(note)}" for note in failure_notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _wrap_notes(notes: Iterable[str]) -> str:
    return "\n".join(_TERMINAL_WRAPPER.fill(strip_control_characters(note)) for note in notes)


def _format_grid(table: Table, table_format: str, escape: Callable[[str], str], best_template: str) -> str:
    """Returns the header and rows of `table` in the `tabulate` format `table_format`.

    `escape` is applied to every text, and `best_template`, such as `**{}**`, to each cell that `is_best`.
    """
    rows = [[cell.format_text(escape, best_template) for cell in row] for row in table.rows]
    if not rows:
        return ""
    return tabulate(
        rows,
        headers=[escape(title) for title in table.header],
        tablefmt=table_format,
        disable_numparse=True,
        colalign=[
            "left" if index < table.label_column_count else "right" for index in range(len(table.header))
        ],
    )


RENDERERS = {"table": render_terminal, "markdown": render_markdown, "latex": render_latex}
