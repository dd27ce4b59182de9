"""Gives a video of a data set the same label in all runs.

A run labels a video `tractor`, or `DAVIS/tractor` if another of its videos has that name. Adding a data set
can thus relabel a video, which a mean would then count twice.
"""

from dataclasses import replace

from bench.store.rows import Row
from bench.utils.grouping import group_pairs


def unify_video_labels(rows: list[Row]) -> list[Row]:
    """Returns `rows`, in which each video of a data set has the longest of its labels."""
    labels = group_pairs((_get_video_id(row), row.key.video) for row in rows if row.request_entry.dataset)
    longest_labels = {video_id: max(group, key=len) for video_id, group in labels.items()}

    def relabel_row(row: Row) -> Row:
        label = longest_labels.get(_get_video_id(row), row.key.video)
        if label == row.key.video:
            return row
        return replace(row, request_entry=row.request_entry.model_copy(update={"video": label}))

    return list(map(relabel_row, rows)) if labels else rows


def _get_video_id(row: Row) -> tuple[str | None, str, str]:
    """Returns the data set, the hash of the pixels, and the label without its directories and suffix."""
    name, bracket, settings = row.key.video.partition("[")
    stem = name.rpartition("/")[2].partition(".")[0]
    return row.request_entry.dataset, row.request_entry.pixels, stem + bracket + settings
