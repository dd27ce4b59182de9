"""The conformance checks of a method. Each call of the method runs in a separate process."""

from collections.abc import Iterator
from dataclasses import replace

import cloudpickle
import numpy as np

from bench.commands.conformance.inspector import MethodInspector
from bench.commands.conformance.report import Check
from bench.commands.conformance.sample_problems import SHAPES, make_sample_clip
from bench.core.operator import Shape
from bench.execution.devices import Hardware
from bench.execution.dispatch import Executor
from bench.execution.job import Outcome
from bench.planning.grid import Cell
from bench.planning.plugin_config import PluginConfig
from bench.planning.videos import Video
from bench.runner.cell_runner import reject_wrong_range
from bench.runner.jobs import make_cell_job, make_cell_problem
from bench.utils.errors import Skip, UsageError, format_exception

PROPERTIES = ("shape", "dtype", "device", "finite values", "input unchanged", "repeatability")
STATUSES_WORST_FIRST = ("failed", "skipped", "ok")


def check_method(
    method: PluginConfig,
    task: PluginConfig,
    second_task: PluginConfig | None,
    hardware: Hardware,
    executor: Executor,
) -> Iterator[Check]:
    """Runs `method` twice on each sample problem.

    Args:
        method: The method to check.
        task: The task that measures a clip of each shape in `SHAPES`.
        second_task: A task whose operator is not a mask. The method must reconstruct it or raise `Skip`.
        hardware: The device and compute settings. On a CPU, one call is repeated on torch's meta device, to
            detect device mismatches.
        executor: Runs each call of the method (a job).

    Yields:
        The status of each sample problem, and then the worst result for each of `PROPERTIES`.
    """
    placement = hardware.get_placement(method.instance)
    needs_simulation = placement.device_type == "cpu" and not getattr(method.instance, "cpu_only", False)
    may_vary = placement.device_type == "cuda" and not MethodInspector(method.instance).deterministic

    def run_method(task: PluginConfig, shape: Shape, simulate_gpu: bool = False) -> Outcome:
        cell = Cell(method, task, Video("sample", make_sample_clip(shape), 0), 0, placement)
        try:
            problem = make_cell_problem(task, cell.video, 0)
            job = make_cell_job(cell, problem)
        except (Skip, UsageError) as reason:
            return Outcome("skipped", f"the task does not apply: {reason}")
        except Exception as error:
            return Outcome("failed", format_exception(error))
        inspector = cloudpickle.dumps(MethodInspector(method.instance, simulate_gpu))
        with executor.run(replace(job, method=inspector)) as outcome:
            return reject_wrong_range(outcome, problem)

    cases = {name: (task, shape) for name, shape in SHAPES.items()}
    if second_task is not None:
        cases["another operator"] = second_task, SHAPES["gray"]
    checks_by_property: dict[str, list[Check]] = {name: [] for name in PROPERTIES}
    for case_name, case in cases.items():
        first_run = run_method(*case)
        yield Check(method.label, case_name, first_run.status.replace("timeout", "failed"), first_run.message)
        if first_run.status == "timeout":
            break
        if first_run.estimate is None:
            continue
        second_run = run_method(*case, simulate_gpu=needs_simulation and not checks_by_property["device"])
        findings = first_run.extras | second_run.extras | {"repeatability": "ok"}
        if second_run.estimate is None or not np.array_equal(second_run.estimate, first_run.estimate):
            reason = second_run.message or "Two runs of one cell differ. Sample only from problem.generator."
            findings["repeatability"] = f"failed {reason}"
            if second_run.estimate is not None and may_vary:
                findings["repeatability"] = "skipped the method sets deterministic = False"
        for name, finding in findings.items():
            status, _, message = finding.partition(" ")
            checks_by_property[name].append(
                Check(method.label, name, status, f"({case_name}) {message}" if message else "")
            )
    for checks in filter(None, checks_by_property.values()):
        yield min(checks, key=lambda check: STATUSES_WORST_FIRST.index(check.status))
