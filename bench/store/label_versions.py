"""Version numbers for labels, as in `joint #1` and `joint #2`.

One label can refer to different code, parameters or pixels in different runs. Numbering these versions gives
them separate table rows, so that no mean combines them.

A `Row` is one cell: its record, and a `request_entry` with the hashes of its method (`method_key`), task and
clip (`pixels`). The hashes are set only if a run requested the cell (`is_planned`).
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

from bench.store.rows import Row
from bench.utils.grouping import group_by

TaskVersion = tuple[str, str]
"""The hash of a task's name and parameters, and the hash of the code and files that produce its y."""


def split_label_versions(rows: list[Row]) -> list[Row]:
    """Numbers ambiguous labels (`joint #1`, `joint #2`), and clears the scores of outdated metric plugins."""
    rows = _number_versions(rows, "video", lambda row: row.request_entry.pixels)
    equivalent_tasks = _find_equivalent_tasks(rows)
    rows = _number_versions(rows, "task", lambda row: equivalent_tasks[_get_task_version(row)])
    import_versions = _assign_import_versions(rows)
    rows = _number_versions(
        rows,
        "method",
        lambda row: (row.request_entry.method_key, row.request_entry.precision, import_versions[row]),
    )
    return _exclude_constant_frames(_clear_outdated_metrics(rows))


def _exclude_constant_frames(rows: list[Row]) -> list[Row]:
    """Makes the per-frame scores of release 0.1.0, which include constant frames, comparable with newer ones.

    A newer record of the same pixels identifies the frames. `psnr_frames` is then recomputed from the stored
    MSE of each frame, and `ssim`, which is not stored by frame, is cleared.
    """
    constant_frames = {
        row.request_entry.pixels: row.record.constant_frames
        for row in rows
        if row.record and row.record.constant_frames
    }

    def rescore_row(row: Row) -> Row:
        indices = constant_frames.get(row.request_entry.pixels)
        if not indices or not row.record or row.record.constant_frames or not row.record.frame_mse:
            return row
        from bench.core.psnr import compute_mean_frame_psnr  # NumPy would slow every report's startup

        psnr_frames = compute_mean_frame_psnr(row.record.frame_mse, indices)
        scores = row.record.scores | {"psnr_frames": psnr_frames, "ssim": None}
        return replace(
            row, record=row.record.model_copy(update={"scores": scores, "constant_frames": indices})
        )

    return list(map(rescore_row, rows))


def _number_versions(rows: list[Row], kind: str, get_version: Callable[[Row], Hashable]) -> list[Row]:
    """Appends ` #N` to each `kind` label (method, task or video) on whose rows `get_version` differs."""

    def get_scope(row: Row) -> Hashable:
        # A method may have different parameters on each task.
        return getattr(row.key, kind), row.key.task if kind == "method" else None

    newest_rows = {
        scope: {
            version: max(group, key=_get_recency)
            for version, group in group_by(scope_rows, get_version).items()
        }
        for scope, scope_rows in group_by((row for row in rows if row.is_planned), get_scope).items()
    }
    notes = {
        scope: _explain_versions(kind, list(versions.values()))
        for scope, versions in newest_rows.items()
        if len(versions) > 1
    }

    def add_number(row: Row) -> Row:
        versions = list(newest_rows[get_scope(row)])
        number = versions.index(get_version(row)) + 1 if row.is_planned else len(versions)
        entry = row.request_entry.model_copy(update={kind: f"{getattr(row.key, kind)} #{number}"})
        return replace(row, request_entry=entry, version_notes=(*row.version_notes, notes[get_scope(row)]))

    return [add_number(row) if get_scope(row) in notes else row for row in rows]


def _get_recency(row: Row) -> tuple[bool, str]:
    """Returns a sort key that orders rows by request time, with rows that have a record last."""
    return row.record is not None, row.request_entry.time


