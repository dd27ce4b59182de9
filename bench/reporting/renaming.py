"""`--rename OLD=NEW`: the names that a report shows for methods, tasks, videos and data sets.

A `Row` is one cell and, if it has run, its record.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bench.reporting.published.matching import PublishedMethod
from bench.store.rows import Row
from bench.utils.errors import UsageError
from bench.utils.labels import parse_label
from bench.utils.names import resolve_name

Renames = Mapping[str, str] | str | Iterable[str] | None
"""New names by old name, or texts of the form `OLD=NEW`."""
_LABEL_FIELDS = ("method", "task", "video", "dataset")


class Renamer:
    """Replaces labels. Renaming `joint` to `Ours` also changes `joint[steps=10]` to `Ours[steps=10]`."""

    def __init__(self, renames: Renames, rows: Sequence[Row], other_names: Iterable[str] = ()) -> None:
        """Raises `UsageError` unless each old name is in `rows` or `other_names`."""
        if isinstance(renames, Mapping):
            pairs = list(renames.items())
        else:
            pairs = list(map(_split_rename, [renames] if isinstance(renames, str) else renames or ()))
        labels = [label for field in _LABEL_FIELDS for label in _list_labels(rows, field)] if pairs else []
        choices = [*(name for label in labels for name in (parse_label(label).name, label)), *other_names]
        self.new_names = {resolve_name("name in --rename", old, choices): new for old, new in pairs}

    def rename_label(self, label: str) -> str:
        parsed = parse_label(label)
        if label not in self.new_names and parsed.name in self.new_names:
            return str(replace(parsed, name=self.new_names[parsed.name]))
        return self.new_names.get(label, label)

    def rename_rows(self, rows: list[Row]) -> list[Row]:
        if not self.new_names:
            return rows
        new_labels = {field: self._map_labels(_list_labels(rows, field)) for field in _LABEL_FIELDS}

        def rename_row(row: Row) -> Row:
            entry = row.request_entry
            update = {field: labels.get(getattr(entry, field)) for field, labels in new_labels.items()}
            return replace(row, request_entry=entry.model_copy(update=update))

        return list(map(rename_row, rows))

    def rename_published(self, methods: Sequence[PublishedMethod]) -> list[PublishedMethod]:
        names = self._map_labels(dict.fromkeys(method.name for method in methods))
        return [
            PublishedMethod(
                names[method.name],
                self.rename_label(method.task),
                {self.rename_label(video): entry for video, entry in method.by_video.items()},
                {frozenset(map(self.rename_label, key)): entry for key, entry in method.by_dataset.items()},
            )
            for method in methods
        ]

    def _map_labels(self, labels: Iterable[str]) -> dict[str, str]:
        """Returns the new label of each of `labels`. Equal new labels would merge results, so they raise."""
        old_labels: dict[str, str] = {}
        for label in labels:
            new_label = self.rename_label(label)
            if (other := old_labels.setdefault(new_label, label)) != label:
                raise UsageError(f"--rename gives '{other}' and '{label}' the same name, '{new_label}'.")
        return {old: new for new, old in old_labels.items()}


def _list_labels(rows: Sequence[Row], field: str) -> list[str]:
    return list(filter(None, dict.fromkeys(getattr(row.request_entry, field) for row in rows)))


def _split_rename(text: str) -> tuple[str, str]:
    """Splits `OLD=NEW` at the first `=` outside brackets, since OLD may be `joint[steps=10]`."""
    for match in re.finditer("=", text):
        old, new = text[: match.start()].strip(), text[match.end() :].strip()
        if old.count("[") <= old.count("]") and old and new:
            return old, new
    raise UsageError(f"Expected --rename OLD=NEW, got '{text}'.")
