"""A table, independent of its output format."""

from collections.abc import Callable
from dataclasses import dataclass

NO_VALUE = "–"


@dataclass(frozen=True)
class TableCell:
    text: str
    is_best: bool = False
    value: float | None = None
    """The number that the HTML page sorts by."""
    higher_is_better: bool | None = None
    is_second_best: bool = False
    parts: tuple["TableCell", ...] = ()
    """The value of each metric in an entry such as `32.40, 0.968`. Each can be the best of its metric."""

    def get_parts(self) -> tuple["TableCell", ...]:
        return self.parts or (self,)

    def format_text(
        self, escape: Callable[[str], str], best_template: str, second_best_template: str = "{}"
    ) -> str:
        """Returns the escaped text, with templates such as `**{}**` applied to the best values."""
        if self.parts:
            return ", ".join(
                part.format_text(escape, best_template, second_best_template) for part in self.parts
            )
        if self.is_best:
            return best_template.format(escape(self.text))
        return (second_best_template if self.is_second_best else "{}").format(escape(self.text))


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    row_groups: list[list[list[TableCell]]]
    """The rows, in one group for each value of the first column."""
    notes: list[str]
    label_column_count: int = 2
    """The number of leading columns that contain labels rather than numbers."""
    name: str = ""
    """The basis of the table's LaTeX label. Default: `title`."""

    @property
    def rows(self) -> list[list[TableCell]]:
        return [row for group in self.row_groups for row in group]


Column = dict[str, TableCell]
"""A table cell for each method of one task."""
