"""`bench.run`: plans a grid of cells, runs those that are not stored yet, and returns the results."""

import inspect
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from bench.discovery.registry import PluginSources, Registry
from bench.execution.cluster import ClusterExecutor
from bench.execution.devices import find_hardware
from bench.execution.dispatch import Executor, InProcessExecutor, LocalExecutor, check_timeout
from bench.media.read_options import READ_OPTION_NAMES
from bench.planning.grid import Cell, Grid, make_grid
from bench.planning.leakage import check_training_overlap
from bench.planning.overrides import Overrides
from bench.planning.request import make_request, require_downloads, resolve_primary_metric
from bench.planning.reuse import PlannedCell, plan_cells
from bench.planning.selection import PluginSelection
from bench.planning.suite import read_selected_suite
from bench.planning.tuned_parameters import apply_tuned_parameters, read_tuned_parameters
from bench.runner.cell_runner import CellRunner
from bench.runner.published import read_published_results
from bench.runner.records import add_plugin_scores, make_request_entry
from bench.store import provenance
from bench.store.records import CellRecord, StoredRequest
from bench.store.result_store import ResultStore
from bench.store.results import Results, load_array
from bench.store.rows import Row
from bench.utils.errors import UsageError, translate_memory_errors
from bench.utils.log import log
from bench.utils.paths import expand_home, slugify

if TYPE_CHECKING:
    import pandas


def run(
    *,
    suite: str | PathLike[str] | None = None,
    methods: PluginSelection | None = None,
    tasks: PluginSelection | None = None,
    videos: PluginSelection | None = None,
    seeds: int | str | Iterable[int] | None = None,
    size: int | tuple[int, int] | str | None = None,
    frames: int | str | None = None,
    start: int | None = None,
    color: bool | None = None,
    layout: str | None = None,
    variable: str | None = None,
    white: float | None = None,
    background: str | None = None,
    matrix: str | None = None,
    yuv_size: str | None = None,
    yuv_format: str | None = None,
    set: Overrides = (),
    params: str | PathLike[str] | None = None,
    plugins: PluginSources = (),
    out: str | PathLike[str] | None = None,
    reuse: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    cluster: Any = None,
    dry_run: bool = False,
    force: bool = False,
    retime: bool = False,
    debug: bool = False,
    quiet: bool = False,
) -> "pandas.DataFrame":
    """Runs every method on every task, video and seed. Each such cell is stored, and later runs reuse it.

    The arguments from `methods` to `set` override the suite's settings. The defaults listed for them apply
    if `videos` is given without `suite`.

    Args:
        suite: The name of a suite, or the path of a TOML file. Default: `quick`, unless `videos` is given.
        methods: `"all"` (the default), or names, labels such as `"joint[steps=50]"`, classes or instances.
            Several go in a comma-separated string, a list, or a dictionary whose keys become their labels.
        tasks: The measurement tasks, in the same forms as `methods`. Default: all.
        videos: Names of videos, paths of videos, frame directories or arrays, `bench.Clip` objects, or
            arrays (T, C, H, W).
        seeds: The seeds of the operators, the noise and the methods. Default: 0.
        size: The frame size after a center crop and resize: N, (H, W), `"HxW"` or `"native"`. Default: 64.
        frames: The number of frames, or `"all"`. Default: 32.
        start: The index of the first frame. Default: 0.
        color: True for three channels, False for BT.601 luma. Default: the video's own channels.
        layout: The axis order of an array file, such as `"THWC"`. Default: inferred.
        variable: The name of the array in a .npz or .mat file, or the series in a TIFF. Default: inferred.
        white: The stored value that maps to intensity 1, such as 4095. Default: inferred.
        background: `"black"`, `"white"` or `"ignore"`: what to composite transparent pixels over.
        matrix: A video's color matrix: `"bt601"`, `"bt709"` or `"bt2020"`. Default: from its metadata.
        yuv_size: The frame size of a raw .yuv file, as `"WIDTHxHEIGHT"`. Default: from the file's name.
        yuv_format: The pixel format of a raw .yuv file. Default: from the file's name, or else `"yuv420p"`.
        set: Parameter values, as `{"joint.steps": 50}` or `["joint.steps=50"]`. A list of values is a sweep.
        params: A file from `bench.tune_methods`, with each method's tuned parameters for each task.
        plugins: Paths of plugin files, or objects with bench's plugin registration hooks.
        out: The results directory. Default: `results/runs/SUITE`.
        reuse: Other results directories, whose finished cells are copied instead of being run again.
        device: `"cpu"`, `"cuda"`, a list such as `"cuda:0,cuda:1"`, or `"auto"` for all GPUs or else the CPU.
        precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 on a GPU that implements it. Only methods
            with `supports_bf16` use bf16.
        jobs: The number of cells to run concurrently. Default: one per device.
        threads: The number of CPU threads per cell. Default: `OMP_NUM_THREADS`, or else cores / jobs.
        timeout: The time limit of a cell in seconds, including its setup. Default: no limit.
        cluster: The address of a Dask scheduler, or a Dask client or cluster, whose workers run the cells.
        dry_run: Whether to return the plan without running or storing anything.
        force: Whether to rerun stored cells.
        retime: Whether to rerun the stored cells that were timed while other programs or cells used
            the device.
        debug: Whether to run the cells in this process, raise their exceptions, and store nothing.
        quiet: Whether to suppress the progress output.

    Returns:
        One row per cell, with the columns of `bench export`. A cell that fails is a row with that `status`.
        With `dry_run`, the columns are `method`, `task`, `video`, `seed`, `action` and `reason`.

    Raises:
        bench.UsageError: An argument is invalid, or the results cannot be written.
    """
    options = RunOptions(**locals())
    import pandas

    with closing(Run(options)) as planned_run:
        if dry_run:
            return pandas.DataFrame(
                planned.cell.key._asdict() | {"action": planned.action, "reason": planned.reason}
                for planned in planned_run.plan
            )
        return planned_run.execute().rows


