"""Runs a job inside a cell's process: loads the plugins, then measures `prepare` and `reconstruct`.

A job is one call of a method on one problem. `prepare` is the method's optional setup, which does not see y.
"""

import pickle
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.core.operator import Operator
from bench.core.problem import Problem, Result, Setup
from bench.core.seeding import derive_method_seed, seed_globals
from bench.discovery.file_parameters import worker_file_copies
from bench.discovery.source_hashing import plugin_files
from bench.discovery.source_hashing.import_tracking import ImportTracker
from bench.discovery.source_hashing.modules import find_changed_modules
from bench.execution import backends
from bench.execution.determinism import collect_nondeterministic_operations
from bench.execution.job import STARTED_MARKER, CellError, Job, Outcome
from bench.execution.meters import Meter
from bench.execution.method_output import IntermediateEstimateWriter, convert_estimate, convert_extra
from bench.execution.precision import PrecisionMonitor
from bench.execution.torch_setup import configure_torch, load_gpu_libraries, warm_up_torch
from bench.utils.errors import Skip, format_exception
from bench.utils.hashing import hash_file_content

type Prepare = Callable[[Any, Setup], tuple[Any, Any]]


def call_prepare(method: Any, setup: Setup) -> tuple[Any, Any]:
    """Returns the instance whose `reconstruct` is to be called, and the result of its `prepare`."""
    return method, method.prepare(setup)


def run_job_in_directory(directory: Path) -> None:
    """Runs the pickled job in `directory / "job"`, and pickles its outcome to `directory / "outcome"`."""
    import_tracker, can_retry = ImportTracker(directory), False
    try:
        job = pickle.loads((directory / "job").read_bytes())
        if job.device != "cpu":
            torch.cuda.set_device(job.device)
            load_gpu_libraries(torch.device(job.device))
            (directory / STARTED_MARKER).touch()
        verify_sources(job)
        if job.entry_point:
            outcome = job.entry_point(job, directory)
        else:
            can_retry = True
            outcome = execute_job(job, directory, job.plugin_files)
    except CellError as error:
        outcome = Outcome("failed", str(error))
    except BaseException as error:
        outcome = Outcome("failed", format_exception(error), traceback.format_exc())
    if can_retry and outcome.status == "failed":
        outcome.should_retry = backends.usage.has_run_check and bool(backends.usage.fallback_reasons)
    outcome.imports = import_tracker.read_modules()
    with (directory / "outcome").open("wb") as stream:
        pickle.dump(outcome, stream, pickle.HIGHEST_PROTOCOL)


def execute_job(
    job: Job,
    directory: Path | None = None,
    unloaded_plugins: Collection[str] = (),
    prepare: Prepare = call_prepare,
) -> Outcome:
    """Runs `job` in this process, and returns an outcome that is `ok` or `skipped`.

    Args:
        job: The job, with its device assigned.
        directory: Where to save intermediate estimates, or None to discard them.
        unloaded_plugins: The keys of `job.plugin_files` that this process has not imported yet.
        prepare: Calls the method's `prepare`, or reuses an earlier call.

    Raises:
        CellError: The method's output is invalid. The method's own exceptions propagate unchanged.
    """
    device = torch.device(job.device)
    configure_torch(device, job.thread_count)
    warm_up_torch(device)
    meter, precision_monitor = Meter(device), PrecisionMonitor(device)
    method, operator = _load_plugins(job, unloaded_plugins, meter)
    # An import may have changed torch's settings.
    configure_torch(device, job.thread_count, getattr(method, "deterministic", True))
    operator = operator.to(device)
    shape = operator.shape
    setup = Setup(
        operator=operator,
        precision=job.precision,
        device=device,
        training_frames=(
            None if job.training_frames is None else torch.from_numpy(job.training_frames).to(device)
        ),
        generator=_seed_generators(job, "prepare"),
    )
    backends.usage.reset()
    nondeterministic_operations: set[str] = set()

    @contextmanager
    def watch_method() -> Iterator[None]:
        with (
            precision_monitor.watch_settings(),
            collect_nondeterministic_operations(nondeterministic_operations),
        ):
            yield

    try:
        prepared = None
        if hasattr(method, "prepare"):
            with watch_method(), meter.measure_prepare():
                method, prepared = prepare(method, setup)
            backends.usage.names.clear()
        problem = Problem(
            operator=operator,
            precision=job.precision,
            generator=_seed_generators(job, "reconstruct"),
            y=torch.tensor(job.y, device=device),
            sigma=job.sigma,
            prepared=prepared,
            submit=IntermediateEstimateWriter(meter, shape, directory).submit,
        )
        with watch_method():
            meter.start()
            output = method.reconstruct(problem)
            readings = meter.stop()
    except Skip as reason:
        return Outcome("skipped", str(reason))
    result = output if isinstance(output, Result) else Result(output)
    estimate = convert_estimate(result.frames, shape)
    if nonfinite_count := int((~np.isfinite(estimate)).sum()):
        raise CellError(f"The estimate has {nonfinite_count:,} values that are NaN or infinite.")
    if job.precision == "fp32" and (reduced_precision := precision_monitor.get_reduced_precision()):
        readings["precision"] = reduced_precision
    readings |= backends.usage.get_readings()
    readings["cold_cache"] |= backends.usage.has_run_check
    if device.type == "cuda":
        readings["deterministic"] = torch.are_deterministic_algorithms_enabled()
    if nondeterministic_operations:
        readings["nondeterministic_operations"] = ", ".join(sorted(nondeterministic_operations))
    return Outcome(
        "ok",
        estimate=estimate,
        readings=readings,
        extras={str(name): convert_extra(name, value) for name, value in result.extras.items()},
        gpu_name=torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    )


def verify_sources(job: Job) -> None:
    """Raises CellError if a module or a file differs from the one that the run was planned with."""
    for path, _ in job.plugin_files.values():
        plugin_files.add_import_directory(Path(path).parent)
    changed_names = find_changed_modules(job.module_sources)
    worker_file_copies.update(job.file_copies)
    digests = {Path(job.file_copies.get(path, path)): digest for path, digest in job.file_digests.items()}
    changed_names += [path.name for path, digest in digests.items() if hash_file_content(path) != digest]
    if changed_names:
        raise CellError(f"{', '.join(changed_names)} changed after the run began. Run it again.")


def _load_plugins(job: Job, unloaded_plugins: Collection[str], meter: Meter) -> tuple[Any, Operator]:
    """Imports and unpickles the method and the operator. Only loading the method counts as setup time."""
    method_plugins = [name for name in unloaded_plugins if name.encode() in job.method]
    with meter.measure_setup():
        for name in method_plugins:
            plugin_files.execute_plugin_file(name, *job.plugin_files[name])
        method = pickle.loads(job.method)
    for name in unloaded_plugins:
        if name not in method_plugins:
            plugin_files.execute_plugin_file(name, *job.plugin_files[name])
    return method, pickle.loads(job.operator)


def _seed_generators(job: Job, stage: str) -> torch.Generator:
    """Seeds the global random generators for `stage`, and returns the generator to pass to the method."""
    seed = derive_method_seed(job.seed, job.init_seed, stage)
    if job.device != "cpu":
        torch.cuda.manual_seed(seed)
    return seed_globals(seed)
