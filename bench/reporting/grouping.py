"""Groups rows (cells with their records) by labels or by machine. Groups are in order of first appearance."""

from collections.abc import Iterable

from bench.store.rows import Row
from bench.utils.grouping import group_by, group_pairs

OTHER_MACHINE = "other machine"


class OtherMachineRow(Row):
    """A placeholder for a cell whose result was measured on another machine."""

    @property
    def status(self) -> str:
        return OTHER_MACHINE


def group_by_method(rows: Iterable[Row]) -> dict[str, list[Row]]:
    return group_by(rows, lambda row: row.key.method)


def group_by_task_and_video(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    return group_by(rows, lambda row: (row.key.task, row.key.video))


def group_by_task_and_clip_size(rows: list[Row]) -> dict[str, list[Row]]:
    """Groups `rows` under titles such as `inpaint: 32 frames, 64x64 color`.

    Videos that no run has requested are omitted, since their size is unknown.
    """
    sizes = {row.key.video: row.describe_size() for row in rows if row.is_planned}
    return group_pairs(
        (f"{row.key.task}: {sizes[row.key.video]}", row) for row in rows if row.key.video in sizes
    )


def group_videos_by_dataset(rows: Iterable[Row]) -> dict[str, list[str]]:
    """Returns the videos of each data set. A video is in the latest data set that it was run in, if any."""
    entries = [row.request_entry for row in rows if row.request_entry.dataset]
    datasets = {entry.video: str(entry.dataset) for entry in sorted(entries, key=lambda entry: entry.time)}
    return group_pairs((datasets[video], video) for video in dict.fromkeys(entry.video for entry in entries))


def count_dataset_videos(rows: Iterable[Row]) -> dict[str, int]:
    """Returns the number of videos that each data set had in its latest run, whether or not it ran them."""
    entries = sorted((row.request_entry for row in rows), key=lambda entry: entry.time)
    return {entry.dataset: entry.dataset_size for entry in entries if entry.dataset and entry.dataset_size}


def split_by_shared_videos(rows: list[Row]) -> list[list[Row]]:
    """Returns the connected components of `rows`, where two tasks are connected if they share a video."""
    components: list[set[str]] = []
    for videos in group_pairs((row.key.task, row.key.video) for row in rows).values():
        merged = set(videos).union(*(other for other in components if not other.isdisjoint(videos)))
        components = [other for other in components if other.isdisjoint(merged)] + [merged]
    component_indices = {video: index for index, videos in enumerate(components) for video in videos}
    return list(group_by(rows, lambda row: component_indices[row.key.video]).values())


def select_common_seed(rows: Iterable[Row]) -> list[Row]:
    """Returns one `ok` cell per method from `rows`, which share a task and video, all at the same seed.

    The seed is the one with the most `ok` cells, or the lowest such seed.
    """
    by_seed = group_pairs((row.key.seed, row) for row in rows if row.status == "ok")
    seed_rows = max((by_seed[seed] for seed in sorted(by_seed)), key=len, default=[])
    return list({row.key.method: row for row in seed_rows}.values())


def select_seed(rows: list[Row], seed: int) -> list[Row]:
    """Returns the cells at `seed`, and all cells of the methods that have none at `seed`."""
    methods = {row.key.method for row in rows if row.key.seed == seed}
    return [row for row in rows if row.key.seed == seed or row.key.method not in methods]


def is_on_other_machines(rows: Iterable[Row]) -> bool:
    """Returns whether `rows` have results, all of which were measured on other machines."""
    statuses = {row.status for row in rows if not row.is_imported}
    return OTHER_MACHINE in statuses and "ok" not in statuses


def drop_methods_on_other_machines(rows: list[Row]) -> list[Row]:
    """Removes a method from a task if all its results there were measured on other machines."""
    groups = group_by(rows, lambda row: (row.key.method, row.key.task))
    dropped = {key for key, group in groups.items() if is_on_other_machines(group)}
    return [row for row in rows if (row.key.method, row.key.task) not in dropped]


def is_measured(row: Row) -> bool:
    """Returns whether `row` has a result that bench computed, as opposed to none or an imported one."""
    return row.status == "ok" and not row.is_imported


def get_device(row: Row) -> str | None:
    """Returns `CPU` or `GPU`, or None unless the row `is_measured`."""
    if not (row.record and is_measured(row)):
        return None
    return "GPU" if row.record.machine.gpu else "CPU"


def has_mixed_devices(rows: Iterable[Row]) -> bool:
    return {"CPU", "GPU"} <= set(map(get_device, rows))


def group_by_machine(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Groups the measured `rows` under a description of their machine.

    A machine with a GPU also has the cells that ran on its model of CPU with the same thread count, unless
    their method has run on that GPU for the same task. A mean thus never mixes the times of two devices.
    """
    by_hardware = group_by(filter(is_measured, rows), lambda row: row.hardware)
    machines, merged_rows = dict(by_hardware), set()
    for hardware, gpu_rows in by_hardware.items():
        if gpu := gpu_rows[0].record and gpu_rows[0].record.machine.gpu:
            on_gpu = {(row.key.method, row.key.task) for row in gpu_rows}
            cpu_rows = by_hardware.get(hardware.removeprefix(f"{gpu}, "), [])
            cpu_only_rows = [row for row in cpu_rows if (row.key.method, row.key.task) not in on_gpu]
            machines[hardware] = gpu_rows + cpu_only_rows
            merged_rows.update(cpu_only_rows)
    return {hardware: group for hardware, group in machines.items() if not merged_rows.issuperset(group)}


def split_by_machine(rows: list[Row]) -> dict[str, list[Row]]:
    """Returns the rows of each machine's tables, so that time and memory are never compared across hardware.

    Each key is a suffix for titles: ` on <hardware>`, or an empty string if there is only one machine.

    Each value has every cell of the tasks and videos that the machine has results for. An `ok` cell from a
    different machine is replaced by an `OtherMachineRow`, and other statuses are kept. A (task, video) pair
    without any result is listed under the first machine. Imported results are listed under every machine.
    """
    results_by_hardware = group_by_machine(rows)
    if len(results_by_hardware) < 2:
        return {"": rows}
    cells = {row.key: row for row in rows}
    finished = {(row.key.task, row.key.video) for row in rows if is_measured(row)}
    unfinished_keys = [key for key in cells if (key.task, key.video) not in finished]
    placeholders = {
        key: OtherMachineRow(row.request_entry, None, row.store) if is_measured(row) else row
        for key, row in cells.items()
    }
    rows_by_machine = {}
    for index, (hardware, results) in enumerate(results_by_hardware.items()):
        local_results = {row.key: row for row in results}
        keys = [*local_results, *unfinished_keys] if index == 0 else list(local_results)
        tasks, videos = {key.task for key in keys}, {key.video for key in keys}
        rows_by_machine[f" on {hardware}"] = [
            row
            for key, row in (placeholders | local_results).items()
            if key.task in tasks and key.video in videos
        ]
    return rows_by_machine