class RunOptions(SimpleNamespace):
    """The keyword arguments of `run` as attributes. An omitted argument has its default from `run`."""

    def __init__(self, **arguments: Any) -> None:
        bound = inspect.signature(run).bind(**arguments)
        bound.apply_defaults()
        super().__init__(**bound.arguments)


class Run:
    """A validated and planned run. Nothing is written until `execute`. `close` disconnects from a cluster.

    Attributes:
        grid: The requested cells and metric plugins.
        plan: For each cell, whether it will be run, reused or only scored, and why.
        results_directory: Where the request (the list of requested cells) and the records are stored.
    """

    directory_suffix = ""
    """Appended to the suite's name in the default `results_directory`."""
    quotes_published = True
    """Whether the suite's published results are stored with the request."""

    def __init__(self, options: RunOptions) -> None:
        check_timeout(options.timeout)
        if options.debug and options.cluster is not None:
            raise UsageError("--debug runs the cells in this process, so it cannot be used with --cluster.")
        self._options = options
        self._cluster: ClusterExecutor | None = None
        try:
            self._make_plan(options)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.close()

    @translate_memory_errors("planning the run")
    def _make_plan(self, options: RunOptions) -> None:
        registry = Registry(options.plugins)
        self.suite = read_selected_suite(options.suite, options.videos is not None, registry)
        hardware_options = (str(options.device), options.precision, options.jobs, options.threads)
        if options.cluster is not None:
            self._cluster = ClusterExecutor(options.cluster, *hardware_options, options.timeout)
        self.hardware = self._cluster.hardware if self._cluster else find_hardware(*hardware_options)
        selections = {"method": options.methods, "task": options.tasks, "video": options.videos}
        video_options = {
            name: getattr(options, name) for name in ("size", "frames", "start", "color", *READ_OPTION_NAMES)
        }
        request = make_request(registry, self.suite, selections, options.seeds, video_options, options.set)
        self._published = read_published_results(self.suite, request) if self.quotes_published else ""
        require_downloads(request.list_downloads())
        self.primary_metric = resolve_primary_metric(self.suite, request)
        tuned = None if options.params is None else read_tuned_parameters(options.params)
        grid = make_grid(request, self.hardware)
        if tuned:
            grid = apply_tuned_parameters(grid, tuned, self.hardware)
        check_training_overlap(grid.cells, request, registry)
        self._is_whole_suite = not options.set and all(
            selection is None for selection in (*selections.values(), options.seeds)
        )
        for failure in registry.load_failures:
            log.warning("%s", failure)
        default_directory = _get_default_directory(self.suite.name + self.directory_suffix)
        self.results_directory = expand_home(options.out or default_directory)
        self._store = ResultStore(self.results_directory)
        self._reuse_stores = [] if options.debug else _open_reuse_stores(options.reuse)
        self.set_grid(grid)
        if self._cluster:
            configs = {config for cell in self.grid.cells for config in (cell.method, cell.task)}
            self._cluster.pool.require_modules(
                {name: text for config in configs for name, text in config.entry.source.modules.items()}
            )

    def set_grid(self, grid: Grid) -> None:
        """Sets `grid`, and the `plan` for it."""
        self.grid, options = grid, self._options
        if options.debug:
            self.plan = [PlannedCell(cell, "run", "debugging") for cell in grid.cells]
        else:
            self.plan = plan_cells(grid, self._store, options.force, self._reuse_stores, options.retime)

    @translate_memory_errors("scoring a cell")
    def execute(self) -> Results:
        """Stores the request, carries out `plan`, and returns the results of all requested cells."""
        options = self._options
        request = StoredRequest(
            time=provenance.get_timestamp(),
            suite=self.suite.name,
            whole_suite=self._is_whole_suite,
            primary_metric=self.primary_metric,
            published=self._published,
            commit=provenance.get_commit(),
            cells=[make_request_entry(planned.cell) for planned in self.plan],
        )
        if not options.debug:
            self._store_request(request)
            self._update_reused_records()
        records = {planned.cell: planned.record for planned in self.plan}
        missing_cells = [planned.cell for planned in self.plan if planned.action == "run"]
        if stored_count := len(self.plan) - len(missing_cells):
            log.info("%d of %d cells are already stored.", stored_count, len(self.plan))
        if busy_count := sum(1 for record in records.values() if record and record.readings.get("busy")):
            log.info("%d of them were timed on a busy machine. --retime reruns only those.", busy_count)
        if missing_cells:
            records |= self._run_cells(missing_cells, request.commit)
        entries = zip(request.resolve_entries(), records.values(), strict=True)
        return Results(Row(entry, record, self._store) for entry, record in entries)

    def _store_request(self, request: StoredRequest) -> None:
        """Stores `request`, unless it repeats the latest one and every cell is reused unchanged.

        Merged directories resolve a duplicate cell by the request's time, so a rerun needs a new request.
        """
        latest = [stored.model_dump(exclude={"time"}) for stored in self._store.read_requests()[-1:]]
        has_work = any(planned.action != "reuse" or planned.source_store for planned in self.plan)
        if has_work or latest != [request.model_dump(exclude={"time"})]:
            self._store.add_request(request)

    def _update_reused_records(self) -> None:
        """Copies records from the `reuse` directories, and adds missing scores from stored estimates."""
        for planned in self.plan:
            cell, record = planned.cell, planned.record
            if record and planned.source_store:
                self._store.copy_record(record, planned.source_store)
            if record and planned.action == "score":
                estimate = load_array(Row(make_request_entry(cell), record, self._store), "estimate")
                add_plugin_scores(record, self.grid.metrics, cell.video.clip.frames.numpy(), estimate)
                self._store.add_record(record)

    def _run_cells(self, cells: list[Cell], commit: str | None) -> dict[Cell, CellRecord]:
        options = self._options
        with self._open_executor(len(cells)) as executor:
            runner = CellRunner(executor, None if options.debug else self._store, self.grid.metrics, commit)
            return runner.run_cells(cells, self.primary_metric, options.quiet)

    def _open_executor(self, cell_count: int) -> AbstractContextManager[Executor]:
        if self._options.debug:
            return closing(InProcessExecutor(self.hardware))
        return closing(self._cluster or LocalExecutor(self.hardware, self._options.timeout, cell_count))


def _get_default_directory(suite_name: str) -> Path:
    is_safe_name = suite_name.strip(".") and Path(suite_name).name == suite_name
    return Path("results", "runs", suite_name if is_safe_name else slugify(suite_name))


def _open_reuse_stores(directories: Any) -> list[ResultStore]:
    if isinstance(directories, str | PathLike):
        directories = [directories]
    stores = [ResultStore(expand_home(directory)) for directory in directories or ()]
    for store in stores:
        if not store.read_requests():
            raise UsageError(f"There are no results to reuse in '{store.directory}'.")
    return stores
