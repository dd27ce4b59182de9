"""Renders tables as LaTeX, in booktabs style."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby

from bench.reporting.escaping import escape_latex, format_latex_note
from bench.reporting.tables.model import Table, TableCell

MAX_ROWS = 36
MAX_VALUE_COLUMNS = 12
"""A table with more rows or value columns is split into several `table*` environments to fit on a page."""
TABLES_PER_CLEARPAGE = 10
"""LaTeX fails with "Too many unprocessed floats" unless `\\clearpage` regularly outputs the queued tables."""
_PREAMBLE = r"% Needs \usepackage{booktabs}. With graphicx too, a table wider than the text is scaled to fit."
_SCALE_TO_LINE_WIDTH = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)
"""Typesets box 0, which holds the tabular, scaled down to the line width if graphicx is loaded."""
_WRAPPER = textwrap.TextWrapper(1000, break_long_words=False, break_on_hyphens=False)
"""Wraps notes at 1000 characters, because TeX rejects an input line that exceeds its buffer."""

_IndexedRow = tuple[int, list[TableCell]]
"""A row with the index of its group."""


def render_latex(tables: Sequence[Table], failure_notes: Sequence[str]) -> str:
    """Returns one or more `table*` environments for each table.

    `failure_notes` are written as LaTeX comments, because the table cells already show each failure's status.
    """
    environments = []
    label_counts: Counter[str] = Counter()
    for table in tables:
        label = "tab:" + re.sub(r"[^a-z0-9]+", "-", (table.name or table.title).lower()).strip("-")
        for index, tabular in enumerate(_split_into_tabulars(table)):
            label_counts[label] += 1
            suffix = f":{label_counts[label]}" if label_counts[label] > 1 else ""
            environments.append(
                _format_environment(table, tabular, label + suffix, is_continuation=index > 0)
            )
    body = "\n\n\\clearpage\n\n".join(
        "\n\n".join(batch) for batch in batched(environments, TABLES_PER_CLEARPAGE)
    )
    return "\n\n".join([_PREAMBLE, body, *map(_format_comment, failure_notes)]) + "\n"


def render_bare_latex(tables: Sequence[Table], failure_notes: Sequence[str]) -> str:
    """Returns one `tabular` for each table, however large, followed by its caption and notes as comments."""
    blocks = []
    for table in tables:
        value_indices = range(table.label_column_count, len(table.header))
        comments = map(_format_comment, [_format_caption(table), *table.notes])
        blocks.append("\n".join([_format_tabular(table, _index_rows(table), value_indices), *comments]))
    # A blank line would end the paragraph, which `\resizebox{..}{!}{\input{..}}` does not allow.
    return "\n".join(["\n\n".join(blocks), *map(_format_comment, failure_notes)]) + "\n"


def _format_comment(note: str) -> str:
    return textwrap.indent(_WRAPPER.fill(format_latex_note(note)), "% ")


def _format_caption(table: Table) -> str:
    """Returns the title, with the label of the only row group, since that column is then omitted."""
    has_one_group = len(table.row_groups) == 1
    return table.title + (f". {table.header[0]}: {table.rows[0][0].text}" if has_one_group else "")


def _format_environment(table: Table, tabular: str, label: str, is_continuation: bool) -> str:
    """Wraps `tabular` in a `table*` with a caption. Only the first part of a split table has the notes."""
    caption = escape_latex(_format_caption(table)) + (" (continued)." if is_continuation else ".")
    if any(part.is_second_best for row in table.rows for cell in row for part in cell.get_parts()):
        caption += " The best measured value is bold, and the second best underlined."
    lines = [r"\begin{table*}", r"\centering\small", rf"\caption{{{caption}}}", rf"\label{{{label}}}"]
    lines += [r"\smallskip", r"\sbox0{%", tabular, "}", _SCALE_TO_LINE_WIDTH]
    if table.notes and not is_continuation:
        notes = [_WRAPPER.fill(format_latex_note(note)) for note in table.notes]
        lines += [r"\par\smallskip\parbox{\linewidth}{\footnotesize\raggedright", *notes, "}"]
    return "\n".join([*lines, r"\end{table*}"])


def _index_rows(table: Table) -> list[_IndexedRow]:
    return [(group_index, row) for group_index, group in enumerate(table.row_groups) for row in group]


def _split_into_tabulars(table: Table) -> Iterator[str]:
    """Yields `table` as `tabular` environments that fit a page, each with the header and label columns."""
    rows = _index_rows(table)
    for value_indices in batched(range(table.label_column_count, len(table.header)), MAX_VALUE_COLUMNS):
        for batch in batched(rows, MAX_ROWS):
            yield _format_tabular(table, batch, value_indices)


def _format_tabular(table: Table, rows: Iterable[_IndexedRow], value_indices: Sequence[int]) -> str:
    """The first column names each row group once. It is omitted if `table` has only one group."""
    label_indices = range(1 if len(table.row_groups) == 1 else 0, table.label_column_count)
    indices = [*label_indices, *value_indices]
    alignment = "l" * len(label_indices) + "r" * len(value_indices)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines.append(_format_row(TableCell(table.header[index]) for index in indices))
    for _, group in groupby(rows, key=lambda indexed_row: indexed_row[0]):
        lines.append(r"\midrule")
        for row_index, (_, row) in enumerate(group):
            cells = [TableCell(""), *row[1:]] if row_index else row
            lines.append(_format_row(cells[index] for index in indices))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}%"])


def _format_row(cells: Iterable[TableCell]) -> str:
    texts = (cell.format_text(escape_latex, r"\textbf{{{}}}", r"\underline{{{}}}") for cell in cells)
    return " & ".join(texts) + r" \\"
