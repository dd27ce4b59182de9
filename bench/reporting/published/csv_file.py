"""Reads a CSV file of published results, in the encodings and dialects that spreadsheets write."""

import codecs
import csv
import io
import re
from dataclasses import dataclass
from decimal import Decimal
from os import PathLike

from bench.core.columns import READING_COLUMNS, SCORE_COLUMNS
from bench.utils.errors import UsageError
from bench.utils.names import normalize_name
from bench.utils.paths import expand_home

MAX_FILE_BYTES = 1_000_000
_TEXT_COLUMNS = ("method", "task", "video", "dataset", "source", "note")
_NUMERIC_COLUMNS = (*SCORE_COLUMNS, *READING_COLUMNS, "steps", "parameters")
_EMPTY_VALUES = ("", "-", "--", "–", "—", "n/a", "na", "nan")
_NUMBER_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"


@dataclass(frozen=True, kw_only=True)
class PublishedEntry:
    """One line of the file: a method's results on one video, or their means over one data set."""

    line_number: int
    method: str
    task: str
    video: str
    dataset: str
    """Ignored unless `video` is empty."""
    source: str
    note: str
    values: dict[str, Decimal]
    """The value of each numeric column, with the digits that the file has. Keys are normalized names."""

    def get_value(self, column: str) -> Decimal | None:
        return self.values.get(normalize_name(column))


def read_published_file(path: str | PathLike[str]) -> str:
    """Returns the text of the CSV file `path`. Raises `UsageError` unless `parse_entries` accepts it."""
    try:
        with expand_home(path).open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the published results '{path}': {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"The published results '{path}' exceed the limit of {MAX_FILE_BYTES:,} bytes.")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"The published results '{path}' are a spreadsheet. Save them as CSV.")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        text = content.decode("cp1252", errors="replace")  # Excel's default on Windows
    parse_entries(text, f"'{path}'")
    return text


def parse_entries(text: str, file_name: str) -> list[PublishedEntry]:
    """Parses CSV `text`, delimited by commas, semicolons or tabs. Errors mention `file_name`."""
    lines, has_decimal_comma = _split_lines(text, file_name)
    # `PSNR (dB)` is the column `psnr`.
    titles = lines.pop(min(lines))
    header = [re.sub(r"\s+|-", "_", re.sub(r"\s*\(.*\)$", "", title).lower()) for title in titles]
    header = ["dataset" if name == "data_set" else name for name in header]
    if not {"method", "task", "source"} <= set(header) or {"video", "dataset"}.isdisjoint(header):
        raise UsageError(
            f"{file_name} needs the columns method, task, video (or dataset) and source, and one for each "
            f"metric, such as psnr. Its columns are: {', '.join(titles)}."
        )
    if duplicates := {name for name in header if name and header.count(name) > 1}:
        raise UsageError(f"{file_name} has two columns named '{min(duplicates)}'.")
    entries: dict[tuple[str, ...], PublishedEntry] = {}
    for line_number, fields in lines.items():
        location = f"Line {line_number} of {file_name}"
        if any(fields[len(header) :]):
            raise UsageError(f"{location} has more fields than the header. Quote a field that has a comma.")
        row = dict(zip(header, fields, strict=False))
        texts = {name: row.pop(name, "") for name in _TEXT_COLUMNS}
        required = {name: texts[name] for name in ("method", "task", "source")}
        for name, value in (required | {"video or dataset": texts["video"] or texts["dataset"]}).items():
            if not value:
                raise UsageError(f"{location} has no {name}.")
        entry = PublishedEntry(
            line_number=line_number, values=_parse_numbers(row, has_decimal_comma, location), **texts
        )
        key = entry.method, *map(normalize_name, (entry.task, entry.video or entry.dataset))
        if (first := entries.setdefault(key, entry)) is not entry:
            raise UsageError(
                f"{location} repeats {' / '.join(key)} of line {first.line_number}. To quote two sources "
                "for one method, use two method names."
            )
    if not any(entry.values for entry in entries.values()):
        raise UsageError(f"{file_name} contains no numbers. Add a column for each metric, such as psnr.")
    return list(entries.values())


def _split_lines(text: str, file_name: str) -> tuple[dict[int, list[str]], bool]:
    """Returns the fields of each non-empty line by line number, and whether a comma can be a decimal mark."""
    text = re.sub(r"^sep=.", "", text)  # Excel's declaration of the delimiter
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        lines = [(reader.line_num, [field.strip() for field in fields]) for fields in reader]
    except csv.Error as error:
        raise UsageError(f"Line {reader.line_num} of {file_name} is not valid CSV: {error}.") from error
    fields_by_line = {line_number: fields for line_number, fields in lines if any(fields)}
    if not fields_by_line:
        raise UsageError(f"{file_name} is empty.")
    # In a file that has decimal points, a comma in a number would be a thousands separator.
    has_decimal_point = any(re.fullmatch(r"[0-9]*\.[0-9]+", field) for _, line in lines for field in line)
    return fields_by_line, delimiter != "," and not has_decimal_point


def _parse_numbers(row: dict[str, str], has_decimal_comma: bool, location: str) -> dict[str, Decimal]:
    """Returns the numbers in `row`. Text is an error in a built-in column, and is ignored in others."""
    numbers = {}
    for column, field in row.items():
        text = field.replace(",", ".") if has_decimal_comma else field
        if column and re.fullmatch(_NUMBER_PATTERN, text):
            numbers[normalize_name(column)] = Decimal(text)
        elif field.lower() not in _EMPTY_VALUES and column in _NUMERIC_COLUMNS:
            raise UsageError(f"{location}: expected a number for {column}, got '{field}'.")
    return numbers