def _explain_versions(kind: str, versions: list[Row]) -> str:
    """Returns a note on how the newest version differs from the others. `versions` has a row for each."""
    current = max(versions, key=lambda row: row.request_entry.time)
    differences = [
        f"from #{number} in {' and '.join(_list_differences(kind, row, current))}"
        for number, row in enumerate(versions, 1)
        if row is not current
    ]
    label = f"{getattr(current.key, kind)} #{versions.index(current) + 1}"
    return f"{label} is the current version. It differs {'; '.join(differences)}."


def _list_differences(kind: str, old: Row, new: Row) -> list[str]:
    if kind == "video":
        clips = dict.fromkeys([old.describe_clip(), new.describe_clip()])
        return [f"its pixels ({' to '.join(clips)})"]
    if not (old.record and new.record):
        return ["its source or parameters"]
    changes = getattr(old.record.identity, kind).list_changes(getattr(new.record.identity, kind), kind)
    if kind == "task":
        return changes or ["the measurements that bench simulates for it"]
    if old.request_entry.precision != new.request_entry.precision:
        changes.append(f"precision ({old.request_entry.precision} to {new.request_entry.precision})")
    return changes or ["the source of a module that it imports"]


def _get_task_version(row: Row) -> TaskVersion:
    return row.request_entry.task_key, row.request_entry.task_source


def _find_equivalent_tasks(rows: list[Row]) -> dict[TaskVersion, TaskVersion]:
    """Maps each task version to the first version that is equivalent to it, or else to itself.

    Two versions are equivalent if they have the same parameters, share at least one (clip, seed) pair, and
    give the same measurements on all shared pairs. Refactoring a task therefore does not split its results.
    """
    problems: dict[TaskVersion, dict[Hashable, Row]] = {_get_task_version(row): {} for row in rows}
    for row in rows:
        if row.record and row.record.measurement_sketch:
            problems[_get_task_version(row)][row.request_entry.pixels, row.key.seed] = row

    def is_equivalent(first: TaskVersion, second: TaskVersion) -> bool:
        shared = problems[first].keys() & problems[second].keys()
        return bool(shared) and all(
            problems[first][key].has_same_measurements(problems[second][key]) for key in shared
        )

    representatives: dict[TaskVersion, TaskVersion] = {}
    versions_by_key: dict[str, list[TaskVersion]] = defaultdict(list)
    for version in problems:
        candidates = dict.fromkeys(representatives[other] for other in versions_by_key[version[0]])
        versions_by_key[version[0]].append(version)
        representatives[version] = next(
            (other for other in candidates if is_equivalent(version, other)), version
        )
    return representatives


def _assign_import_versions(rows: list[Row]) -> dict[Row, int]:
    """Returns a number for each row, which differs between cells of a method with conflicting imports.

    Two cells conflict if they imported the same module at run time with different source digests.
    """
    versions: dict[str, list[dict[str, str]]] = defaultdict(list)
    numbers = {}
    for row in rows:
        digests = {module["name"]: module["digest"] for module in row.record.imports} if row.record else {}
        known_versions = versions[row.request_entry.method_key]
        # The two unions are equal only if the dictionaries agree on every module that they share.
        compatible = (
            index for index, other in enumerate(known_versions) if other | digests == digests | other
        )
        numbers[row] = next(compatible, len(known_versions))
        if numbers[row] == len(known_versions):
            known_versions.append({})
        known_versions[numbers[row]] |= digests
    return numbers


def _clear_outdated_metrics(rows: list[Row]) -> list[Row]:
    """Sets to None each score that was not computed by the newest version of its metric plugin."""
    records = [row.record for row in sorted(rows, key=_get_recency) if row.record]
    newest_keys = {name: info.key for record in records for name, info in record.metrics.items() if info.key}

    def clear_scores(row: Row) -> Row:
        metrics = row.record.metrics if row.record else {}
        outdated = [name for name, info in metrics.items() if info.key not in (None, newest_keys.get(name))]
        if not outdated or not row.record:
            return row
        update = {
            "scores": row.record.scores | dict.fromkeys(outdated),
            "metrics": {name: info for name, info in metrics.items() if name not in outdated},
            "message": f"Its {', '.join(outdated)} is from an older metric plugin. `bench score` updates it.",
        }
        return replace(row, record=row.record.model_copy(update=update))

    return list(map(clear_scores, rows))
