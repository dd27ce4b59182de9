"""Format versions, and values for the fields that are missing from the results of an earlier release."""

from pathlib import Path

from bench.store.records import CellRecord, StoredRequest
from bench.utils.errors import UsageError

RUN_FORMAT = 1
"""The format version that `bench run` writes: one JSON file per record and per run's cell list."""
SNAPSHOT_FORMAT = 2
"""The format version that `bench save` and `bench baseline` write: one JSON Lines file for each suite."""


def check_format(path: Path, version: int, max_version: int) -> None:
    if version > max_version:
        raise UsageError(
            f"'{path}' has format {version}, but this bench reads only up to {max_version}. Upgrade bench."
        )


def migrate_request(request: StoredRequest) -> StoredRequest:
    """Sets the score that ranks methods in the `sci` suite, which release 0.1.0 did not store."""
    if request.suite == "sci" and "primary_metric" not in request.model_fields_set:
        request.primary_metric = "psnr_frames"
    return request


def migrate_record(record: CellRecord) -> CellRecord:
    """Marks the `sci` records of release 0.1.0, in which a method always received all snapshots at once.

    `sci` is snapshot compressive imaging, where a snapshot is the sum of several masked frames.
    """
    if record.identity.task.plugin == "sci" and "task_note" not in record.model_fields_set:
        record.task_params["joint_snapshots"] = True
        record.task_note = (
            "All snapshots are reconstructed jointly (joint_snapshots=true), and times are per clip. "
            "Published methods reconstruct one snapshot at a time."
        )
    return record
