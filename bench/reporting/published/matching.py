"""Matches the lines of published CSV files with the tasks, videos and data sets of stored results.

A `Row` is one cell and, if it has run, its record.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from os import PathLike

from bench.reporting import notes
from bench.reporting.grouping import count_dataset_videos
from bench.reporting.published.csv_file import PublishedEntry, parse_entries, read_published_file
from bench.store.rows import Row
from bench.utils.grouping import group_pairs
from bench.utils.log import log
from bench.utils.names import normalize_name
from bench.utils.text import strip_control_characters

PublishedFiles = str | PathLike[str] | Iterable[str | PathLike[str]] | None
"""CSV files. None stands for the suite's file, and `"none"` for no file."""


@dataclass(frozen=True)
class PublishedMethod:
    """The quoted results of one method on one task."""

    name: str
    task: str
    by_video: dict[str, PublishedEntry] = field(default_factory=dict)
    by_dataset: dict[frozenset[str], PublishedEntry] = field(default_factory=dict)
    """The quoted means, each under the videos of its data set."""

    @property
    def label(self) -> str:
        return f"{self.name} (published)"

    @property
    def entries(self) -> list[PublishedEntry]:
        return [*self.by_video.values(), *self.by_dataset.values()]

    @cached_property
    def decimal_counts(self) -> dict[str, int]:
        """The most decimal places in each column. A spreadsheet drops the trailing zeros of some values."""
        counts = group_pairs(
            (column, len(f"{value:f}".partition(".")[2]))
            for entry in self.entries
            for column, value in entry.values.items()
        )
        return {column: max(group) for column, group in counts.items()}

    def get_values(self, column: str, videos: Collection[str]) -> dict[str, Decimal]:
        """Returns the value of `column` for each of `videos` that has one.

        If `videos` contains all videos of a data set with a quoted mean, each of them has that mean.
        """
        entries = {video: self.by_video[video] for video in videos if video in self.by_video}
        for dataset_videos, entry in self.by_dataset.items():
            if entry.get_value(column) is not None and dataset_videos.issubset(videos):
                entries |= dict.fromkeys(dataset_videos, entry)
        values = {video: entry.get_value(column) for video, entry in entries.items()}
        return {video: value for video, value in values.items() if value is not None}


def load_published_methods(
    files: PublishedFiles, rows: Sequence[Row], metric_names: Collection[str]
) -> list[PublishedMethod]:
    """Returns the results in `files` for the tasks and videos of `rows`.

    Logs a warning for the lines that match no row, and for the numeric columns outside `metric_names`.
    """
    if files is None:
        rows = _select_rows_with_suite_file(rows)
    video_labels = {
        (normalize_name(row.key.task), normalize_name(row.key.video)): (row.key.task, row.key.video)
        for row in rows
    }
    dataset_labels = group_pairs(
        ((normalize_name(row.key.task), normalize_name(row.request_entry.dataset)), row.key)
        for row in rows
        if row.request_entry.dataset
    )
    dataset_sizes = {normalize_name(name): size for name, size in count_dataset_videos(rows).items()}
    methods: dict[tuple[str, str], PublishedMethod] = {}

    def get_method(name: str, task: str) -> PublishedMethod:
        return methods.setdefault((name, task), PublishedMethod(name, task))

    for file_name, text in _read_files(files, rows).items():
        entries, unmatched = parse_entries(text, file_name), []
        for entry in entries:
            names = normalize_name(entry.task), normalize_name(entry.video or entry.dataset)
            if entry.video and names in video_labels:
                task, video = video_labels[names]
                get_method(entry.method, task).by_video[video] = entry
            elif not entry.video and (keys := dataset_labels.get(names)):
                videos = frozenset(key.video for key in keys)
                if len(videos) == dataset_sizes.get(names[1], len(videos)):
                    get_method(entry.method, keys[0].task).by_dataset[videos] = entry
                else:
                    unmatched.append(entry)
            else:
                unmatched.append(entry)
        _warn_of_unused_content(file_name, entries, unmatched, metric_names)
    return list(methods.values())


def _select_rows_with_suite_file(rows: Sequence[Row]) -> list[Row]:
    """Returns the rows that their suite's file applies to, because no flag changed their video or task."""
    modified = {(row.key.task, row.key.video) for row in rows if row.request_entry.published is None}
    # `bench save` lists cells that no run has requested. Those have the file, even on a modified problem.
    return [
        row
        for row in rows
        if row.request_entry.published and (row.is_planned or (row.key.task, row.key.video) not in modified)
    ]


def _read_files(files: PublishedFiles, rows: Sequence[Row]) -> dict[str, str]:
    """Returns the text of each file, under its name for messages."""
    if files is None:  # a run stores the text of its suite's file, and the newest run takes precedence
        entries = sorted((row.request_entry for row in rows), key=lambda entry: entry.time)
        return {
            f"the published results of the suite '{entry.suite}'": entry.published or "" for entry in entries
        }
    paths = [files] if isinstance(files, str | PathLike) else files
    return {f"'{path}'": read_published_file(path) for path in paths if str(path) != "none"}


def _warn_of_unused_content(
    file_name: str,
    entries: Sequence[PublishedEntry],
    unmatched: Sequence[PublishedEntry],
    metric_names: Collection[str],
) -> None:
    if unmatched:
        first_lines = {(e.task, e.video or e.dataset): e.line_number for e in reversed(unmatched)}
        problems = notes.format_list(
            (f"{task} / {name} (line {number})" for (task, name), number in sorted(first_lines.items())), 6
        )
        message = (
            f"{len(unmatched)} of the {len(entries)} rows of {file_name} are not shown, because the results "
            f"have no such task with that video or whole data set: {problems}."
        )
        log.warning("%s", strip_control_characters(message))
    known_names = set(map(normalize_name, metric_names))
    if columns := notes.format_list(
        column for entry in entries for column in entry.values if column not in known_names
    ):
        message = (
            f"These columns of {file_name} are not shown: {columns}. The metrics of the results are "
            f"{', '.join(metric_names)}."
        )
        log.warning("%s", strip_control_characters(message))
