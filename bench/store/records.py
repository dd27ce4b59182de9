"""The schema of stored results. Unknown fields are preserved, so a record survives a round trip unchanged."""

from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from bench.utils.labels import format_value

_IDENTITY_FIELD_DESCRIPTIONS = {
    "pixels": "the clip's pixels",
    "spare_pixels": "the clip's spare frames",
    "noise_source": "the noise seed",
    "device": "the device",
    "precision": "the precision",
    "threads": "the thread count",
    "torch": "the torch version",
    "core": "bench's numerical code",
}


class CellKey(NamedTuple):
    """The labels that identify a cell in tables."""

    method: str
    task: str
    video: str
    seed: int

    def __str__(self) -> str:
        return f"{self.method} / {self.task} / {self.video} / seed {self.seed}"


class StoredModel(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields that were set, as JSON values."""
        return self.model_dump(exclude_unset=True)


class PluginIdentity(StoredModel):
    """A method, task or metric with its parameter values."""

    plugin: str
    params: dict[str, Any]
    """A `bench.File` is represented by the hash of its content."""
    source: str
    """The hash of the plugin's source code."""
    named_files: dict[str, list[str]] = {}
    """For each `str` or `Path` parameter that names existing files, their hashes."""

    def list_changes(self, new: Self, kind: str) -> list[str]:
        """Returns a phrase for each difference from `new`. `kind` is `method` or `task`."""
        changes = []
        for name in self.params | new.params:
            before, after = self.params.get(name), new.params.get(name)
            if before != after and not isinstance(before, dict) and not isinstance(after, dict):
                changes.append(f"the {kind}'s {name} ({format_value(before)} to {format_value(after)})")
            elif before != after or self.named_files.get(name) != new.named_files.get(name):
                changes.append(f"the content of the {kind}'s {name}")
        if (self.source, self.plugin) != (new.source, new.plugin):
            changes.append(f"the {kind}'s source")
        return changes


class CellIdentity(StoredModel):
    """Everything that determines a cell's result. A record is reused only if all of it is unchanged."""

    method: PluginIdentity
    task: PluginIdentity
    pixels: str
    """The hash of the clip's frames and extra arrays."""
    noise_source: str | None = None
    """The hash of the frames before resizing, which seeds the noise. None if the task adds no noise."""
    spare_pixels: str | None
    """The hash of the training frames (spare frames, from outside the clip), if the method receives any."""
    seed: int
    device: str
    precision: str
    threads: int
    torch: str
    core: str
    """The hash of bench's numerical code."""

    def list_changes(self, new: Self) -> list[str]:
        """Returns a phrase for each difference from `new`, other than the seed."""
        return [
            *self.method.list_changes(new.method, "method"),
            *self.task.list_changes(new.task, "task"),
            *(
                text
                for name, text in _IDENTITY_FIELD_DESCRIPTIONS.items()
                if getattr(self, name) != getattr(new, name)
            ),
        ]


class MachineInfo(StoredModel):
    cpu: str
    cores: int
    memory_gb: int
    system: str
    gpu: str | None = None


class MetricInfo(StoredModel):
    """The metric plugin that computed one of a record's scores."""

    key: str | None
    """The hash of the plugin's identity, or None if the plugin raised an exception or its files changed."""
    params: dict[str, Any]
    higher_is_better: bool
    error: str = ""
    """The message, if the plugin raised an exception."""


class CellRecord(StoredModel):
    """One attempt at a cell."""

    id: str
    """The hash of `identity`, and for an imported cell also of its labels, estimate and time."""
    labels: dict[str, Any]
    about: str = ""
    """The first paragraph of the method's docstring."""
    status: str
    """`ok`, `skipped`, `failed` or `timeout`."""
    message: str
    scores: dict[str, float | None]
    metrics: dict[str, MetricInfo]
    readings: dict[str, Any]
    """Time and memory, by column name, and flags on their reliability, such as `busy`."""
    extras: dict[str, Any]
    """The numbers and text that the method returned with its estimate (`Result.extras`), such as `steps`."""
    extra_arrays: list[str]
    """The names of the arrays in `Result.extras`."""
    params: dict[str, Any]
    changed_defaults: dict[str, Any]
    """The default value of each method parameter that was overridden."""
    task_params: dict[str, Any]
    task_note: str | None = None
    imported: bool = False
    """Whether `bench import-results` read the estimate from a file, so that bench did not run the method.

    `readings["seconds"]` is then the time that the user gave, or None, and no memory is known.
    """
    imports: list[dict[str, str]] = []
    """The name, digest and relative path of each non-library module that was found only at run time.

    An entry has the key `task` or `metric` if that plugin imported the module in the main process. Its path
    is then relative to that plugin's directory instead of the method's.
    """
    modified_parameters: list[str] = []
    """The parameters whose files changed after `identity` was computed. If any, the record is not reused."""
    sigma: float | None = None
    """The expected RMS of the noise in y."""
    measurement_sketch: list[float] | None
    """The norm and two fixed projections of the measurements y, to compare y without storing it."""
    training_frames: int | None
    """The number of frames in `setup.training_frames`, or None if the method received none."""
    identity: CellIdentity
    time: str
    """When the record was created, in ISO 8601 format."""
    commit: str | None
    versions: dict[str, str] = {}
    machine: MachineInfo
    arrays: dict[str, str]
    """The path of each stored array, relative to the results directory."""
    constant_frames: list[int] = []
    """The indices of the constant ground-truth frames, which `psnr_frames` and `ssim` omit."""
    frame_mse: list[float] = []
    progress: list[list[float]] = []
    """[seconds, PSNR] of each intermediate estimate."""

    def select_imports(self, task: str | None = None, metric: str | None = None) -> list[dict[str, str]]:
        """Returns the `imports` of the task name or the metric label, or by default those of the method."""
        return [entry for entry in self.imports if (entry.get("task"), entry.get("metric")) == (task, metric)]


class RequestEntry(StoredModel):
    """One requested cell.

    `bench save` also lists the cells of a suite that no run has requested. Those have only labels and a seed,
    and their `id` is None.
    """

    method: str
    task: str
    video: str
    seed: int
    id: str | None = None
    method_key: str = ""
    """The hash of the method's identity."""
    task_key: str = ""
    """The hash of the task's name and parameters."""
    task_source: str = ""
    """The hash of the code and files that produce the measurements."""
    precision: str = ""
    pixels: str = ""
    """The hash of the clip."""
    shape: list[int] = []
    """The clip's (T, C, H, W)."""
    start: int = 0
    """The index of the clip's first frame in the source video."""
    source_size: list[int] | None = None
    """The (height, width) of the source video, if the clip was upscaled from it."""
    dataset: str | None = None
    """The name of the data set that the video belongs to."""
    dataset_size: int | None = None
    """The number of videos in that data set, of which a run may select only some."""
    tuning_budget: int | None = None
    """The number of trials that `bench tune` gave the method on this task, or None if it is not tuned."""
    # `StoredRequest.resolve_entries` copies the remaining fields from the request, unless they are set.
    time: str = ""
    suite: str = ""
    commit: str | None = None
    primary_metric: str = "psnr"
    published: str | None = ""

    @property
    def key(self) -> CellKey:
        return CellKey(self.method, self.task, self.video, self.seed)


INHERITED_FIELDS = ("time", "suite", "commit", "primary_metric", "published")


class StoredRequest(StoredModel):
    """The cells that one `bench run` requested."""

    time: str
    suite: str
    whole_suite: bool = False
    """Whether no flag narrowed or changed the suite."""
    imported: bool = False
    """Whether the request is from `bench import-results`."""
    primary_metric: str = "psnr"
    """The score by which tables rank the methods."""
    published: str | None = ""
    """The text of the suite's CSV file of quoted results, or None if flags changed its videos or tasks."""
    commit: str | None
    cells: list[RequestEntry]

    def resolve_entries(self) -> list[RequestEntry]:
        """Returns `cells` with the fields that they inherit from this request."""
        inherited = {name: getattr(self, name) for name in INHERITED_FIELDS}
        return [
            entry.model_copy(
                update={
                    name: value for name, value in inherited.items() if name not in entry.model_fields_set
                }
            )
            for entry in self.cells
        ]
