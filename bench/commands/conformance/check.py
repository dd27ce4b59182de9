"""`bench.check`: selects the plugins to check, and runs their checks."""

from contextlib import closing, suppress
from typing import Any

from bench.commands.conformance.method_checks import check_method
from bench.commands.conformance.report import Check, CheckReport
from bench.commands.conformance.sample_problems import FramePairSumTask, SamplingTask
from bench.commands.conformance.task_checks import check_task
from bench.discovery.registry import PluginSources, Registry
from bench.execution.devices import find_hardware
from bench.execution.dispatch import LocalExecutor, check_timeout
from bench.planning.plugin_config import PluginConfig, PluginSweep
from bench.planning.problem_factory import get_single_config, resolve_plugin
from bench.utils.errors import UsageError
from bench.utils.labels import get_label_name
from bench.utils.limits import DEFAULT_CHECK_TIMEOUT
from bench.utils.names import resolve_name

MAX_STEPS = 3


def check(
    *targets: Any,
    plugins: PluginSources = (),
    task: Any = None,
    timeout: float = DEFAULT_CHECK_TIMEOUT,
) -> CheckReport:
    """Checks that methods and tasks implement the plugin interface correctly, on small synthetic clips.

    A method's parameters named `steps` or `*_steps` are reduced to 3, unless a label or an instance sets them
    to a value other than their default.

    Args:
        *targets: The methods and tasks, as names, labels, classes or instances. `"all"` selects every one.
        plugins: Paths of plugin files, or objects with bench's plugin registration hooks.
        task: The task to run the methods on. Default: two synthetic tasks, which sample half of the pixels
            and sum pairs of frames.
        timeout: The time limit of one call of a method on one clip, in seconds.

    Returns:
        A report that is truthy if no check failed. `str()` lists every check.
    """
    check_timeout(timeout)
    registry = Registry(plugins)
    sweeps = [sweep for target in targets for sweep in _resolve_target(target, registry)]
    if not sweeps:
        raise UsageError("Specify at least one method or task to check.")
    load_failures = registry.load_failures if "all" in targets else []
    checks = [Check(failure.origin, "loading", "failed", failure.cause) for failure in load_failures]
    tasks = (get_single_config(sweep) for sweep in sweeps if sweep.entry.kind == "task")
    checks += [result for config in tasks for result in check_task(config)]
    if methods := [_limit_steps(sweep) for sweep in sweeps if sweep.entry.kind == "method"]:
        first_task = get_single_config(resolve_plugin("task", task or SamplingTask, registry))
        second_task = None if task else get_single_config(resolve_plugin("task", FramePairSumTask, registry))
        hardware = find_hardware("auto", "auto", jobs=1, threads=None)
        with closing(LocalExecutor(hardware, timeout, cell_count=1)) as executor:
            for method in methods:
                checks += check_method(method, first_task, second_task, hardware, executor)
    return CheckReport(checks)


def _resolve_target(target: Any, registry: Registry) -> list[PluginSweep]:
    """Returns the plugins that `target` selects. A name may belong to both a task and a method."""
    if not isinstance(target, str):
        is_task = hasattr(target, "operator") and not hasattr(target, "reconstruct")
        return [resolve_plugin("task" if is_task else "method", target, registry)]
    kinds = ("task", "method")
    if target == "all":
        return [resolve_plugin(kind, name, registry) for kind in kinds for name in registry.entries[kind]]
    registered = [(kind, name) for kind in kinds for name in registry.get_available_entries(kind)]
    try:
        target_name = resolve_name("method or task", get_label_name(target), [name for _, name in registered])
    except UsageError as error:
        raise UsageError("\n".join(map(str, [error, *registry.load_failures]))) from None
    return [resolve_plugin(kind, target, registry) for kind, name in registered if name == target_name]


def _limit_steps(method: PluginSweep) -> PluginConfig:
    for name, parameter in method.entry.parameters.items():
        is_default = method.settings.get(name, [parameter.default]) == [parameter.default]
        is_step_count = name.rpartition("_")[2] == "steps" and isinstance(parameter.default, int)
        if is_default and is_step_count and parameter.default > MAX_STEPS:
            with suppress(UsageError):  # the parameter's minimum may be higher
                method.set_parameter(name, method.validate_sweep_values(name, MAX_STEPS))
    return get_single_config(method)
