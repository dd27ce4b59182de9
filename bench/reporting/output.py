"""`bench.report` and `bench.export`."""

import csv
import io
from pathlib import Path

from bench.core.columns import COLUMNS
from bench.reporting import notes
from bench.reporting.escaping import escape_csv_field
from bench.reporting.history import make_history_tables
from bench.reporting.published.matching import PublishedFiles
from bench.reporting.renaming import Renames
from bench.reporting.selection import NameFilter, Selection, select_results
from bench.reporting.tables.columns import LAYOUTS
from bench.reporting.tables.latex import render_bare_latex
from bench.reporting.tables.render import RENDERERS, render_terminal
from bench.reporting.tables.standard import make_standard_tables
from bench.store.result_store import Directory
from bench.store.results import Results, load
from bench.utils.atomic_write import write_text
from bench.utils.errors import UsageError
from bench.utils.log import log
from bench.utils.names import resolve_name


def render_results(results: Results) -> str:
    """Returns the terminal tables that `bench run` prints when it finishes."""
    selection = select_results(results)
    return render_terminal(make_standard_tables(selection), _describe_failures(selection))


def _describe_failures(selection: Selection) -> list[str]:
    return [str(summary) for summary in notes.summarize_failures(selection.rows)]


def _warn_of_missing_published_metric(selection: Selection) -> None:
    """Explains absent published rows, such as when a file has `psnr` and the table shows `psnr_frames`."""
    column = selection.ranking_metric.column
    entries = [entry for method in selection.published for entry in method.entries]
    if entries and all(entry.get_value(column) is None for entry in entries):
        log.warning("The published results have no value of %s. --metrics selects another metric.", column)


def report(
    *directories: Directory,
    format: str = "table",
    output: Directory | None = None,
    methods: NameFilter = None,
    tasks: NameFilter = None,
    videos: NameFilter = None,
    metrics: NameFilter = None,
    columns: str = "videos",
    cell: NameFilter = None,
    published: PublishedFiles = None,
    rename: Renames = None,
    bare: bool = False,
) -> str:
    """Renders stored results as tables or as an HTML page.

    Args:
        *directories: One or more results directories, which are merged.
        format: `table` (plain text), `markdown`, `latex` or `html`.
        output: A file to write the report to as well.
        methods: The methods to show, in this order, as a list or a comma-separated string. A name without
            brackets also selects its labels with brackets, such as `joint[steps=10]`. Default: all.
        tasks: The tasks to show, in the same form.
        videos: The videos or data sets to show, in the same form.
        metrics: The metrics to show, one table each. Default: quality, memory and time.
        columns: The dimension that forms the columns: `videos`, `tasks`, `methods`, `metrics` or `datasets`.
        cell: The metrics to combine in each entry of a single table, such as `psnr_frames,ssim` for
            `32.40, 0.968`. `metrics` then names the columns that follow the mean. Default: `seconds`.
        published: One or more CSV files of published results to quote, or `none`. Default: the suite's.
        rename: The name to show for each method, task, video or data set, as a dictionary or as texts of
            the form `OLD=NEW`. All other arguments take the old names.
        bare: Whether LaTeX output is the `tabular` environment alone.

    Returns:
        The text of the report.
    """
    format = resolve_name("format", format, [*RENDERERS, "html"])
    layout = resolve_name("value of --columns", columns, LAYOUTS)
    if bare and format != "latex":
        raise UsageError("--bare requires --format latex.")
    selection = select_results(
        load(*directories), methods, tasks, videos, metrics, cell=cell, published=published, rename=rename
    )
    _warn_of_missing_published_metric(selection)
    is_filtered = bare or any(names is not None for names in (methods, tasks, videos, metrics, cell, rename))
    history = [] if is_filtered else make_history_tables(directories, selection.ranking_metric)
    if format == "html":
        from bench.reporting.html.page import render_page  # imports matplotlib, which is slow

        text = render_page(selection, layout, history)
    else:
        render = render_bare_latex if bare else RENDERERS[format]
        tables = [*make_standard_tables(selection, layout, main_only=bare), *history]
        text = render(tables, _describe_failures(selection))
    if output is not None:
        write_text(Path(output), text)
    return text


def export(*directories: Directory, output: Directory | None = None) -> str:
    """Returns the merged results of `directories` as CSV text, with one row for each cell that has run.

    If `output` is given, the text is also written to that file.
    """
    results = load(*directories)
    rows = results.to_dicts()
    if missing_count := len(results.cells) - len(rows):
        log.warning(
            "%d of the %d requested cells have not run, and have no row.", missing_count, len(results.cells)
        )
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_csv_field, rows[0] if rows else COLUMNS))
    writer.writerows(map(escape_csv_field, row.values()) for row in rows)
    if output is not None:
        write_text(Path(output), stream.getvalue())
    return stream.getvalue()
