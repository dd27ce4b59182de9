"""The tolerances of `bench compare`: how much each metric may worsen before it is a regression."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bench.utils.errors import UsageError
from bench.utils.labels import get_label_name
from bench.utils.names import resolve_name

DEFAULT_TOLERANCES = {"psnr": 0.25, "time": 1.5, "memory": 1.5}
"""A score may worsen by this difference, in its own unit. Time and memory may increase by this factor."""


@dataclass(frozen=True)
class Cost:
    """A time or memory metric, and the conditions that make its values unreliable."""

    column: str
    min_increase: float
    """In seconds or MB. A smaller increase is measurement noise, whatever its factor."""
    depends_on_load: bool = False
    """Whether other processes inflate the value."""
    depends_on_cache: bool = False
    """Whether the value is higher when a method's setup (`prepare`) must first cache kernels or weights."""


COSTS = {
    "time": Cost("seconds", 0.05, depends_on_load=True),
    "memory": Cost("peak_memory_mb", 4),
    "setup_time": Cost("setup_seconds", 0.5, depends_on_load=True, depends_on_cache=True),
    "setup_memory": Cost("setup_memory_mb", 16, depends_on_cache=True),
}

ToleranceOverrides = Mapping[str, float | str | None] | Iterable[str]


class Tolerances:
    """The default tolerances, with overrides for all methods or for single methods.

    Args:
        overrides: Strings such as `psnr=0.5`, `joint.time=2` and `memory=off`, or the equivalent mapping.
        methods: The method labels that an override may name.
        scores: The score columns that an override may name.
    """

    def __init__(
        self, overrides: ToleranceOverrides = (), methods: Sequence[str] = (), scores: Sequence[str] = ()
    ) -> None:
        self._by_method: dict[str | None, dict[str, float | None]] = {None: dict(DEFAULT_TOLERANCES)}
        """The key None holds the tolerances of all methods. The value None disables a metric."""
        if not isinstance(overrides, Mapping):
            assignments = [overrides] if isinstance(overrides, str) else overrides
            overrides = {name: value for name, _, value in (text.rpartition("=") for text in assignments)}
        valid_methods = dict.fromkeys([*methods, *map(get_label_name, methods)])
        valid_metrics = dict.fromkeys([*DEFAULT_TOLERANCES, *COSTS, *scores])
        for name, value in overrides.items():
            if not name:
                raise UsageError(f"Expected --tolerance [METHOD.]METRIC=VALUE, got '{value}'.")
            method_name, dot, metric_name = name.rpartition(".")
            metric = resolve_name("metric in --tolerance", metric_name, valid_metrics)
            method = resolve_name("method in --tolerance", method_name, valid_methods) if dot else None
            self._by_method.setdefault(method, {})[metric] = _parse_tolerance(metric, value)

    def get_enabled(self, method: str) -> dict[str, float]:
        """Returns the tolerance of each metric that is checked for the label `method`."""
        merged = self._merge_overrides(method)
        merged.setdefault("setup_memory", merged["memory"])
        return {metric: tolerance for metric, tolerance in merged.items() if tolerance is not None}

    def get_setup_time_warning_factor(self, method: str) -> float | None:
        """Returns the factor by which the setup time may grow before the comparison adds a note.

        Returns None if `time` is off, or if `setup_time` has an explicit tolerance.
        """
        merged = self._merge_overrides(method)
        return None if "setup_time" in merged else merged["time"]

    def _merge_overrides(self, method: str) -> dict[str, float | None]:
        sweep_overrides = self._by_method.get(get_label_name(method), {})
        return self._by_method[None] | sweep_overrides | self._by_method.get(method, {})


def _parse_tolerance(metric: str, value: float | str | None) -> float | None:
    if value is None or str(value).strip().lower() == "off":
        return None
    try:
        tolerance = float(value)
    except ValueError:
        tolerance = math.nan
    minimum, kind = (1, "factor") if metric in COSTS else (0, "number")
    if not minimum <= tolerance < math.inf:
        raise UsageError(
            f"The tolerance of {metric} must be a {kind} of at least {minimum}, or 'off'; got '{value}'."
        )
    return tolerance
