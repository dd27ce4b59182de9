"""Snapshots: one suite's scores and metadata, without frames or measurements, as JSON Lines for git.

The first line is a header. Each further line is one cell: its request entry (labels, seed and hashes) and, if
it has run, its record. The lines are sorted by label, so that an update changes only the lines of the cells
that it affects.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.store.migrations import SNAPSHOT_FORMAT, check_format
from bench.store.records import INHERITED_FIELDS, CellKey, CellRecord, RequestEntry, StoredRequest
from bench.utils.errors import UsageError

SNAPSHOT_SUFFIX = ".results.jsonl"
_GRID_AXES = ("seed", "video", "task", "method")
"""The order of a run's loops, outermost first."""

SnapshotCell = tuple[RequestEntry, CellRecord | None]


def format_snapshot(cells: Sequence[SnapshotCell]) -> str:
    """Returns the text of a snapshot.

    The lines are sorted, so the header stores the original order of the labels in `cells`, which tables
    follow.
    """
    entries = [entry for entry, _ in cells]
    newest = max(entries, key=lambda entry: entry.time)
    header = {"format": SNAPSHOT_FORMAT} | {name: getattr(newest, name) for name in INHERITED_FIELDS}
    header["published"] = max(entries, key=lambda entry: (entry.published is not None, entry.time)).published
    if not header["published"]:
        del header["published"]
    header["order"] = {
        axis: list(dict.fromkeys(getattr(entry, axis) for entry in entries)) for axis in CellKey._fields
    }
    lines = [header, *(_serialize_cell(*cell) for cell in sorted(cells, key=lambda cell: cell[0].key))]
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines)


def _serialize_cell(entry: RequestEntry, record: CellRecord | None) -> dict[str, Any]:
    if record is None:
        return entry.key._asdict()
    content: dict[str, Any] = record.to_dict() | {"arrays": {}, "extra_arrays": []}
    for module in content.get("imports", ()):
        module.pop("path", None)  # it may contain a user name
    # `bench.load` resolves duplicate cells by `time`. If the cell inherited the header's `time`, saving any
    # other cell would make it appear newer. Nor may it inherit published results that do not apply to it.
    own_fields = {"time", "published"} if entry.published is None else {"time"}
    return entry.model_dump(exclude_unset=True, exclude={*INHERITED_FIELDS} - own_fields) | {
        "record": content
    }


def read_snapshot(path: Path) -> tuple[StoredRequest, list[CellRecord]]:
    """Returns the request (the list of cells) and the records in a snapshot file.

    Raises:
        UsageError: If a line is invalid. Skipping it would delete its cell at the next save.
    """
    entries, records, line_number = [], [], 1
    try:
        header_text, *cell_texts = path.read_text("utf-8-sig").split("\n")
        header = json.loads(header_text)
        check_format(path, header.pop("format"), SNAPSHOT_FORMAT)
        order = {
            axis: {label: index for index, label in enumerate(labels)}
            for axis, labels in header.pop("order").items()
        }
        request = StoredRequest(**header, cells=[])
        for line_number, text in enumerate(cell_texts, 2):  # noqa: B007
            if text.strip():
                line = json.loads(text)
                if "record" in line:
                    records.append(CellRecord.model_validate(line.pop("record")))
                entries.append(RequestEntry.model_validate(line))
        request.cells = sorted(
            entries, key=lambda entry: [order[axis].get(getattr(entry, axis), -1) for axis in _GRID_AXES]
        )
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"Line {line_number} of '{path}' is invalid. Restore the file, or resolve its merge conflict."
        ) from error
    return request, records
